"""Combine the lag curves of one file's segments, which are often too short to judge alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from avsync.content.lipsync.lag_curve import LAGS_MS, LagCurve
from avsync.content.lipsync.result import DEFAULT_TOLERANCE_MS, LipSync
from avsync.content.lipsync.verdict import (
    DISTINCT_MS,
    MIN_SECOND_OFFSET_SHARE,
    SUPPORT,
    constant_offset,
    judge,
)


def pool(
    results: Sequence[LipSync], *, tolerance_ms: float = DEFAULT_TOLERANCE_MS
) -> list[LipSync]:
    """Return `results` in order, with the file's offset given to each segment that supports it.

    Nothing changes if the segments disagree or drift. A segment that shows no speech, or whose
    own curve does not rise at the file's offset, stays undetermined: it may be a voice-over.
    """
    scored = [result for result in results if result.lag_scores and result.evidence_s]
    if len(scored) < 2 or any(r.offset_ms is not None and not r.correctable for r in scored):
        return list(results)
    # Segments may have different audio_offsets, so all are compared under the first one's.
    applied, threshold = scored[0].applied_ms, max(result.threshold for result in scored)
    parts = _without_overlaps([_curve_of(r).delayed(applied - r.applied_ms) for r in scored])
    joint = judge(parts, threshold, tolerance_ms)
    if len(parts) < 2 or joint.offset_ms is None or not joint.correctable:
        return list(results)
    file_offset = joint.offset_ms - applied

    def gap(result: LipSync) -> float:
        own = result.offset_ms
        return 0.0 if own is None else abs(own - result.applied_ms - file_offset)

    disagreeing = sum(result.evidence_s for result in scored if gap(result) >= DISTINCT_MS)
    if disagreeing >= MIN_SECOND_OFFSET_SHARE * sum(result.evidence_s for result in scored):
        return list(results)

    def pooled(result: LipSync) -> LipSync:
        offset = file_offset + result.applied_ms
        if not result.lag_scores or gap(result) > DISTINCT_MS / 2:
            return result
        if _curve_of(result).at(offset) < SUPPORT * threshold:
            return result
        answer = constant_offset(offset, joint.confidence, tolerance_ms)
        return replace(
            result,
            offset_ms=answer.offset_ms,
            confidence=max(answer.confidence, result.confidence),
            verdict=answer.verdict,
            reason=f"{answer.reason} (pooled over {len(parts)} segments of the file)",
            correctable=True,
        )

    return [pooled(result) for result in results]


def _curve_of(result: LipSync) -> LagCurve:
    scores = np.interp(LAGS_MS, result.lags_ms, result.lag_scores, 0, 0)
    return LagCurve(*result.span_s, result.evidence_s, scores)


def _without_overlaps(parts: Sequence[LagCurve]) -> list[LagCurve]:
    """Sort `parts` by time, and drop overlapping ones, which would inflate the confidence."""
    kept, reached = [], -math.inf
    for part in sorted(parts, key=lambda part: (part.start, -part.end)):
        if reached - part.start <= 0.1 * (part.end - part.start):
            kept.append(part)
            reached = part.end
    return kept
