"""Channel mixing and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import soxr

from avsync.arrays import Wave
from avsync.errors import require

# Channels that correlate less than this were wired in opposite phase, and would cancel in mono.
OPPOSED = -0.5
_HALF_POWER = math.sqrt(0.5)
_PLACED = {"FL", "FR", "FC"}  # a layout without any of these does not say where its channels are
# The channel order of WAV and FLAC files, for sources that do not name their channels.
_USUAL_ORDER = {
    3: "FL FR FC",
    4: "FL FR BL BR",
    5: "FL FR FC BL BR",
    6: "FL FR FC LFE BL BR",
    7: "FL FR FC LFE BC SL SR",
    8: "FL FR FC LFE BL BR SL SR",
}


def _stereo_gains(name: str) -> tuple[float, float]:
    """Return a channel's gains by ITU-R BS.775: centre and surrounds at -3 dB, no LFE."""
    if name.startswith("LFE"):
        return 0.0, 0.0
    gain = 1.0 if name in ("FL", "FR") else _HALF_POWER
    side = {"FLC": "L", "FRC": "R"}.get(name, name[-1:])
    return (0.0 if side == "R" else gain), (0.0 if side == "L" else gain)


@lru_cache(maxsize=32)
def _downmix(names: tuple[str, ...]) -> Wave:
    if not _PLACED & set(names):
        names = tuple(_USUAL_ORDER.get(len(names), "FC " * len(names)).split())
    gains = np.array([_stereo_gains(name) for name in names]).T
    return np.asarray(gains / gains.sum(axis=1).max(), np.float32)  # the mix cannot clip


def mix(wave: Wave, channels: int, names: Sequence[str] = ()) -> Wave:
    """Return `wave` as mono or stereo. `names` are FFmpeg's names for its channels, if known."""
    if len(wave) > 2 or (len(wave) == 2 and "FC" in names):
        wave = _downmix(tuple(names) or ("",) * len(wave)) @ wave
    if len(wave) == channels:
        return wave
    return (wave[:1] + wave[1:]) / 2 if channels == 1 else np.repeat(wave, 2, axis=0)


def correlation(stereo: Wave) -> float:
    """Return how far two channels oppose each other: -1 if they cancel, and 0 if not at all."""
    left, right = stereo
    shared = float(np.einsum("i,i", left, right))  # `dot` would wake BLAS's threads
    return 2 * shared / float(np.einsum("ij,ij", stereo, stereo)) if shared < 0 else 0.0


def resample_soxr(wave: Wave, native_rate: int, sample_rate: int) -> Wave:
    if native_rate == sample_rate:
        return wave
    return np.stack([soxr.resample(channel, native_rate, sample_rate, "HQ") for channel in wave])


def resample_torchaudio(wave: Wave, native_rate: int, sample_rate: int) -> Wave:
    transform = torchaudio_resampler(native_rate, sample_rate)
    torch = require("torch", extra="torchaudio", purpose="resampler='torchaudio'")
    resampled: Wave = transform(torch.from_numpy(np.ascontiguousarray(wave))).numpy()
    return resampled


@lru_cache(maxsize=8)
def torchaudio_resampler(native_rate: int, sample_rate: int) -> Any:
    torchaudio = require(
        "torchaudio",
        extra="torchaudio",
        purpose="resampler='torchaudio'",
        hint="Its PyPI build does not import beside a CPU-only torch: take both from one index.",
    )
    return torchaudio.transforms.Resample(native_rate, sample_rate)
