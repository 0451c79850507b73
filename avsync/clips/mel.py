"""Mel features of a clip's sound, with librosa's filters."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avsync.arrays import Flags, Ints, Wave
from avsync.errors import require
from avsync.spec import Mel
from avsync.timeline.audio import AudioSpan, sample_count
from avsync.timeline.exact import round_half_up

_POWER_FLOOR = 1e-10
# Wav2Lip maps 100 dB of magnitude, from 20 dB down, to -4 to 4.
_MAGNITUDE_FLOOR, _REFERENCE_DB, _RANGE_DB, _LARGEST = 1e-5, 20, 100, 4


def margin(mel: Mel) -> int:
    """Return the samples that the features need on either side of the clip."""
    return mel.n_fft + (mel.hop or 0)


def features(
    mel: Mel, wave: Wave, valid: Flags, span: AudioSpan, fps: Fraction, frames: int
) -> NDArray[np.float32]:
    """Return [channels, bands, columns]. `wave` and `valid` are `span` with its margins."""
    if mel.preemphasis:
        wave = (wave - np.float32(mel.preemphasis) * np.roll(wave, 1, axis=1)) * valid
    window, bank = filters(mel, span.sample_rate)
    starts = _centres(mel, span, fps, frames) + margin(mel) - mel.n_fft // 2
    spectrum = np.abs(np.fft.rfft(sliding_window_view(wave, mel.n_fft, 1)[:, starts] * window))

    def in_bands(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array([bank @ channel.T for channel in values])

    if mel.scale == "log_power":
        scaled = np.log10(np.maximum(in_bands(spectrum**2), _POWER_FLOOR))
    else:
        magnitude = np.maximum(in_bands(spectrum), _MAGNITUDE_FLOOR)
        level = (20 * np.log10(magnitude) - _REFERENCE_DB + _RANGE_DB) / _RANGE_DB
        scaled = np.clip(2 * level - 1, -1, 1) * _LARGEST
    return np.asarray(scaled, np.float32)


def frame_windows(
    mel: Mel,
    wave: Wave,
    valid: Flags,
    span: AudioSpan,
    fps: Fraction,
    frames: int,
    around: tuple[int, int],
) -> tuple[NDArray[np.float32], Flags]:
    """Return each frame's own features [T, channels, bands, columns], and which are all real.

    Args:
        wave, valid: `span` with equal margins, wide enough for every window.
        around: The frames before and after its own that a window covers.
    """
    before, length = around[0], around[0] + 1 + around[1]
    lead, count = (len(valid) - span.count) // 2, sample_count(length, fps, span.sample_rate)
    windows, real = [], []
    for frame in range(frames):
        offset = round_half_up((frame - before) * span.sample_rate / fps)
        own = slice(lead + offset - margin(mel), lead + offset + count + margin(mel))
        part = span.part(offset, count)
        windows.append(features(mel, wave[:, own], valid[own], part, fps, length))
        real.append(valid[lead + offset : lead + offset + count].all())
    return np.stack(windows), np.array(real)


def _centres(mel: Mel, span: AudioSpan, fps: Fraction, frames: int) -> Ints:
    """Return the centre of each column, in samples from the clip's start."""
    if mel.hop:
        columns = math.ceil(frames * span.sample_rate / (fps * mel.hop))
        return np.arange(columns) * mel.hop - span.first % mel.hop
    # Each centre is rounded on its own, so a fractional hop does not drift.
    hop = span.sample_rate / (fps * mel.steps_per_frame)
    return np.array([round_half_up(step * hop) for step in range(frames * mel.steps_per_frame)])


@lru_cache(maxsize=8)
def filters(mel: Mel, sample_rate: int) -> tuple[NDArray[np.float64], Any]:
    """Return the window, and the bank of bands.

    The bank is sparse. A dense product wakes BLAS threads, whose spinning doubles a worker's time.
    """
    sparse = require("scipy.sparse", extra="mel", purpose="Mel features")
    librosa = require("librosa.filters", extra="mel", purpose="Mel features")
    bank = librosa.mel(
        sr=sample_rate, n_fft=mel.n_fft, n_mels=mel.bands, fmin=mel.fmin, fmax=mel.fmax
    )
    return librosa.get_window("hann", mel.n_fft), sparse.csr_array(bank, dtype=np.float64)
