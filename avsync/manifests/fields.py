"""Turn the chosen columns into checked record fields, still in Arrow."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.manifests import cells, columns
from avsync.manifests.rows import Rows
from avsync.storage.tables import TEXT, thread_count
from avsync.timeline.exact import exact
from avsync.timeline.rates import stated_rate

_SAME_END = 0.1  # seconds; an end and a duration may be rounded differently
MAX_BAD_CELLS = 10_000  # with more, it is the column that is wrong

Parser = Callable[[cells.Cells], pa.Array]


class FieldParser:
    """Parses one file's fields, and keeps the cause of each bad row in `problems`.

    Unless it is `tolerant`, the first bad row refuses the file.
    """

    def __init__(self, rows: Rows, *, tolerant: bool) -> None:
        self._rows, self._tolerant = rows, tolerant
        self.problems = dict(rows.problems)
        if not tolerant:
            rows.refuse_problems()

    def parse(self, chosen: Mapping[str, str]) -> dict[str, pa.ChunkedArray]:
        """Return an array for each field, apart from sources that are held in `rows.objects`."""
        objects = self._rows.objects
        wanted = {f: c for f, c in chosen.items() if not (columns.is_source(f) and c in objects)}
        with ThreadPoolExecutor(thread_count()) as pool:
            parsed = dict(zip(wanted, pool.map(self._field, wanted, wanted.values()), strict=True))
        if "video" not in chosen:
            parsed["video"] = pa.chunked_array([pa.nulls(len(self._rows), TEXT)])
        elif "video" in parsed:
            parsed["video"] = self._videos(parsed["video"], chosen["video"])
        start = parsed["start"].fill_null(0.0) if "start" in parsed else 0.0
        if "start" in parsed:
            self._refuse(pc.less(start, 0), lambda _: "its start is negative. Count from 0.")
        if (duration := parsed.pop(columns.DURATION, None)) is not None:
            parsed["end"] = self._ends(start, parsed.get("end"), duration, chosen[columns.DURATION])
        if "end" in parsed:
            self._refuse(
                pc.less_equal(parsed["end"], start),
                lambda row: (
                    f"it ends at {parsed['end'][row]} s, which is not after its start. "
                    "The end is a time in the video, not a duration."
                ),
            )
        return parsed

    def _ends(
        self, start: Any, end: pa.ChunkedArray | None, duration: pa.ChunkedArray, column: str
    ) -> pa.ChunkedArray:
        """Return each row's `end`, or else its start plus its duration."""
        # Rounded, so that 0.1 and 0.2 make the same end as a written 0.3.
        summed = pc.round(pc.add(start, duration), 9)
        end = pa.chunked_array([pa.nulls(len(summed), summed.type)]) if end is None else end
        problem = "its duration is not above 0. Correct it, or leave it empty."
        self._refuse(pc.and_(end.is_null(), pc.less_equal(duration, 0)), lambda _: problem)
        if pc.any(pc.and_(end.is_null(), summed.is_valid())).as_py():
            self._refuse(
                pc.greater(pc.abs(pc.subtract(end, summed)), _SAME_END),
                lambda _: (
                    f"its {column!r} is not its end less its start, so it is unclear what that "
                    "means in the rows without an end. Fill in their ends, or pass "
                    "columns={'duration': None} to let them run to the end of the file."
                ),
            )
        return pc.coalesce(end, summed)

    def _quotient(self, choice: str) -> pa.ChunkedArray:
        """Return the seconds of a choice such as "start_ms / 1000" or "start_frame / fps"."""
        rows = self._rows
        comma = rows.delimiter == ";"

        def numbers(side: str, parse: Callable[..., pa.Array]) -> pa.ChunkedArray:
            if columns.is_number(side) and side not in rows.columns:
                return pa.chunked_array([np.full(len(rows), float(side))])
            column = columns.one_column(side, rows.columns, rows.name)
            return self._column(rows, column, partial(parse, decimal_comma=comma))

        counts, rates = map(numbers, columns.operands(choice), (cells.counts, cells.seconds))
        usable = pc.greater(rates, 0).fill_null(False)
        problem = f"{choice!r} needs a rate above 0. Fill in the rate."
        self._refuse(pc.and_(counts.is_valid(), pc.invert(usable)), lambda _: problem)
        stated = rates.filter(usable).unique()
        true = pa.array(
            [float(stated_rate(exact(rate))) for rate in stated.to_pylist()], pa.float64()
        )
        return pc.divide(counts, true.take(pc.index_in(rates, stated)))

    def _videos(self, videos: pa.ChunkedArray, column: str) -> pa.ChunkedArray:
        rows = self._rows
        others = columns.stand_ins(column, rows.columns)
        if in_table := [self._field("video", name) for name in others if name not in rows.objects]:
            videos = pc.coalesce(videos, *in_table)
        # In a shard, a row without its video fails when it is loaded.
        in_shard = column in columns.INTERLEAVED_NAMES or columns.QUESTION in rows.columns
        if not (in_shard or self._tolerant or set(others) & set(rows.objects)):
            empty = f"its video ({column}) is empty. Fill it in, or remove the row."
            self._refuse(videos.is_null(), lambda _: empty)
        return videos

    def _refuse(self, wrong: pa.ChunkedArray, problem: Callable[[int], str]) -> None:
        for row in np.flatnonzero(wrong.fill_null(False)).tolist():
            self._note(row, problem(row))

    def _note(self, row: int, problem: str) -> None:
        if not self._tolerant or len(self.problems) >= MAX_BAD_CELLS:
            raise self._rows.error(row, problem)
        self.problems.setdefault(row, problem)

    def _field(self, field: str, column: str) -> pa.ChunkedArray:
        rows = self._rows
        is_formula = column not in rows.columns and not columns.placeholders(column)
        if columns.is_time(field) and is_formula:
            return self._quotient(column)
        parse: Parser = cells.paths if columns.is_source(field) else cells.names
        if columns.is_time(field):
            parse = partial(cells.seconds, decimal_comma=rows.delimiter == ";")
        elif columns.is_source(field) and self._has_real_names(field, column):
            parse = cells.texts
        own = {"crop": cells.crops, "references": cells.references, "text": cells.captions}
        if column not in rows.columns:
            rows = replace(rows, table=pa.table({column: self._filled_template(column)}))
        return self._column(rows, column, own.get(field, parse))

    def _has_real_names(self, field: str, column: str) -> bool:
        """Return whether the paths are from a folder or from avsync, and so are exact."""
        is_own = column == columns.OWN + field and columns.ROOT_COLUMN in self._rows.columns
        return is_own or (self._rows.verbatim and column == self._rows.columns[0])

    def _column(self, rows: Rows, column: str, parse: Parser) -> pa.ChunkedArray:
        def pieces(chunk: cells.Cells, first: int) -> list[pa.Array]:
            try:
                return [parse(chunk)]
            except cells.BadCell as bad:
                if len(chunk) == 1 or not self._tolerant:
                    self._note(first + bad.row, f"in {column!r}, {bad}.")
                    return [parse([None])]
            half = len(chunk) // 2
            return pieces(chunk[:half], first) + pieces(chunk[half:], first + half)

        parsed: list[pa.Array] = []
        first = 0
        for chunk in rows.table[column].chunks if rows.is_plain(column) else [rows.values(column)]:
            parsed += pieces(chunk, first)
            first += len(chunk)
        return pa.chunked_array(parsed)

    def _filled_template(self, template: str) -> pa.ChunkedArray:
        """Return the template filled in for each row, or null where a cell is empty."""
        rows = self._rows
        pieces: list[Any] = []
        for literal, name, _, _ in string.Formatter().parse(template):
            pieces.append(pa.scalar(literal, TEXT))
            if name is not None:
                column = columns.one_column(name, rows.columns, rows.name)
                pieces.append(self._column(rows, column, cells.names))
        return pc.binary_join_element_wise(*pieces, pa.scalar("", TEXT))
