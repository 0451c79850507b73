"""Lag curves: a match score for each offset of the sound. Combine them, and find the peak."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from avsync.arrays import Floats

SEARCH_MS, WIDE_SEARCH_MS = 1000, 3000
LAG_STEP_MS = 10
# A curve goes on past the search, so that a peak at its limit still has two sides.
LAGS_MS: Floats = np.arange(-SEARCH_MS - 50.0, SEARCH_MS + 51, LAG_STEP_MS)
WIDE_LAGS_MS: Floats = np.arange(-WIDE_SEARCH_MS - 50.0, WIDE_SEARCH_MS + 51, LAG_STEP_MS)

_PEAK_WIDTH_MS = 120
_CONFIDENCE_PER_LEAD = 6  # caps the confidence in a peak, however high, that has a near equal
_SOFTMAX_SCALE = 10  # a face whose peak trails by a tenth of the threshold weighs 1 / e as much
_CROWD_PENALTY = 0.2
_TOP_STEPS = 3  # on either side of a peak, for its parabola


@dataclass(frozen=True, eq=False)
class LagCurve:
    """The score at each of `lags_ms`, from `seconds` of speech between `start` and `end`."""

    start: float
    end: float
    seconds: float
    scores: Floats

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    @property
    def lags_ms(self) -> Floats:
        return LAGS_MS if len(self.scores) == len(LAGS_MS) else WIDE_LAGS_MS

    def at(self, lag_ms: float) -> float:
        return float(np.interp(lag_ms, self.lags_ms, self.scores, 0, 0))

    def delayed(self, ms: float) -> LagCurve:
        """Return the curve that results if the sound is `ms` later."""
        scores = np.interp(self.lags_ms - ms, self.lags_ms, self.scores, 0, 0)
        return LagCurve(self.start, self.end, self.seconds, scores)


class Peak(NamedTuple):
    lag_ms: float
    height: float
    confidence: float


def combined(parts: Sequence[LagCurve]) -> LagCurve:
    """Return Stouffer's weighted sum, in which a true peak grows and the noise does not."""
    seconds = np.array([part.seconds for part in parts])
    scores = np.sqrt(seconds / seconds.sum()) @ np.array([part.scores for part in parts])
    start, end = min(part.start for part in parts), max(part.end for part in parts)
    return LagCurve(start, end, float(seconds.sum()), scores)


def of_speaking_face(curves: Sequence[Floats], threshold: float) -> Floats:
    """Return the curve of the face with the highest peak, blended with any that come close.

    More faces give more chances of a false match, so the curve is scaled down to make up for it.
    """
    heights = np.max(curves, axis=1)
    weights = np.exp(_SOFTMAX_SCALE * (heights - heights.max()) / threshold)
    spread = np.linalg.norm(weights) * np.sqrt(1 + _CROWD_PENALTY * np.log(len(curves)))
    return np.asarray(weights @ np.array(curves) / spread)


def peak_of(curve: LagCurve) -> Peak:
    """Return the best lag, with a confidence from its height and its lead over any other."""
    scores, lags = curve.scores, curve.lags_ms
    top = int(scores.argmax())
    height, lag = float(scores[top]), float(lags[top])
    if not _TOP_STEPS <= top < len(scores) - _TOP_STEPS:
        return Peak(lag, height, 0.0)  # the real peak may lie outside the search
    lead = height - float(scores[np.abs(lags - lag) > _PEAK_WIDTH_MS].max())
    confidence = max(0.0, min(height + lead / 2, _CONFIDENCE_PER_LEAD * lead))
    steps = np.arange(-_TOP_STEPS, _TOP_STEPS + 1)
    bend, slope, _ = np.polyfit(steps, scores[top + steps], 2)
    if bend < 0:
        lag += LAG_STEP_MS * float(np.clip(-slope / (2 * bend), -_TOP_STEPS, _TOP_STEPS))
    return Peak(lag, height, confidence)
