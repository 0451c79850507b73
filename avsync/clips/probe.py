"""Open a record's sources, and put them on the video's clock."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from avsync.errors import TrackError
from avsync.media.array import ArrayFile
from avsync.media.audio import Sound
from avsync.media.files import Files
from avsync.media.video import Video
from avsync.record import Record, Source
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, MaskTrack, Track, VideoTrack
from avsync.timeline.audio import AudioTimes
from avsync.timeline.exact import exact
from avsync.timeline.frames import FrameTimes, Segment


@dataclass(frozen=True)
class PlacedSound:
    sound: Sound
    times: AudioTimes


@dataclass(frozen=True)
class Probe:
    """The sources that a spec needs. A track that will be filled in is absent."""

    video: Video
    audio: PlacedSound | None
    tracks: Mapping[str, Video | ArrayFile]


def probe(files: Files, record: Record, spec: ClipSpec) -> Probe:
    video = files.video(record.video)
    audio = place_sound(files, record) if spec.sample_rate else None
    tracks: dict[str, Video | ArrayFile] = {}
    for name, kind in spec.tracks.items():
        if name in record.tracks:
            open_track = files.array if isinstance(kind, ArrayTrack) else files.video
            tracks[name] = open_track(record.tracks[name])
        elif kind.fill is None:
            raise TrackError(
                f"the record has no track {name!r} (it has {sorted(record.tracks) or 'none'}). "
                "Add it, or give the spec's track a `fill`.",
                video.name,
            )
    return Probe(video, audio, tracks)


def record_segment(record: Record, times: FrameTimes) -> Segment:
    start, end = (None if edge is None else exact(edge) for edge in (record.start, record.end))
    return times.segment(start, end)


def picture_track_kind(files: Files, name: str, source: Source) -> Track | None:
    """The usual kind for a track that the spec does not describe. An array has none."""
    if files.is_array(source):
        return None
    if name == "ref":
        return ImageTrack(size="native")
    return MaskTrack() if name == "mask" else VideoTrack(size="native" if name == "face" else None)


def place_sound(files: Files, record: Record) -> PlacedSound:
    """Embedded sound lies where its stamps say. A sidecar starts with the first frame."""
    origin = exact(record.audio_offset)
    if record.audio is None or record.audio == record.video:
        sound = files.sound(record.video, record.audio_stream)
        origin += sound.origin - files.video(record.video).origin
    else:
        sound = files.sound(record.audio, record.audio_stream)
    return PlacedSound(sound, AudioTimes(sound.rate, origin, sound.held))
