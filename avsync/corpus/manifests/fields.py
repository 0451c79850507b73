"""Turn the chosen columns into checked record fields, still in Arrow."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avsync.corpus.manifests import cells, columns
from avsync.corpus.manifests.rows import Rows, is_json
from avsync.errors import AVSyncError

_TIMES = ("start", "end", "audio_offset")
_TEXT = pa.large_string()


def parse_fields(rows: Rows, chosen: Mapping[str, str]) -> dict[str, pa.ChunkedArray]:
    """One array per field. A source that is embedded in `rows.objects` has none."""
    parsed = {}
    for field, column in chosen.items():
        if not (columns.is_source(field) and column in rows.objects):
            array = _parse(rows, field, column)
            parsed[field] = (
                array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
            )

    def refuse(wrong: pa.ChunkedArray, problem: Callable[[int], str]) -> None:
        if (row := pc.index(wrong, True).as_py()) >= 0:
            raise rows.error(row, problem(row))

    others = columns.stand_ins(chosen["video"], rows.columns)
    if "video" in parsed:
        in_table = [_parse(rows, "video", other) for other in others if other not in rows.objects]
        parsed["video"] = pc.coalesce(parsed["video"], *in_table) if in_table else parsed["video"]
    if "video" in parsed and not set(others) & set(rows.objects):
        empty = f"its video ({chosen['video']}) is empty. Fill it in, or remove the row."
        refuse(parsed["video"].is_null(), lambda _: empty)
    if "start" in parsed:
        refuse(pc.less(parsed["start"], 0), lambda _: "its start is negative. Count from 0.")
    if "end" in parsed:
        start = parsed["start"].fill_null(0.0) if "start" in parsed else 0.0
        refuse(
            pc.less_equal(parsed["end"], start),
            lambda row: (
                f"it ends at {parsed['end'][row]} s, which is not after its start. "
                "The end is a time in the video, not a duration."
            ),
        )
    return parsed


def _parse(rows: Rows, field: str, column: str) -> Any:
    if field in _TIMES:
        seconds = partial(cells.seconds, decimal_comma=rows.delimiter == ";")
        return _each(rows, column, seconds, pa.float64())
    if field == "crop":
        return _each(rows, column, cells.crop, pa.list_(pa.float64()))
    if field == "references":
        return _each(rows, column, cells.references, _TEXT)
    text = _text(rows, column)
    if field == "text":
        return pc.replace_substring_regex(text, "\r\n?", "\n")
    text = pc.utf8_trim_whitespace(text)
    if columns.is_source(field) and pc.any(pc.match_substring(text, "\\")).as_py():
        return pa.array([cell and cells.path(cell) for cell in text.to_pylist()], _TEXT)
    return text


def _text(rows: Rows, column: str) -> Any:
    """The column as text, with blank cells absent."""
    if column in rows.table.column_names:
        kind = rows.table.schema.field(column)
        if kind.type in (pa.string(), _TEXT) and not is_json(kind):
            text = rows.table[column].cast(_TEXT)
            return pc.if_else(pc.equal(pc.utf8_trim_whitespace(text), ""), None, text)
    return _each(rows, column, cells.text, _TEXT)


def _each(rows: Rows, column: str, read: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    values = rows.values(column) if column in rows.columns else _filled_template(rows, column)
    for row, cell in enumerate(values):
        try:
            values[row] = None if cells.is_blank(cell) else read(cell)
        except (ValueError, TypeError, OverflowError, AVSyncError) as problem:
            raise rows.error(row, f"in {column!r}, {str(problem).rstrip('.')}.") from None
    return pa.array(values, kind)


def _filled_template(rows: Rows, template: str) -> list[Any]:
    """Absent wherever a cell that it names is. Names are looked up, never evaluated."""
    pieces: list[Any] = []
    for literal, name, _, _ in string.Formatter().parse(template):
        pieces.append(pa.scalar(literal, _TEXT))
        if name is not None:
            column = columns.one_column(name, rows.columns, rows.name)
            pieces.append(pc.utf8_trim_whitespace(_text(rows, column)))
    return list(pc.binary_join_element_wise(*pieces, pa.scalar("", _TEXT)).to_pylist())


def with_numbers(rows: Rows, keep: set[str]) -> pa.Table:
    """The table, with numeric columns of a delimited file as numbers. Ids stay text."""
    table = rows.table
    for number, column in enumerate(table.column_names if rows.delimiter else ()):
        if column in keep or columns.canonical(column).endswith("id"):
            continue
        text = pc.utf8_trim_whitespace(table[column])
        if rows.delimiter != ",":
            text = pc.replace_substring(text, ",", ".")
        for pattern, kind in (("", pa.int64()), (r"(\.\d+)?([eE][+-]?\d{1,2})?", pa.float64())):
            if pc.all(pc.match_substring_regex(text, rf"^-?(0|[1-9]\d{{0,14}}){pattern}$")).as_py():
                table = table.set_column(number, column, text.cast(kind))
                break
    return table
