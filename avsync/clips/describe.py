"""What a file really holds, beside what its header claims."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from avsync.clips.opened import OpenedRecord
from avsync.errors import RecordError
from avsync.media.containers.container import as_fraction, codec_name
from avsync.media.video.reader import Video
from avsync.timeline.audio import AudioTimes


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    """What a file's video stream holds.

    Attributes:
        width, height: As displayed.
        rotation: Degrees clockwise.
        hdr: "HLG", "PQ" or None.
        fps: The nominal rate, which the stamps show. `header_fps` is the header's average.
        longest_step: The most seconds from one frame to the next.
        container_start: The first frame's time on the container's own clock.
    """

    codec: str
    pixel_format: str
    width: int
    height: int
    rotation: int
    mirrored: bool
    pixel_aspect: Fraction
    interlaced: bool
    hdr: str | None
    frames: int
    keyframes: int
    duration: Fraction
    fps: Fraction
    constant_rate: bool
    longest_step: Fraction
    container_start: Fraction
    header_fps: Fraction | None = None


@dataclass(frozen=True, kw_only=True)
class AudioInfo:
    """One audio stream. If it cannot be read, `error` says why, and the rest is None.

    Attributes:
        stream: Its number, for `Record.audio_stream`.
        gaps: The (start, end) of each gap in the sound.
    """

    stream: int
    language: str | None
    error: str | None = None
    codec: str | None = None
    sample_rate: int | None = None
    channels: int | None = None
    start: Fraction | None = None
    end: Fraction | None = None
    gaps: tuple[tuple[Fraction, Fraction], ...] = ()


@dataclass(frozen=True, kw_only=True)
class MediaInfo:
    """A file's streams. Times are exact seconds from its first frame."""

    file: str
    format: str
    video: VideoInfo | None
    audio: tuple[AudioInfo, ...] = ()
    other_streams: tuple[str, ...] = ()


def describe(opened: OpenedRecord) -> MediaInfo:
    container = opened.files.container(opened.record.video)
    if container is None:
        kind = "image" if opened.video.is_still else "images"
        return MediaInfo(file=opened.name, format=kind, video=_video_info(opened.video))
    video, picture = opened.video if container.streams("video") else None, None
    sounds = [(stream.index, stream.language) for stream in container.streams("audio")]
    used = [index for index, _ in sounds]
    if video:
        main = container.stream(container.main_video())
        picture = replace(_video_info(video), header_fps=as_fraction(main.average_rate))
        used.append(main.index)
    audio = (AudioInfo(stream=n, language=language) for n, (_, language) in enumerate(sounds))
    return MediaInfo(
        file=opened.name,
        format=container.format,
        video=picture,
        audio=tuple(_with_measures(stream, opened, video) for stream in audio),
        other_streams=tuple(
            f"{stream.type} ({codec_name(stream)})"
            for stream in container.streams()
            if stream.index not in used
        ),
    )


def _video_info(video: Video) -> VideoInfo:
    picture, times = video.picture, video.times
    return VideoInfo(
        codec=picture.codec,
        pixel_format=picture.pixel_format,
        width=picture.display_size[1],
        height=picture.display_size[0],
        rotation=picture.orientation.rotation,
        mirrored=picture.orientation.is_mirror_image,
        pixel_aspect=picture.pixel_aspect,
        interlaced=picture.interlaced,
        hdr=picture.hdr,
        frames=len(times),
        keyframes=len(video.keyframes),
        duration=times.end,
        fps=times.rate,
        constant_rate=times.is_constant_rate(),
        longest_step=int(np.diff(times.stamps).max(initial=0)) * times.time_base,
        container_start=video.origin,
    )


def _with_measures(info: AudioInfo, opened: OpenedRecord, video: Video | None) -> AudioInfo:
    try:
        sound = opened.files.sound(opened.record.video, info.stream)
    except RecordError as error:
        return replace(info, error=error.message)
    origin = sound.origin - video.origin if video else Fraction(0)
    times = AudioTimes(sound.rate, origin, sound.present)
    return replace(
        info,
        codec=sound.codec,
        sample_rate=sound.rate,
        channels=sound.channels,
        start=times.start,
        end=times.end,
        gaps=tuple(times.gaps()),
    )
