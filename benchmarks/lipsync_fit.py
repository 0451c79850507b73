"""Fit the default lip-sync scorer and its threshold.

Usage: python -m benchmarks.lipsync_fit FOLDER... > fit.json    (the package's coupling.json)
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from avsync.content.lipsync import CorrelationScorer
from avsync.content.lipsync.lag_curve import LAGS_MS, LagCurve, combined, peak_of
from avsync.content.signals import RATE, inverse_root
from benchmarks.lipsync_clips import (
    EXCERPT,
    ONE_SPEAKER,
    Clip,
    add_clip_flags,
    assess,
    list_clips,
    mouth_of,
    voice_of,
)

MIXES = 10
_MOUTH_RIDGE, _VOICE_RIDGE = 1.0, 0.2
_WEIGHT_POWER = 0.85  # of a pair's correlation; weak pairs hold the detail that tells phrases apart
_ROUNDS = 3
_PLAUSIBLE_MS = 250  # a larger estimate is more likely wrong than true of a training clip
_SWAPS_REFUSED = 0.997
_UNSEEN_MARGIN = 1.05  # chance matches score a little higher with speakers outside the fit


def fit(clips: Sequence[Clip]) -> CorrelationScorer:
    """Return a scorer that has seen nothing but `clips`, which each show one speaker."""
    scorer = fit_mixes(clips)
    chance = [_curve(clip, scorer, voice) for clip, voice in swaps(clips, clips)]
    confidences = [peak_of(curve).confidence if curve else 0.0 for curve in chance]
    threshold = _UNSEEN_MARGIN * round(float(np.quantile(confidences, _SWAPS_REFUSED)), 2)
    return replace(scorer, threshold=round(threshold, 2))


def fit_mixes(clips: Sequence[Clip]) -> CorrelationScorer:
    """Return `fit` without its threshold, which takes most of the time."""
    offsets = {clip: clip.label_ms or 0.0 for clip in clips}
    plausible = np.abs(LAGS_MS) < _PLAUSIBLE_MS
    for _ in range(_ROUNDS):  # the clips' own offsets are unknown, so they are fitted in turn
        scorer = _canonical_mixes(offsets)
        for clip in clips:
            if curve := _curve(clip, scorer):
                offsets[clip] = peak_of(replace(curve, scores=curve.scores * plausible)).lag_ms
        # Correlation cannot tell where zero is. The labels can.
        errors = [offsets[clip] - clip.label_ms for clip in clips if clip.label_ms is not None]
        bias = float(np.mean(errors)) if errors else 0.0
        offsets = {clip: offset - bias for clip, offset in offsets.items()}
    return _canonical_mixes(offsets)


def swaps(faces: Sequence[Clip], voices: Sequence[Clip]) -> list[tuple[Clip, Clip]]:
    """Return each face with every other speaker's voice."""
    return [(clip, voice) for clip in faces for voice in voices if voice.speaker != clip.speaker]


def _curve(clip: Clip, scorer: CorrelationScorer, voice: Clip | None = None) -> LagCurve | None:
    parts = assess(clip, scorer, voice).parts
    return combined(parts) if parts else None


def _canonical_mixes(offsets_ms: dict[Clip, float]) -> CorrelationScorer:
    """Fit by ridge CCA. A clip weighs as the root of its length, so long ones do not dominate."""
    rows = []
    for clip, offset in offsets_ms.items():
        for run, faces in clip.scenes:
            mouth = mouth_of(max(faces, key=lambda face: len(face.times)))
            voice = voice_of(clip.sounds[run])
            first = round((mouth.start + offset / 1000 - voice.start) * RATE)
            voice = voice.excerpt(first, len(mouth.valid))
            both = np.hstack([mouth.values, voice.values])[mouth.valid & voice.valid]
            rows.append(both / clip.seconds**0.25)
    table, split = np.vstack(rows), mouth.values.shape[1]
    covariance = table.T @ table / len(table)
    mouth_root = inverse_root(covariance[:split, :split], _MOUTH_RIDGE)
    voice_root = inverse_root(covariance[split:, split:], _VOICE_RIDGE)
    left, strengths, right = np.linalg.svd(mouth_root @ covariance[:split, split:] @ voice_root)
    mixes = mouth_root @ left[:, :MIXES], voice_root @ right[:MIXES].T
    return CorrelationScorer(*mixes, strengths[:MIXES] ** _WEIGHT_POWER, 1.0)


def as_json(scorer: CorrelationScorer) -> str:
    def matrix(rows: np.ndarray) -> str:
        return "[\n" + ",\n".join(f"    {json.dumps(row)}" for row in rows.tolist()) + "\n  ]"

    entries = {
        "threshold": json.dumps(scorer.threshold),
        "strengths": json.dumps(scorer.strengths.round(3).tolist()),
        "mouth_mix": matrix(scorer.mouth_mix.round(3)),
        "voice_mix": matrix(scorer.voice_mix.round(3)),
    }
    return "{\n" + ",\n".join(f'  "{name}": {text}' for name, text in entries.items()) + "\n}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_clip_flags(parser)
    options = parser.parse_args()
    clips = [clip for clip in list_clips(options.folders) if clip.kind in (ONE_SPEAKER, EXCERPT)]
    for clip in clips:
        clip.track(options.models)
    print(as_json(fit(clips)))


if __name__ == "__main__":
    main()
