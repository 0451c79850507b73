"""Turn audio packet stamps, which are rounded and wobble, into exact sample positions.

Samples are counted from one anchor. Only a lasting disagreement between the count and the
stamps, such as lost packets or a join, sets a new anchor.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avsync.timeline.exact import Ints

SMALLEST_STEP = 0.002  # seconds; Matroska's rounding alone moves stamps by half of this
_LASTING = 8  # packets; a shorter excursion is wobble
_SETTLING = 64  # packets that decide where a new anchor lies


def place_packets(stamped: NDArray[np.float64], counts: Ints, rate: int) -> Ints:
    """Each packet's first sample, given where its stamp puts it and how many samples it holds."""
    counted = np.cumsum(counts) - counts
    disagreement = stamped - counted
    floor = SMALLEST_STEP * rate
    if np.ptp(disagreement) <= floor:
        return counted + round(float(disagreement[0]))

    neighbours = sliding_window_view(np.pad(disagreement, _LASTING, "edge"), 2 * _LASTING + 1)
    lasting = np.partition(neighbours, _LASTING, axis=1)[:, _LASTING]  # a median keeps steps sharp
    tolerance = max(floor, 2 * float(np.quantile(np.abs(disagreement - lasting), 0.9)))

    anchors = np.empty(len(counts), np.int64)
    first, level = 0, float(disagreement[0])
    while first < len(counts):
        if first:
            ahead = lasting[first : first + _SETTLING]
            same_step = _first_departure(ahead, 1, float(ahead[0]), tolerance)
            level = float(np.median(disagreement[first : first + same_step]))
        stop = _first_departure(lasting, first + 1, level, tolerance)
        anchors[first:stop] = round(level)
        first = stop
    return counted + anchors


def _first_departure(values: NDArray[np.float64], at: int, level: float, tolerance: float) -> int:
    """The first index from `at` that is off `level`. Doubling keeps many short runs linear."""
    reach = _SETTLING
    while at < len(values):
        away = np.abs(values[at : at + reach] - level) > tolerance
        if away.any():
            return at + int(away.argmax())
        at, reach = at + reach, 2 * reach
    return len(values)


def held_ranges(positions: Ints, counts: Ints) -> list[tuple[int, int]]:
    """The half-open sample ranges that the packets cover."""
    order = np.argsort(positions, kind="stable")
    starts, ends = positions[order], np.maximum.accumulate((positions + counts)[order])
    breaks = np.flatnonzero(starts[1:] > ends[:-1])
    firsts, stops = starts[np.r_[0, breaks + 1]], ends[np.r_[breaks, -1]]
    return list(zip(firsts.tolist(), stops.tolist(), strict=True))
