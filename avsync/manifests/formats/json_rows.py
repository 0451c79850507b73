"""Manifests that are JSON or JSON Lines."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from avsync.errors import ManifestError
from avsync.manifests.formats.text_files import numbered_lines
from avsync.manifests.rows import TOO_DEEP, Rows, is_too_deep
from avsync.storage.tables import TEXT

_SAMPLED_LINES = 1000
_BLOCK_BYTES = 1 << 22


def read_json(content: bytes, name: str, *, lines: bool) -> Rows:
    """Return the rows of an array, a map of id to row, or JSON Lines, whatever the suffix."""
    if lines and not content[:_BLOCK_BYTES].lstrip().startswith(b"["):
        return _read_lines(content, name)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return _read_lines(content, name)
        raise ManifestError(f"row {getattr(error, 'lineno', 1)}: {_cause(error)}", name) from None
    if isinstance(document, dict):
        document = document["clips"] if isinstance(document.get("clips"), dict) else document
        if all(isinstance(row, dict) for row in document.values()):
            document = [{"id": key} | row for key, row in document.items()]
    rows = document if isinstance(document, list) else [document]
    return Rows.from_mappings(
        name, [{"video": row} if isinstance(row, str) else row for row in rows]
    )


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    problem = getattr(error, "msg", "it holds too long a number")
    return f"it is not valid JSON ({problem}). Correct that line."


def _read_lines(content: bytes, name: str) -> Rows:
    if (table := _uniform_table(content)) is not None:
        return Rows(name, table, range(1, len(table) + 1))
    items: dict[int, Any] = {}
    problems = {}
    for number, line in numbered_lines(content):
        try:
            items[number] = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            problems[len(items)], items[number] = _cause(error), {}
    rows = Rows.from_mappings(name, items.values(), list(items))
    return replace(rows, problems={**rows.problems, **problems})


def _uniform_table(content: bytes) -> pa.Table | None:
    """Return the file as Arrow reads it, if each line is an object and each column has one type.

    The types come from a sample. Left to itself, Arrow would turn text that looks like a date
    into a timestamp, and follow nesting to any depth.
    """
    line_count = content.count(b"\n") + (not content.endswith(b"\n"))
    if not content.startswith(b"{") or content.count(b"\n{") != line_count - 1:
        return None
    with suppress(ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException):
        sample = list(map(json.loads, _spread_lines(content)))
        if any(map(is_too_deep, sample)):
            return None
        schema = pa.schema(_with_large_text(pa.array(sample).type))
        table = pa.json.read_json(
            pa.BufferReader(content),
            pa.json.ReadOptions(block_size=_BLOCK_BYTES),
            pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        if len(table) == line_count and all(map(_is_as_written, table.columns)):
            table.validate(full=True)  # an escape can make text that is not UTF-8
            return pa.table(list(map(_without_nan, table.columns)), table.column_names)
    return None


def _spread_lines(content: bytes) -> list[bytes]:
    """Return lines from all over the file, in order."""
    places = range(0, len(content), max(1, len(content) // _SAMPLED_LINES))
    lines, end = [], -1
    for place in (*places, len(content) - 1):
        if place > end:
            start = content.rfind(b"\n", 0, place) + 1
            end = content.find(b"\n", place) % (len(content) + 1)
            lines.append(content[start:end])
    return lines


def _with_large_text(kind: pa.DataType) -> pa.DataType:
    """Return the type with large strings, also for a column that is empty in the sample."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _with_large_text(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_with_large_text(kind.value_type))
    return TEXT if kind in (pa.string(), pa.null()) else kind


def _is_as_written(values: pa.ChunkedArray) -> bool:
    """Return False if Arrow may have filled in a key that one of the nested objects lacks."""
    if pa.types.is_list(values.type):
        return _is_as_written(pc.list_flatten(values))
    if not pa.types.is_struct(values.type):
        return True
    members = values.flatten()
    filled = (one.null_count == values.null_count and _is_as_written(one) for one in members)
    return bool(members) and all(filled)


def _without_nan(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_nan(values), None, values) if values.type == pa.float64() else values
