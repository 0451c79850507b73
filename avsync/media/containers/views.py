"""Inputs that show another input's bytes in a changed form."""

from __future__ import annotations

import io

from avsync.storage.sources import Input


class WithHeader(Input):
    """`data` with another header of the same length."""

    def __init__(self, data: Input, header: bytes) -> None:
        super().__init__(data.label, io.BytesIO(), data.size, data.identity)
        self._data, self._header = data, header

    def read_at(self, position: int, count: int) -> bytes:
        replaced = self._header[position : position + count]
        return replaced + self._data.read_at(position, count)[len(replaced) :]


class Part(Input):
    """The bytes of `data` from `start` to `stop`."""

    def __init__(self, data: Input, start: int, stop: int) -> None:
        identity = data.identity and (data.identity, start, stop)
        super().__init__(data.label, io.BytesIO(), stop - start, identity)
        self._data, self._start = data, start

    def read_at(self, position: int, count: int) -> bytes:
        return self._data.read_at(self._start + position, min(count, self.size - position))
