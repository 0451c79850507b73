"""The `.npy` files of a pack, which carry checksums of their own contents.

The checksums are a comment at the end of the header, which NumPy ignores. In hexadecimal, it holds
the format's version, the size of a block, the CRC-32 of each block of the data, and last the CRC-32
of the header up to there.
"""

from __future__ import annotations

import io
import shutil
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from avsync.errors import CorruptMediaError, UnsupportedMediaError
from avsync.storage.sources import Input

FORMAT_VERSION = 1
_MAGIC = np.lib.format.magic(1, 0)
_MARK = b" # avsync-crc32 "
_PREAMBLE = len(_MAGIC) + 2  # bytes, with the header's length
_CHECKSUM_DIGITS = 8
_SMALLEST_BLOCK = 1 << 14  # bytes
_MOST_BLOCKS = 256  # NumPy refuses a long header


def write_array(path: Path, dtype: np.dtype[Any], shape: tuple[int, ...], rows: IO[bytes]) -> None:
    """Write the array whose bytes, in C order, are all of the file `rows`."""
    block = max(_SMALLEST_BLOCK, -(-rows.seek(0, io.SEEK_END) // _MOST_BLOCKS))
    rows.seek(0)
    numbers = [FORMAT_VERSION, block, *map(zlib.crc32, iter(lambda: rows.read(block), b""))]
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    text = repr(fields).encode()
    comment = _MARK + np.array(numbers, ">u4").tobytes().hex().encode()
    length = len(text) + len(comment) + _CHECKSUM_DIGITS + 1
    padding = -(_PREAMBLE + length) % np.lib.format.ARRAY_ALIGN
    header = _MAGIC + (length + padding).to_bytes(2, "little") + text + b" " * padding + comment
    rows.seek(0)
    with path.open("wb") as out:
        out.write(header + _ending(header))
        shutil.copyfileobj(rows, out)


def _ending(header: bytes) -> bytes:
    return b"%08x\n" % zlib.crc32(header)


def with_checksums(data: Input) -> Input:
    """Return an input that verifies every read if `data` is a pack's array, or else `data`."""
    preamble = data.read_at(0, _PREAMBLE)
    if not preamble.startswith(_MAGIC):
        return data
    # It reads on past a short header, so that a damaged length cannot hide the mark.
    length = _PREAMBLE + int.from_bytes(preamble[len(_MAGIC) :], "little")
    head = data.read_at(0, max(length, 1024))
    mark = head.find(_MARK)
    if mark < 0:
        return data
    covered = length - _CHECKSUM_DIGITS - 1
    if head[covered:length] != _ending(head[:covered]):
        raise _damaged(data.label)
    numbers = np.frombuffer(bytes.fromhex(head[mark + len(_MARK) : covered].decode()), ">u4")
    version, block, *checksums = numbers.tolist()
    if version > FORMAT_VERSION:
        raise UnsupportedMediaError("it was packed by a newer avsync. Upgrade.", data.label)
    return _CheckedInput(data, length, block, checksums)


def _damaged(name: str) -> CorruptMediaError:
    return CorruptMediaError(
        "the packed array does not match its checksum. Fetch it again, or run `avsync pack` again.",
        name,
    )


class _CheckedInput(Input):
    """Reads whole blocks of `data`, which stays its opener's to close."""

    def __init__(self, data: Input, start: int, block: int, checksums: list[int]) -> None:
        super().__init__(data.label, io.BytesIO(), data.size, data.identity)
        self._data, self._start, self._block, self._checksums = data, start, block, checksums

    def read_at(self, position: int, count: int) -> bytes:
        start, block, stop = self._start, self._block, min(position + count, self.size)
        if stop <= max(start, position):
            return self._data.read_at(position, count)
        first, last = max(position - start, 0) // block, (stop - 1 - start) // block
        begin = min(position, start + first * block)
        content = self._data.read_at(begin, start + (last + 1) * block - begin)
        blocks = memoryview(content)[start + first * block - begin :]
        found = [zlib.crc32(blocks[at : at + block]) for at in range(0, len(blocks), block)]
        if found != self._checksums[first : last + 1]:
            raise _damaged(self.label)
        return content[position - begin : stop - begin]
