"""CSV and its relatives. Arrow parses them; this finds the header and words the errors."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from avsync.arrays import Flags, Ints
from avsync.errors import ManifestError
from avsync.manifests import columns
from avsync.manifests.formats.encoding import line_at
from avsync.manifests.formats.lone_quotes import first_joined_row, has_line_breaks
from avsync.manifests.formats.text_files import IS_MEDIA, lines_of
from avsync.manifests.rows import Rows
from avsync.storage import tables

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 40  # lines
_HEAD_BYTES = 1 << 17
_BLOCK_BYTES, _LONGEST_ROW = 1 << 21, 1 << 24
_UNEVEN = "\uffff"  # no text has this noncharacter; it marks a row of another length
_QUOTED = '"[^"]*+(?:""[^"]*+)*+"'

Body: TypeAlias = bytes | memoryview


def find_header(content: bytes, names: Set[str]) -> tuple[int, str] | None:
    """Return (lines above it, delimiter) for the line that holds the most of `names`."""
    best, most = None, 0
    for above, line in enumerate(islice(lines_of(content[:_HEAD_BYTES]), _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if any(IS_MEDIA.search(cell.strip()) for cell in cells):
                if best:
                    return best
                continue
            known = {columns.canonical(cell) for cell in cells} & names
            if len(known) > most:
                best, most = (above, delimiter), len(known)
    return best


def read_delimited(
    content: bytes, name: str, names: Set[str], header: Sequence[str], *, tolerant: bool
) -> Rows:
    """Return the rows under the line that holds `names`, or under the given `header`.

    If `tolerant`, a row of another length is one of the result's `problems`, and not an error.
    """
    lines = list(lines_of(content[:_HEAD_BYTES]))
    first = next((line for line in lines if line.strip(_DELIMITERS + " \r\n")), None)
    if first is None:
        return Rows(name, pa.table({}), [])
    # Beside a semicolon or a tab, commas are decimal ones.
    guess = lines.index(first), next((mark for mark in ";\t" if mark in first), ",")
    above, delimiter = (not header and find_header(content, names)) or guess
    top = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True)
    header = header or next(top)
    above += top.line_num
    body = memoryview(content)[len("".join(lines[:above]).encode()) :]
    quoted = _Reader(name, above, delimiter, header)
    unquoted = replace(quoted, quoting=False)
    try:
        rows = quoted.read(body)
    except ManifestError:
        if delimiter == "\t":  # often written without quoting, so a caption may begin with a quote
            with suppress(ManifestError):
                return unquoted.read(body)
        if not tolerant:
            raise
        return replace(quoted, tolerant=True).read(body)
    if rows.is_settled or (row := first_joined_row(rows)) is None:
        return rows
    if delimiter == "\t":
        with suppress(ManifestError):
            return unquoted.read(body)
    raise rows.error(
        row,
        "a quote opens a cell that runs on into what look like further rows. Put a cell that has "
        "a quote in quotes, and double those inside it. If it is one cell, remove its line breaks.",
    )


@dataclass(frozen=True)
class _Reader:
    """Reads a file's body, which has `above` lines above it."""

    name: str
    above: int
    delimiter: str
    header: Sequence[str]
    quoting: bool = True
    tolerant: bool = False

    def read(self, body: Body) -> Rows:
        names = [cell.strip() for cell in self.header]
        while names and not names[-1]:
            names.pop()
        names = [cell or f"column {number}" for number, cell in enumerate(names, 1)]
        if repeated := next((cell for cell in names if names.count(cell) > 1), None):
            raise self._error(0, f"two columns are named {repeated!r}. Rename one.")
        table, width = None, len(names)
        multiline = not self._is_tidy(body, multiline=False)
        if not multiline or self._is_tidy(body, multiline=True):
            table = self._parse(body, len(self.header), _BLOCK_BYTES, multiline=multiline)
        if table is None or any(cells.null_count < len(cells) for cells in table.columns[width:]):
            table = self._parse(self._tidied(body, width), width, _LONGEST_ROW, multiline=True)
        if table is None:
            raise ManifestError(f"a row is over {_LONGEST_ROW >> 20} MiB. Shorten it.", self.name)
        table = table.select(range(width)).rename_columns(names)
        blank = (pc.utf8_is_space(cells).fill_null(True) for cells in table.columns)
        # The header comes again where files were appended to each other.
        pairs = zip(table.columns, self.header, strict=False)
        as_header = (pc.equal(cells, title).fill_null(not title) for cells, title in pairs)
        kept = np.flatnonzero(~_in_all(blank) & ~_in_all(as_header))
        lines = self.above + _first_lines(table)
        table, problems = tables.take(table, kept), {}
        if self.tolerant:
            uneven = pc.starts_with(table[0], _UNEVEN).fill_null(False)
            causes = (cell.removeprefix(_UNEVEN) for cell in table[0].filter(uneven).to_pylist())
            problems = dict(zip(np.flatnonzero(uneven).tolist(), causes, strict=True))
            cleared = pc.if_else(uneven, None, table[0])
            table = tables.with_column(table, names[0], cleared)
        return Rows(self.name, table, lines[kept], delimiter=self.delimiter, problems=problems)

    def _parse(self, body: Body, width: int, block: int, *, multiline: bool) -> pa.Table | None:
        """Return every row, blank ones too, or None if one is uneven or outgrows a block.

        Allowing for `multiline` cells doubles the time.
        """
        names, quote = list(map(str, range(width))), self.quoting and '"'
        types = dict.fromkeys(names, tables.TEXT)
        with suppress(pa.ArrowInvalid):
            return pa.csv.read_csv(
                pa.BufferReader(body or b"\n"),
                pa.csv.ReadOptions(column_names=names, block_size=block),
                pa.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=quote,
                    newlines_in_values=multiline,
                    ignore_empty_lines=False,
                ),
                pa.csv.ConvertOptions(
                    check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
                ),
            )
        return None

    def _is_tidy(self, body: Body, *, multiline: bool) -> bool:
        """Return whether no cell has a leading space or an unpaired quote, which Arrow accepts."""
        ends, in_quotes = f"{self.delimiter}\r\n", '[^"]' if multiline else '[^"\r\n]'
        first = f'[^" {ends}]' if self.quoting else f"[^ {ends}]"
        quoted = f'|"(?:{in_quotes}|"")*"' if self.quoting else ""
        cell = f"(?:{first}[^{ends}]*{quoted})?"
        whole = tables.one_cell(body, pa.large_binary())
        return bool(pc.match_substring_regex(whole, f"^(?:{cell}[{ends}])*{cell}$")[0].as_py())

    def _tidied(self, body: Body, width: int) -> bytes:
        """Return `body` without leading spaces and blank cells past `width`. Refuse uneven rows."""
        mark, in_cell = re.escape(self.delimiter), f"[^{self.delimiter}\r\n]"
        quoted = _QUOTED if self.quoting else "(?!)"
        bare = re.sub(f"(?<!{in_cell})(?: *+({quoted})| +)".encode(), rb"\1", bytes(body))
        cell = f'(?:{quoted}|(?!"){in_cell}*+)' if self.quoting else f"{in_cell}*+"
        blanks, end = rf'(?:{mark}|""|[ \t])*+', r"(?=[\r\n]|\Z)"
        even = f"(?P<even>{cell}(?:{mark}{cell}){{{width - 1}}})(?:{mark}{blanks})?"
        rows = f"(?:{even}|{blanks}|(?P<uneven>{cell}(?:{mark}{cell})*+)){end}|(?P<unpaired>.)"

        def evened(row: re.Match[bytes]) -> bytes:
            if row.lastgroup in ("even", None):
                return row["even"] or self.delimiter.encode() * (width - 1)
            problem = "its quotes do not pair up. Put the cell in quotes, and double any inside it."
            if row["uneven"]:
                count = re.sub(quoted.encode(), b"", row[0]).count(self.delimiter.encode()) + 1
                problem = f"it has {count} cells, but the header has {width}. Put quotes around a "
                problem += f"cell that holds {self.delimiter!r} or a line break."
                if self.tolerant:
                    marked = f'"{_UNEVEN}{problem}"' + self.delimiter * (width - 1)
                    return marked.encode() + b"\n" * (len(row[0].splitlines()) - 1)
            raise self._error(line_at(bare, row.start()), problem)

        return re.sub(f"(?=[^\r\n])(?:{rows})".encode(), evened, bare)

    def _error(self, line: int, problem: str) -> ManifestError:
        return ManifestError(f"row {self.above + line}: {problem}", self.name)


def _in_all(columns: Iterator[pa.ChunkedArray]) -> Flags:
    """Return the rows that are true in every column, computing no more columns than needed."""
    rows = np.array(next(columns))
    while rows.any() and (flags := next(columns, None)) is not None:
        rows &= np.asarray(flags)
    return rows


def _first_lines(table: pa.Table) -> Ints:
    """Return the line on which each row begins, from 1."""
    heights = np.ones(len(table), np.int64)
    for cells in filter(has_line_breaks, table.columns):
        heights += np.asarray(pc.count_substring_regex(cells, "\r\n?|\n").fill_null(0))
    return np.cumsum(heights) - heights + 1
