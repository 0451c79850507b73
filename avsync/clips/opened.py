"""The opened record: the one way from a record to its plans, clips, frames and sound."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np

from avsync.arrays import Ints, Pixels
from avsync.caching import cached_property
from avsync.clips.clip import ArrayClip, ClipData
from avsync.clips.follow import FaceTarget
from avsync.clips.parts import Media, record_segment
from avsync.clips.pictures import Allocate, PictureRequests, allocate_private
from avsync.clips.plan import ClipPlan, Retimed, SegmentPlan, Start, checked_start
from avsync.clips.planner import Planner
from avsync.clips.randomness import UNSEEDED, Randomness
from avsync.clips.references import read_references
from avsync.clips.sound import Soundtrack, import_audio_extras, mute, read_sound
from avsync.clips.tracks import usual_kind
from avsync.errors import NoAudioError, NoVideoError, TrackError, blaming
from avsync.fields import checked, instance_of, normalise, optional, positive_rate, whole
from avsync.framing import baked, face_track
from avsync.framing.face_track import FaceTrack
from avsync.framing.geometry import Geometry, plan_geometry
from avsync.framing.moving import MovingGeometry
from avsync.media.array import ArrayFile
from avsync.media.files import Files
from avsync.media.pictures.picture_format import Rendering
from avsync.media.video.image import Pictures
from avsync.media.video.reader import Frame, StaleIndexError, Video
from avsync.record import Embedded, Record, Source, as_record, source_name
from avsync.spec import ArrayTrack, ClipSpec, Follow, Track
from avsync.storage.deadline import DEFAULT_TIMEOUT, run_guarded
from avsync.storage.sources import open_input
from avsync.timeline.audio import AudioTimes
from avsync.timeline.exact import exact
from avsync.timeline.frames import Segment

T = TypeVar("T")


@dataclass(frozen=True)
class ReadOptions:
    """How to read. None of it changes what a clip holds."""

    timeout: float | None = DEFAULT_TIMEOUT
    threads: int = 1

    def __post_init__(self) -> None:
        normalise(self, timeout=optional(lambda v: float(positive_rate(v))), threads=whole(1))


# The tracks that avsync writes for a following window. No spec lists them.
OWN_TRACKS = (face_track.TRACK_NAME, baked.TRACK_NAME)
NO_DEADLINE = ReadOptions(timeout=None)  # for workers that are killed from outside


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OpenedRecord:
    """A record under a spec. Each file is opened on first use, and closed on exit.

    Work on it belongs inside `run`, which sets the deadline.
    """

    def __init__(
        self,
        source: Record | Source,
        spec: ClipSpec = ClipSpec(),
        options: ReadOptions = ReadOptions(),
        *,
        files: Files | None = None,
    ) -> None:
        """`files` are those of another opened record, which then closes them."""
        self.record = as_record(source)
        self.spec: ClipSpec = checked("spec", spec, instance_of(ClipSpec))
        self.name, self._options = source_name(self.record.video), options
        self.files = files or Files(options.threads)
        self._rendering = Rendering(spec.deinterlace, spec.untagged_matrix)
        # Their first use takes long, which must not count against a file's deadline.
        import_audio_extras(spec)
        if spec.follow:
            import_module("cv2")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.files.close()

    def beside(self, source: Record | Source, spec: ClipSpec | None = None) -> OpenedRecord:
        """Another record, or this one under another spec, that shares these files."""
        return OpenedRecord(source, spec or self.spec, self._options, files=self.files)

    def run(self, work: Callable[[Self], T]) -> T:
        """`work(self)` under the deadline. Errors that name no file are the video's."""

        def attempt() -> T:
            with self.files.in_use(), blaming(self.name):
                while True:
                    try:
                        return work(self)
                    except StaleIndexError:  # raised once per video, which then has a better index
                        for derived in ("segment", "soundtrack", "media", "planner"):
                            vars(self).pop(derived, None)

        return run_guarded(attempt, self._options.timeout, self.name)

    @cached_property
    def video(self) -> Video:
        """With the audio clock, a sound file is a still of no size."""
        try:
            return self.files.video(self.record.video)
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
        """Embedded sound lies where its stamps say. A sidecar starts with the first frame."""
        record, origin = self.record, exact(self.record.audio_offset)
        if record.audio is None or record.audio == record.video:
            sound = self.files.sound(record.video, record.audio_stream)
            origin += 0 if self.video.is_still else sound.origin - self.video.origin
        else:
            sound = self.files.sound(record.audio, record.audio_stream)
        return Soundtrack(sound, AudioTimes(sound.rate, origin, sound.present))

    def track_kind(self, name: str) -> Track | None:
        """The spec's kind for one of the record's tracks, or the usual one. An array has none."""
        if name in self.spec.tracks:
            return self.spec.tracks[name]
        return None if self.files.is_array(self.record.tracks[name]) else usual_kind(name)

    def track(self, name: str) -> Video | ArrayFile:
        kind, source = self.track_kind(name), self.record.tracks[name]
        is_array = kind is None or isinstance(kind, ArrayTrack)
        return self.files.array(source) if is_array else self.files.video(source)

    @cached_property
    def tracks(self) -> dict[str, Video | ArrayFile]:
        """The tracks that the spec asks for. One that will be filled in is absent."""
        present = self.record.tracks
        for name, kind in self.spec.tracks.items():
            if name not in present and kind.fill is None:
                raise TrackError(
                    f"the record has no track {name!r} (it has {sorted(present) or 'none'}). "
                    "Add it, or give the spec's track a `fill`.",
                    self.name,
                )
        return {name: self.track(name) for name in self.spec.tracks if name in present}

    @cached_property
    def media(self) -> Media:
        video, soundtrack = self.video, self._sound_or_silence() if self.spec.sample_rate else None
        media = Media(video, soundtrack, self.tracks)
        return self._followed(media, self.spec.follow) if self.spec.follow else media

    def _sound_or_silence(self) -> Soundtrack:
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

    def _followed(self, media: Media, follow: Follow) -> Media:
        """With the windows that a pack has baked in, or the curated face, unless a track leads."""
        present = self.record.tracks
        if baked.TRACK_NAME in present:
            decode = partial(
                baked.BakedWindows.decode, follow=follow, frames=len(media.video.times)
            )
            return replace(media, baked=self._decoded(baked.TRACK_NAME, decode))
        if follow.track in media.tracks:
            return media
        if follow.track in self.spec.tracks or face_track.TRACK_NAME not in present:
            raise TrackError(
                f"the record has no {follow.track!r} to follow. Load the manifest that `avsync "
                "curate` writes, or add your own boxes or points to the record and the spec.",
                self.name,
            )
        name = source_name(present[face_track.TRACK_NAME])
        return replace(media, face=FaceTarget(name, self.read_face_track()))

    def read_face_track(self) -> FaceTrack:
        return self._decoded(face_track.TRACK_NAME, face_track.decode_face_track)

    def _decoded(self, track: str, decode: Callable[[bytes], T]) -> T:
        source = self.record.tracks[track]
        content: Any = source.fetch() if isinstance(source, Embedded) else source
        with blaming(source_name(source)), open_input(content, source_name(source)) as data:
            return decode(data.read())

    @cached_property
    def planner(self) -> Planner:
        with blaming(self.name):
            return Planner(self.record, self.spec, self.media)

    def plan(self, start: Start = "first", randomness: Randomness = UNSEEDED) -> ClipPlan:
        """Choose a clip's frames and samples. Nothing is decoded."""
        with blaming(self.name):
            return self.planner.plan(start, randomness)

    @property
    def fps(self) -> Fraction:
        """The frame rate of the spec's clips from this record."""
        return self.planner.fps

    @property
    def window_segment(self) -> Segment:
        """Where windows may lie: the segment after trimming. With the audio clock, its ticks."""
        return self.planner.parts.segment

    @property
    def usable_seconds(self) -> float:
        """How much of the segment lies in a window that loads."""
        return self.planner.usable_seconds

    @property
    def spec_soundtrack(self) -> Soundtrack | None:
        """The sound that clips get: None if the spec loads none, and silence if it fills."""
        return self.media.soundtrack

    def plan_segment(self) -> SegmentPlan:
        """Plan every tick of the segment, however long it is."""
        return self.planner.parts.plan_segment()

    def window_starts(self) -> list[Fraction]:
        return self.sweep()

    def sweep(self) -> list[Fraction]:
        """The starts of windows that follow each other through the record."""
        with blaming(self.name):
            return self.planner.sweep()

    def read(
        self,
        plans: Sequence[ClipPlan],
        allocators: Sequence[Allocate] | None = None,
        through: Callable[[Video], Video] = lambda video: video,
    ) -> list[ArrayClip]:
        """One validated clip for each plan, decoding each frame once.

        Args:
            allocators: The memory for each clip's pictures. By default it is new.
            through: Gives a reader to use in place of each video.
        """
        record, requests = self.record, PictureRequests(self.spec, self.video, self.tracks)
        with blaming(self.name):
            arrays = list(map(requests.add, plans, allocators or [allocate_private] * len(plans)))
        soundtrack = self.media.soundtrack
        # Sound is cheap, so its errors come before the pictures are paid for.
        for plan, own in zip(plans, arrays, strict=True):
            own |= read_sound(soundtrack, plan, self.spec) if soundtrack else {}
        for video, wanted in requests.by_video.items():
            through(video).read(wanted, self._rendering)
        requests.cut_windows()
        references = read_references(self)
        return [
            ClipData(
                **own,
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

    def frames(
        self,
        indices: Ints | None = None,
        geometry: Geometry | None = None,
        *,
        of: Video | None = None,
        channels: int = 3,
        precise: bool = False,
    ) -> Iterator[Frame]:
        """Validated frames one by one, for more than fit in memory. Sound may be read meanwhile.

        Args:
            indices: Sorted and distinct. By default, the whole segment.
            geometry: By default, the whole picture.
            of: A track, in place of the video.
            precise: Give up speed, for pictures that will be encoded again.
        """
        video = of or self.video
        indices = np.arange(self.segment.first, self.segment.stop) if indices is None else indices
        geometry = geometry or plan_geometry(video.picture.display_size, None)
        return video.stream(indices, geometry, channels, replace(self._rendering, precise=precise))

    def retimed(self, video: Video, plan: Retimed, channels: int) -> Iterator[Pixels]:
        """The picture for each of the plan's ticks, precise enough to be encoded again."""
        moving = plan.geometry if isinstance(plan.geometry, MovingGeometry) else None
        wanted, firsts, repeats = np.unique(plan.indices, return_index=True, return_counts=True)
        geometry = moving.canvas if moving else plan.geometry
        frames = self.frames(wanted, geometry, of=video, channels=channels, precise=True)
        for frame, first, count in zip(frames, firsts.tolist(), repeats.tolist(), strict=True):
            pixels = frame.pixels()
            for number in range(first, first + count):
                if moving:
                    moving.cut(
                        number, pixels, window := np.empty((channels, *moving.size), np.uint8)
                    )
                yield window if moving else pixels


def read_clips(
    source: Record | Source,
    spec: ClipSpec,
    draws: Sequence[tuple[Start, Randomness]],
    options: ReadOptions = ReadOptions(),
    allocators: Sequence[Allocate] | None = None,
) -> list[ArrayClip]:
    """Open a record, and read one clip for each of `draws`."""
    draws = [(checked_start(start), randomness) for start, randomness in draws]
    with OpenedRecord(source, spec, options) as opened:
        return opened.run(lambda _: opened.read([opened.plan(*draw) for draw in draws], allocators))


def read_clip(
    source: Record | Source,
    spec: ClipSpec,
    start: Start = "first",
    seed: int | None = None,
    options: ReadOptions = ReadOptions(),
) -> ArrayClip:
    return read_clips(source, spec, [(start, Randomness.from_seed(seed))], options)[0]
