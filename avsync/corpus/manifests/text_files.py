"""Manifests that are text: delimited files, JSON, JSON Lines and lists of paths."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from avsync.corpus.manifests import columns
from avsync.corpus.manifests.rows import Rows
from avsync.errors import ManifestError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 40  # lines
_FILE_NAME = re.compile(r"\.(mp4|m[ok]v|avi|webm|mpe?g|ts|wav|flac|mp3|png|jpe?g)$", re.IGNORECASE)
_CHUNK = 50_000  # rows held as Python objects at a time


def decode(content: bytes, name: str) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif content[:4].count(0) == 2:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        # UTF-8 with one bad byte would turn every other accent into nonsense as Windows-1252.
        partly_utf8 = not content.decode(errors="ignore").isascii()
        encodings = ["utf-8-sig"] if partly_utf8 else ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
        else:
            if "\0" not in text:
                return text.removesuffix("\x1a")
            line = text.count("\n", 0, text.index("\0")) + 1
    raise ManifestError(f"row {line}: it is not readable text. Save the file as UTF-8.", name)


def _lines(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")


def find_header(text: str, names: set[str]) -> tuple[int, str] | None:
    """(lines above the header, delimiter), from the line that holds most of `names`."""
    best, most = None, 0
    for above, line in enumerate(islice(_lines(text), _HEADER_WITHIN)):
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


def read_delimited(text: str, name: str, names: set[str], header: Sequence[str] = ()) -> Rows:
    """`header` names the columns of a file that has no header line."""
    first = next((line for line in _lines(text) if line.strip()), "")
    found = None if header else find_header(text, names)
    # Beside a semicolon or a tab, commas are decimal ones.
    above, delimiter = found or (0, next((mark for mark in ";\t" if mark in first), ","))
    try:
        return _table(
            _records(text, name, above, delimiter, csv.QUOTE_MINIMAL), name, delimiter, header
        )
    except ManifestError as error:
        if delimiter != "\t":
            raise
        try:  # many tools write TSV without quoting, so a caption may begin with a bare quote
            return _table(
                _records(text, name, above, delimiter, csv.QUOTE_NONE), name, "\t", header
            )
        except ManifestError:
            raise error from None


def _records(
    text: str, name: str, above: int, delimiter: str, quoting: Any
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    reader = csv.reader(
        islice(_lines(text), above, None),
        delimiter=delimiter,
        quoting=quoting,
        skipinitialspace=True,
        strict=True,
    )
    line = above + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ManifestError(
            f"row {line}: its quotes do not pair up ({error}). Put the cell in double quotes, "
            "and double any inside it.",
            name,
        ) from None


def _table(
    records: Iterator[tuple[int, list[str]]], name: str, delimiter: str, given: Sequence[str]
) -> Rows:
    line, written = (0, list(given)) if given else next(records, (1, []))
    header = [cell.strip() for cell in written]
    while header and not header[-1]:
        header.pop()
    header = [cell or f"column {number}" for number, cell in enumerate(header, 1)]
    if repeated := next((cell for cell in header if header.count(cell) > 1), None):
        raise ManifestError(f"row {line}: two columns are named {repeated!r}. Rename one.", name)

    schema = pa.schema([(column, pa.large_string()) for column in header])
    tables, numbers = [schema.empty_table()], []
    while chunk := list(islice(records, _CHUNK)):
        chunk = [(line, cells) for line, cells in chunk if cells != written]  # joined files
        for line, cells in chunk:
            if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                raise ManifestError(
                    f"row {line}: it has {len(cells)} cells, but the header has {len(header)}. "
                    f"Put quotes around a cell that holds {delimiter!r} or a line break.",
                    name,
                )
        numbers += [line for line, _ in chunk]
        arrays = [[cells[at] or None for _, cells in chunk] for at in range(len(header))]
        tables.append(pa.Table.from_arrays(arrays, schema=schema))
    return Rows(name, pa.concat_tables(tables), np.array(numbers, np.int64), delimiter=delimiter)  # type: ignore[arg-type]


def read_paths(text: str, name: str) -> Rows:
    lines = [(n, line.strip()) for n, line in enumerate(_lines(text), 1) if line.strip()]
    # Windows' "Copy as path" adds the quotes.
    paths = [{"video": re.sub(r'^"(.*)"$', r"\1", line)} for _, line in lines]
    return Rows.from_mappings(name, paths, [n for n, _ in lines])


def read_json(text: str, name: str, *, lines: bool) -> Rows:
    """An array of rows, a map of id to row, or one row per line, whatever the suffix says."""
    if lines and not text.lstrip().startswith("["):
        return _read_json_lines(text, name)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return _read_json_lines(text, name)
        raise _not_json(name, getattr(error, "lineno", 1), error) from None
    if isinstance(document, dict):
        document = document["clips"] if isinstance(document.get("clips"), dict) else document
        if all(isinstance(row, dict) for row in document.values()):
            document = [{"id": key} | row for key, row in document.items()]
    rows = document if isinstance(document, list) else [document]
    return Rows.from_mappings(
        name, [{"video": row} if isinstance(row, str) else row for row in rows]
    )


def _read_json_lines(text: str, name: str) -> Rows:
    numbers: list[int] = []

    def rows() -> Iterator[Any]:
        for number, line in enumerate(_lines(text), 1):
            if line.strip():
                numbers.append(number)
                try:
                    yield json.loads(line.lstrip("\ufeff"))
                except (ValueError, RecursionError) as error:
                    raise _not_json(name, number, error) from None

    return Rows.from_mappings(name, rows(), numbers)


def _not_json(name: str, line: int, error: Exception) -> ManifestError:
    problem = getattr(error, "msg", "it is nested too deeply or holds too long a number")
    return ManifestError(f"row {line}: it is not valid JSON ({problem}). Correct that line.", name)
