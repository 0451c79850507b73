"""Changes that take many frames: dissolves between two shots, and fades to black or white."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from avsync.content.shots.thumbnails import BLACK, TINY, Floats, Span, Thumbnails

LONGEST_SECONDS = 4.0

_HALF_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # frames from the middle to each end
_LEAST_EDGE_CHANGE = 3.0  # levels, RMS
_LEAST_RELATIVE_CHANGE = 0.25  # of the edges' energy; it is 1 between unrelated pictures
# How far the middle is from the mean of the ends, as a share of the distance between the ends.
# It is 0 in a dissolve between stills, 0.5 in a wipe or across a cut, and up to 0.87 in a pan.
_MOST_DEVIATION = 0.45
# Blending unrelated pictures weakens their edges, and motion does not. The loss is 1 in a
# dissolve, 0 in a pan, and up to 2 where the picture blurs.
_LEAST_LOSS, _MOST_LOSS = 0.6, 1.4
_MOST_DOUBT = 0.7  # deviation plus the ends' likeness: alike shots have to blend more exactly
_SLOWEST = 0.25  # a ramp ends where it climbs at less than this share of its mean pace

_REPEAT_SECONDS = 0.15  # no pace is taken over less, since frames may repeat
_BLANK_CONTRAST = 2.0
_WHITE = 230


def find_dissolves(thumbnails: Thumbnails, cuts: Sequence[int]) -> list[Span]:
    """In a dissolve, a frame is the mean of those some way before and after it. In motion not."""
    dissolves = []
    examined = np.zeros(len(thumbnails), bool)
    for deviation, middle, half in _blended_frames(thumbnails):
        if examined[middle]:
            continue
        low, high = _reach(thumbnails, cuts, middle, middle)
        if middle - half < low or middle + half > high:
            continue
        old, new = _ends(thumbnails.edges[low : high + 1], middle - low, half)
        old, new = old + low, new + low
        if deviation + thumbnails.likeness(old, new) < _MOST_DOUBT:
            examined[old : new + 1] = True
            dissolves.append((old + 1, new))
    return dissolves


def _blended_frames(thumbnails: Thumbnails) -> list[tuple[float, int, int]]:
    """Frames that are near the mean of two different pictures, the nearest first.

    Each is given as its deviation, its index, and the number of frames to either picture.
    """
    edges, found = thumbnails.edges, []
    longest = min(thumbnails.frames_in(LONGEST_SECONDS / 3), (len(edges) - 1) // 2)
    halves = [half for half in _HALF_LENGTHS if half <= longest]
    energy = np.einsum("tn,tn->t", edges, edges)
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
        blended = (deviation < _MOST_DEVIATION) & (loss > _LEAST_LOSS) & (loss < _MOST_LOSS)
        for first in np.flatnonzero(blended & (across > least)).tolist():
            found.append((float(deviation[first]), first + half, half))
    return sorted(found)


def _ends(edges: Floats, middle: int, half: int) -> tuple[int, int]:
    """The last frame of the old shot and the first of the new, around a blended frame."""
    old, new = middle - half, middle + half
    for _ in range(3):  # better ends give a better direction to measure along
        # Means of many frames, in which each shot's own motion cancels out.
        margin = (new - old) // 2
        before, after = edges[max(0, old - margin) : middle], edges[middle + 1 : new + 1 + margin]
        progress = edges @ (after.mean(0) - before.mean(0))
        # The pace of the central half, since the frames near the ends may be the shots' own.
        climb = progress[new] - progress[old]
        central = np.abs(progress[old:new] - (progress[old] + climb / 2)) < climb / 4
        pace = climb / min(2 * int(central.sum()) + 2, new - old)
        lead = progress - _SLOWEST * pace * np.arange(len(progress))
        old, new = int(lead[:middle].argmin()), middle + 1 + int(lead[middle + 1 :].argmax())
    return old, new


def find_fades(thumbnails: Thumbnails, cuts: Sequence[int]) -> Iterator[Span]:
    """Black or white frames, with those on either side in which the contrast is still growing."""
    brightness, contrast = thumbnails.brightness, thumbnails.contrast
    blank = (contrast < _BLANK_CONTRAST) & ((brightness < BLACK) | (brightness > _WHITE))
    runs = np.flatnonzero(np.diff(blank, prepend=False, append=False)).reshape(-1, 2)
    repeats = thumbnails.frames_in(_REPEAT_SECONDS)
    for first, stop in runs.tolist():
        low, high = _reach(thumbnails, cuts, first, stop - 1)
        fading_out = _ramp_length(contrast[low : first + 1][::-1], repeats)
        yield first - fading_out, stop + _ramp_length(contrast[stop - 1 : high + 1], repeats)


def _ramp_length(contrast: Floats, repeats: int) -> int:
    """How many frames after the first, which is blank, are short of their full contrast."""
    frames = np.arange(len(contrast))
    pace = ((contrast - contrast[0]) / np.maximum(frames, repeats)).max()
    return max(0, int((contrast - _SLOWEST * pace * frames).argmax()) - 1)


def _reach(thumbnails: Thumbnails, cuts: Sequence[int], first: int, last: int) -> tuple[int, int]:
    """The earliest and latest frame that a change from `first` to `last` may extend to."""
    starts, longest = [0, *cuts, len(thumbnails)], thumbnails.frames_in(LONGEST_SECONDS)
    return (
        max(first - longest, starts[bisect_right(starts, first) - 1]),
        min(last + longest, starts[bisect_right(starts, last)] - 1),
    )
