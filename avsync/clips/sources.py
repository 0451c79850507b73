"""Open the parts of a record, and place each of them on the video's clock."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from avsync.caching import cached_property
from avsync.clips.follow import FaceTarget
from avsync.clips.inputs import PlanInputs
from avsync.clips.planning import pack_limits
from avsync.clips.planning.parts import record_segment
from avsync.clips.sound import Soundtrack, mute
from avsync.clips.tracks.kinds import usual_kind
from avsync.clips.tracks.pairing import (
    Pairing,
    lasts_as_long_as,
    segment_of_track,
    start_of_segment_track,
)
from avsync.errors import (
    InvalidRecordError,
    NoAudioError,
    NoVideoError,
    SpecError,
    TrackError,
    blaming,
)
from avsync.fields import positive_rate
from avsync.framing import baked, face_track
from avsync.history import Original
from avsync.media.array import ArrayFile
from avsync.media.files import Files
from avsync.media.packs.checked_arrays import with_checksums
from avsync.media.video.image import ASSUMED_RATE, Pictures
from avsync.media.video.reader import Video
from avsync.record import Embedded, Record, Source, source_name, track_history, uncorrected
from avsync.spec import ArrayTrack, AudioTrack, ClipSpec, Follow, Track
from avsync.storage.sources import open_input
from avsync.timeline.exact import decimal, exact
from avsync.timeline.frames import Segment
from avsync.timeline.rates import stated_rate

T = TypeVar("T")

_FILMED_RATES = 25, 30, 24, 50, 60
_RAGGED_END = Fraction(1, 8)  # seconds by which a video's sound may be longer or shorter


def _rate_in_row(record: Record) -> Fraction | None:
    for stated in (record.extra.get("avsync_fps"), record.extra.get("fps")):
        with suppress(ValueError):
            return stated_rate(positive_rate(stated))
    return None


def _rate_of_pictures(record: Record, spec: ClipSpec) -> Fraction:
    """Return the frame rate of a folder of frames: its row's `fps`, or else the spec's."""
    return _rate_in_row(record) or stated_rate(exact(spec.fps or ASSUMED_RATE))


def _check_assumed_rate(video: Video, sound: Soundtrack) -> None:
    """Raise if the sound's length shows that the frames were filmed at another rate."""
    count, seconds = len(video.times), sound.times.end - sound.times.origin
    off = abs(seconds - video.times.end)
    for rate in _FILMED_RATES:
        if abs(seconds - Fraction(count, rate)) < min(off - _RAGGED_END, _RAGGED_END):
            raise InvalidRecordError(
                f"its {count} frames state no rate. They would be taken as "
                f"{decimal(video.times.rate)} fps, but their {decimal(seconds)} s of sound suggest "
                f"{rate}. Give the row an `fps` column, or the record extra={{'fps': {rate}}}.",
                video.name,
            )


def _users_delay(record: Record, name: str) -> Fraction:
    """Return an audio track's delay without the corrections that steps have measured."""
    sound = uncorrected(record.audio_offset, record.history.sound if record.history else None)
    track = uncorrected(record.track_offsets.get(name, 0), track_history(record, name))
    return exact(sound) + exact(track)


def _decoded(source: Source, decode: Callable[[bytes], T]) -> T:
    content: Any = source.fetch() if isinstance(source, Embedded) else source
    with blaming(source_name(source)), open_input(content, source_name(source)) as data:
        return decode(with_checksums(data).read())


class RecordSources:
    """A record's video, sound and tracks under a spec. Each file is opened on first use."""

    def __init__(self, record: Record, spec: ClipSpec, files: Files) -> None:
        self.record, self.spec, self.files = record, spec, files
        self.name = source_name(record.video)

    @cached_property
    def video(self) -> Video:
        """The record's video. With the audio clock, a sound file is a still of no size."""
        try:
            video = self.files.video(self.record.video)
        except NoVideoError:
            if self.spec.clock == "video":
                raise
            return Pictures(self.name, np.zeros((1, 0, 0, 3), np.uint8))
        if video.has_clock:
            return video
        return self.files.video(self.record.video, _rate_of_pictures(self.record, self.spec))

    @cached_property
    def segment(self) -> Segment:
        """The frames from the record's start to its end."""
        with blaming(self.name):
            by_sound = self.spec.clock == "audio"
            return record_segment(self.record, self.video.times, may_end_later=by_sound)

    @cached_property
    def soundtrack(self) -> Soundtrack:
        """The record's sound. Embedded sound lies at its timestamps, and a sidecar at 0."""
        record = self.record
        source = record.video if record.audio is None else record.audio
        soundtrack = self._placed(source, exact(record.audio_offset), record.audio_stream)
        if self.spec.clock == "video" and not (self.video.has_clock or _rate_in_row(record)):
            _check_assumed_rate(self.video, soundtrack)
        return soundtrack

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
        try:
            soundtrack = self._placed(record.tracks[name], delay, None)
        except NoAudioError as error:  # whose remedies are for the record's own sound
            problem = f"track {name!r} has no sound. Name a file that has, or leave the track out."
            raise NoAudioError(problem, source_name(record.tracks[name])) from error
        kind, times = self.track_kind(name), soundtrack.times
        if not isinstance(kind, AudioTrack) or track_history(record, name).packed_as:
            return soundtrack
        segment = segment_of_track(record, name, self.video.times)
        start = segment.start if kind.origin == "segment" else Fraction(0)
        if kind.origin == "auto" and lasts_as_long_as(segment, times.end - times.origin):
            start = start_of_segment_track(segment, _users_delay(record, name))
        return Soundtrack.starting_at(soundtrack.sound, times.origin + start)

    def pairing(self, name: str) -> Pairing:
        """Return which frame or row of a track goes with each frame of the video."""
        kind = self.track_kind(name) or ArrayTrack()
        if isinstance(kind, AudioTrack):
            raise SpecError(f"Track {name!r} is a sound, which has no frames to pair.", self.name)
        source, origin = self.track(name), lambda: self.soundtrack.times.origin
        return Pairing(name, kind, source, self.record, self.spec, self._shot, origin)

    def read_face_track(self) -> face_track.FaceTrack:
        return _decoded(self.record.tracks[face_track.TRACK_NAME], face_track.decode_face_track)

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
    def _baked_windows(self) -> Callable[[], baked.BakedWindows | None]:
        """Reads a pack's windows once. It holds no reference to `self`, which would be a cycle."""
        if (source := self.record.tracks.get(baked.TRACK_NAME)) is None:
            return lambda: None
        follow, frames = self.spec.follow, len(self.video.times)
        if follow == Follow(required=False):  # as in presets, which take any face crop
            follow = None
        decode = partial(baked.BakedWindows.decode, follow=follow, frames=frames)
        return cache(lambda: _decoded(source, decode))

    @cached_property
    def _inputs(self) -> PlanInputs:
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
        return PlanInputs(
            video,
            self._shot,
            self._baked_windows,
            original,
            soundtrack,
            {name: self.track_sound(name) for name in sounds},
            pairings,
            self._face if spec.face or follows_face else None,
        )
