"""Checks that decode everything, through the loader's own readers."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from avsync.auditing.findings import Finding, error, warning
from avsync.auditing.thresholds import Thresholds
from avsync.clips.probe import PlacedSound
from avsync.errors import CorruptMediaError, blaming
from avsync.media.geometry import plan_geometry
from avsync.media.mixing import mix
from avsync.media.picture import Converter, Pixels
from avsync.media.video import Video
from avsync.timeline.exact import decimal
from avsync.timeline.frames import Segment

THUMBNAIL = 48, 48
_SHORTEST_FREEZE = 0.5  # seconds
_PIECE = 30  # seconds of sound in memory at a time
_FULL_SCALE = 0.999
_UNDECODED = 0.05  # seconds of listed sound that may be lost to a cut-off last packet


def decode_all(video: Video, segment: Segment, limits: Thresholds | None) -> Iterator[Finding]:
    """Raises on damage. With `limits`, also looks at whether the picture ever changes."""
    size = video.picture.display_size
    geometry = plan_geometry(size, THUMBNAIL, "stretch")
    converter = Converter(geometry, video.picture.orientation, size, mask=False)
    first: Pixels | None = None
    change, watching = 0, limits is not None
    with blaming(video.name):
        for decoded in video.decode(np.arange(segment.first, segment.stop)):
            if watching and limits:
                pixels = np.empty((3, *THUMBNAIL), np.uint8)
                converter.write(decoded.frame, decoded.pixel_aspect, pixels)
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


def listen(
    placed: PlacedSound, segment: Segment, channels: int, limits: Thresholds
) -> Iterator[Finding]:
    """Raises on damage."""
    sound, times = placed.sound, placed.times
    first, stop = times.sample_at(segment.start), times.sample_at(segment.end)
    peak, clipped, decoded = 0.0, 0, 0
    for at in range(first, stop, _PIECE * sound.rate):
        wave, real = sound.read(at, min(_PIECE * sound.rate, stop - at), min(sound.channels, 2))
        if not np.isfinite(wave).all():
            raise CorruptMediaError("its audio is not all numbers. Re-encode it.", sound.name)
        peak = max(peak, float(np.abs(mix(wave, channels)).max()))  # channels can cancel out
        clipped += int((np.abs(wave) >= _FULL_SCALE).any(axis=0).sum())
        decoded += int(real.sum())
    listed = sum(max(0, min(b, stop) - max(a, first)) for a, b in times.held)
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
