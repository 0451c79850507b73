"""The default scorer: correlate fitted linear mixes of mouth features and voice features."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np

from avsync.arrays import Floats
from avsync.content.faces.window import FaceWindow
from avsync.content.lipsync.mouth import mouth_features
from avsync.content.signals import RATE, TINY, Features, inverse_root, power, smoothed, valid_count
from avsync.content.voice.spectrum import voice_features
from avsync.content.voice.window import SoundWindow
from avsync.errors import SpecError

_DELAYS = np.arange(0, 30, 2)  # in steps; a feature's autocorrelation is gone after these
_BURST_STEPS = 8
_OVERLAP_SHARE = 0.5  # more would inflate the scores of lags at which little overlaps


@dataclass(frozen=True, eq=False)
class CorrelationScorer:
    """Column k of `mouth_mix` and of `voice_mix` give two signals that move together in speech.

    The pair counts with the weight `strengths[k]`. `default()` returns the shipped fit.
    """

    mouth_mix: Floats
    voice_mix: Floats
    strengths: Floats
    threshold: float

    @staticmethod
    @cache
    def default() -> CorrelationScorer:
        fit = json.loads(resources.files(__package__).joinpath("coupling.json").read_text())
        arrays = {name: np.array(fit[name]) for name in ("mouth_mix", "voice_mix", "strengths")}
        return CorrelationScorer(**arrays, threshold=fit["threshold"])

    def score(self, face: FaceWindow, sound: SoundWindow, lags: Floats) -> Floats:
        return self.correlate(mouth_features(face), voice_features(sound), lags)

    def correlate(self, mouth: Features, voice: Features, lags: Floats) -> Floats:
        """Return the z-score of the correlation at each lag."""
        if len(self.mouth_mix) != mouth.values.shape[1]:
            raise SpecError(
                f"This CorrelationScorer was fitted on {len(self.mouth_mix)} mouth features, and "
                f"there are {mouth.values.shape[1]}. Fit it again with benchmarks.lipsync_fit."
            )
        shifts = (mouth.start + lags - voice.start) * RATE
        first, last, count = math.floor(shifts.min()), math.ceil(shifts.max()), len(mouth.valid)
        voice = voice.excerpt(first, last - first + count)
        visual = _mixed(mouth, self.mouth_mix) * self.strengths
        audio = _mixed(voice, self.voice_mix)
        products = sum(np.correlate(a, b) for a, b in zip(audio.T, visual.T, strict=True))

        # Where the mouth's bursts of motion fall on those of the sound, products are larger by
        # chance alone. Without this, any lone phrase would match any other of its length.
        moving, heard = _envelope(visual), _envelope(audio)
        overlap = np.correlate(heard, moving / (moving.sum() + TINY))
        energy = _OVERLAP_SHARE * overlap + (1 - _OVERLAP_SHARE) * power(audio, voice.valid).sum()
        scores = products / np.sqrt(_chance_variance(visual, audio) * energy + TINY)
        return np.asarray(np.interp(shifts, np.arange(first, last + 1), scores))


def _envelope(signals: Floats) -> Floats:
    energy = (signals**2).sum(1, keepdims=True)
    return smoothed(energy, np.ones(len(energy), bool), _BURST_STEPS)[:, 0]


def _mixed(features: Features, mix: Floats) -> Floats:
    """Return the mixed signals, partly whitened so that an event in all of them counts once."""
    signals = features.values @ mix
    signals /= np.sqrt(power(signals, features.valid))
    return signals @ inverse_root(signals.T @ signals / valid_count(features.valid), 1.0)


def _chance_variance(visual: Floats, audio: Floats) -> float:
    """Return Bartlett's variance of the products of unrelated signals, per unit of sound power.

    Slow signals hold few independent samples, so they correlate well by chance.
    """

    def covariances(signals: Floats) -> Floats:
        return np.array([signals[d:].T @ signals[: max(len(signals) - d, 0)] for d in _DELAYS])

    terms = (covariances(visual) * covariances(audio)).sum((1, 2)) / ((audio**2).sum() + TINY)
    terms *= 1 - np.arange(len(terms)) / len(terms)
    return max(float(_DELAYS[1] * (2 * terms.sum() - terms[0])), float(terms[0]))
