"""The columns that say which row and segment a result is for, and what its lips measure."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from avsync.auditing import lipsync
from avsync.auditing.job import CheckJob
from avsync.auditing.verdicts import SYNC_COLUMNS
from avsync.manifests import rewriting
from avsync.record import Record

SOURCE_ROW = "source_row"
# Each is the attribute of `LipSync` that has its name after "lip_".
_LIP_MEASURES = {
    "lip_verdict": pa.string(),
    "lip_offset_ms": pa.float64(),
    "lip_confidence": pa.float64(),
    "lip_score": pa.float64(),
    "lip_drift_ms_per_s": pa.float64(),
}
_ADDED = {SOURCE_ROW: pa.int64(), "start": pa.float64(), "end": pa.float64(), **_LIP_MEASURES}


def for_the_clean_manifest(job: CheckJob) -> list[str]:
    """Return the measures that the clean manifest gets beside the user's columns."""
    decoded = () if job.quick else ("cuts", "true_fps", *SYNC_COLUMNS)
    return [*rewriting.MEASURES, SOURCE_ROW, *decoded, *(_LIP_MEASURES if job.lipsync else ())]


def with_columns(rows: pa.Table, first_row: int, records: Sequence[Record] | None) -> pa.Table:
    """Return the job's `rows` with these columns. Without `records`, the segments are null."""
    values: dict[str, Sequence[object]] = {SOURCE_ROW: range(first_row, first_row + len(rows))}
    durations = rows["duration"].to_pylist()
    unknown = [(None, None)] * len(rows)
    segments = unknown if records is None else list(map(_segment, records, durations))
    for side, name in enumerate(("start", "end")):
        values[name] = [segment[side] for segment in segments]
    measured = list(map(lipsync.stored, rows["lipsync"].to_pylist()))
    for name in _LIP_MEASURES:
        values[name] = [lips and getattr(lips, name.removeprefix("lip_")) for lips in measured]
    for name, kind in _ADDED.items():
        rows = rows.append_column(name, pa.array(values[name], kind))
    return rows


def in_current_format(rows: pa.Table) -> pa.Table:
    """Return stored results with all of today's columns. What their format lacked is null."""
    if SOURCE_ROW not in rows.column_names:
        rows = with_columns(rows, 0, None)
    for field in CheckJob.schema:
        if field.name not in rows.column_names:
            rows = rows.append_column(field, pa.nulls(len(rows), field.type))
    return rows.select([*CheckJob.schema.names, *_ADDED])


def _segment(record: Record, duration: float | None) -> tuple[float, float | None]:
    """Return the record's own edges, or else the video's."""
    start = float(record.start or 0)
    if record.end is not None:
        return start, float(record.end)
    return start, None if duration is None else round(start + duration, 6)
