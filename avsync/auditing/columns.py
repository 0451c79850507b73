"""The columns that say which row and segment a result is for, and what its lips measure.

Release 0.1.0 wrote results in format 1, which lacks them. They are added as it is read.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from avsync.auditing import lipsync as lip_results
from avsync.record import Record

SOURCE_ROW = "source_row"
# Each is the attribute of `LipSync` that has its name after "lip_".
LIP_MEASURES = {
    "lip_verdict": pa.string(),
    "lip_offset_ms": pa.float64(),
    "lip_confidence": pa.float64(),
    "lip_score": pa.float64(),
    "lip_drift_ms_per_s": pa.float64(),
}


def with_columns(rows: pa.Table, first_row: int, records: Sequence[Record] | None) -> pa.Table:
    """The job's `rows` in format 2. Without their `records`, the segments are null."""
    numbers = pa.array(range(first_row, first_row + len(rows)), pa.int64())
    rows = rows.append_column(SOURCE_ROW, numbers)

    unknown = [(None, None)] * len(rows)
    durations = rows["duration"].to_pylist()
    segments = unknown if records is None else list(map(_segment, records, durations))
    for side, name in enumerate(("start", "end")):
        rows = rows.append_column(name, pa.array((s[side] for s in segments), pa.float64()))

    measured = list(map(lip_results.stored, rows["lipsync"].to_pylist()))
    for name, kind in LIP_MEASURES.items():
        values = (result and getattr(result, name.removeprefix("lip_")) for result in measured)
        rows = rows.append_column(name, pa.array(values, kind))
    return rows


def _segment(record: Record, duration: float | None) -> tuple[float, float | None]:
    """The record's own edges, or else the video's."""
    start = float(record.start or 0)
    if record.end is not None:
        return start, float(record.end)
    return start, None if duration is None else round(start + duration, 6)
