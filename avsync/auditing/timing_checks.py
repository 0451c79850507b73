"""Checks that need timestamps only."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from avsync.auditing.findings import Finding, error, measured, warning
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.media.video.reader import Video
from avsync.timeline.exact import decimal, exact
from avsync.timeline.frames import Segment

FRAME_RATES = (12, 15, 16, 23.976, 24, 25, 29.97, 30, 48, 50, 59.94, 60)
_SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
_USUAL_OVERHANG = 0.15  # seconds by which sound files' streams differ anyway


def stalls(segment: Segment, longer_than: Fraction) -> list[tuple[float, float]]:
    """Return the start and end of each frame that stays on screen for longer than this."""
    frames = segment.frames
    times = frames.stamps[segment.first : segment.stop] * float(frames.time_base)
    limit = float(max(longer_than, 2 / frames.rate) + frames.rounding)
    return [(times[at], times[at + 1]) for at in np.flatnonzero(np.diff(times) > limit)]


def check_picture(opened: OpenedRecord) -> Iterator[Finding]:
    """Report uneven frame times, stalls, and a picture that is stored turned."""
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
        handling = (
            "Clips mark the held frames."
            if opened.spec.gaps == "fill"
            else "Clips step around what is over max_frame_error; raise it, or set gaps='fill', "
            "to keep those windows."
        )
        yield warning(
            "stall",
            f"{name}: the picture stands still {_times(len(found))}, at worst for "
            f"{decimal(ends - begins)} s from {decimal(begins)} s. {handling}",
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


def check_sound(opened: OpenedRecord, segment: Segment, limits: Thresholds) -> Iterator[Finding]:
    """Report sound that starts or ends apart from the picture, or has gaps in `segment`."""
    times, name = opened.soundtrack.times, opened.soundtrack.name
    start = float(times.start - exact(opened.record.audio_offset))
    if not opened.video.is_still and opened.spec.clock == "video":
        yield from _check_lengths(opened, start, limits)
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
        handling = (
            "Clips mark the silence in audio_valid."
            if opened.spec.gaps == "fill"
            else "Clips step around gaps over max_audio_gap, and mark shorter ones in audio_valid."
        )
        yield warning(
            "audio_gap",
            f"{name}: the sound breaks off {_times(len(gaps))}, first at {decimal(gaps[0][0])} s, "
            f"for {1000 * total:.0f} ms in all. {handling}",
            count=len(gaps),
            seconds=total,
        )


def _check_lengths(opened: OpenedRecord, start: float, limits: Thresholds) -> Iterator[Finding]:
    """Report streams that end apart. `start` is the sound's, without the record's offset."""
    record, video, times = opened.record, opened.video, opened.soundtrack.times
    end, picture_end = float(times.end - exact(record.audio_offset)), float(video.times.end)
    # Sound with too much or too little at its start is mended by the record's offset.
    if min(abs(end - picture_end), abs(times.end - picture_end)) <= limits.duration_difference:
        return
    causes = _wrong_rates(end - max(start, 0), picture_end - max(start, 0), video, times.rate)
    wrong_rate = bool(causes) and 2 / 3 < end / picture_end < 3 / 2
    # Recorders often stop the picture first, and in a short file some rate always fits that.
    overhangs = 0 < end - picture_end <= limits.audio_overhang
    falls_short = times.end < opened.segment.end - limits.duration_difference
    if record.end is not None and not falls_short and (overhangs or not wrong_rate):
        return  # a segment inside both streams does not care where they end

    severity, remedy = warning, "Clips end with the picture, and leave the rest of the sound out."
    if end < picture_end and opened.spec.gaps == "fill" and not wrong_rate:
        remedy = "The rest loads as silence, marked in audio_valid."
    elif not overhangs:
        severity = error
        remedy = "Fetch the file again, or set the record's `end` within both."
        if causes:
            remedy = f"They would agree if {' or '.join(causes)}. Correct that rate in the file."
    yield severity(
        "duration_mismatch",
        f"{opened.soundtrack.name}: the audio is {'shorter' if end < picture_end else 'longer'} "
        f"than the video: it ends at {end:.2f} s and the picture at {picture_end:.2f} s. {remedy}",
        audio_end=end,
        video_end=picture_end,
    )


def overhang(finding: Finding) -> float | None:
    """Return the seconds by which the sound outlasts the picture, if that is the finding."""
    if finding["code"] != "duration_mismatch":
        return None
    return float(measured(finding)["audio_end"] - measured(finding)["video_end"])


def _wrong_rates(sound: float, picture: float, video: Video, sample_rate: int) -> list[str]:
    """Return the standard rates under which the two durations would agree."""
    slack, fps = _USUAL_OVERHANG + 0.0002 * picture, float(video.times.rate)
    frames = [rate for rate in FRAME_RATES if abs(picture * fps / rate - sound) <= slack]
    samples = [rate for rate in _SAMPLE_RATES if abs(sound * sample_rate / rate - picture) <= slack]
    causes = {
        f"the frame rate were {' or '.join(map(str, frames))} fps, not {decimal(fps)}": frames,
        f"the sample rate were {' or '.join(map(str, samples))} Hz, not {sample_rate}": samples,
    }
    return [cause for cause, rates in causes.items() if rates]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
