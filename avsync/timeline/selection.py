"""The one rule that gives each tick its frame.

A tick takes the nearest frame that is at most half a tick ahead. A difference within the
stamps' rounding is a tie, and a tie takes the earlier frame.

Stamps are integers, so each comparison with a rational tick reduces to an integer threshold.
The thresholds are worked out once in exact arithmetic, and then serve any number of windows.
"""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from avsync.arrays import Flags, Ints
from avsync.timeline.frames import Segment

_FAR = 2**60


def _floors(first: Fraction, step: Fraction, count: int) -> Ints:
    """Return floor(first + k * step) for k below `count`, computed without overflow."""
    scale = first.denominator * step.denominator
    base, stride = first.numerator * step.denominator, step.numerator * first.denominator
    floors = ((base + k * stride) // scale for k in range(count))
    return np.array([max(-_FAR, min(value, _FAR)) for value in floors], np.int64)


class Ticks:
    """`count` ticks at `fps` over a segment, the first one `offset` seconds after an anchor."""

    def __init__(
        self,
        segment: Segment,
        fps: Fraction,
        count: int,
        max_error: Fraction,
        *,
        offset: Fraction = Fraction(0),
    ) -> None:
        self._segment = segment
        unit = segment.frames.time_base
        rounding = segment.frames.rounding / unit
        first, step, reach = offset / unit, 1 / (fps * unit), max_error / unit + rounding
        self._tick = _floors(first, step, count)
        self._furthest_ahead = _floors(first + step / 2, step, count)
        # The two distances share three rounded stamps: the anchor, twice, and both frames.
        self._nearer_sum = _floors(2 * (first - rounding), 2 * step, count)
        self._same_time = -_floors(-first - rounding, -step, count) - 1
        self._earliest = _floors(first - reach, step, count) + 1
        self._latest = -_floors(-first - reach, -step, count) - 1

    def choose(self, anchors: Ints) -> tuple[Ints, Flags]:
        """Return frame indices [anchors, ticks], and whether each is close enough to its tick."""
        segment, anchor = self._segment, anchors[:, None]
        stamps = segment.frames.stamps[segment.first : segment.stop]
        after = np.searchsorted(stamps, anchor + self._tick, side="right")
        earlier, later = np.maximum(after - 1, 0), np.minimum(after, len(stamps) - 1)
        behind, ahead = stamps[earlier] - anchor, stamps[later] - anchor
        nearer = (ahead <= self._furthest_ahead) & (behind + ahead <= self._nearer_sum)
        on_tick = (ahead <= self._same_time) & (behind < self._tick)
        take_later = nearer | on_tick
        shown = np.where(take_later, ahead, behind)
        close = (self._earliest <= shown) & (shown <= self._latest)
        return segment.first + np.where(take_later, later, earlier), close


def ticks_with_frames(segment: Segment, fps: Fraction, max_error: Fraction) -> tuple[Ints, Ints]:
    """Return the segment's ticks and their frames. The ticks of a stall are left out."""
    count = segment.ticks_from(segment.start, fps)
    indices, close = choose_frames(segment, segment.start, fps, count, max_error)
    repeats = np.diff(indices, prepend=-1) == 0
    ticks = np.flatnonzero(~(repeats & np.isin(indices, indices[~close])))
    return ticks, indices[ticks]


def choose_frames(
    segment: Segment,
    start: Fraction,
    fps: Fraction,
    count: int,
    max_error: Fraction,
) -> tuple[Ints, Flags]:
    """Return frames for `count` ticks from any time, and whether each is close enough."""
    ticks = Ticks(segment, fps, count, max_error, offset=start)
    indices, close = ticks.choose(np.zeros(1, np.int64))
    return indices[0], close[0]
