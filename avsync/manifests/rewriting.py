"""Write a manifest that keeps the user's columns and adds what was measured."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from avsync.manifests import columns
from avsync.manifests.formats import formulas
from avsync.manifests.rows import is_json
from avsync.storage.output import atomically
from avsync.storage.parquet.writer import WritePiece, table_writer
from avsync.storage.tables import rows_of, with_column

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


def with_measures(table: pa.Table, measured: pa.Table, names: Sequence[str] = MEASURES) -> pa.Table:
    """A measure whose name the user has taken goes into `avsync_NAME`, which buckets prefer."""
    for name in names:
        taken = columns.find([name], table.column_names)
        table = with_column(table, columns.OWN + name if taken else name, measured[name])
    return table


def manifest_writer(path: Path) -> AbstractContextManager[WritePiece]:
    """Takes one or more pieces, and writes them in the format of the path's suffix."""
    return table_writer(path, _NOTES) if path.suffix == ".parquet" else _text_writer(path)


@contextmanager
def _text_writer(path: Path) -> Iterator[WritePiece]:
    with atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:

        def write_jsonl(piece: pa.Table) -> None:
            file.writelines(_json(row) + "\n" for row in _plain_rows(piece))

        def write_csv(piece: pa.Table) -> None:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            if not file.tell():
                writer.writerow(map(_csv_cell, piece.column_names))
            writer.writerows(map(_csv_cell, row.values()) for row in _plain_rows(piece))

        yield write_jsonl if path.suffix == ".jsonl" else write_csv


def _plain_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    nested = [field.name for field in table.schema if is_json(field)]
    for row in rows_of(table):
        yield row | {name: json.loads(row[name] or "null") for name in nested}


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return _json(value)
    return formulas.guarded(value) if isinstance(value, str) else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
