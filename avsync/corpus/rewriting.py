"""Write a manifest that keeps the user's columns and adds what was measured."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from avsync.corpus.manifests import columns
from avsync.corpus.manifests.rows import is_json
from avsync.corpus.running.ledger import write_table
from avsync.corpus.tables import rows_of, with_column
from avsync.media.output import atomically

MEASURES = ("width", "height", "fps", "duration")
FORMATS = ("parquet", "csv", "jsonl")
_NOTES = {"avsync.format": "manifest", "avsync.version": "1"}


def with_field(table: pa.Table, field: str, values: Any) -> pa.Table:
    """Set a record field, in the column that `read_manifest` takes it from."""
    found = columns.candidates(field, table.column_names)
    values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if not found and values.null_count == len(values):
        return table
    plain = len(found) == 1 or (not found and field in ("audio_offset", "id"))
    return with_column(table, next(iter(found), field) if plain else columns.OWN + field, values)


def with_measures(table: pa.Table, measured: pa.Table) -> pa.Table:
    """A measure whose name the user has taken goes into `avsync_NAME`, which buckets prefer."""
    for name in MEASURES:
        taken = columns.find([name], table.column_names)
        table = with_column(table, columns.OWN + name if taken else name, measured[name])
    return table


def write_manifest(table: pa.Table, path: Path) -> None:
    """In the format of the path's suffix."""
    if path.suffix == ".parquet":
        write_table(path, table, _NOTES)
        return
    nested = [field.name for field in table.schema if is_json(field)]
    rows = (
        row | {name: json.loads(row[name] or "null") for name in nested} for row in rows_of(table)
    )
    with atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(_json(row) + "\n" for row in rows)
            return
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(table.column_names)
        for row in rows:
            writer.writerow(_json(c) if isinstance(c, list | dict) else c for c in row.values())


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
