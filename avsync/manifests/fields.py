"""Turn the chosen columns into checked record fields, still in Arrow."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avsync.errors import AVSyncError
from avsync.manifests import bulk, cells, columns
from avsync.manifests.rows import Rows
from avsync.storage.tables import TEXT, may_hold, thread_count, trimmed

_TIMES = ("start", "end", "audio_offset")


def parse_fields(rows: Rows, chosen: Mapping[str, str]) -> dict[str, pa.ChunkedArray]:
    """One array per field. A source that is embedded in `rows.objects` has none."""
    wanted = {f: c for f, c in chosen.items() if not (columns.is_source(f) and c in rows.objects)}
    with ThreadPoolExecutor(thread_count()) as pool:
        arrays = pool.map(partial(_parse, rows), wanted, wanted.values())
        parsed = dict(zip(wanted, arrays, strict=True))

    def refuse(wrong: pa.ChunkedArray, problem: Callable[[int], str]) -> None:
        if pc.any(wrong).as_py():
            row = pc.index(wrong, True).as_py()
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


def _parse(rows: Rows, field: str, column: str) -> pa.ChunkedArray:
    if column not in rows.columns:
        rows = replace(rows, table=pa.table({column: _filled_template(rows, column)}))
    if field in _TIMES:
        comma = {"decimal_comma": rows.delimiter == ";"}
        readers = partial(bulk.seconds, **comma), partial(cells.seconds, **comma)
        return _read(rows, column, *readers, pa.float64())
    if field == "crop":
        return _read(rows, column, bulk.crop, cells.crop, pa.list_(pa.float64()))
    if field == "references":
        return _read(rows, column, lambda _: None, cells.references, TEXT)
    tidy = _caption if field == "text" else _path if columns.is_source(field) else trimmed
    return _text(rows, column, tidy)


def _caption(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, "\r\n?", "\n") if may_hold(text, "\r") else text


def _path(text: pa.Array) -> pa.Array:
    text = trimmed(text)
    if not may_hold(text, "\\"):
        return text
    on_windows = pc.match_substring_regex(text, f"^({cells.WINDOWS_ROOT})")
    return pc.if_else(on_windows, text, pc.replace_substring(text, "\\", "/"))


def _text(rows: Rows, column: str, tidy: Callable[[pa.Array], pa.Array]) -> pa.ChunkedArray:
    """The column as text, with blank cells absent. Chunks that need no change are not copied."""
    text = _read(rows, column, bulk.text, cells.text, TEXT)
    return pa.chunked_array(map(tidy, text.chunks), TEXT)


def _read(
    rows: Rows,
    column: str,
    at_once: Callable[[pa.Array], pa.Array | None],
    singly: Callable[[Any], Any],
    kind: pa.DataType,
) -> pa.ChunkedArray:
    def each(values: list[Any], first: int) -> pa.Array:
        for at, cell in enumerate(values):
            try:
                values[at] = None if cells.is_blank(cell) else singly(cell)
            except (ValueError, TypeError, OverflowError, AVSyncError) as problem:
                cause = f"in {column!r}, {str(problem).rstrip('.')}."
                raise rows.error(first + at, cause) from None
        return pa.array(values, kind)

    if not rows.is_plain(column):
        return pa.chunked_array([each(rows.values(column), 0)])
    chunks, first = [], 0
    for chunk in rows.table[column].chunks:
        parsed = at_once(chunk)
        chunks.append(each(chunk.to_pylist(), first) if parsed is None else parsed)
        first += len(chunk)
    return pa.chunked_array(chunks, kind)


def _filled_template(rows: Rows, template: str) -> pa.ChunkedArray:
    """Absent wherever a cell that it names is. Names are looked up, never evaluated."""
    pieces: list[Any] = []
    for literal, name, _, _ in string.Formatter().parse(template):
        pieces.append(pa.scalar(literal, TEXT))
        if name is not None:
            pieces.append(_text(rows, columns.one_column(name, rows.columns, rows.name), trimmed))
    return pc.binary_join_element_wise(*pieces, pa.scalar("", TEXT))


def with_numbers(rows: Rows, keep: set[str]) -> pa.Table:
    """The table, with numeric columns of a delimited file as numbers. Ids stay text."""

    def typed(column: str) -> pa.ChunkedArray:
        written = rows.table[column]
        if column in keep or columns.canonical(column).endswith("id"):
            return written
        chunks = []
        for chunk in written.chunks:
            if (parsed := bulk.numbers(chunk, decimal_comma=rows.delimiter != ",")) is None:
                return written
            chunks.append(parsed)
        kind = pa.float64() if any(chunk.type == pa.float64() for chunk in chunks) else pa.int64()
        numbers = pa.chunked_array([chunk.cast(kind) for chunk in chunks], kind)
        return numbers if numbers.null_count < len(numbers) else written

    if not rows.delimiter:
        return rows.table
    with ThreadPoolExecutor(thread_count()) as pool:
        return pa.table(list(pool.map(typed, rows.table.column_names)), rows.table.column_names)
