"""Checks that decode everything, through the loader's own readers."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from avsync.auditing.findings import Finding, error, warning
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.errors import CorruptMediaError
from avsync.media.geometry import Geometry, plan_geometry
from avsync.media.mixing import mix
from avsync.media.picture import Pixels
from avsync.media.video import Video
from avsync.timeline.exact import decimal

THUMBNAIL = 48, 48
_SHORTEST_FREEZE = 0.5  # seconds
_FULL_SCALE = 0.999
_UNDECODED = 0.05  # seconds of listed sound that may be lost to a cut-off last packet


def thumbnails(video: Video) -> Geometry:
    return plan_geometry(video.picture.display_size, THUMBNAIL, "stretch")


def watch(opened: OpenedRecord, limits: Thresholds) -> Iterator[Finding]:
    """Raises on damage, and looks at whether the picture ever changes."""
    video, segment = opened.video, opened.segment
    first: Pixels | None = None
    change, watching = 0, True
    for frame in opened.frames(geometry=thumbnails(video)):
        if watching:
            pixels = frame.pixels()
            first = pixels if first is None else first
            change = max(change, int(np.abs(pixels - first.astype(np.int16)).mean(0).max()))
            watching = change <= limits.frozen_levels
    seconds = segment.end - segment.start
    if watching and not video.is_still and seconds >= _SHORTEST_FREEZE:
        yield error(
            "frozen_video",
            f"{video.name}: the picture is frozen for all {decimal(seconds)} s: no part changes "
            f"by more than {change} of 255 levels. Leave the record out.",
            levels=change,
        )


def listen(opened: OpenedRecord, limits: Thresholds) -> Iterator[Finding]:
    """Raises on damage."""
    soundtrack, segment = opened.soundtrack, opened.segment
    sound, span = soundtrack.sound, soundtrack.times.between(segment.start, segment.end)
    peak, clipped, decoded = 0.0, 0, 0
    for _, (wave, real) in soundtrack.stream(span, min(sound.channels, 2)):
        mixed = mix(wave, opened.spec.channels)  # channels can cancel out
        peak = max(peak, float(np.abs(mixed).max()))
        clipped += int((np.abs(wave) >= _FULL_SCALE).any(axis=0).sum())
        decoded += int(real.sum())
    first, stop = span.first, span.first + span.count
    listed = sum(max(0, min(b, stop) - max(a, first)) for a, b in sound.present)
    if listed - decoded > _UNDECODED * sound.rate:
        raise CorruptMediaError(
            f"only {decimal(decoded / sound.rate)} s of its {decimal(listed / sound.rate)} s of "
            "audio decode. Fetch the file again.",
            sound.name,
        )
    level = 20 * math.log10(max(peak, 1e-10))
    if decoded and level < limits.silence_db:
        loudest = f"a peak of {level:.0f} dBFS" if peak else "every sample at zero"
        yield error(
            "silent_audio",
            f"{sound.name}: the audio is silent throughout, with {loudest}. "
            "Leave the record out, or give it a sidecar.",
            peak_db=level,
        )
    if clipped > limits.clipped_share * decoded:
        yield warning(
            "clipping",
            f"{sound.name}: {clipped / decoded:.2%} of its samples are at full scale. "
            "Leave it out if distortion matters to your model.",
            share=clipped / decoded,
        )
