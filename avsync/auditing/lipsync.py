"""Finish the lip-sync results of a whole corpus: pool segments, then report and correct."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np
import pyarrow as pa

from avsync.auditing import findings
from avsync.auditing.findings import Finding
from avsync.clips.survey import survey
from avsync.content.lipsync import CorrelationScorer, FaceWindow, LipSync, SoundWindow, pool
from avsync.errors import RecordError
from avsync.jobs import Results
from avsync.manifests import Manifest
from avsync.record import Record
from avsync.spec import ClipSpec
from avsync.storage.tables import with_column
from avsync.timeline.exact import exact

__all__ = ["CorrelationScorer", "FaceWindow", "SoundWindow"]

_LIP_CODES = ("lip_offset", "lip_drift", "lipsync_undetermined")


def stored(text: str | None) -> LipSync | None:
    return None if text is None else LipSync.from_dict(json.loads(text))


class Pooled:
    """Results whose lip sync has been judged together with the other segments of each file."""

    def __init__(self, results: Results, manifest: Manifest, tolerance_ms: float) -> None:
        self._results, self._manifest, self._tolerance_ms = results, manifest, tolerance_ms
        self._sounds = np.fromiter(map(hash, map(_sound_of, manifest)), np.int64, len(manifest))

    def rows(self, span: slice) -> pa.Table:
        related = np.flatnonzero(np.isin(self._sounds, self._sounds[span]))
        records = list(self._manifest[related])
        judged = _with_verdicts(self._results.rows(related), records, self._tolerance_ms)
        return judged.filter((related >= span.start) & (related < span.stop))


def _sound_of(record: Record) -> tuple[object, ...]:
    return record.video, record.audio, record.audio_offset, record.audio_stream


def _with_verdicts(results: pa.Table, records: Sequence[Record], tolerance_ms: float) -> pa.Table:
    measured = list(map(stored, results["lipsync"].to_pylist()))
    groups: dict[object, list[tuple[int, LipSync]]] = {}
    for row, (record, result) in enumerate(zip(records, measured, strict=True)):
        if result:
            groups.setdefault(_sound_of(record), []).append((row, result))

    found = results["findings"].to_pylist()
    texts = results["lipsync"].to_pylist()
    for members in groups.values():
        # A segment that is listed twice is still one piece of evidence.
        distinct = {(records[row].start, records[row].end): result for row, result in members}
        pooled = dict(
            zip(distinct, pool(list(distinct.values()), tolerance_ms=tolerance_ms), strict=True)
        )
        for row, own in members:
            result = pooled[records[row].start, records[row].end] if len(distinct) > 1 else own
            texts[row] = json.dumps(result.to_dict())
            found[row] += _findings(results["video"][row].as_py(), records[row], result)
    return _with_findings(with_column(results, "lipsync", pa.array(texts, pa.string())), found)


def with_corrections(
    results: pa.Table, records: Sequence[Record], spec: ClipSpec, timeout: float
) -> tuple[pa.Table, list[float]]:
    """Every record's new audio_offset. One that no longer has a window then is an error."""
    measured = map(stored, results["lipsync"].to_pylist())
    offsets = list(map(corrected_offset, records, measured))
    moved = {
        row: replace(record, audio_offset=offset)
        for row, (record, offset) in enumerate(zip(records, offsets, strict=True))
        if offset != float(exact(record.audio_offset))
    }

    found, usable = results["findings"].to_pylist(), results["usable"].to_pylist()
    plans = survey(zip(moved.values(), repeat(spec)), lambda opened: opened.plan("random"), timeout)
    for row, plan in zip(moved, plans, strict=True):
        if isinstance(plan, RecordError):
            message = (
                f"{results['video'][row]}: once its sound is moved by {offsets[row]} s, it covers "
                "no window. Ask for fewer frames, or raise max_audio_gap."
            )
            found[row].append(findings.error("no_window", message))
            usable[row] = 0.0
    return _with_findings(
        with_column(results, "usable", pa.array(usable, pa.float64())), found
    ), offsets


def with_unconfirmed_as_errors(results: pa.Table, *, corrected: bool) -> pa.Table:
    """Only records that are in sync stay usable, and if `corrected`, those that now are."""
    found, usable = results["findings"].to_pylist(), results["usable"].to_pylist()
    for row, result in enumerate(map(stored, results["lipsync"].to_pylist())):
        if result and result.verdict != "in_sync" and not (corrected and result.correctable):
            found[row] = [
                f | {"severity": "error"} if f["code"] in _LIP_CODES else f for f in found[row]
            ]
            usable[row] = 0.0
    return _with_findings(with_column(results, "usable", pa.array(usable, pa.float64())), found)


def _with_findings(results: pa.Table, found: list[list[Finding]]) -> pa.Table:
    results = with_column(results, "findings", pa.array(found, results["findings"].type))
    return with_column(results, "status", pa.array(map(findings.status_of, found), pa.string()))


def corrected_offset(record: Record, result: LipSync | None) -> float:
    offset = float(exact(record.audio_offset))
    if (
        result
        and result.verdict == "offset"
        and result.correctable
        and result.offset_ms is not None
    ):
        return round(offset - result.offset_ms / 1000, 4)
    return offset


def _findings(name: str, record: Record, result: LipSync) -> list[Finding]:
    if result.verdict == "in_sync":
        return []
    if result.verdict == "undetermined" or result.offset_ms is None:
        message = (
            f"{name}: lip sync cannot be told: {result.reason.rstrip('.')}. Look at it yourself."
        )
        return [findings.warning("lipsync_undetermined", message, confidence=result.confidence)]
    if result.correctable:
        remedy = (
            f"Set audio_offset to {corrected_offset(record, result)}, or pass --correct-lipsync."
        )
    elif result.drift_ms_per_s is None:
        remedy = "`avsync curate` measures and corrects each shot by itself."
    else:
        remedy = "Leave it out."
    return [
        findings.warning(
            "lip_offset" if result.drift_ms_per_s is None else "lip_drift",
            f"{name}: {result.reason.rstrip('.')}. {remedy}",
            offset_ms=result.offset_ms,
            confidence=result.confidence,
        )
    ]
