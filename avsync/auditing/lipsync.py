"""The lip-sync results of a check: pool the segments of each file, and turn them into findings."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from avsync.auditing import findings
from avsync.auditing.findings import Finding
from avsync.content.lipsync import CorrelationScorer, FaceWindow, LipSync, SoundWindow, pool
from avsync.content.lipsync.verdict import constant_offset
from avsync.jobs import Results
from avsync.manifests import Manifest
from avsync.record import Record
from avsync.storage.tables import with_column

# The manual names these here, for those who write a scorer of their own.
__all__ = ["CorrelationScorer", "FaceWindow", "SoundWindow"]


def stored(text: str | None) -> LipSync | None:
    """Return the result in a cell of the `lipsync` column."""
    return None if text is None else LipSync.from_dict(json.loads(text))


class Pooled:
    """Results whose lip sync has been judged together with the other segments of each file."""

    def __init__(self, results: Results, manifest: Manifest, tolerance_ms: float) -> None:
        self._results, self._manifest, self._tolerance_ms = results, manifest, tolerance_ms
        self._sounds = np.fromiter(map(hash, map(_sound_of, manifest)), np.int64, len(manifest))

    def rows(self, span: slice) -> pa.Table:
        related = np.flatnonzero(np.isin(self._sounds, self._sounds[span]))
        records = list(self._manifest[related])
        judged = _pooled(self._results.rows(related), records, self._tolerance_ms)
        return judged.filter((related >= span.start) & (related < span.stop))


def _sound_of(record: Record) -> tuple[object, ...]:
    return record.video, record.audio, record.audio_offset, record.audio_stream


def _pooled(results: pa.Table, records: Sequence[Record], tolerance_ms: float) -> pa.Table:
    texts = results["lipsync"].to_pylist()
    groups: dict[object, list[tuple[int, LipSync]]] = {}
    for row, (record, result) in enumerate(zip(records, map(stored, texts), strict=True)):
        # A segment that drifts is left out, so a check of the clean manifest would not pool it.
        if result and (result.correctable or result.offset_ms is None):
            groups.setdefault(_sound_of(record), []).append((row, result))

    for members in groups.values():
        # A segment that is listed twice is still one piece of evidence.
        distinct = {(records[row].start, records[row].end): result for row, result in members}
        if len(distinct) > 1:
            judged = pool(list(distinct.values()), tolerance_ms=tolerance_ms)
            by_segment = dict(zip(distinct, judged, strict=True))
            for row, _ in members:
                texts[row] = json.dumps(by_segment[records[row].start, records[row].end].to_dict())
    return with_column(results, "lipsync", pa.array(texts, pa.string()))


def delayed(result: LipSync, milliseconds: float, tolerance_ms: float) -> LipSync:
    """Return a constant offset as it would measure with the sound this much later."""
    assert result.offset_ms is not None
    moved = constant_offset(result.offset_ms + milliseconds, result.confidence, tolerance_ms)
    return replace(
        result,
        offset_ms=moved.offset_ms,
        verdict=moved.verdict,
        reason=moved.reason,
        lags_ms=tuple(lag + milliseconds for lag in result.lags_ms),
        applied_ms=result.applied_ms + milliseconds,
    )


def findings_of(name: str, result: LipSync, *, correct: bool, require: bool) -> list[Finding]:
    """Return what there is to say about the lips of the video `name`.

    Args:
        correct: Correct a constant offset. Otherwise it is an error.
        require: Make it an error if the lips cannot be measured.
    """
    if result.verdict == "in_sync":
        return []
    said = f"{name}: {result.reason.rstrip('.')}."
    if result.verdict == "undetermined" or result.offset_ms is None:
        message = (
            f"{name}: lip sync cannot be told: {result.reason.rstrip('.')}. Look at it yourself."
        )
        severity = findings.error if require else findings.warning
        return [severity("lipsync_undetermined", message, confidence=result.confidence)]
    measured = {"offset_ms": result.offset_ms, "confidence": result.confidence}
    if result.drift_ms_per_s is not None:
        return [findings.error("lip_drift", f"{said} Leave it out.", **measured)]
    if result.correctable and correct:
        return [findings.correction("lip_offset", said, -result.offset_ms / 1000, **measured)]
    remedy = "`avsync curate` measures and corrects each shot by itself."
    if result.correctable:
        offset = round((result.applied_ms - result.offset_ms) / 1000, 4)
        remedy = f"Set audio_offset to {offset}, or leave out --no-correct-lipsync."
    return [findings.error("lip_offset", f"{said} {remedy}", **measured)]
