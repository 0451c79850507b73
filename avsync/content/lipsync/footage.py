"""Read a record's pictures and sound one window at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Self, TypeAlias

import numpy as np
import soxr

from avsync.clips.probe import place_sound, record_segment
from avsync.content.lipsync.evidence import LAGS_MS
from avsync.content.lipsync.scorer import SAMPLE_RATE, Floats, SoundWindow
from avsync.errors import blaming
from avsync.media.files import Files
from avsync.media.geometry import plan_geometry
from avsync.media.picture import Converter, Pixels
from avsync.media.video import DecodedFrame
from avsync.record import Record
from avsync.timeline.exact import Ints

# A time, and a call that gives the picture [3, H, W]. Each call overwrites the last picture.
Frame: TypeAlias = tuple[float, Callable[[], Pixels]]

SOUND_MARGIN = float(LAGS_MS[-1]) / 1000 + 0.2  # every lag, and context for a scorer's filters
_WINDOW_SECONDS = 3.5  # long enough to show a peak, and short enough that drift hardly smears it
_KEPT_SOUNDS = 32  # each is asked for twice, and takes half a megabyte
_MAX_PIXELS = 1280 * 720
_SHORTEST_STEP = 0.028  # seconds; lips gain little from more than about 30 frames a second


@dataclass(frozen=True, eq=False)
class Window:
    """Some frames, and the times of the first and the last."""

    indices: Ints
    start: float
    end: float


class Footage:
    """The frames of a record's segment, and its sound on the same clock. A context manager."""

    def __init__(self, files: Files, record: Record) -> None:
        self._record, self._video = record, files.video(record.video)
        times, picture = self._video.times, self._video.picture
        with blaming(self._video.name):
            segment = record_segment(record, times)
        self._seconds = times.stamps * float(times.time_base)
        self.windows = _windows(self._seconds, segment.first, segment.stop)

        size = plan_geometry(picture.display_size, None, box=record.crop).size
        if (shrink := math.sqrt(_MAX_PIXELS / math.prod(size))) < 1:
            size = max(2, round(size[0] * shrink / 2) * 2), max(2, round(size[1] * shrink / 2) * 2)
        geometry = plan_geometry(picture.display_size, size, "stretch", box=record.crop)
        self._converter = Converter(geometry, picture.orientation, picture.display_size, mask=False)
        self._picture: Pixels = np.empty((3, *size), np.uint8)

    def __enter__(self) -> Self:
        # The sound has its own handle, since seeking for it would derail the running decode.
        with ExitStack() as stack:
            self._placed = place_sound(stack.enter_context(Files()), self._record)
            self._sound_files = stack.pop_all()
        self._sounds: dict[Window, SoundWindow] = {}
        return self

    def __exit__(self, *error: object) -> None:
        self._sound_files.close()

    def frames(self, windows: Sequence[Window]) -> Iterator[tuple[Window, Iterator[Frame]]]:
        """Each window's frames, from one pass over the file."""
        frames = self._decode(np.concatenate([window.indices for window in windows]))
        for window in windows:
            yield window, islice(frames, len(window.indices))

    def _decode(self, indices: Ints) -> Iterator[Frame]:
        with blaming(self._video.name):
            for decoded in self._video.decode(indices):
                yield float(self._seconds[decoded.index]), partial(self._render, decoded)

    def _render(self, decoded: DecodedFrame) -> Pixels:
        with blaming(self._video.name):
            self._converter.write(decoded.frame, decoded.pixel_aspect, self._picture)
        return self._picture

    def sound(self, window: Window) -> SoundWindow:
        """It may reach outside the segment, since that is where a displaced voice is."""
        sound = self._sounds.get(window) or self._read_sound(window)
        if len(self._sounds) < _KEPT_SOUNDS:
            self._sounds[window] = sound
        return sound

    def _read_sound(self, window: Window) -> SoundWindow:
        sound, times = self._placed.sound, self._placed.times
        first = times.sample_at(Fraction(window.start - SOUND_MARGIN))
        count = math.ceil((window.end - window.start + 2 * SOUND_MARGIN) * sound.rate)
        wave, decoded = sound.read(first, count, 1)
        samples = np.nan_to_num(wave[0], posinf=0, neginf=0)
        if sound.rate != SAMPLE_RATE:
            samples = soxr.resample(samples, sound.rate, SAMPLE_RATE)
        native = np.minimum(np.arange(len(samples)) * sound.rate // SAMPLE_RATE, count - 1)
        return SoundWindow(float(times.time(first)), samples, decoded[native])


def _windows(seconds: Floats, first: int, stop: int) -> list[Window]:
    """Equal stretches of the frames from `first` up to `stop`."""
    kept, last = [], -math.inf
    for index, time in enumerate(seconds[first:stop].tolist(), first):
        if time - last >= _SHORTEST_STEP:
            kept.append(index)
            last = time
    times = seconds[kept] - seconds[first]
    count = max(1, round(times[-1] / _WINDOW_SECONDS))
    numbers = np.minimum(times * count // (times[-1] or 1), count - 1)
    parts = np.split(np.array(kept, np.int64), np.flatnonzero(np.diff(numbers)) + 1)
    return [Window(part, float(seconds[part[0]]), float(seconds[part[-1]])) for part in parts]
