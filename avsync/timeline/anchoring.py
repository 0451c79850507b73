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

    lasting = _running_median(disagreement)  # which keeps steps sharp
    wobble = np.abs(disagreement - lasting)
    clean = np.count_nonzero(wobble) < len(wobble) / 10
    tolerance = floor if clean else max(floor, 2 * float(np.quantile(wobble, 0.9)))

    firsts, levels = [0], [float(disagreement[0])]
    changes = np.flatnonzero(np.diff(lasting)) + 1
    for at, level in zip(changes.tolist(), lasting[changes].tolist(), strict=True):
        if abs(level - levels[-1]) > tolerance:
            if not clean:
                ahead = slice(at, at + _SETTLING)
                same_step = np.abs(lasting[ahead] - level) <= tolerance
                level = float(np.median(disagreement[ahead][same_step]))
            firsts.append(at)
            levels.append(level)
    anchors = np.repeat(np.rint(levels), np.diff([*firsts, len(counts)]))
    return np.asarray(counted + anchors, np.int64)


def _running_median(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Worked out only near a change, since most long files have few."""
    changes = np.flatnonzero(np.diff(values))
    near = np.zeros(len(values), bool)
    for shift in range(1 - _LASTING, _LASTING + 1):
        near[np.clip(changes + shift, 0, len(values) - 1)] = True
    neighbours = sliding_window_view(np.pad(values, _LASTING, "edge"), 2 * _LASTING + 1)
    median = values.copy()
    median[near] = np.partition(neighbours[near], _LASTING, axis=1)[:, _LASTING]
    return median


def covered_ranges(positions: Ints, counts: Ints) -> list[tuple[int, int]]:
    """The half-open sample ranges that the packets cover."""
    order = np.argsort(positions, kind="stable")
    starts, ends = positions[order], np.maximum.accumulate((positions + counts)[order])
    breaks = np.flatnonzero(starts[1:] > ends[:-1])
    firsts, stops = starts[np.r_[0, breaks + 1]], ends[np.r_[breaks, -1]]
    return list(zip(firsts.tolist(), stops.tolist(), strict=True))
