"""Voice features: whether anyone speaks, and how the spectrum moves."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avsync.content.lipsync.scorer import SAMPLE_RATE, Floats, SoundWindow
from avsync.content.lipsync.signals import RATE, TINY, Features, levelled, syllabic
from avsync.timeline.exact import Flags

BANDS = 12
_BAND_RANGE = 60, 7600
_BAND_WINDOW, _BAND_FFT = 400, 512
_BAND_FLOOR = 0.003  # of a band's loud level; what is fainter is the room, not the mouth
_EMPTY_BAND = 1e-5  # of the loudest band, as above 4 kHz in telephone sound

_PITCH_WINDOW, _PITCH_FFT = 640, 1024
_HARMONICS_HZ = 80, 2000
_PERIODS = slice(SAMPLE_RATE // 440, SAMPLE_RATE // 70)
_PERIODIC = 0.35
_SILENT_DB = -70
_ABOVE_BACKGROUND_DB = 5  # a hum is periodic too, but is no louder than the background
_SHORTEST_VOWEL = 5  # steps


def voiced_seconds(sound: SoundWindow) -> float:
    """How long the sound is pitched and above its background. Clicks, hiss and hum are not."""
    spectra = _spectra(sound, _PITCH_WINDOW, _PITCH_FFT)
    hertz = np.fft.rfftfreq(_PITCH_FFT, 1 / SAMPLE_RATE)
    spectra[:, (hertz < _HARMONICS_HZ[0]) | (hertz > _HARMONICS_HZ[1])] = 0
    level = 10 * np.log10(spectra.sum(1) + TINY)
    if not (valid := _valid_steps(sound)).any():
        return 0.0
    loud = level > max(_SILENT_DB, np.percentile(level[valid], 10) + _ABOVE_BACKGROUND_DB)

    # Flattening the spectrum keeps one strong resonance from passing for a pitch.
    similarity = np.fft.irfft(spectra**0.6)
    taper = np.fft.irfft(np.abs(np.fft.rfft(np.hanning(_PITCH_WINDOW), _PITCH_FFT)) ** 2)
    best = (similarity[:, _PERIODS] * (taper[0] / taper[_PERIODS])).max(1)
    voiced = loud & (best > _PERIODIC * similarity[:, 0])
    edges = np.flatnonzero(np.diff(voiced, prepend=False, append=False))
    runs = edges[1::2] - edges[::2]
    return int(runs[runs >= _SHORTEST_VOWEL].sum()) / RATE


def voice_features(sound: SoundWindow) -> Features:
    """The syllable-paced motion of each band's log level, and then the slope of each."""
    bands, valid = _band_powers(sound), _valid_steps(sound)
    loud = np.percentile(bands[valid] if valid.any() else bands, 90, axis=0)
    loud = np.maximum(loud, _EMPTY_BAND * loud.max() + TINY)
    motion = levelled(syllabic(np.log(bands / loud + _BAND_FLOOR), valid), valid)
    slopes = 4 * np.gradient(motion, axis=0)  # per 40 ms, which makes them about as large
    return Features(sound.start, np.hstack([motion, slopes * valid[:, None]]), valid)


def loudness(sound: SoundWindow, times: Floats) -> Floats:
    """A compressed level at `times`, for plots."""
    level = _band_powers(sound).sum(1) ** 0.25
    return np.asarray(np.interp(times, sound.start + np.arange(len(level)) / RATE, level))


def _band_powers(sound: SoundWindow) -> Floats:
    return _spectra(sound, _BAND_WINDOW, _BAND_FFT) @ _mel_triangles()


def _spectra(sound: SoundWindow, length: int, size: int) -> Floats:
    """Power spectra, centred on each step, that sum to the mean square."""
    padded = np.pad(sound.samples, (length // 2, length // 2 - 1))
    frames, window = sliding_window_view(padded, length)[:: SAMPLE_RATE // RATE], np.hanning(length)
    spectra = np.fft.rfft(frames * window, size)
    return np.asarray((spectra.real**2 + spectra.imag**2) * (2 / size / (window**2).sum()))


def _valid_steps(sound: SoundWindow) -> Flags:
    return sound.valid[:: SAMPLE_RATE // RATE]


@cache
def _mel_triangles() -> Floats:
    mels = np.log1p(np.fft.rfftfreq(_BAND_FFT, 1 / SAMPLE_RATE) / 700)
    low, high = np.log1p(np.array(_BAND_RANGE) / 700)
    centres, step = np.linspace(low, high, BANDS + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / step))
