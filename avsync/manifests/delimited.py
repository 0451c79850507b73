"""CSV and its relatives, block by block.

Python's strict reader decides what a file means. It reads the first block, and any other that
`plain_csv` declines, so one odd row does not slow down the millions around it.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from avsync.errors import ManifestError
from avsync.manifests import columns, plain_csv
from avsync.manifests.rows import Rows
from avsync.manifests.text_files import decode, lines_of
from avsync.storage.tables import TEXT, thread_count
from avsync.storage.threads import map_ahead
from avsync.timeline.exact import Ints

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 40  # lines
_FILE_NAME = re.compile(r"\.(mp4|m[ok]v|avi|webm|mpe?g|ts|wav|flac|mp3|png|jpe?g)$", re.IGNORECASE)
_FIRST_BLOCK_BYTES, _BLOCK_BYTES = 1 << 18, 1 << 23
_LONGEST_CELL = 1 << 24
_LOOK_BACK_BYTES = 1 << 16
_AFTER_A_CELL = _DELIMITERS + "\r\n"


class _NotUtf8(Exception):
    pass


class _OpenQuote(ManifestError):
    """The text ends inside a cell, which the next block may complete."""


def find_header(text: str, names: set[str]) -> tuple[int, str] | None:
    """(lines above the header, delimiter), from the line that holds most of `names`."""
    best, most = None, 0
    for above, line in enumerate(islice(lines_of(text), _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            if any(_FILE_NAME.search(cell.strip()) for cell in cells):
                if best:
                    return best
                continue
            known = {columns.canonical(cell) for cell in cells} & names
            if len(known) > most:
                best, most = (above, delimiter), len(known)
    return best


def read_delimited(file: IO[bytes], name: str, names: set[str], header: Sequence[str] = ()) -> Rows:
    """`names` show a line to be the header. `header` names the columns of a file without one."""
    try:
        return _read_utf8(file, name, names, header)
    except _NotUtf8:
        file.seek(0)
        return _read_utf8(io.BytesIO(decode(file.read(), name).encode()), name, names, header)


def _read_utf8(file: IO[bytes], name: str, names: set[str], header: Sequence[str]) -> Rows:
    head = _as_text(next(_blocks(file), b""))
    first = next((line for line in lines_of(head) if line.strip()), "")
    found = None if header else find_header(head, names)
    # Beside a semicolon or a tab, commas are decimal ones.
    above, delimiter = found or (0, next((mark for mark in ";\t" if mark in first), ","))
    try:
        return _Reader(name, above, delimiter, header, quoting=True).read(file)
    except ManifestError as error:
        if delimiter == "\t":
            try:  # many tools write TSV without quoting, so a caption may begin with a bare quote
                return _Reader(name, above, delimiter, header, quoting=False).read(file)
            except ManifestError:
                pass
        raise ManifestError(error.message, name) from None


def _as_text(block: bytes) -> str:
    try:
        text = block.decode()
    except UnicodeDecodeError:
        raise _NotUtf8 from None
    if "\0" in text:
        raise _NotUtf8
    return text


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """The file in whole lines, if possible cut between rows. Each is read straight into place."""

    def read(start: int, stop: int) -> bytes:
        file.seek(start)
        return file.read(stop - start)

    size, start = file.seek(0, io.SEEK_END), 3 * (read(0, 3) == codecs.BOM_UTF8)
    size -= size > start and read(size - 1, size) == b"\x1a"  # the end-of-file mark of DOS
    stop = start + _FIRST_BLOCK_BYTES
    while stop < size:
        near = max(start, stop - _LOOK_BACK_BYTES)
        if cut := _last_row_end(read(near, stop)):
            yield read(start, near + cut)
            start = near + cut
        stop = start + _BLOCK_BYTES if cut else stop + min(_BLOCK_BYTES, _LOOK_BACK_BYTES)
    if start < size:
        yield read(start, size)


def _last_row_end(tail: bytes) -> int:
    """A guess from the nearest quotes. A wrong one costs time, and changes no result."""
    # A return at the very end may be the first half of a CRLF.
    cut = last = tail.rfind(b"\n") + 1 or tail.rfind(b"\r", 0, -1) + 1
    tail = tail.replace(b'""', b"__")
    while (quote := tail.rfind(b'"', 0, cut)) >= 0 and chr(tail[quote + 1]) not in _AFTER_A_CELL:
        cut = tail.rfind(b"\n", 0, quote) + 1
    return cut or last


class _Reader:
    def __init__(
        self, name: str, above: int, delimiter: str, header: Sequence[str], *, quoting: bool
    ) -> None:
        self._name, self._above, self._delimiter, self._quoting = name, above, delimiter, quoting
        self._tables: list[pa.Table] = []
        self._numbers: list[Ints] = [np.zeros(0, np.int64)]
        self._lines_read = 0
        self._adopt_header(0, list(header))

    def read(self, file: IO[bytes]) -> Rows:
        blocks, unfinished = _blocks(file), b""
        while not self._written and (block := next(blocks, None)):
            unfinished = self._add_carefully(unfinished + block)
        parse = partial(
            plain_csv.parse, delimiter=self._delimiter, written=self._written, quoting=self._quoting
        )
        threads = thread_count()
        for block, parsed in map_ahead(lambda one: (one, parse(one)), blocks, threads, threads):
            if unfinished or not parsed or not self._add_parsed(parsed):
                unfinished = self._add_carefully(unfinished + block)
        self._add_records(_as_text(unfinished))  # raises if a quote is still open
        table = pa.concat_tables([self._schema.empty_table(), *self._tables])
        return Rows(self._name, table, np.concatenate(self._numbers), delimiter=self._delimiter)

    def _adopt_header(self, line: int, written: list[str]) -> None:
        header = [cell.strip() for cell in written]
        while header and not header[-1]:
            header.pop()
        header = [cell or f"column {number}" for number, cell in enumerate(header, 1)]
        if repeated := next((cell for cell in header if header.count(cell) > 1), None):
            raise self._error(line, f"two columns are named {repeated!r}. Rename one.")
        self._written, self._schema = written, pa.schema([(column, TEXT) for column in header])

    def _add_parsed(self, parsed: plain_csv.Parsed) -> bool:
        cells, width = parsed.table.columns, len(self._schema)
        if any(unnamed.null_count < len(unnamed) for unnamed in cells[width:]):
            return False
        self._tables.append(pa.Table.from_arrays(cells[:width], schema=self._schema))
        self._numbers.append(self._lines_read + 1 + parsed.lines)
        self._lines_read += parsed.line_count
        return True

    def _add_carefully(self, block: bytes) -> bytes:
        """Returns the block if it cannot be read without the next."""
        try:
            self._add_records(_as_text(block))
        except _OpenQuote:
            return block
        return b""

    def _add_records(self, text: str) -> None:
        records, line_count = self._records(text)
        if records and not self._written:
            self._adopt_header(*records[0])
        records = [record for record in records if record[1] != self._written]  # joined files
        width = len(self._schema)
        for line, cells in records:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise self._error(
                    line,
                    f"it has {len(cells)} cells, but the header has {width}. "
                    f"Put quotes around a cell that holds {self._delimiter!r} or a line break.",
                )
        if records:
            arrays = [[cells[at] or None for _, cells in records] for at in range(width)]
            self._tables.append(pa.Table.from_arrays(arrays, schema=self._schema))
            self._numbers.append(np.array([line for line, _ in records], np.int64))
        self._lines_read += line_count

    def _records(self, text: str) -> tuple[list[tuple[int, list[str]]], int]:
        """The line and the cells of each row that is not blank, and the lines in `text`."""
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        lines = lines_of(text)
        skipped = len(list(islice(lines, max(0, self._above - self._lines_read))))
        reader = csv.reader(
            lines,
            delimiter=self._delimiter,
            quoting=csv.QUOTE_MINIMAL if self._quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        records, line = [], (first := self._lines_read + skipped + 1)
        try:
            for cells in reader:
                if "".join(cells).strip():
                    records.append((line, cells))
                line = first + reader.line_num
        except csv.Error as error:
            raise (_OpenQuote if "end of data" in str(error) else ManifestError)(
                f"row {line}: its quotes do not pair up ({error}). Put the cell in double "
                "quotes, and double any inside it.",
                self._name,
            ) from None
        return records, skipped + reader.line_num

    def _error(self, line: int, problem: str) -> ManifestError:
        return ManifestError(f"row {line}: {problem}", self._name)
