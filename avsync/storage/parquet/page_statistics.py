"""Hide the statistics in Parquet page headers from Arrow.

Some writers, such as Polars 1.33, copy a page's least and greatest cell into its header. With
videos of 8 MB that passes Arrow's limit of 16 MiB for a header, which pyarrow has no setting for.
Only headers are changed here. Arrow still decodes the pages and verifies their checksums.
"""

from __future__ import annotations

import io
from bisect import bisect_right
from itertools import accumulate

from avsync.storage.sources import Input

# A header is a struct in Thrift's compact protocol. Each field starts with a tag, which holds the
# step from the last field's number in its high four bits, and one of these types in the low four.
_END, _TRUE, _FALSE, _INT32, _INT64, _BYTES, _STRUCT = 0, 1, 2, 5, 6, 8, 12
_PAGE_SIZE_FIELD = 3
_MOST_FIELDS = 64  # the format defines about 25
_LONGEST_NUMBER = 10  # bytes


class WithoutPageStatistics(Input):
    """The file `data`, with short page headers in the column chunk at the bytes `chunk`.

    The chunk's pages move up. Everything outside it stays where the footer says that it is.
    """

    def __init__(self, data: Input, chunk: range) -> None:
        super().__init__(data.label, io.BytesIO(), data.size, None)
        self._data = data
        self._pieces: list[bytes | range] = [range(chunk.start)]  # a range is read from `data`
        position = chunk.start
        while position < chunk.stop:
            header, page = _short_header(data, position)
            self._pieces += [header, page]
            position = page.stop
        self._starts = [0, *accumulate(map(len, self._pieces))]
        # Arrow stops after the chunk's last value, so it ignores what is left of the old pages.
        self._pieces.append(range(self._starts[-1], data.size))

    def read_at(self, position: int, count: int) -> bytes:
        parts = []
        for number in range(bisect_right(self._starts, position) - 1, len(self._pieces)):
            if count <= 0:
                break
            skipped = max(0, position - self._starts[number])
            part = self._pieces[number][skipped : skipped + count]
            count -= len(part)
            if isinstance(part, range):
                part = self._data.read_at(part.start, len(part))
            parts.append(part)
        return b"".join(parts)


def _short_header(data: Input, position: int) -> tuple[bytes, range]:
    """Return the header at `position` without its byte strings, and its page's range."""
    header, depth, field, page_size = b"", 1, 0, None
    for _ in range(_MOST_FIELDS):
        ahead = data.read_at(position, 1 + _LONGEST_NUMBER)
        if not ahead:
            break
        step, kind = divmod(ahead[0], 16)
        field += step if depth == 1 else 0
        header += ahead[:1]
        position += 1
        if kind == _BYTES:  # only statistics have this type
            length, stored = _number(ahead[1:])
            header += b"\0"
            position += len(stored) + length
        elif kind in (_INT32, _INT64):
            value, stored = _number(ahead[1:])
            header += stored
            position += len(stored)
            if field == _PAGE_SIZE_FIELD:
                page_size = value >> 1  # the lowest bit is the sign
        elif kind in (_STRUCT, _END):
            depth += 1 if kind == _STRUCT else -1
        elif kind not in (_TRUE, _FALSE):
            break
        if depth == 0:
            if page_size is None or position + page_size > data.size:
                break
            return header, range(position, position + page_size)
    raise OSError("a page header is damaged")


def _number(ahead: bytes) -> tuple[int, bytes]:
    """Return the variable-length integer that `ahead` starts with, and its bytes."""
    value = 0
    for count, byte in enumerate(ahead):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, ahead[: count + 1]
    raise OSError("a page header is damaged")
