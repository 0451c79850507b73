"""Fit the default lip-sync scorer and its threshold.

Usage: python -m benchmarks.lipsync_fit FOLDER > fit.json    (the package's coupling.json)
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from avsync.content.lipsync import CorrelationScorer
from avsync.content.lipsync.lag_curve import Peak, combined, peak_of
from avsync.content.signals import RATE, inverse_root
from benchmarks.lipsync_clips import ONE_SPEAKER, Clip, assess, list_clips, mouth_of, voice_of

MIXES = 6
_MOUTH_RIDGE, _VOICE_RIDGE = 0.3, 0.1
_ROUNDS = 3
_PLAUSIBLE_MS = 250  # a larger estimate is more likely wrong than true of a training clip
_SWAPS_REFUSED = 0.99


def fit(clips: Sequence[Clip]) -> CorrelationScorer:
    """A scorer that has seen nothing but `clips`, which each show one speaker."""
    offsets = {clip: clip.label_ms or 0.0 for clip in clips}
    for _ in range(_ROUNDS):  # the clips' own offsets are unknown, so they are fitted in turn
        scorer = _canonical_mixes(offsets)
        for clip in clips:
            if abs(lag := _peak(clip, scorer).lag_ms) < _PLAUSIBLE_MS:
                offsets[clip] = lag
        # Correlation cannot tell where zero is. The labels can.
        errors = [offsets[clip] - clip.label_ms for clip in clips if clip.label_ms is not None]
        bias = float(np.mean(errors)) if errors else 0.0
        offsets = {clip: offset - bias for clip, offset in offsets.items()}
    scorer = _canonical_mixes(offsets)
    chance = [_peak(clip, scorer, voice).confidence for clip, voice in swaps(clips, clips)]
    return replace(scorer, threshold=round(float(np.quantile(chance, _SWAPS_REFUSED)), 2))


def swaps(faces: Sequence[Clip], voices: Sequence[Clip]) -> list[tuple[Clip, Clip]]:
    """Only across speakers: two clips of one speaker can be cuts of the same recording."""
    return [(clip, voice) for clip in faces for voice in voices if voice.speaker != clip.speaker]


def _peak(clip: Clip, scorer: CorrelationScorer, voice: Clip | None = None) -> Peak:
    parts = assess(clip, scorer, voice).parts
    return peak_of(combined(parts)) if parts else Peak(0.0, 0.0, 0.0)


def _canonical_mixes(offsets_ms: dict[Clip, float]) -> CorrelationScorer:
    """Ridge CCA. A clip weighs as the root of its length, so that long ones do not rule."""
    rows = []
    for clip, offset in offsets_ms.items():
        for window, faces in clip.scenes:
            mouth = mouth_of(max(faces, key=lambda face: len(face.times)))
            voice = voice_of(clip.sounds[window])
            first = round((mouth.start + offset / 1000 - voice.start) * RATE)
            voice = voice.excerpt(first, len(mouth.valid))
            both = np.hstack([mouth.values, voice.values])[mouth.valid & voice.valid]
            rows.append(both / clip.seconds**0.25)
    table, split = np.vstack(rows), mouth.values.shape[1]
    covariance = table.T @ table / len(table)
    mouth_root = inverse_root(covariance[:split, :split], _MOUTH_RIDGE)
    voice_root = inverse_root(covariance[split:, split:], _VOICE_RIDGE)
    left, strengths, right = np.linalg.svd(mouth_root @ covariance[:split, split:] @ voice_root)
    return CorrelationScorer(
        mouth_root @ left[:, :MIXES], voice_root @ right[:MIXES].T, strengths[:MIXES], 1.0
    )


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
    parser.add_argument("folder", type=Path, help="clips, listed in its SOURCES.tsv")
    parser.add_argument("--models", help="a folder with the face models")
    options = parser.parse_args()
    clips = [clip for clip in list_clips(options.folder) if clip.kind == ONE_SPEAKER]
    for clip in clips:
        clip.track(options.models)
    print(as_json(fit(clips)))


if __name__ == "__main__":
    main()
