"""Dissolves, in which each frame is a blend of the old shot and the new."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from avsync.content.shots.thumbnails import TINY, Span, Thumbnails

SLOWEST = 0.25  # a ramp ends where it climbs at less than this share of its pace
_LONGEST_SECONDS = 4.0

_HALF_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # frames from the middle to each end
_LEAST_CHANGE = 6.0  # mean levels between the shots; thin lines that move on black change less
_LEAST_CHANGED_SHARE = 0.3  # of the pixels, unless the shots' edges are unrelated
_LEAST_EDGE_CHANGE = 3.0  # levels, RMS
_LEAST_RELATIVE_CHANGE = 0.25  # of the edges' energy; it is 1 between unrelated pictures
# Blending unrelated pictures weakens their edges, and motion does not. The loss is 1 in a
# dissolve, 0 in a pan, and up to 2 where the picture blurs.
_LEAST_LOSS, _MOST_LOSS = 0.6, 1.4
_MOST_MOVED_LIKENESS = 0.27  # unrelated pictures reach about 0.12 at the best of the shifts
# Two talking heads may be framed alike, but their histograms differ by more than this.
_OTHER_LEVELS, _MOST_IF_OTHER_LEVELS = 10.0, 0.4
_GAIN_BY_MOVING = 0.15  # in likeness; beyond it, a shift explains the change
_EXACT_BLEND = 0.2  # a deviation

# Between steady shots.
_MOST_DEVIATION = 0.45
_MOST_DOUBT = 0.7  # deviation plus the ends' likeness: alike shots have to blend more exactly

# Between moving shots.
_SHORTEST_HALF = 3  # frames; a few energies fit any curve
_MOST_MISFIT = 0.1
_MOST_LIKENESS = 0.25  # of the ends
_LEAST_STEP_LIKENESS = 0.7  # of neighbouring frames; faster motion weakens edges by blurring


class _Candidate(NamedTuple):
    """A frame whose edges are as weak as in a blend of the frames `half` before and after it.

    `deviation` is its distance from that blend, as a share of the distance between the two. It is
    0 in a dissolve between stills, 0.5 in a wipe or across a cut, and up to 0.87 in a pan.
    """

    deviation: float
    middle: int
    half: int


def find_dissolves(thumbnails: Thumbnails, cuts: Sequence[int]) -> list[Span]:
    dissolves = []
    explained = np.zeros(len(thumbnails), bool)
    for candidate in sorted(_candidates(thumbnails)):
        deviation, middle, half = candidate
        low, high = reach(thumbnails, cuts, middle, middle)
        if explained[middle] or middle - half < low or middle + half > high:
            continue
        search = _between_steady_shots if deviation < _MOST_DEVIATION else _between_moving_shots
        ends = search(thumbnails, candidate, low, high)
        if ends and _are_two_shots(thumbnails, *ends):
            old, new = ends
            explained[old : new + 1] = True
            dissolves.append((old + 1, new))
    return dissolves


def _are_two_shots(thumbnails: Thumbnails, old: int, new: int) -> bool:
    """Return whether two frames are of different shots, and not one shot that has moved.

    A head or a camera that moves by a pixel or two of the thumbnail also blends its edges.
    """
    change = np.abs(thumbnails.difference(old, new)).mean(0)
    widespread = (change > _LEAST_CHANGE).mean() >= _LEAST_CHANGED_SHARE
    unrelated = thumbnails.likeness(old, new) < _MOST_LIKENESS
    if change.mean() < _LEAST_CHANGE or not (widespread or unrelated):
        return False
    moved = thumbnails.moved_likeness(old, new)
    before, after = thumbnails.histograms(slice(old, new + 1, new - old))
    other_levels = np.abs(after - before).mean() > _OTHER_LEVELS
    if moved < (_MOST_IF_OTHER_LEVELS if other_levels else _MOST_MOVED_LIKENESS):
        return True
    if moved > thumbnails.likeness(old, new) + _GAIN_BY_MOVING:
        return False
    # Two takes of one scene are alike too. Only an exact blend tells their dissolve from motion.
    whole, half = thumbnails.edges[[new, (old + new) // 2]] - thumbnails.edges[old]
    off_line = half - whole * (half @ whole) / (whole @ whole + TINY)
    return bool(np.linalg.norm(off_line) < _EXACT_BLEND * np.linalg.norm(whole))


def _candidates(thumbnails: Thumbnails) -> list[_Candidate]:
    edges, energy, found = thumbnails.edges, thumbnails.energy, []
    longest = min(thumbnails.frames_in(_LONGEST_SECONDS / 3), (len(edges) - 1) // 2)
    halves = [half for half in _HALF_LENGTHS if half <= longest]
    squared_distances = {
        lag: energy[:-lag] + energy[lag:] - 2 * np.einsum("tn,tn->t", edges[:-lag], edges[lag:])
        for lag in {*halves, *(2 * half for half in halves)}
    }
    for half in halves:
        across, near = squared_distances[2 * half], squared_distances[half]
        off_middle = (near[:-half] + near[half:]) / 2 - across / 4  # Apollonius's theorem
        deviation = np.sqrt(np.maximum(off_middle, 0) / np.maximum(across, TINY))
        at_ends = energy[: -2 * half] + energy[2 * half :]
        loss = (at_ends / 2 - energy[half:-half]) / np.maximum(across / 4, TINY)
        least = np.maximum(_LEAST_RELATIVE_CHANGE * at_ends, _LEAST_EDGE_CHANGE**2 * edges.shape[1])
        blended = (across > least) & (loss > _LEAST_LOSS) & (loss < _MOST_LOSS)
        found += [
            _Candidate(float(deviation[first]), first + half, half)
            for first in np.flatnonzero(blended).tolist()
        ]
    return found


def _between_steady_shots(
    thumbnails: Thumbnails, candidate: _Candidate, low: int, high: int
) -> tuple[int, int] | None:
    """Return the old shot's last frame and the new one's first, from `low` to `high`.

    Between them the picture moves along a straight line from the one to the other.
    """
    edges, middle = thumbnails.edges[low : high + 1], candidate.middle - low
    old, new = middle - candidate.half, middle + candidate.half
    for _ in range(3):  # better ends give a better direction to measure along
        # Means of many frames, in which each shot's own motion cancels out.
        margin = (new - old) // 2
        before, after = edges[max(0, old - margin) : middle], edges[middle + 1 : new + 1 + margin]
        progress = edges @ (after.mean(0) - before.mean(0))
        # The pace of the central half, since the frames near the ends may be the shots' own.
        climb = progress[new] - progress[old]
        central = np.abs(progress[old:new] - (progress[old] + climb / 2)) < climb / 4
        pace = climb / min(2 * int(central.sum()) + 2, new - old)
        lead = progress - SLOWEST * pace * np.arange(len(progress))
        old, new = int(lead[:middle].argmin()), middle + 1 + int(lead[middle + 1 :].argmax())
    doubt = candidate.deviation + thumbnails.likeness(low + old, low + new)
    return (low + old, low + new) if doubt < _MOST_DOUBT else None


def _between_moving_shots(
    thumbnails: Thumbnails, candidate: _Candidate, low: int, high: int
) -> tuple[int, int] | None:
    """Return the ends of a dissolve between moving shots, from the dip in its edges' energy."""
    _, middle, half = candidate
    old, new = middle - half, middle + half
    if half < _SHORTEST_HALF or _misfit(thumbnails, old, new) > 2 * _MOST_MISFIT:
        return None
    for _ in range(2):
        earlier = range(max(low, middle - 2 * half), middle - half // 2)
        old = min(earlier, key=lambda frame: _misfit(thumbnails, frame, new))
        later = range(middle + half // 2 + 1, min(high, middle + 2 * half) + 1)
        new = min(later, key=lambda frame: _misfit(thumbnails, old, frame))
    is_dissolve = (
        _misfit(thumbnails, old, new) < _MOST_MISFIT
        and thumbnails.likeness(old, new) < _MOST_LIKENESS
        and thumbnails.likeness(middle, middle + 1) > _LEAST_STEP_LIKENESS
    )
    return (old, new) if is_dissolve else None


def _misfit(thumbnails: Thumbnails, old: int, new: int) -> float:
    """Return how far the energy is from a dissolve's from `old` to `new`, as a share of its dip.

    Some frames on either side count too, in which the energy has to be level.
    """
    energy, margin = thumbnails.energy, max(2, (new - old) // 4)
    frames = np.arange(max(0, old - margin), min(new + margin + 1, len(energy)))
    share = ((frames - old) / (new - old)).clip(0, 1)
    change = thumbnails.edges[new] - thumbnails.edges[old]
    dip = float(change @ change) / 4
    expected = energy[old] + share * (energy[new] - energy[old]) - 4 * dip * share * (1 - share)
    return float(np.sqrt(np.mean((energy[frames] - expected) ** 2)) / (dip + TINY))


def reach(thumbnails: Thumbnails, cuts: Sequence[int], first: int, last: int) -> tuple[int, int]:
    """Return the earliest and latest frame that a change from `first` to `last` may reach."""
    starts, longest = [0, *cuts, len(thumbnails)], thumbnails.frames_in(_LONGEST_SECONDS)
    return (
        max(first - longest, starts[bisect_right(starts, first) - 1]),
        min(last + longest, starts[bisect_right(starts, last)] - 1),
    )
