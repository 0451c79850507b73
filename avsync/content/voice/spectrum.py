"""Voice features: whether anyone speaks, and how the spectrum moves."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avsync.arrays import Flags, Floats
from avsync.content.signals import RATE, TINY, Features, syllabic, with_slopes
from avsync.content.voice.window import SAMPLE_RATE, SoundWindow
from avsync.timeline.exact import runs_of

BANDS = 12
_BAND_RANGE = 60, 7600
_BAND_WINDOW, _BAND_FFT = 400, 512
_BAND_FLOOR = 0.015  # of a band's loud level; what is fainter is the room, not the mouth
_EMPTY_BAND = 1e-5  # of the loudest band, as above 4 kHz in telephone sound

_PITCH_WINDOW, _PITCH_FFT = 640, 1024
_HARMONICS = range(6, 129)  # the bins from 80 to 2000 Hz
_PERIODS = range(SAMPLE_RATE // 440, SAMPLE_RATE // 70)
_PERIODIC = 0.35
_SILENT_DB = -70
_ABOVE_BACKGROUND_DB = 5  # a hum is periodic too, but is no louder than the background
_SHORTEST_VOWEL = 5  # steps


def voiced_steps(sound: SoundWindow) -> Flags:
    """Return where the sound is pitched and above its background, unlike clicks, hiss and hum."""
    spectra = _spectra(sound, _PITCH_WINDOW, _PITCH_FFT, _HARMONICS)
    level = 10 * np.log10(spectra.sum(1) + TINY)
    if not (valid := _valid_steps(sound)).any():
        return valid
    loud = level > max(_SILENT_DB, np.percentile(level[valid], 10) + _ABOVE_BACKGROUND_DB)

    # Flattening the spectrum keeps one strong resonance from passing for a pitch.
    flattened, voiced = spectra[loud] ** 0.6, loud.copy()
    voiced[loud] = (flattened @ _autocorrelation()).max(1) > _PERIODIC * flattened.sum(1)
    for first, stop in runs_of(voiced):
        voiced[first:stop] = stop - first >= _SHORTEST_VOWEL
    return np.asarray(voiced)


def voice_features(sound: SoundWindow) -> Features:
    return voice_motion(sound.start, band_powers(sound), _valid_steps(sound))


def voice_motion(start: float, bands: Floats, valid: Flags) -> Features:
    """Return the syllable-paced motion of each band's log level, and then the slope of each."""
    loud = np.percentile(bands[valid] if valid.any() else bands, 90, axis=0)
    loud = np.maximum(loud, _EMPTY_BAND * loud.max() + TINY)
    return with_slopes(start, syllabic(np.log(bands / loud + _BAND_FLOOR), valid), valid)


def loudness(sound: SoundWindow, times: Floats) -> Floats:
    """Return a compressed level at `times`, for plots."""
    level = band_powers(sound).sum(1) ** 0.25
    return np.asarray(np.interp(times, sound.start + np.arange(len(level)) / RATE, level))


def band_powers(sound: SoundWindow) -> Floats:
    """Return the power in each mel band, as [steps, BANDS]."""
    return _spectra(sound, _BAND_WINDOW, _BAND_FFT, range(_BAND_FFT // 2 + 1)) @ _mel_triangles()


def _spectra(sound: SoundWindow, length: int, size: int, bins: range) -> Floats:
    """Return `bins` of the power spectrum around each step. All bins sum to the mean square."""
    padded = np.pad(sound.samples, (length // 2, length // 2 - 1))
    frames = sliding_window_view(padded, length)[:: SAMPLE_RATE // RATE]
    parts = np.square(np.ascontiguousarray(frames) @ _fourier_matrix(length, size, bins))
    return np.asarray(parts[:, : len(bins)] + parts[:, len(bins) :])


@cache
def _fourier_matrix(length: int, size: int, bins: range) -> Floats:
    """Return a windowed DFT as [length, cosines and sines]. For so few bins it beats an FFT."""
    window = np.hanning(length)
    window *= np.sqrt(2 / size / (window**2).sum())
    angles = 2 * np.pi * np.outer(np.arange(length), bins) / size
    return np.asarray(window[:, None] * np.hstack([np.cos(angles), np.sin(angles)]), np.float32)


def _valid_steps(sound: SoundWindow) -> Flags:
    return sound.valid[:: SAMPLE_RATE // RATE]


@cache
def _autocorrelation() -> Floats:
    """Return the matrix from a spectrum to its autocorrelation, corrected for the window."""
    bins, periods = np.array(_HARMONICS), np.array(_PERIODS)
    taper = np.fft.irfft(np.abs(np.fft.rfft(np.hanning(_PITCH_WINDOW), _PITCH_FFT)) ** 2)
    cosines = np.cos(2 * np.pi * bins[:, None] * periods / _PITCH_FFT)
    return np.asarray(cosines * taper[0] / taper[periods], np.float32)


@cache
def _mel_triangles() -> Floats:
    mels = np.log1p(np.fft.rfftfreq(_BAND_FFT, 1 / SAMPLE_RATE) / 700)
    low, high = np.log1p(np.array(_BAND_RANGE) / 700)
    centres, step = np.linspace(low, high, BANDS + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / step))
