"""Which source frame each tick of the result shows, and which ticks go to the model together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from avsync.arrays import Flags, Ints
from avsync.timeline.frames import Segment
from avsync.timeline.looping import ShortVideo, shown_ticks
from avsync.timeline.selection import choose_frames
from avsync.timeline.windows import Window


class Run(NamedTuple):
    """Consecutive ticks that show one face segment, or no face if `segment` is None."""

    segment: int | None
    ticks: range

    def windows(self, length: int) -> Iterator[tuple[range, range]]:
        """Yield the ticks of each window, and those of them that no earlier window had.

        The last window moves back so that it is whole, as training clips are. Only a run that is
        shorter than `length` has a short one.
        """
        for at in range(0, len(self.ticks), length):
            first = max(0, min(at, len(self.ticks) - length))
            yield self.ticks[first : first + length], self.ticks[at : at + length]

    def neighbour(self, window: range) -> range:
        """Return the window just before or after `window`, or itself if the run has no room."""
        for first in (window.start - len(window), window.stop):
            if first in self.ticks and first + len(window) <= self.ticks.stop:
                return range(first, first + len(window))
        return window


@dataclass(frozen=True, eq=False)
class Grid:
    """The ticks of the result. Tick k is at `start + k / fps` on the video's clock.

    Attributes:
        frames: The source frame of each tick.
        filled: Where that frame is held through a stall, or held or looped after the video's end.
    """

    start: Fraction
    fps: Fraction
    frames: Ints
    filled: Flags

    @classmethod
    def over(
        cls, picture: Segment, fps: Fraction, count: int, max_error: Fraction, short: ShortVideo
    ) -> Grid:
        """Return `count` ticks from the picture's start, which may outlast the picture."""
        available, ticks = picture.ticks_from(picture.start, fps), np.arange(count)
        frames, close = choose_frames(picture, picture.start, fps, available, max_error)
        shown = shown_ticks(ticks, available, short)
        is_still = picture.stop - picture.first == 1
        filled = ~close[shown] | ((ticks >= available) & (not is_still))
        return cls(picture.start, fps, frames[shown], filled)

    def runs(self, segments: Sequence[Segment]) -> Iterator[Run]:
        """Yield the ticks in order, split wherever their frames enter or leave a segment."""
        owners = np.full(len(self.frames), -1)
        for number, segment in enumerate(segments):
            owners[(segment.first <= self.frames) & (self.frames < segment.stop)] = number
        changes = (np.flatnonzero(np.diff(owners)) + 1).tolist()
        for first, stop in pairwise([0, *changes, len(owners)]):
            yield Run(None if owners[first] < 0 else int(owners[first]), range(first, stop))

    def window(self, ticks: range, length: int) -> Window:
        """Return `ticks` as a window, padded to `length` with its last frame."""
        indices = np.pad(self.frames[ticks], (0, length - len(ticks)), "edge")
        filled = tuple(np.flatnonzero(self.filled[ticks]).tolist())
        return Window(self.start + ticks.start / self.fps, self.fps, indices, len(ticks), filled)

    def frames_before(self, window: range, run: Run, count: int) -> Ints:
        """Return the frames of the `count` ticks before `window`, with -1 before the run began."""
        ticks = np.arange(window.start - count, window.start)
        return np.where(ticks < run.ticks.start, -1, self.frames[ticks.clip(0)])
