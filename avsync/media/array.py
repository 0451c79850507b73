"""The array reader."""

from __future__ import annotations

import tokenize
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.errors import TrackError
from avsync.storage.sources import Input


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """A .npy file's shape, whether it is stored by column, and its type. Raises `ValueError`."""
    formats = np.lib.format
    try:
        old = formats.read_magic(file) == (1, 0)
        return (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(file)
    except (TypeError, SyntaxError, tokenize.TokenError) as error:  # the header is Python text
        raise ValueError(str(error)) from error


class ArrayFile:
    """A `.npy` file, of which only the wanted rows are read. Nothing is unpickled."""

    def __init__(self, data: Input) -> None:
        self.name, self._data = data.label, data
        data.seek(0)
        try:
            self.shape, self._by_column, self.dtype = read_header(data)
        except ValueError as error:
            raise TrackError(f"not a .npy array ({error}). Save it with numpy.save.") from error
        self._start = data.tell()
        if self.dtype.kind not in "biuf" or not self.shape or min(self.shape) < 1:
            raise TrackError(
                f"it holds {self.dtype} in shape {self.shape}. Save a numeric array with one row "
                "per time step."
            )
        self._row_bytes = self.dtype.itemsize * int(np.prod(self.shape[1:]))
        data.check_size(self._start + self.shape[0] * self._row_bytes)

    def rows(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        low, high = (0, self.shape[0]) if self._by_column else (indices.min(), indices.max() + 1)
        content = self._data.read_at(
            self._start + int(low) * self._row_bytes, int(high - low) * self._row_bytes
        )
        shape, order = (-1, *self.shape[1:]), "F" if self._by_column else "C"
        stored = np.frombuffer(content, self.dtype).reshape(shape, order=order)  # type: ignore[call-overload]
        return np.ascontiguousarray(stored[indices - low], self.dtype.newbyteorder("="))
