"""Read an upload window by window, and paste the model's faces into its frames."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from avsync.arrays import Wave
from avsync.clips.follow import TargetLostError
from avsync.clips.opened import OpenedRecord
from avsync.dubbing.faces import with_change_mask
from avsync.dubbing.grid import Grid, Run
from avsync.framing.geometry import plan_geometry
from avsync.media.video.in_order import InOrder
from avsync.media.video.reader import Video
from avsync.record import Record, Source
from avsync.spec.clip import ClipSpec, clip_rate
from avsync.tensors.blending import blend
from avsync.tensors.clip import Clip, as_tensors
from avsync.tensors.pasting import place_faces
from avsync.timeline.audio import sample_count
from avsync.timeline.exact import exact
from avsync.timeline.looping import ShortVideo

T = TypeVar("T")

_FRAMES_AT_ONCE = 8  # of the whole picture, which is far larger than a face


class IndexCorrectedError(Exception):
    """Decoding showed that the video's frames are not where its index said. Begin again."""


class Dubber:
    """One upload on the grid of its new sound.

    Attributes:
        dubbed_frames: How many frames have had a face pasted in so far.
    """

    def __init__(self, opened: OpenedRecord, audio: Source, short_video: ShortVideo) -> None:
        spec, video, picture = opened.spec, opened.video, opened.segment
        assert spec.num_frames
        self._opened, self._audio, self._length = opened, audio, spec.num_frames
        self._start = picture.start
        self._sound = self._with_new_sound(opened.record).soundtrack
        self.sample_rate, self.dubbed_frames = self._sound.times.rate, 0

        still_rate = video.times.rate if spec.fps is None else exact(spec.fps)
        fps = still_rate if video.is_still else clip_rate(spec, video.times.rate)
        # A last sample that spills into the next tick is rounding, not a frame more.
        seconds = self._sound.times.end - picture.start - Fraction(1, self.sample_rate)
        count = max(1, math.ceil(seconds * fps))
        self.grid = Grid.over(picture, fps, count, exact(spec.max_frame_error), short_video)
        self._whole = plan_geometry(video.picture.display_size, None)
        # The clip and the whole frames share one decode. Deinterlacing needs each one's neighbours.
        kept = self._length * (1 + 2 * spec.reference_window) + spec.motion_frames + 1
        self._in_order = InOrder(video, kept * (3 if video.picture.interlaced else 1))

    def pieces(
        self, segments: Sequence[Record], generate: Callable[[Clip], Tensor], feather: float
    ) -> Iterator[tuple[Tensor, Wave]]:
        """Yield the result in order, a few frames at a time, each with its sound."""
        spec, opened = self._opened.spec, list(map(self._with_new_sound, segments))
        frames = [self._read(partial(getattr, one, "segment")) for one in opened]
        for run in self.grid.runs(frames):
            for window, new in run.windows(self._length):
                clip = None
                if run.segment is not None:
                    clip = self._read(partial(self._clip, opened[run.segment], spec, run, window))
                if clip is None:
                    yield from ((self._frames(few), self._wave(few)) for few in _in_pieces(new))
                else:
                    yield from self._dubbed(clip, window, new, generate, feather)

    def _with_new_sound(self, record: Record) -> OpenedRecord:
        """Open the record with the new sound from the first frame on, and no old offset."""
        # In two steps, since replacing the sound may undo an offset.
        record = replace(self.at_own_rate(record), audio=self._audio, audio_stream=None)
        return self._opened.beside(replace(record, audio_offset=self._start))

    def at_own_rate(self, record: Record) -> Record:
        """Return the record with the rate that a folder of frames has here, for any other spec."""
        video = self._opened.video
        if video.has_clock:
            return record
        return replace(record, extra={**record.extra, "fps": video.times.rate})

    def _read(self, work: Callable[[], T]) -> T:
        def checked_work(opened: OpenedRecord) -> T:
            if opened.video.times is not self._in_order.times:
                raise IndexCorrectedError
            return work()

        return self._opened.run(checked_work)

    def _clip(self, opened: OpenedRecord, spec: ClipSpec, run: Run, window: range) -> Clip | None:
        """Return the model's input, or None if no frame of the window shows the face."""
        grid, reference = self.grid, None
        if spec.reference_window:
            reference = grid.window(run.neighbour(window), self._length)
        motion = grid.frames_before(window, run, spec.motion_frames)
        try:
            plan = opened.plan_frames(grid.window(window, self._length), motion, reference)
        except TargetLostError:
            return None

        def reader_of(video: Video) -> Video:
            return self._in_order if video is opened.video else video

        return as_tensors(opened.read([plan], through=reader_of)[0])

    def _dubbed(
        self,
        clip: Clip,
        window: range,
        new: range,
        generate: Callable[[Clip], Tensor],
        feather: float,
    ) -> Iterator[tuple[Tensor, Wave]]:
        found = clip.face_found if clip.follow_found is None else clip.follow_found
        placements = place_faces(clip.plan.geometry, self._whole, self._length)
        faces = generate(replace(clip, video=clip.video.clone()))  # a model may work in place
        for ticks in _in_pieces(new):
            frames = self._frames(ticks)
            for n, frame in enumerate(frames, ticks.start - window.start):
                if found is None or found[n]:
                    layer = with_change_mask(faces[n], clip.video[n])
                    blend(frame, layer, placements[n], feather, out=frame)
                    self.dubbed_frames += 1
            yield frames, self._wave(ticks)

    def _frames(self, ticks: range) -> Tensor:
        """Return the whole frames at `ticks`, bars included."""
        wanted, order = np.unique(self.grid.frames[ticks], return_inverse=True)

        def decode() -> Tensor:
            frames = self._opened.frames(wanted, self._whole, of=self._in_order, precise=True)
            return torch.from_numpy(np.stack([frame.pixels() for frame in frames])[order])

        return self._read(decode)

    def _wave(self, ticks: range) -> Wave:
        """Return the new sound at `ticks`, at its own rate, and with silence after its end."""
        grid, sound = self.grid, self._sound
        first, stop = (sample_count(n, grid.fps, self.sample_rate) for n in (ticks[0], ticks.stop))
        span = sound.times.span(grid.start, len(grid.frames), grid.fps, self.sample_rate)
        channels = min(sound.sound.channels, 2)
        return self._read(partial(sound.read, span.part(first, stop - first), channels)).wave


def _in_pieces(ticks: range) -> Iterator[range]:
    return (ticks[at : at + _FRAMES_AT_ONCE] for at in range(0, len(ticks), _FRAMES_AT_ONCE))
