"""When each frame of a video is shown."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.errors import ShortClipError
from avsync.timeline.exact import decimal
from avsync.timeline.rates import nominal_rate, stamp_rounding

# Lets a time that went through a float still name its frame.
_FLOAT_ROUNDING = Fraction(1, 1_000_000)
# Shot detectors and manifests write times to the millisecond, rounded or cut off.
_EDGE_ROUNDING = Fraction(1, 1000)


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """Presentation times in display order. Zero is the first frame."""

    stamps: Ints  # in units of `time_base`
    time_base: Fraction
    end: Fraction  # when the last frame leaves the screen
    rate: Fraction  # nominal frames per second
    rounding: Fraction  # times closer than this are the same time

    @classmethod
    def from_stamps(
        cls,
        stamps: Ints,
        time_base: Fraction,
        *,
        last_duration: int = 0,
        cut: Fraction | None = None,
    ) -> FrameTimes:
        """Return the times of sorted timestamps from zero. An edit may end the video at `cut`."""
        rate = nominal_rate(stamps, time_base)
        if rate is None:
            rate = 1 / (last_duration * time_base) if last_duration > 0 else Fraction(25)
        rounding = max(stamp_rounding(np.diff(stamps), time_base), _FLOAT_ROUNDING)
        last = int(stamps[-1]) * time_base
        end = last + max(last_duration * time_base, 1 / rate)
        if cut is not None:
            end = max(min(end, cut), last + 2 * rounding)
        return cls(stamps, time_base, end, rate, rounding)

    @classmethod
    def constant(cls, count: int, rate: Fraction) -> FrameTimes:
        """Return `count` frames at exactly `rate`."""
        return cls(np.arange(count, dtype=np.int64), 1 / rate, count / rate, rate, _FLOAT_ROUNDING)

    def __len__(self) -> int:
        return len(self.stamps)

    def time(self, index: int) -> Fraction:
        unit = self.time_base
        return Fraction(int(self.stamps[index]) * unit.numerator, unit.denominator)

    def seconds(self, indices: Ints) -> Floats:
        """Return the times of many frames, as floats."""
        return self.stamps[indices] * float(self.time_base)

    def count_before(self, time: Fraction) -> int:
        """Return how many frames begin clearly before `time`."""
        return self._count_to(math.floor((time - self.rounding) / self.time_base))

    def showing_at(self, time: Fraction) -> int:
        """Return the index of the frame on screen at `time`, or -1 before the first."""
        return self._count_to(math.ceil((time + self.rounding) / self.time_base) - 1) - 1

    def _count_to(self, stamp: int) -> int:
        stamp = max(-1, min(stamp, int(self.stamps[-1])))  # keeps absurd times inside int64
        return int(np.searchsorted(self.stamps, stamp, side="right"))

    def is_constant_rate(self) -> bool:
        """Return whether every step is one nominal period, to within rounding."""
        error = np.abs(np.diff(self.stamps) * float(self.time_base) - float(1 / self.rate))
        return bool((error <= float(self.rounding)).all())

    def segment(self, start: Fraction | None = None, end: Fraction | None = None) -> Segment:
        """Return the frames from `start` up to `end`, as a record gives them.

        An edge within a millisecond of a frame's stamp means that stamp.
        """
        return self.between(*(None if t is None else self._snapped(t) for t in (start, end)))

    def _snapped(self, edge: Fraction) -> Fraction:
        after = self._count_to(math.floor(edge / self.time_base))
        neighbours = (self.time(n) for n in (after - 1, after) if 0 <= n < len(self))
        nearest = min(neighbours, key=lambda time: abs(time - edge))
        return nearest if abs(nearest - edge) <= _EDGE_ROUNDING else edge

    def between(self, start: Fraction | None, end: Fraction | None) -> Segment:
        """Return the frames that begin in the half-open range from `start` to `end`."""
        first = 0 if start is None else self.count_before(start)
        stop = len(self) if end is None else self.count_before(end)
        if first >= stop:
            until = "the end" if end is None else f"{decimal(end)} s"
            raise ShortClipError(
                f"no frame lies between {decimal(start or 0)} s and {until}; the video lasts "
                f"{decimal(self.end)} s. Check the record's `start` and `end`, and the trim."
            )
        leaves = self.time(stop) if stop < len(self) else self.end
        if end is not None:  # a frame that stalls across the edge ends with the segment
            leaves = min(leaves, max(end, self.time(stop - 1) + 1 / self.rate))
        return Segment(self, first, stop, leaves)


@dataclass(frozen=True)
class Segment:
    """The frames from index `first` up to `stop`, on screen until `end`."""

    frames: FrameTimes
    first: int
    stop: int
    end: Fraction

    @property
    def start(self) -> Fraction:
        return self.frames.time(self.first)

    def trimmed(self, head: Fraction, tail: Fraction) -> Segment:
        """Return the segment without the given shares of its duration at either end."""
        if not head and not tail:
            return self
        duration = self.end - self.start
        return self.frames.between(self.start + head * duration, self.end - tail * duration)

    def ticks_from(self, origin: Fraction, fps: Fraction) -> int:
        """Return how many ticks from `origin` fall before the end of the last frame."""
        return max(0, math.floor((self.end - self.frames.rounding - origin) * fps) + 1)
