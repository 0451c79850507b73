"""Read a record's pictures and sound one stretch at a time."""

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
from avsync.content.lipsync.lag_curve import LAGS_MS
from avsync.content.voice.window import SoundWindow, sound_between

SOUND_MARGIN = float(LAGS_MS[-1]) / 1000 + 0.2  # every lag, and context for a scorer's filters
_STRETCH_SECONDS = 3.5  # long enough to show a peak, and short enough that drift hardly smears it
_KEPT_SOUNDS = 32  # each is asked for twice, and takes half a megabyte
SHORTEST_STEP = 0.028  # seconds; lips gain little from more than about 30 frames a second


@dataclass(frozen=True, eq=False)
class Stretch:
    """Some frames, and the times of the first and the last."""

    indices: Ints
    start: float
    end: float


class Footage:
    """The frames of a record's segment, and its sound on the same clock."""

    def __init__(self, opened: OpenedRecord) -> None:
        self._opened, self._soundtrack, times = opened, opened.soundtrack, opened.video.times
        self._seconds = times.stamps * float(times.time_base)
        self.stretches = _stretches(self._seconds, opened.segment.first, opened.segment.stop)
        self._geometry = analysis_geometry(opened)
        self._sounds: dict[Stretch, SoundWindow] = {}

    def frames(self, stretches: Sequence[Stretch]) -> Iterator[tuple[Stretch, Iterator[LazyFrame]]]:
        """Each stretch's frames, from one pass over the file."""
        indices = np.concatenate([stretch.indices for stretch in stretches])
        picture = np.empty((3, *self._geometry.size), np.uint8)
        frames = (
            (float(self._seconds[frame.index]), partial(frame.pixels, picture))
            for frame in self._opened.frames(indices, self._geometry)
        )
        for stretch in stretches:
            yield stretch, islice(frames, len(stretch.indices))

    def sound(self, stretch: Stretch) -> SoundWindow:
        """It may reach outside the segment, since that is where a displaced voice is."""
        if sound := self._sounds.get(stretch):
            return sound
        start, end = stretch.start - SOUND_MARGIN, stretch.end + SOUND_MARGIN
        sound = sound_between(self._soundtrack, start, end)
        if len(self._sounds) < _KEPT_SOUNDS:
            self._sounds[stretch] = sound
        return sound


def _stretches(seconds: Floats, first: int, stop: int) -> list[Stretch]:
    """Equal stretches of the frames from `first` up to `stop`."""
    kept, last = [], -math.inf
    for index, time in enumerate(seconds[first:stop].tolist(), first):
        if time - last >= SHORTEST_STEP:
            kept.append(index)
            last = time
    times = seconds[kept] - seconds[first]
    count = max(1, round(times[-1] / _STRETCH_SECONDS))
    numbers = np.minimum(times * count // (times[-1] or 1), count - 1)
    parts = np.split(np.array(kept, np.int64), np.flatnonzero(np.diff(numbers)) + 1)
    return [Stretch(part, float(seconds[part[0]]), float(seconds[part[-1]])) for part in parts]
