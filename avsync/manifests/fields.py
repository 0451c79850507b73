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

from avsync.manifests import cells, columns
from avsync.manifests.rows import Rows
from avsync.storage.tables import TEXT, thread_count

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
        return _read(rows, column, partial(cells.seconds, decimal_comma=rows.delimiter == ";"))
    parsers = {"crop": cells.crops, "references": cells.references, "text": cells.captions}
    usual = cells.paths if columns.is_source(field) else cells.names
    return _read(rows, column, parsers.get(field, usual))


def _read(rows: Rows, column: str, parse: Callable[[cells.Cells], pa.Array]) -> pa.ChunkedArray:
    chunks: list[pa.Array] = []
    try:
        for chunk in rows.table[column].chunks if rows.is_plain(column) else [rows.values(column)]:
            chunks.append(parse(chunk))
    except cells.BadCell as bad:
        raise rows.error(sum(map(len, chunks)) + bad.row, f"in {column!r}, {bad}.") from None
    return pa.chunked_array(chunks)


def _filled_template(rows: Rows, template: str) -> pa.ChunkedArray:
    """Absent wherever a cell that it names is. Names are looked up, never evaluated."""
    pieces: list[Any] = []
    for literal, name, _, _ in string.Formatter().parse(template):
        pieces.append(pa.scalar(literal, TEXT))
        if name is not None:
            pieces.append(
                _read(rows, columns.one_column(name, rows.columns, rows.name), cells.names)
            )
    return pc.binary_join_element_wise(*pieces, pa.scalar("", TEXT))


def with_numbers(rows: Rows, keep: set[str]) -> pa.Table:
    """The table, with numeric columns of a delimited file as numbers. Ids stay text."""

    def typed(column: str) -> pa.ChunkedArray:
        written = rows.table[column]
        if column in keep or columns.canonical(column).endswith("id"):
            return written
        return cells.numbers_or_text(written, decimal_comma=rows.delimiter != ",")

    if not rows.delimiter:
        return rows.table
    with ThreadPoolExecutor(thread_count()) as pool:
        return pa.table(list(pool.map(typed, rows.table.column_names)), rows.table.column_names)
