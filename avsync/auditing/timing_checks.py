"""Checks that need timestamps only."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from avsync.auditing.findings import Finding, error, warning
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.media.geometry import same_shape
from avsync.media.video import Video
from avsync.spec import ImageTrack, MaskTrack, VideoTrack
from avsync.timeline.exact import decimal, exact
from avsync.timeline.frames import Segment

_FRAME_RATES = (12, 15, 16, 23.976, 24, 25, 29.97, 30, 48, 50, 59.94, 60)
_SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
_USUAL_OVERHANG = 0.15  # seconds by which sound files' streams differ anyway


def stalls(segment: Segment, longer_than: Fraction) -> list[tuple[float, float]]:
    """When one frame stays on screen for long."""
    frames = segment.frames
    times = frames.stamps[segment.first : segment.stop] * float(frames.time_base)
    limit = float(max(longer_than, 2 / frames.rate) + frames.rounding)
    return [(times[at], times[at + 1]) for at in np.flatnonzero(np.diff(times) > limit)]


def check_picture(opened: OpenedRecord) -> Iterator[Finding]:
    picture, times, name = opened.video.picture, opened.video.times, opened.name
    if not times.is_constant_rate():
        average = float(len(times) / times.end)
        yield warning(
            "variable_rate",
            f"{name}: frames come at a nominal {decimal(times.rate)} fps but average "
            f"{decimal(average)}. avsync places each by its time; do not index it by frame number.",
            nominal_fps=float(times.rate),
            average_fps=average,
        )
    if found := stalls(opened.segment, exact(opened.spec.max_frame_error)):
        begins, ends = max(found, key=lambda stall: stall[1] - stall[0])
        yield warning(
            "stall",
            f"{name}: the picture stands still {_times(len(found))}, at worst for "
            f"{decimal(ends - begins)} s from {decimal(begins)} s. Random starts step around "
            "what is over max_frame_error; raise it to keep those windows.",
            count=len(found),
            longest=ends - begins,
        )
    if picture.orientation.rotation or picture.orientation.is_mirror_image:
        mirrored = " and mirrored" * picture.orientation.is_mirror_image
        yield warning(
            "rotated",
            f"{name}: it is shown rotated by {picture.orientation.rotation} degrees{mirrored}. "
            "avsync applies that; make sure that the tools which made its tracks did too.",
            degrees=picture.orientation.rotation,
        )
    if picture.interlaced:
        yield warning(
            "interlaced",
            f"{name}: it is interlaced, so fast motion shows combing. Deinterlace it if that "
            "matters to your model.",
        )


def check_sound(opened: OpenedRecord, limits: Thresholds) -> Iterator[Finding]:
    record, video, segment = opened.record, opened.video, opened.segment
    times, name, offset = (
        opened.soundtrack.times,
        opened.soundtrack.name,
        exact(record.audio_offset),
    )
    start, end, picture_end = (
        float(times.start - offset),
        float(times.end - offset),
        float(video.times.end),
    )
    if abs(end - picture_end) > limits.duration_difference and not video.is_still:
        causes = _wrong_rates(end - max(start, 0), picture_end - max(start, 0), video, times.rate)
        # A segment inside both streams does not care where they end, unless a rate is wrong.
        plausible = causes and 2 / 3 < end / picture_end < 3 / 2
        if plausible or record.end is None or times.end < segment.end - limits.duration_difference:
            remedy = (
                f"They would agree if {' or '.join(causes)}. Correct that rate in the file."
                if causes
                else "Fetch the file again, or set the record's `end` within both."
            )
            yield error(
                "duration_mismatch",
                f"{name}: the audio is {'shorter' if end < picture_end else 'longer'} than the "
                f"video: it ends at {end:.2f} s and the picture at {picture_end:.2f} s. {remedy}",
                audio_end=end,
                video_end=picture_end,
            )
    if abs(start) > limits.stream_offset:
        yield warning(
            "stream_offset",
            f"{name}: the sound starts {1000 * abs(start):.0f} ms "
            f"{'after' if start > 0 else 'before'} the picture. avsync allows for that; a WAV "
            "extracted from this file would be off by as much.",
            offset=start,
        )
    if gaps := [g for g in times.gaps() if g[1] > segment.start and g[0] < segment.end]:
        total = float(sum(ends - begins for begins, ends in gaps))
        yield warning(
            "audio_gap",
            f"{name}: the sound breaks off {_times(len(gaps))}, first at {decimal(gaps[0][0])} s, "
            f"for {1000 * total:.0f} ms in all. Clips step around gaps over max_audio_gap, and "
            "mark shorter ones in audio_valid.",
            count=len(gaps),
            seconds=total,
        )


def _wrong_rates(sound: float, picture: float, video: Video, sample_rate: int) -> list[str]:
    """The standard rates under which the two durations would agree."""
    slack, fps = _USUAL_OVERHANG + 0.0002 * picture, float(video.times.rate)
    frames = [rate for rate in _FRAME_RATES if abs(picture * fps / rate - sound) <= slack]
    samples = [rate for rate in _SAMPLE_RATES if abs(sound * sample_rate / rate - picture) <= slack]
    causes = {
        f"the frame rate were {' or '.join(map(str, frames))} fps, not {decimal(fps)}": frames,
        f"the sample rate were {' or '.join(map(str, samples))} Hz, not {sample_rate}": samples,
    }
    return [cause for cause, rates in causes.items() if rates]


def check_track(
    name: str,
    kind: VideoTrack | MaskTrack | ImageTrack,
    track: Video,
    video: Video,
    limits: Thresholds,
) -> Iterator[Finding]:
    if isinstance(kind, ImageTrack):
        return
    if kind.align == "time" and not track.is_still:
        seconds, count = float(track.times.end), len(track.times)
        yield from check_track_length(name, track.name, seconds, count, video, limits)
    (height, width), (main_height, main_width) = (v.picture.display_size for v in (track, video))
    if kind.size is None and not same_shape((height, width), (main_height, main_width)):
        yield error(
            "track_aspect",
            f"{track.name}: track {name!r} is {width} wide and {height} high, and the video "
            f"{main_width} and {main_height}, so they cannot share a crop. Make the track again, "
            "or give it a `size` of its own.",
            track_aspect=width / height,
            video_aspect=main_width / main_height,
        )


def check_track_length(
    name: str, source: str, seconds: float, count: int, video: Video, limits: Thresholds
) -> Iterator[Finding]:
    main = float(video.times.end)
    if abs(seconds - main) > limits.track_difference:
        alternative = ", or use align='frame'" * (count == len(video.times))
        yield error(
            "track_length",
            f"{source}: track {name!r} lasts {seconds:.2f} s ({count} frames) and the video "
            f"{main:.2f} s ({len(video.times)} frames). Make the track again{alternative}.",
            track_seconds=seconds,
            video_seconds=main,
        )


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
