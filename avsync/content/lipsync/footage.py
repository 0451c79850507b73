"""Read a record's pictures and sound a few seconds at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.clips.opened import OpenedRecord
from avsync.content.faces.pictures import LazyFrame, analysis_geometry
from avsync.content.lipsync.lag_curve import LAGS_MS, WIDE_LAGS_MS
from avsync.content.voice.window import SoundWindow, sound_between

_FILTER_SECONDS = 0.2  # of sound beyond the last lag, for a scorer's filters
SOUND_MARGIN = float(LAGS_MS[-1]) / 1000 + _FILTER_SECONDS
_WIDE_FROM_SECONDS = 6.0  # in a shorter record, too little speech is left at an offset of 3 s
_RUN_SECONDS = 3.5  # long enough to show a peak, and short enough that drift hardly smears it
_KEPT_SOUNDS = 32  # each is asked for twice, and takes under a megabyte
SHORTEST_STEP = 0.028  # seconds; lips gain little from more than about 30 frames a second


@dataclass(frozen=True, eq=False)
class FrameRun:
    """A few seconds of frames, and the times of the first and the last."""

    indices: Ints
    start: float
    end: float


class Footage:
    """The frames of a record's segment, and its sound on the same clock.

    Attributes:
        runs: The frames, a few seconds at a time.
        lags_ms: The offsets to try. A longer record is searched more widely.
    """

    def __init__(self, opened: OpenedRecord) -> None:
        self._opened, self._soundtrack, times = opened, opened.soundtrack, opened.video.times
        self._seconds = times.stamps * float(times.time_base)
        self.runs = _runs(self._seconds, opened.segment.first, opened.segment.stop)
        is_long = self.runs[-1].end - self.runs[0].start >= _WIDE_FROM_SECONDS
        self.lags_ms = WIDE_LAGS_MS if is_long else LAGS_MS
        self._geometry = analysis_geometry(opened)
        self._sounds: dict[FrameRun, SoundWindow] = {}

    def frames(self, runs: Sequence[FrameRun]) -> Iterator[tuple[FrameRun, Iterator[LazyFrame]]]:
        """Yield each run's frames, from one pass over the file."""
        indices = np.concatenate([run.indices for run in runs])
        picture = np.empty((3, *self._geometry.size), np.uint8)
        frames = (
            (float(self._seconds[frame.index]), partial(frame.pixels, picture))
            for frame in self._opened.frames(indices, self._geometry)
        )
        for run in runs:
            yield run, islice(frames, len(run.indices))

    def sound(self, run: FrameRun) -> SoundWindow:
        """Return the sound at every lag. It reaches outside the segment, as a late voice does."""
        if sound := self._sounds.get(run):
            return sound
        margin = float(self.lags_ms[-1]) / 1000 + _FILTER_SECONDS
        sound = sound_between(self._soundtrack, run.start - margin, run.end + margin)
        if len(self._sounds) < _KEPT_SOUNDS:
            self._sounds[run] = sound
        return sound


def _runs(seconds: Floats, first: int, stop: int) -> list[FrameRun]:
    """Divide the frames from `first` up to `stop` into runs of equal length."""
    kept, last = [], -math.inf
    for index, time in enumerate(seconds[first:stop].tolist(), first):
        if time - last >= SHORTEST_STEP:
            kept.append(index)
            last = time
    times = seconds[kept] - seconds[first]
    count = max(1, round(times[-1] / _RUN_SECONDS))
    numbers = np.minimum(times * count // (times[-1] or 1), count - 1)
    parts = np.split(np.array(kept, np.int64), np.flatnonzero(np.diff(numbers)) + 1)
    return [FrameRun(part, float(seconds[part[0]]), float(seconds[part[-1]])) for part in parts]
