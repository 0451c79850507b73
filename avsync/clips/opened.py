"""The opened record: the one way from a record to its plans, clips, frames and sound."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.clips import pack_limits
from avsync.clips.clip import ArrayClip, ClipData
from avsync.clips.follow import FaceTarget, face_arrays
from avsync.clips.inputs import Inputs
from avsync.clips.parts import record_segment
from avsync.clips.pictures import Allocate, PictureRequests, allocate_private
from avsync.clips.plan import ClipPlan, Retimed, SegmentPlan, Start, checked_start
from avsync.clips.planner import Planner
from avsync.clips.randomness import UNSEEDED, Randomness
from avsync.clips.references import read_reference
from avsync.clips.sound import (
    AudioTransform,
    Soundtrack,
    import_audio_extras,
    mute,
    read_sound,
    read_sound_track,
)
from avsync.clips.tracks.kinds import contents, usual_kind
from avsync.clips.tracks.pairing import Pairing, lasts_as_long_as, segment_of_track
from avsync.clips.tracks.planning import TrackPlanner
from avsync.errors import NoAudioError, NoVideoError, SpecError, TrackError, blaming
from avsync.fields import (
    checked,
    instance_of,
    normalise,
    optional,
    positive_rate,
    positive_seconds,
    whole,
)
from avsync.framing import baked, face_track
from avsync.framing.geometry import Geometry, plan_geometry
from avsync.framing.moving import MovingGeometry
from avsync.history import Original
from avsync.media.array import ArrayFile
from avsync.media.files import Files
from avsync.media.packs.checked_arrays import with_checksums
from avsync.media.pictures.picture_format import Rendering
from avsync.media.video.image import ASSUMED_RATE, Pictures
from avsync.media.video.reader import Frame, StaleIndexError, Video
from avsync.record import Embedded, Record, Source, as_record, source_name, track_history
from avsync.spec import ArrayTrack, AudioTrack, ClipSpec, Track
from avsync.storage.deadline import DEFAULT_TIMEOUT, run_guarded
from avsync.storage.sources import open_input
from avsync.timeline.exact import exact
from avsync.timeline.frames import Segment
from avsync.timeline.rates import stated_rate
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

_FROM_THE_INDEX = ("segment", "soundtrack", "_baked_windows", "_inputs", "_planner")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _rate_of_pictures(record: Record, spec: ClipSpec) -> Fraction:
    """Return the frame rate of a folder of frames: its row's `fps`, or else the spec's."""
    for stated in (record.extra.get("avsync_fps"), record.extra.get("fps"), spec.fps):
        with suppress(ValueError):
            return stated_rate(positive_rate(stated))
    return ASSUMED_RATE


class OpenedRecord:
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
        self.record = as_record(source)
        self.spec: ClipSpec = checked("spec", spec, instance_of(ClipSpec))
        self.name, self._options = source_name(self.record.video), options
        self.files = files or Files(options.threads)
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

    # The record's parts

    @cached_property
    def video(self) -> Video:
        """The record's video. With the audio clock, a sound file is a still of no size."""
        try:
            return self.files.video(self.record.video, _rate_of_pictures(self.record, self.spec))
        except NoVideoError:
            if self.spec.clock == "video":
                raise
            return Pictures(self.name, np.zeros((1, 0, 0, 3), np.uint8))

    @cached_property
    def segment(self) -> Segment:
        """The frames from the record's start to its end."""
        with blaming(self.name):
            return record_segment(self.record, self.video.times)

    @cached_property
    def soundtrack(self) -> Soundtrack:
        """The record's sound. Embedded sound lies at its timestamps, and a sidecar at 0."""
        record = self.record
        source = record.video if record.audio is None else record.audio
        return self._placed(source, exact(record.audio_offset), record.audio_stream)

    def _placed(self, source: Source, delay: Fraction, stream: int | str | None) -> Soundtrack:
        sound = self.files.sound(source, stream)
        if source == self.record.video and not self.video.is_still:
            delay += sound.origin - self.video.origin
        return Soundtrack.starting_at(sound, delay)

    @property
    def spec_soundtrack(self) -> Soundtrack | None:
        """The sound that clips get: None if the spec loads none, and silence if it fills."""
        if not self.spec.sample_rate:
            return None
        try:
            return self.soundtrack
        except NoAudioError as error:
            # A sidecar or a stream that the record names has to be there.
            named = self.record.audio not in (None, self.record.video)
            if named or self.record.audio_stream is not None or self.spec.clock == "audio":
                raise
            if self.spec.gaps == "fill":
                return mute(self.name)
            error.message += " With gaps='fill' it loads with marked silence."
            raise

    def track_kind(self, name: str) -> Track | None:
        """Return a track's kind: the spec's, a pack's, or the usual one. An array has none."""
        if kind := self.spec.tracks.get(name) or pack_limits.packed_kind(self.record, name):
            return kind
        source = self.record.tracks[name]
        if self.files.is_array(source):
            return None
        try:
            self.files.video(source)
        except NoVideoError:
            return AudioTrack()
        return usual_kind(name)

    def track(self, name: str) -> Video | ArrayFile:
        """Return the reader of a track of pictures or rows."""
        kind, source = self.track_kind(name), self.record.tracks[name]
        is_array = kind is None or isinstance(kind, ArrayTrack)
        return self.files.array(source) if is_array else self.files.video(source)

    @cached_property
    def tracks(self) -> dict[str, Video | ArrayFile]:
        """The readers of the spec's tracks, but for audio tracks and those that are filled in."""
        present, kinds = self.record.tracks, self.spec.tracks
        for name, kind in kinds.items():
            if name not in present and kind.fill is None:
                raise TrackError(
                    f"the record has no track {name!r} (it has {sorted(present) or 'none'}). "
                    "Add it, or give the spec's track a `fill`.",
                    self.name,
                )
        names = (n for n, k in kinds.items() if n in present and not isinstance(k, AudioTrack))
        return {name: self.track(name) for name in names}

    def track_sound(self, name: str) -> Soundtrack:
        """Return an audio track on the video's clock. It is mute if the record lacks it."""
        record = self.record
        if name not in record.tracks:
            return mute(self.name)
        delay = exact(record.audio_offset) + exact(record.track_offsets.get(name, 0))
        soundtrack = self._placed(record.tracks[name], delay, None)
        kind, times = self.track_kind(name), soundtrack.times
        if not isinstance(kind, AudioTrack) or track_history(record, name).packed_as:
            return soundtrack
        segment = segment_of_track(record, name, self.video.times)
        if kind.origin == "segment" or (
            kind.origin == "auto" and lasts_as_long_as(segment, times.end - times.origin)
        ):
            return Soundtrack.starting_at(soundtrack.sound, times.origin + segment.start)
        return soundtrack

    def pairing(self, name: str) -> Pairing:
        """Return which frame or row of a track goes with each frame of the video."""
        kind = self.track_kind(name) or ArrayTrack()
        if isinstance(kind, AudioTrack):
            raise SpecError(f"Track {name!r} is a sound, which has no frames to pair.", self.name)
        source, origin = self.track(name), lambda: self.soundtrack.times.origin
        return Pairing(name, kind, source, self.record, self.spec, self._shot, origin)

    def track_geometry(self, name: str) -> Geometry:
        """Return a picture track's crop that shows what the record's crop shows, at its own size.

        Raises:
            TrackError: Sharing the video's crop would stretch it.
        """
        pairing, size = self.pairing(name), self.video.picture.display_size
        main = plan_geometry(size, None, box=self.record.crop)
        inputs = Inputs(self.video, self._shot, lambda: self._baked_windows, self._original)
        return TrackPlanner(pairing, self.spec, inputs).geometry(main, np.array([self._shot.first]))

    def read_face_track(self) -> face_track.FaceTrack:
        return self._decoded(face_track.TRACK_NAME, face_track.decode_face_track)

    @property
    def _original(self) -> Original | None:
        return self.record.history.original if self.record.history else None

    @property
    def _shot(self) -> Segment:
        """The segment. With the audio clock, one that lies beyond the picture has all of it."""
        times = self.video.times
        if self.spec.clock == "video":
            return self.segment
        if self.video.is_still or times.count_before(exact(self.record.start or 0)) >= len(times):
            return times.segment()
        return self.segment

    @cached_property
    def _face(self) -> FaceTarget | None:
        source = self.record.tracks.get(face_track.TRACK_NAME)
        return None if source is None else FaceTarget(source_name(source), self.read_face_track())

    @cached_property
    def _baked_windows(self) -> baked.BakedWindows | None:
        if baked.TRACK_NAME not in self.record.tracks:
            return None
        follow, frames = self.spec.follow, len(self.video.times)
        decode = partial(baked.BakedWindows.decode, follow=follow, frames=frames)
        return self._decoded(baked.TRACK_NAME, decode)

    def _decoded(self, track: str, decode: Callable[[bytes], T]) -> T:
        source = self.record.tracks[track]
        content: Any = source.fetch() if isinstance(source, Embedded) else source
        with blaming(source_name(source)), open_input(content, source_name(source)) as data:
            return decode(with_checksums(data).read())

    @cached_property
    def _inputs(self) -> Inputs:
        spec, video, original = self.spec, self.video, self._original
        if original:
            pack_limits.check_settings(self.record, spec, original)
        soundtrack, pairings = self.spec_soundtrack, {n: self.pairing(n) for n in self.tracks}
        sounds = [name for name, kind in spec.tracks.items() if isinstance(kind, AudioTrack)]
        follows_face = spec.follows_face and baked.TRACK_NAME not in self.record.tracks
        if spec.face and not self._face:
            raise TrackError(
                "the record has no face track, which face=True needs. Load the manifest that "
                "`avsync curate` writes, or a new pack of it."
            )
        return Inputs(
            video,
            self._shot,
            lambda: self._baked_windows,
            original,
            soundtrack,
            {name: self.track_sound(name) for name in sounds},
            pairings,
            self._face if spec.face or follows_face else None,
        )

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

    def window_starts(self) -> list[Fraction]:
        """Return the starts of windows that follow each other through the record, and all load."""
        with blaming(self.name):
            return self._planner.window_starts()

    def grid(self, overlap: int = 0, randomness: Randomness = UNSEEDED) -> Iterator[ClipPlan]:
        """Return the plans of windows on one grid of ticks, made as they are asked for."""
        plan = partial(self._planner.plan_window, randomness=randomness)
        return map(plan, self._planner.grid(overlap))

    def plan_frames(self, window: Window, motion: Ints, reference: Window | None) -> ClipPlan:
        """Plan a clip of frames that the caller chose, in any order.

        The window's start places the sound, which is not cut off at the record's edges.
        """
        with blaming(self.name):
            parts = self._planner.parts.with_all_sound()
            return parts.plan(window, UNSEEDED, reference, None, motion)

    planner = property(lambda self: self._planner)
    media = property(lambda self: self._inputs)

    def sweep(self) -> list[Fraction]:
        return self.window_starts()

    def plan_segment(self) -> SegmentPlan:
        """Plan every tick of the segment, however long it is."""
        return self._planner.parts.plan_segment(self._face)

    # Reading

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

    def _clips(self, plans: Sequence[ClipPlan], arrays: list[dict[str, Any]]) -> list[ArrayClip]:
        record, how, kinds = self.record, self.spec.references, self.spec.tracks

        def first_clip(record: Record, spec: ClipSpec) -> ArrayClip:
            other = self.beside(record, spec)
            return other.read([other.plan("first")])[0]

        references = tuple(
            read_reference(one, how, self.files, first_clip) for one in record.references if how
        )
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

    def work(opened: OpenedRecord) -> list[ArrayClip]:
        plans = [opened.plan(*draw) for draw in draws]
        return opened.read(plans, allocators, audio_transform=audio_transform)

    with OpenedRecord(source, spec, options) as opened:
        return opened.run(work)


def read_clip(
    source: Record | Source,
    spec: ClipSpec,
    start: Start = "first",
    seed: int | None = None,
    options: ReadOptions = ReadOptions(),
) -> ArrayClip:
    """Open a record, and read one clip."""
    return read_clips(source, spec, [(start, Randomness.from_seed(seed))], options)[0]
