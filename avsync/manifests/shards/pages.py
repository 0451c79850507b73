"""A few rows of a large Parquet column of bytes, in bounded memory.

Arrow cannot skip to a page, and holds each page whole. That is not enough: its own writer puts
up to 1,024 cells into one page, so a shard of videos is often a single page of a gigabyte.
Whatever is not understood here raises one of `NOT_UNDERSTOOD`, and the caller leaves it to Arrow.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from avsync.manifests.shards.streams import Stream, decompressed, stored
from avsync.storage.sources import Input
from avsync.timeline.exact import Flags, Ints

NOT_UNDERSTOOD = (ValueError, LookupError, TypeError, OSError, RecursionError)

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_DETAILS = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}  # the header's field for each kind of page
_PLAIN, _RLE, _BY_DICTIONARY = 0, 3, (2, 8)


@dataclass(frozen=True)
class _Page:
    kind: int
    start: int
    stored_size: int
    size: int
    details: dict[int, Any]  # by Thrift field number; 1 is the count of values


def read_cells(data: Input, chunk: Any, depth: int, rows: range) -> list[bytes | None]:
    """`rows` of one row group. A cell is null unless its definition level is `depth`."""
    cells: dict[int, bytes] = {}
    entries: dict[int, int] = {}  # the dictionary entry of each row that has one
    first, dictionary = 0, None
    for page in _pages(data, chunk):
        if page.kind == _DICTIONARY:
            dictionary = page
            continue
        count = page.details[1]
        if first + count > rows.start:
            present, body, encoding = _opened(data, page, chunk.compression, depth)
            wanted = {n: row for n, row in enumerate((first + present).tolist()) if row in rows}
            if wanted and encoding in _BY_DICTIONARY:
                numbers = _run_lengths(body, body.number(1), len(present))
                entries |= {row: int(numbers[n]) for n, row in wanted.items()}
            elif wanted and encoding == _PLAIN:
                cells |= {wanted[n]: value for n, value in _values(body, set(wanted))}
            elif wanted:
                raise ValueError(f"encoding {encoding} is not streamed")
        first += count
        if first >= rows.stop:
            break
    if first < rows.stop or (entries and dictionary is None):
        raise ValueError("pages are missing")
    if entries and dictionary:
        body = stored(data, dictionary.start, dictionary.stored_size)
        body = decompressed(body, chunk.compression, dictionary.size)
        values = dict(_values(body, set(entries.values())))
        cells |= {row: values[entry] for row, entry in entries.items()}
    return [cells.get(row) for row in rows]


def filled_rows(data: Input, chunk: Any, depth: int) -> Flags:
    """Which rows of a row group are not null. That is at the start of each page."""
    filled, first = np.zeros(chunk.num_values, bool), 0
    for page in _pages(data, chunk):
        if page.kind != _DICTIONARY:
            filled[first + _opened(data, page, chunk.compression, depth)[0]] = True
            first += page.details[1]
    if first != len(filled):
        raise ValueError("pages are missing")
    return filled


def _pages(data: Input, chunk: Any) -> Iterator[_Page]:
    at = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    end = at + chunk.total_compressed_size
    while at < end:
        data.seek(at)
        header = _struct(Stream(iter(lambda: data.read(1), b"")))
        page = _Page(header[1], data.tell(), header[3], header[2], header[_DETAILS[header[1]]])
        if page.stored_size < 0 or not 0 <= page.details[1] <= chunk.num_values:
            raise ValueError("a page's header is damaged")
        yield page
        at = page.start + page.stored_size


def _struct(source: Stream) -> dict[int, Any]:
    """A struct in Thrift's compact encoding, with the types that page headers use."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := source.number(1):
        number, kind = number + (byte >> 4), byte & 15
        if not byte >> 4:
            raise ValueError("a field's number is in the long form")
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            zigzag = source.varint()
            fields[number] = zigzag >> 1 ^ -(zigzag & 1)
        elif kind == 8:
            source.skip(source.varint())
        elif kind == 12:
            fields[number] = _struct(source)
        else:
            raise ValueError(f"a field is of type {kind}")
    return fields


def _opened(data: Input, page: _Page, codec: str, depth: int) -> tuple[Ints, Stream, int]:
    """A data page's rows that are not null, its values, and their encoding."""
    body, details = stored(data, page.start, page.stored_size), page.details
    if page.kind == _DATA_V2:  # its levels are outside the compression
        body.skip(details[6])
        levels, encoding = body.take(details[5]), details[4]
        if details.get(7, True):
            body = decompressed(body, codec, page.size - details[5] - details[6])
    else:
        if depth and details[3] != _RLE:
            raise ValueError("the levels are in a retired encoding")
        body, encoding = decompressed(body, codec, page.size), details[2]
        levels = body.take(body.number(4)) if depth else b""
    if not depth:
        return np.arange(details[1]), body, encoding
    defined = _run_lengths(Stream(iter([levels])), depth.bit_length(), details[1])
    return np.flatnonzero(defined == depth), body, encoding


def _run_lengths(source: Stream, bits: int, count: int) -> Ints:
    """`count` numbers in Parquet's mixture of runs and packed bits."""
    parts, left = [np.zeros(0, np.int64)], count
    while left > 0:
        length, packed = divmod(source.varint(), 2)
        if packed and bits:
            content = np.frombuffer(source.take(length * bits), np.uint8)
            digits = np.unpackbits(content, bitorder="little").reshape(-1, bits)
            parts.append(digits @ (1 << np.arange(bits)))
        else:
            repeats = min(left, 8 * length if packed else length)
            parts.append(np.full(repeats, source.number((bits + 7) // 8)))
        left -= len(parts[-1])
    return np.concatenate(parts)[:count]


def _values(source: Stream, wanted: set[int]) -> Iterator[tuple[int, bytes]]:
    for number in range(max(wanted) + 1):
        size = source.number(4)
        if number in wanted:
            yield number, source.take(size)
        else:
            source.skip(size)
