"""Decompress a stretch of a file piece by piece, however large it is."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from avsync.storage.sources import Input

_PIECE = 4 << 20
_WHOLE = 32 << 20  # a Snappy page up to this size is left to Arrow, which is faster
_SNAPPY_BLOCK = 64 << 10


class Stream:
    """Bytes that can only be read forwards."""

    closed = False  # Arrow asks

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece, self._at = pieces, b"", 0

    def _advance(self, count: int) -> Iterator[memoryview]:
        while count:
            if self._at == len(self._piece):
                self._piece, self._at = next(self._pieces, b""), 0
                if not self._piece:
                    return
            part = memoryview(self._piece)[self._at : self._at + count]
            self._at, count = self._at + len(part), count - len(part)
            yield part

    def read(self, count: int) -> bytes:
        """Up to `count` bytes."""
        return b"".join(self._advance(count))

    def take(self, count: int) -> bytes:
        content = self.read(count)
        if len(content) < count:
            raise ValueError("the data ends early")
        return content

    def skip(self, count: int) -> None:
        for _ in self._advance(count):
            pass

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.number(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number does not end")

    def close(self) -> None:
        self.closed = True


def stored(data: Input, start: int, size: int, piece: int = _PIECE) -> Stream:
    positions = range(start, start + size, piece)
    return Stream(data.read_at(at, min(piece, start + size - at)) for at in positions)


def decompressed(source: Stream, codec: str, size: int) -> Stream:
    """Raises `ValueError` for a Parquet codec that cannot be streamed."""
    if codec == "UNCOMPRESSED":
        return source
    if codec == "SNAPPY":
        return Stream(_snappy(source, size))
    if codec not in ("ZSTD", "GZIP", "BROTLI"):
        raise ValueError(f"{codec} cannot be streamed")
    inflating = pa.CompressedInputStream(pa.PythonFile(source, "r"), codec.lower())
    return Stream(iter(lambda: inflating.read(_PIECE), b""))


def _snappy(source: Stream, size: int) -> Iterator[bytes]:
    """Snappy has no streaming decoder, but its encoders start afresh every 64 KiB."""
    if size <= _WHOLE:
        yield pa.decompress(source.read(2 * _WHOLE), size, "snappy", asbytes=True)
        return
    source.varint()
    buffer, at = b"", 0
    while size > 0:
        if len(buffer) - at < 2 * _SNAPPY_BLOCK:
            buffer, at = buffer[at:] + source.read(_PIECE), 0
        stop, length = _snappy_block(buffer, at, min(size, _SNAPPY_BLOCK))
        header = bytes([length & 127 | 128, length >> 7 & 127 | 128, length >> 14])
        yield pa.decompress(header + buffer[at:stop], length, "snappy", asbytes=True)
        at, size = stop, size - length


def _snappy_block(buffer: bytes, at: int, wanted: int) -> tuple[int, int]:
    """Where the tags that give `wanted` bytes end, and how many bytes they really give."""
    length = 0
    while length < wanted:
        kind, count = buffer[at] & 3, buffer[at] >> 2
        if kind == 0:  # literal bytes follow, and from 60 up so does their count
            width = max(0, count - 59)
            count = int.from_bytes(buffer[at + 1 : at + 1 + width], "little") if width else count
            at, length = at + width + count + 2, length + count + 1
        elif kind == 1:
            at, length = at + 2, length + (count & 7) + 4
        else:
            at, length = at + (3 if kind == 2 else 5), length + count + 1
    return at, length
