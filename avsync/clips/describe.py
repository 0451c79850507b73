"""What a file really holds, beside what its header claims."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from avsync.clips.opened import OpenedRecord
from avsync.errors import RecordError
from avsync.media.container import as_fraction, codec_name
from avsync.media.files import Files
from avsync.media.video import Video
from avsync.media.video_stream import VideoStream
from avsync.record import Source
from avsync.timeline.audio import AudioTimes


def describe(opened: OpenedRecord) -> dict[str, Any]:
    """Plain values, ready for JSON. Times are seconds from the first frame."""
    files, source = opened.files, opened.record.video
    container = files.container(source)
    video = opened.video if not container or container.streams("video") else None
    facts: dict[str, Any] = {
        "file": opened.name,
        "format": container.format if container else "image",
        "video": video and _describe_video(video),
        "audio": [],
        "other_streams": [],
    }
    if container is None:
        return facts
    if isinstance(video, VideoStream):
        claimed = as_fraction(container.stream(video.index.stream).average_rate)
        facts["video"]["header_fps"] = claimed and float(claimed)
    used = [stream.index for stream in container.streams("audio")]
    for number, index in enumerate(used):
        audio = {"stream": number, "language": container.stream(index).language}
        try:
            facts["audio"].append(audio | _describe_sound(files, source, number, video))
        except RecordError as error:
            facts["audio"].append(audio | {"error": error.message})
    used += [video.index.stream] if isinstance(video, VideoStream) else []
    facts["other_streams"] = [
        f"{stream.type} ({codec_name(stream)})"
        for stream in container.streams()
        if stream.index not in used
    ]
    return facts


def _describe_video(video: Video) -> dict[str, Any]:
    picture, times = video.picture, video.times
    return {
        "codec": picture.codec,
        "pixel_format": picture.pixel_format,
        "width": picture.display_size[1],
        "height": picture.display_size[0],
        "rotation": picture.orientation.rotation,
        "mirrored": picture.orientation.is_mirror_image,
        "pixel_aspect": float(picture.pixel_aspect),
        "interlaced": picture.interlaced,
        "hdr": picture.hdr,
        "frames": len(times),
        "keyframes": len(video.keyframes),
        "duration": float(times.end),
        "fps": float(times.rate),
        "exact_fps": str(times.rate),
        "constant_rate": times.is_constant_rate(),
        "longest_step": float(int(np.diff(times.stamps).max(initial=0)) * times.time_base),
        "container_start": float(video.origin),
    }


def _describe_sound(
    files: Files, source: Source, number: int, video: Video | None
) -> dict[str, Any]:
    sound = files.sound(source, number)
    origin = sound.origin - video.origin if video else Fraction(0)
    times = AudioTimes(sound.rate, origin, sound.present)
    return {
        "codec": sound.codec,
        "sample_rate": sound.rate,
        "channels": sound.channels,
        "start": float(times.start),
        "end": float(times.end),
        "gaps": [[float(begins), float(ends)] for begins, ends in times.gaps()],
    }
