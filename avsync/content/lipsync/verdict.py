"""Decide between one offset, drift, two offsets and no answer."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from avsync.content.lipsync.lag_curve import SEARCH_MS, LagCurve, combined, peak_of
from avsync.content.lipsync.result import LipSync

DISTINCT_MS = 80  # offsets closer than this may differ by the measurement's own error
MIN_SECOND_OFFSET_SHARE = 0.1  # of the seconds scored

# Multiples of the scorer's threshold.
SUPPORT = 0.4  # the score at a lag chosen elsewhere that counts as agreeing with it
_WIDER_SEARCH = 1.3  # the confidence needed where more guesses were tried than one per lag
_DRIFT_GAIN = 0.2  # how much higher the peak has to be with drift than without

_STEEPEST_MS_PER_S = 50  # 25 fps played as 24 is 42
_CHANGE_STEP_MS = 20
_PREFIXES = 8, 32, 128, 512, 2048  # drift is also sought in this many parts from the start


class _Hypothesis(NamedTuple):
    """An alternative to one constant offset, and the height of the peak under it."""

    height: float
    result: LipSync


def judge(
    parts: Sequence[LagCurve], threshold: float, tolerance_ms: float, cuts: Sequence[float] = ()
) -> LipSync:
    """Return the verdict on `parts`, which are in order. A new shot begins at each of `cuts`."""
    result = _best_explanation(parts, threshold, tolerance_ms)
    shots = [list(own) for _, own in groupby(parts, lambda part: bisect(cuts, part.middle))]
    if len(shots) == 1 or result.offset_ms is None or result.correctable:
        return result
    # Shots have offsets of their own, which may lie near a line by chance. So an edited video
    # drifts only if one of its shots does.
    for shot in shots:
        own = shot[: _PREFIXES[1]]
        if drift := _drift(own, threshold):
            # The whole video gives the more exact rate, if the shot bears that rate out.
            agrees = _same_drift(result, drift.result, own[-1].middle - own[0].middle)
            return result if agrees else drift.result
    reason = "the offset differs from shot to shot"
    return LipSync(result.offset_ms, result.confidence, "offset", reason)


def judge_widely(
    parts: Sequence[LagCurve], threshold: float, tolerance_ms: float, cuts: Sequence[float] = ()
) -> LipSync | None:
    """Return the verdict on wide curves, if it involves an offset that `judge` could not see.

    The search is three times as wide, so it asks for more confidence and adds no false answers.
    """
    strict = _WIDER_SEARCH * threshold
    if jump := _two_offsets(parts, strict):
        return jump.result
    peak = peak_of(combined(parts))
    if abs(peak.lag_ms) <= SEARCH_MS or peak.confidence < strict:
        return None
    return judge(parts, threshold, tolerance_ms, cuts)


def _same_drift(one: LipSync, other: LipSync, seconds: float) -> bool:
    """Return whether both drift, at rates that cannot be told apart within `seconds`."""
    if one.drift_ms_per_s is None or other.drift_ms_per_s is None:
        return False
    return abs(one.drift_ms_per_s - other.drift_ms_per_s) * seconds < DISTINCT_MS


def _best_explanation(parts: Sequence[LagCurve], threshold: float, tolerance_ms: float) -> LipSync:
    peak = peak_of(combined(parts))
    others = [_drift(parts, threshold), _two_offsets(parts, threshold)]
    # In a long file, drift soon leaves the searched range, so only the beginning shows it.
    others += [_drift(parts[:count], threshold) for count in _PREFIXES if count < len(parts)]
    better = [other for other in others if other and other.height > peak.height]
    if better:
        return max(better, key=lambda other: other.height).result
    if peak.confidence >= threshold:
        return constant_offset(peak.lag_ms, peak.confidence, tolerance_ms)
    return LipSync.undetermined(
        f"no offset stands out (confidence {peak.confidence:.1f}, {threshold:.1f} needed): "
        "too little clear speech, or the voice is not this face's",
        round(peak.confidence, 2),
    )


def constant_offset(offset_ms: float, confidence: float, tolerance_ms: float) -> LipSync:
    offset_ms, confidence = round(offset_ms, 1), round(confidence, 2)
    reason = f"the sound is {late_or_early(offset_ms)}"
    if abs(offset_ms) > tolerance_ms:
        return LipSync(offset_ms, confidence, "offset", reason, correctable=True)
    reason += f", within the tolerance of {tolerance_ms:g} ms"
    return LipSync(offset_ms, confidence, "in_sync", reason, correctable=True)


def late_or_early(offset_ms: float) -> str:
    return f"{abs(offset_ms):.0f} ms {'late' if offset_ms >= 0 else 'early'}"


def _drift(parts: Sequence[LagCurve], threshold: float) -> _Hypothesis | None:
    """Return an offset that changes linearly with time, if that fits better than a constant."""
    if len(parts) < 3:  # any two offsets lie on a line
        return None
    whole, span = combined(parts), parts[-1].middle - parts[0].middle

    def straightened(slope: float) -> LagCurve:
        return combined([part.delayed(slope * (whole.middle - part.middle)) for part in parts])

    steps = int(min(2 * SEARCH_MS, _STEEPEST_MS_PER_S * span) / _CHANGE_STEP_MS)
    if not steps:
        return None
    slopes = (np.arange(-steps, steps + 1) * _CHANGE_STEP_MS / span).tolist()
    slope = max(slopes, key=lambda slope: straightened(slope).scores.max())
    peak = peak_of(straightened(slope))
    if (
        abs(slope) * span < DISTINCT_MS
        or peak.height < whole.scores.max() + _DRIFT_GAIN * threshold
        or peak.confidence < _WIDER_SEARCH * threshold
    ):
        return None
    first, last = (peak.lag_ms + slope * (time - whole.middle) for time in (whole.start, whole.end))
    reason = (
        f"the sound drifts by {slope:+.2g} ms a second, from {late_or_early(first)} at "
        f"{whole.start:.0f} s to {late_or_early(last)} at {whole.end:.0f} s, so no constant "
        "offset corrects it"
    )
    offset, confidence = round(peak.lag_ms, 1), round(peak.confidence, 2)
    return _Hypothesis(peak.height, LipSync(offset, confidence, "offset", reason, round(slope, 3)))


def _two_offsets(parts: Sequence[LagCurve], threshold: float) -> _Hypothesis | None:
    """Return a second offset, if the parts that do not support the best one agree on it."""
    whole = combined(parts)
    best = peak_of(whole).lag_ms
    groups = [
        [part for part in parts if (part.at(best) >= SUPPORT * threshold) == supports]
        for supports in (True, False)
    ]
    if not all(groups):
        return None
    main, rest = map(combined, groups)
    one, other = peak_of(main), peak_of(rest)
    if (
        abs(one.lag_ms - other.lag_ms) < DISTINCT_MS
        or rest.seconds < MIN_SECOND_OFFSET_SHARE * whole.seconds
        or min(one.confidence, other.confidence) < threshold
    ):
        return None
    height = one.height * math.sqrt(main.seconds) + other.height * math.sqrt(rest.seconds)
    reason = (
        f"the offset changes: the sound is {late_or_early(one.lag_ms)} for {main.seconds:.0f} s "
        f"of speech and {late_or_early(other.lag_ms)} for {rest.seconds:.0f} s"
    )
    result = LipSync(round(one.lag_ms, 1), round(one.confidence, 2), "offset", reason)
    return _Hypothesis(height / math.sqrt(whole.seconds), result)
