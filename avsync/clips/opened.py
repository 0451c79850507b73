"""The opened record: the one way from a record to its plans, clips, frames and sound."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.clips.clip import ArrayClip, ClipData, LoadedReference
from avsync.clips.damage import DAMAGE, find_damage, frames_read
from avsync.clips.follow import face_arrays
from avsync.clips.inputs import PlanInputs
from avsync.clips.pictures import Allocate, PictureRequests, allocate_private
from avsync.clips.plan import ClipPlan, Retimed, SegmentPlan, Start, checked_start
from avsync.clips.planning.planner import Planner
from avsync.clips.randomness import UNSEEDED, Randomness
from avsync.clips.references import read_reference
from avsync.clips.sound import (
    AudioTransform,
    import_audio_extras,
    read_sound,
    read_sound_track,
    spans_read,
)
from avsync.clips.sources import RecordSources
from avsync.clips.tracks.kinds import contents
from avsync.clips.tracks.planning import TrackPlanner
from avsync.errors import RecordError, blaming
from avsync.fields import (
    checked,
    instance_of,
    normalise,
    optional,
    positive_seconds,
    whole,
)
from avsync.framing import baked, face_track
from avsync.framing.geometry import Geometry, plan_geometry
from avsync.framing.moving import MovingGeometry
from avsync.media.files import Files
from avsync.media.pictures.picture_format import Rendering
from avsync.media.video.reader import Frame, StaleIndexError, Video
from avsync.record import Record, Source, as_record
from avsync.spec import AudioTrack, ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT, run_guarded
from avsync.storage.inputs import requesting_together
from avsync.storage.remote.file import saving_round_trips
from avsync.storage.remote.read_ahead import computed_once, is_rehearsed
from avsync.storage.urls import is_remote, sources_of
from avsync.timeline.frames import Segment
from avsync.timeline.windows import Window

T = TypeVar("T")


@dataclass(frozen=True)
class ReadOptions:
    """How to read. None of it changes what a clip holds."""

    timeout: float | None = DEFAULT_TIMEOUT
    threads: int = 1

    def __post_init__(self) -> None:
        normalise(self, timeout=optional(lambda v: float(positive_seconds(v))), threads=whole(1))


# The tracks that avsync writes for a following window. No spec lists them.
OWN_TRACKS = (face_track.TRACK_NAME, baked.TRACK_NAME)
NO_DEADLINE = ReadOptions(timeout=None)  # for workers that are killed from outside

_MOST_MOVES = 16  # away from damage; a record with more is not worth its time
_FROM_THE_INDEX = ("segment", "soundtrack", "_baked_windows", "_inputs", "_planner")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OpenedRecord(RecordSources):
    """A record under a spec. Each file is opened on first use, and closed on exit.

    Work on it belongs inside `run`, which sets the deadline.

    Args:
        files: Those of another opened record, which then closes them.
    """

    def __init__(
        self,
        source: Record | Source,
        spec: ClipSpec = ClipSpec(),
        options: ReadOptions = ReadOptions(),
        *,
        files: Files | None = None,
    ) -> None:
        spec = checked("spec", spec, instance_of(ClipSpec))
        super().__init__(as_record(source), spec, files or Files(options.threads))
        self._options = options
        self._rendering = Rendering(spec.deinterlace, spec.untagged_matrix, spec.convert_gamut)
        import_audio_extras(spec)  # which takes long, and must not count against a deadline

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.files.close()

    def beside(self, source: Record | Source, spec: ClipSpec | None = None) -> OpenedRecord:
        """Open another record, or this one under another spec, that shares these files."""
        return OpenedRecord(source, spec or self.spec, self._options, files=self.files)

    def run(self, work: Callable[[Self], T]) -> T:
        """Return `work(self)`, run under the deadline. Errors that name no file are the video's."""

        def attempt() -> T:
            with self.files.in_use(), blaming(self.name):
                while True:
                    try:
                        return work(self)
                    except StaleIndexError:  # raised once per video, which then has a better index
                        for derived in _FROM_THE_INDEX:
                            vars(self).pop(derived, None)

        return run_guarded(attempt, self._options.timeout, self.name)

    # Planning. Nothing is decoded.

    @cached_property
    def _planner(self) -> Planner:
        with blaming(self.name):
            return Planner(self.record, self.spec, self._inputs)

    @property
    def fps(self) -> Fraction:
        """The frame rate of the spec's clips from this record."""
        return self._planner.fps

    @property
    def window_segment(self) -> Segment:
        """Where windows may lie: the segment after trimming. With the audio clock, its ticks."""
        return self._planner.parts.segment

    @property
    def usable_seconds(self) -> float:
        """How much of the segment lies in a window that loads."""
        return self._planner.usable_seconds

    def plan(self, start: Start = "first", randomness: Randomness = UNSEEDED) -> ClipPlan:
        """Choose a clip's frames and samples."""
        with blaming(self.name):
            return self._planner.plan(start, randomness)

    def plans(self, draws: Sequence[tuple[Start, Randomness]]) -> list[ClipPlan]:
        """Return a plan for each of `draws`. Those that reading ahead has made are used again."""

        def plan_all() -> list[ClipPlan]:
            return [self.plan(*draw) for draw in draws]

        if not all(map(is_remote, sources_of(self.record))):
            return plan_all()
        # Not the whole record, whose `extra` may hold values that cannot be compared.
        record = [getattr(self.record, f.name) for f in fields(Record) if f.name != "extra"]
        return computed_once((record, self.spec, list(draws)), plan_all, self.name)

    def window_starts(self) -> list[Fraction]:
        """Return the starts of windows that follow each other through the record, and all load."""
        with blaming(self.name):
            return self._planner.window_starts()

    def grid(self, overlap: int = 0) -> Iterator[Window]:
        """Return windows on one grid of ticks, each `overlap` ticks into the one before."""
        return self._planner.grid(overlap)

    def plan_window(self, window: Window, randomness: Randomness = UNSEEDED) -> ClipPlan:
        """Plan one of the windows that `grid` gives."""
        with blaming(self.name):
            return self._planner.plan_window(window, randomness)

    def plan_frames(self, window: Window, motion: Ints, reference: Window | None) -> ClipPlan:
        """Plan a clip of frames that the caller chose, in any order.

        The window's start places the sound, which is not cut off at the record's edges.
        """
        with blaming(self.name):
            parts = self._planner.parts.with_all_sound()
            return parts.plan(window, UNSEEDED, reference, None, motion)

    def track_geometry(self, name: str) -> Geometry:
        """Return a picture track's crop that shows what the record's crop shows, at its own size.

        Raises:
            TrackError: Sharing the video's crop would stretch it.
        """
        pairing, size = self.pairing(name), self.video.picture.display_size
        main = plan_geometry(size, None, box=self.record.crop)
        inputs = PlanInputs(self.video, self._shot, self._baked_windows, self._original)
        return TrackPlanner(pairing, self.spec, inputs).geometry(main, np.array([self._shot.first]))

    def plan_segment(self) -> SegmentPlan:
        """Plan every tick of the segment, however long it is."""
        return self._planner.parts.plan_segment(self._face)

    # Reading

    def expect(self, plans: Sequence[ClipPlan]) -> None:
        """Request at once all the bytes that reading `plans` needs from remote files."""
        if not is_remote(self.record) or is_rehearsed(self.record.video):
            return
        inputs = self._inputs
        with requesting_together():
            for plan in plans:
                for _, video, frames in frames_read(plan, inputs):
                    video.expect(frames)
                for soundtrack, _, span in spans_read(
                    plan, self.spec, inputs.soundtrack, inputs.sounds
                ):
                    soundtrack.sound.expect(*span.with_filter_margin()[:2])

    def load(
        self,
        draws: Sequence[tuple[Start, Randomness]],
        allocators: Sequence[Allocate] | None = None,
        audio_transform: AudioTransform | None = None,
    ) -> list[ArrayClip]:
        """Plan and read a clip for each of `draws`. A named start moves away from damage."""
        plans = self.plans(draws)
        movable = [number for number, (start, _) in enumerate(draws) if isinstance(start, str)]
        read = partial(self.read, plans, allocators, audio_transform=audio_transform)
        for _ in range(_MOST_MOVES):
            try:
                return read()
            except StaleIndexError:
                raise
            except DAMAGE as error:
                found = (find_damage(plans[n], self.spec, self._inputs) for n in movable)
                if not self._planner.avoid(chain.from_iterable(found)):
                    raise
                try:
                    for number in movable:
                        plans[number] = self.plan(*draws[number])
                except RecordError:  # no window is free of the damage, which is the real cause
                    raise error from None
        return read()

    def read(
        self,
        plans: Sequence[ClipPlan],
        allocators: Sequence[Allocate] | None = None,
        through: Callable[[Video], Video] = lambda video: video,
        audio_transform: AudioTransform | None = None,
    ) -> list[ArrayClip]:
        """Return one validated clip for each plan, decoding each frame once.

        Args:
            allocators: The memory for each clip's pictures. By default it is new.
            through: Gives a reader to use in place of each video.
            audio_transform: Changes each clip's sound before anything is derived from it.
        """
        spec, inputs = self.spec, self._inputs
        requests = PictureRequests(spec, self.video, self.tracks)
        with blaming(self.name):
            arrays = list(map(requests.add, plans, allocators or [allocate_private] * len(plans)))
        self.expect(plans)
        # Sound is cheap, so its errors come before the pictures are paid for.
        for plan, own in zip(plans, arrays, strict=True):
            own |= face_arrays(inputs.face, inputs.shot, plan, spec)
            if inputs.soundtrack:
                own |= read_sound(inputs.soundtrack, plan, spec, audio_transform)
            for name, soundtrack in inputs.sounds.items():
                fill = None if name in self.record.tracks else spec.tracks[name].fill
                for key, audio in read_sound_track(name, soundtrack, plan, spec, fill):
                    own["tracks"][key], own["tracks_valid"][key] = audio
        for video, wanted in requests.by_video.items():
            through(video).read(wanted, self._rendering_of(video))
        requests.cut_windows()
        return self._clips(plans, arrays)

    def read_references(self) -> tuple[LoadedReference[NDArray[Any]], ...]:
        """Return the record's references, if the spec asks for them."""
        how = self.spec.references

        def first_clip(record: Record, spec: ClipSpec) -> ArrayClip:
            other = self.beside(record, spec)
            return other.read([other.plan("first")])[0]

        listed = self.record.references
        return tuple(read_reference(one, how, self.files, first_clip) for one in listed if how)

    def _clips(self, plans: Sequence[ClipPlan], arrays: list[dict[str, Any]]) -> list[ArrayClip]:
        record, kinds, references = self.record, self.spec.tracks, self.read_references()
        return [
            ClipData(
                **own,
                track_contents={
                    name: contents(kinds.get(name, AudioTrack()), track.shape)
                    for name, track in own["tracks"].items()
                },
                fps=plan.fps,
                sample_rate=plan.audio.sample_rate if plan.audio else None,
                plan=plan,
                id=record.name,
                text=record.text,
                extra=record.extra,
                references=references,
            )
            for plan, own in zip(plans, arrays, strict=True)
        ]

    def _rendering_of(self, video: Video) -> Rendering:
        return self._rendering if video is self.video else self._rendering.for_tracks()

    def frames(
        self,
        indices: Ints | None = None,
        geometry: Geometry | None = None,
        *,
        of: Video | None = None,
        channels: int = 3,
        precise: bool = False,
        depth: bool = False,
    ) -> Iterator[Frame]:
        """Yield validated frames, for more than fit in memory. Sound may be read meanwhile.

        Args:
            indices: Sorted and distinct. By default, the whole segment.
            geometry: By default, the whole picture.
            of: A track, in place of the video.
            precise: Give up speed, for pictures that will be encoded again.
            depth: Give the stored values as float32.
        """
        video = of or self.video
        indices = np.arange(self.segment.first, self.segment.stop) if indices is None else indices
        geometry = geometry or plan_geometry(video.picture.display_size, None)
        rendering = replace(self._rendering_of(video), precise=precise)
        return video.stream(indices, geometry, channels, rendering, depth=depth)

    def retimed(
        self, video: Video, plan: Retimed, channels: int, *, depth: bool = False
    ) -> Iterator[NDArray[Any]]:
        """Yield the picture for each of the plan's ticks, precise enough to be encoded again."""
        moving = plan.geometry if isinstance(plan.geometry, MovingGeometry) else None
        wanted, firsts, repeats = np.unique(plan.indices, return_index=True, return_counts=True)
        geometry = moving.canvas if moving else plan.geometry
        frames = self.frames(
            wanted, geometry, of=video, channels=channels, precise=True, depth=depth
        )
        for frame, first, count in zip(frames, firsts.tolist(), repeats.tolist(), strict=True):
            pixels = frame.pixels()
            for number in range(first, first + count):
                if moving:
                    window = np.empty((channels, *moving.size), pixels.dtype)
                    moving.cut(number, pixels, window)
                yield window if moving else pixels


def read_clips(
    source: Record | Source,
    spec: ClipSpec,
    draws: Sequence[tuple[Start, Randomness]],
    options: ReadOptions = ReadOptions(),
    allocators: Sequence[Allocate] | None = None,
    audio_transform: AudioTransform | None = None,
) -> list[ArrayClip]:
    """Open a record, and read one clip for each of `draws`."""
    draws = [(checked_start(start), randomness) for start, randomness in draws]
    with saving_round_trips(), OpenedRecord(source, spec, options) as opened:
        return opened.run(lambda _: opened.load(draws, allocators, audio_transform))


def expect_clips(
    source: Record | Source,
    spec: ClipSpec,
    draws: Sequence[tuple[Start, Randomness]],
    options: ReadOptions = NO_DEADLINE,
) -> None:
    """Request the bytes that `read_clips` will need for `draws`, and decode nothing."""
    with OpenedRecord(source, spec, options) as opened:
        opened.run(lambda _: opened.expect(opened.plans(draws)))


def read_clip(
    source: Record | Source,
    spec: ClipSpec,
    start: Start = "first",
    seed: int | None = None,
    options: ReadOptions = ReadOptions(),
) -> ArrayClip:
    """Open a record, and read one clip."""
    return read_clips(source, spec, [(start, Randomness.from_seed(seed))], options)[0]
