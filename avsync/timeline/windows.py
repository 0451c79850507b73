"""Where a clip can lie in a segment, and the frames it gets there."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from avsync.arrays import Flags, Ints
from avsync.caching import cached_property
from avsync.errors import FrameGapError, ShortClipError
from avsync.timeline.exact import decimal
from avsync.timeline.frame_rule import FrameRule
from avsync.timeline.frames import FrameTimes, Segment
from avsync.timeline.selection import Ticks, choose_frames

ShortClip: TypeAlias = Literal["error", "shorten", "hold", "spread"]
# An open range of start times, in seconds. None is unbounded.
StartRange: TypeAlias = tuple[Fraction | None, Fraction | None]
TimeRange: TypeAlias = tuple[Fraction, Fraction]  # half-open, in seconds

_CHOICES_AT_ONCE = 1 << 18  # bounds the memory of testing every start in a long file


@dataclass(frozen=True)
class Length:
    """How many frames a clip wants, and what it settles for."""

    wanted: int | None
    short_clip: ShortClip = "error"
    minimum: int = 1
    rule: FrameRule = FrameRule()

    def settle(self, available: int) -> tuple[int, int] | None:
        """Return the clip's frame count and how many are real, or None if too few are there."""
        if self.wanted is not None and available >= self.wanted:
            return self.wanted, self.wanted
        if available < self.needed:
            return None
        if self.wanted is not None and self.short_clip == "hold":
            return self.wanted, available
        return self.rule.floor(available), self.rule.floor(available)

    @property
    def is_flexible(self) -> bool:
        """Whether the clip takes the length that the source offers."""
        return self.wanted is None or self.short_clip == "shorten"

    @property
    def needed(self) -> int:
        """The fewest real frames that make a clip."""
        if self.wanted is None or self.is_flexible:
            return self.rule.ceil(self.minimum)
        return self.minimum if self.short_clip == "hold" else self.wanted


@dataclass(frozen=True, eq=False)
class Window:
    """A clip's place on the source's clock, and the source frame of each tick."""

    start: Fraction
    fps: Fraction
    indices: Ints
    real: int  # ticks from here on hold the last real frame
    stalled: tuple[int, ...] = ()  # earlier ticks whose frame is over `max_error` away

    @property
    def count(self) -> int:
        return len(self.indices)

    @property
    def real_end(self) -> Fraction:
        return self.start + self.real / self.fps


@dataclass(frozen=True)
class Windows:
    """All windows of one length in a segment. Each is known by the index of its first frame.

    With `fill`, a tick that has no frame within `max_error` is marked instead of refused.
    """

    segment: Segment
    fps: Fraction
    count: int
    real: int
    max_error: Fraction
    fill: bool = False

    @classmethod
    def fit(
        cls,
        segment: Segment,
        fps: Fraction,
        length: Length,
        max_error: Fraction,
        first: int | None = None,
        *,
        fill: bool = False,
    ) -> Windows:
        """Return the longest windows that `length` allows, from frame `first` or anywhere."""
        origin = segment.start if first is None else segment.frames.time(first)
        available = segment.ticks_from(origin, fps)
        settled = length.settle(available)
        if settled is None:
            strict = length.wanted is not None and length.short_clip == "error"
            remedy = (
                "Ask for fewer frames, start earlier, or set short_clip to 'shorten' or 'hold'."
                if strict
                else "Lower min_frames, or leave this record out."
            )
            raise ShortClipError(
                f"{decimal(origin)}-{decimal(segment.end)} s holds {available} frames at "
                f"{decimal(fps)} fps, but the clip needs {length.needed}. {remedy}"
            )
        return cls(segment, fps, *settled, max_error, fill)

    @cached_property
    def starts(self) -> range:
        """The frames from which the last real tick falls before the segment's end."""
        segment = self.segment
        limit = segment.frames.count_before(segment.end - (self.real - 1) / self.fps)
        return range(segment.first, min(limit, segment.stop))

    @property
    def center(self) -> int:
        frames = self.segment.frames
        middle = (frames.time(self.starts[0]) + frames.time(self.starts[-1])) / 2
        return min(frames.showing_at(middle), self.starts[-1])

    @cached_property
    def _ticks(self) -> Ticks:
        return Ticks(self.segment, self.fps, self.real, self.max_error)

    def at(self, first: int) -> Window:
        """Return the window that begins with frame `first`."""
        frames = self.segment.frames
        if self.real == self.count and self._has_a_frame_on_each_tick(first):
            indices = np.arange(first, first + self.count, dtype=np.int64)
            return Window(frames.time(first), self.fps, indices, self.count)
        (indices,), (close,) = self._ticks.choose(frames.stamps[first : first + 1])
        return self._window(frames.time(first), indices, close)

    def _has_a_frame_on_each_tick(self, first: int) -> bool:
        """Return whether each tick has a frame exactly on it, and no frame lies in between."""
        frames = self.segment.frames
        step = 1 / (self.fps * frames.time_base)
        if step.denominator != 1 or first + self.count > self.segment.stop:
            return False
        stamps = frames.stamps[first : first + self.count + 1].tolist()
        ticks = range(stamps[0], stamps[0] + len(stamps) * step.numerator, step.numerator)
        return bool(stamps == list(ticks))

    def from_time(self, start: Fraction) -> Window:
        """Return the window that starts at any time. Past the end, the last frame is held."""
        real = min(self.count, self.segment.ticks_from(start, self.fps))
        return self._window(
            start, *choose_frames(self.segment, start, self.fps, real, self.max_error)
        )

    def _window(self, start: Fraction, indices: Ints, close: Flags) -> Window:
        if not (self.fill or close.all()):
            late = int(close.argmin())
            tick, shown = start + late / self.fps, self.segment.frames.time(indices[late])
            raise FrameGapError(
                f"the clip needs a frame at {decimal(tick)} s, but the one showing is from "
                f"{decimal(shown)} s, over max_frame_error={decimal(self.max_error)} s away. "
                "Start elsewhere ('random' avoids stalls), raise max_frame_error, or set "
                "gaps='fill' to hold the frame and mark it."
            )
        padding = np.full(self.count - len(indices), indices[-1])
        stalled = tuple(np.flatnonzero(~close).tolist())
        return Window(start, self.fps, np.concatenate([indices, padding]), len(indices), stalled)

    def loadable(self, avoiding: Iterable[StartRange] = ()) -> Ints:
        """Return the starts outside every range in `avoiding` whose ticks all have a frame."""
        frames = self.segment.frames
        stamps = frames.stamps[self.starts.start : self.starts.stop]
        allowed = np.ones(len(stamps), bool)
        for after, before in avoiding:
            low = -1 if after is None else math.floor(after / frames.time_base)
            high = stamps[-1] + 1 if before is None else math.ceil(before / frames.time_base)
            allowed[np.searchsorted(stamps, low, "right") : np.searchsorted(stamps, high)] = False
        if not self.fill and frames_may_stall(frames, self.max_error):
            chunk = max(1, _CHOICES_AT_ONCE // self.real)
            for at in range(0, len(stamps), chunk):
                _, close = self._ticks.choose(stamps[at : at + chunk])
                allowed[at : at + chunk] &= close.all(axis=1)
        return self.starts.start + np.flatnonzero(allowed)


def frames_before(segment: Segment, window: Window, count: int, max_error: Fraction) -> Ints:
    """Return frames for the `count` ticks before `window`, oldest first, or -1 for none."""
    start = window.start - count / window.fps
    indices, close = choose_frames(segment, start, window.fps, count, max_error)
    outside = math.floor((segment.start - segment.frames.rounding - start) * window.fps) + 1
    return np.where(close & (np.arange(count) >= outside), indices, -1)


def frames_may_stall(frames: FrameTimes, max_error: Fraction) -> bool:
    longest_step = int(np.diff(frames.stamps).max(initial=0)) * frames.time_base
    return max(longest_step, frames.end - frames.time(-1)) > max_error


def spread_rate(segment: Segment, fps: Fraction, length: Length) -> Fraction:
    """Return `fps`, or for a short segment the rate that takes the clip from end to end."""
    count, frames = length.wanted, segment.stop - segment.first
    if count is None or frames < length.minimum or segment.ticks_from(segment.start, fps) >= count:
        return fps
    span = segment.frames.time(segment.stop - 1) - segment.start
    return (count - 1) / span if span else count / (segment.end - segment.start)


def first_frame_at(segment: Segment, time: Fraction) -> int:
    """Return the frame that a clip asked to start at `time` begins with."""
    frames = segment.frames
    index = frames.showing_at(time)
    # A segment's own start may lie within the frame before it, which is another shot's.
    if time < 0 or index < segment.first - 1 or time >= segment.end:
        raise ShortClipError(
            f"start={decimal(time)} s is outside the usable {decimal(segment.start)}-"
            f"{decimal(segment.end)} s. Give a time on the file's own clock, inside that range."
        )
    return min(max(index, segment.first), segment.stop - 1)
