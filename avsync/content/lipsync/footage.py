"""Read a record's pictures and sound one stretch at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from avsync.clips.opened import OpenedRecord
from avsync.clips.sound import Soundtrack
from avsync.content.lipsync.lag_curve import LAGS_MS
from avsync.content.lipsync.scorer import SAMPLE_RATE, Floats, SoundWindow
from avsync.media.geometry import Geometry, plan_geometry
from avsync.media.picture import Pixels
from avsync.timeline.exact import Ints

# A time, and a call that gives the picture [3, H, W]. Each call overwrites the last picture.
LazyFrame: TypeAlias = tuple[float, Callable[[], Pixels]]

SOUND_MARGIN = float(LAGS_MS[-1]) / 1000 + 0.2  # every lag, and context for a scorer's filters
_STRETCH_SECONDS = 3.5  # long enough to show a peak, and short enough that drift hardly smears it
_KEPT_SOUNDS = 32  # each is asked for twice, and takes half a megabyte
_MAX_PIXELS = 1280 * 720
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


def analysis_geometry(opened: OpenedRecord) -> Geometry:
    """The record's crop, with no more pixels than finding faces needs."""
    shown, box = opened.video.picture.display_size, opened.record.crop
    size = plan_geometry(shown, None, box=box).size
    if (shrink := math.sqrt(_MAX_PIXELS / math.prod(size))) < 1:
        size = max(2, round(size[0] * shrink / 2) * 2), max(2, round(size[1] * shrink / 2) * 2)
    return plan_geometry(shown, size, "stretch", box=box)


def sound_between(soundtrack: Soundtrack, start: float, end: float) -> SoundWindow:
    span = soundtrack.times.between(Fraction(start), Fraction(end), SAMPLE_RATE)
    wave, valid = soundtrack.read(span, 1)
    return SoundWindow(float(soundtrack.times.origin) + span.first / SAMPLE_RATE, wave[0], valid)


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
