"""Turn audio packet stamps, which are rounded and wobble, into exact sample positions.

Samples are counted from one anchor. Only a lasting disagreement between the count and the
stamps, such as lost packets or a join, sets a new anchor. No single stamp decides where an anchor
lies: the steady stamps after it do, or where all of them wobble, their median.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avsync.arrays import Floats, Ints

SMALLEST_STEP = 0.002  # seconds; Matroska's rounding alone moves stamps by half of this
_ROUNDING = 0.00105  # seconds by which two stamps rounded to the millisecond may disagree
_START_UP = 0.05  # seconds by which a recorder may misstamp its first packets
_LASTING = 8  # packets; a shorter excursion is wobble
_BLOCK = 32  # packets whose wobble is measured together
_SETTLING = 64  # packets that decide where a new anchor lies


def place_packets(stamped: Floats, counts: Ints, rate: int) -> Ints:
    """Return each packet's first sample, from its timestamp and its number of samples."""
    counted = np.cumsum(counts) - counts
    disagreement = stamped - counted
    floor = SMALLEST_STEP * rate
    if np.ptp(disagreement) <= floor:
        return counted + round(_level(disagreement[:_SETTLING], _ROUNDING * rate))

    lasting = _running_median(disagreement)  # which keeps steps sharp
    tolerance = np.maximum(2 * _local_wobble(np.abs(disagreement - lasting)), floor)
    firsts = _steps(disagreement, lasting, tolerance, floor)
    levels = []
    for first, stop in pairwise([*firsts, len(counts)]):
        own, steady = disagreement[first:stop], tolerance[first:stop] == floor
        if steady.any():
            levels.append(_level(own[steady][:_SETTLING], _ROUNDING * rate))
        else:  # the median of n such stamps is itself uncertain, by about wobble / sqrt(n)
            wobble = float(tolerance[first:stop].mean()) / 2
            levels.append(_level(own, max(3 * wobble / math.sqrt(len(own)), _ROUNDING * rate)))
    for step in reversed(range(1, bisect_left(firsts, _LASTING))):
        if _is_start_up(levels[step] - levels[step - 1], int(counts[firsts[step]]), rate):
            levels[step - 1] = levels[step]
    anchors = np.repeat(np.rint(levels), np.diff([*firsts, len(counts)]))
    return np.asarray(counted + anchors, np.int64)


def _level(disagreement: Floats, doubt: float) -> float:
    """Return the first timestamp's offset, which is usually exact, unless the others differ."""
    first, median = float(disagreement[0]), float(np.median(disagreement))
    return first if abs(first - median) <= doubt else median


def _is_start_up(step: float, packet_samples: int, rate: int) -> bool:
    """Return whether an early step comes from a recorder settling, not from a lost packet."""
    lost = round(step / max(packet_samples, 1))
    is_loss = lost > 0 and abs(step - lost * packet_samples) <= _ROUNDING * rate
    return abs(step) <= _START_UP * rate and not is_loss


def _local_wobble(deviations: Floats) -> Floats:
    """Return how far the stamps around each packet stray, apart from the worst tenth.

    A recorder may wobble for its first seconds only, so one figure for the file does not do.
    """
    blocks = np.pad(deviations, (0, -len(deviations) % _BLOCK), "symmetric").reshape(-1, _BLOCK)
    own = np.pad(np.sort(blocks, axis=1)[:, _BLOCK * 9 // 10], 1, "edge")
    with_neighbours = np.maximum(own[1:-1], np.maximum(own[:-2], own[2:]))
    return np.repeat(with_neighbours, _BLOCK)[: len(deviations)]


def _steps(disagreement: Floats, lasting: Floats, tolerance: Floats, floor: float) -> list[int]:
    """Return the first packet after each anchor."""

    def settle(at: int) -> tuple[float, float]:
        """Return the level from packet `at` on, and how uncertain it is."""
        if tolerance[at] == floor:
            return float(lasting[at]), floor
        ahead = slice(at, at + _SETTLING)
        same_step = np.abs(lasting[ahead] - lasting[at]) <= tolerance[at]
        return float(np.median(disagreement[ahead][same_step])), float(tolerance[at])

    firsts, (level, doubt) = [0], settle(0)
    changes = np.flatnonzero((np.diff(lasting) != 0) | (np.diff(tolerance) != 0)) + 1
    for at, here, allowed in zip(
        changes.tolist(), lasting[changes].tolist(), tolerance[changes].tolist(), strict=True
    ):
        if abs(here - level) > max(allowed, doubt):
            firsts.append(at)
            level, doubt = settle(at)
        elif allowed == floor < doubt:  # the wobble has ended, so the level is now known
            level, doubt = here, floor
    return firsts


def _running_median(values: Floats) -> Floats:
    """Return the running median. It is computed only near changes, which are usually few."""
    changes = np.flatnonzero(np.diff(values))
    near = np.zeros(len(values), bool)
    for shift in range(1 - _LASTING, _LASTING + 1):
        near[np.clip(changes + shift, 0, len(values) - 1)] = True
    neighbours = sliding_window_view(np.pad(values, _LASTING, "edge"), 2 * _LASTING + 1)
    median = values.copy()
    median[near] = np.partition(neighbours[near], _LASTING, axis=1)[:, _LASTING]
    return median


def covered_ranges(positions: Ints, counts: Ints) -> list[tuple[int, int]]:
    """Return the half-open sample ranges that the packets cover."""
    order = np.argsort(positions, kind="stable")
    starts, ends = positions[order], np.maximum.accumulate((positions + counts)[order])
    breaks = np.flatnonzero(starts[1:] > ends[:-1])
    firsts, stops = starts[np.r_[0, breaks + 1]], ends[np.r_[breaks, -1]]
    return list(zip(firsts.tolist(), stops.tolist(), strict=True))
