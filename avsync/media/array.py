"""The array reader."""

from __future__ import annotations

import math
import tokenize
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.errors import LimitError, TrackError
from avsync.limits import check_clip_bytes
from avsync.storage.sources import Input

MAX_ARRAY_BYTES = 1 << 40
MAX_DIMENSIONS = 16


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """A .npy file's shape, whether it is stored by column, and its type. Raises `ValueError`."""
    formats = np.lib.format
    try:
        old = formats.read_magic(file) == (1, 0)
        return (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(file)
    # The header is Python text, and its parser reports deep nesting as either of the last two.
    except (TypeError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError) as error:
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
        self._row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        if len(self.shape) > MAX_DIMENSIONS or self.shape[0] * self._row_bytes > MAX_ARRAY_BYTES:
            raise LimitError(
                f"its shape {self.shape!s:.80} is over the limit of {MAX_DIMENSIONS} dimensions "
                "and 1 TiB. Save the array again with numpy.save."
            )
        data.check_size(self._start + self.shape[0] * self._row_bytes)

    def rows(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        low, high = (0, self.shape[0]) if self._by_column else (indices.min(), indices.max() + 1)
        check_clip_bytes(int(high - low) * self._row_bytes)
        content = self._data.read_at(
            self._start + int(low) * self._row_bytes, int(high - low) * self._row_bytes
        )
        shape, order = (-1, *self.shape[1:]), "F" if self._by_column else "C"
        stored = np.frombuffer(content, self.dtype).reshape(shape, order=order)  # type: ignore[call-overload]
        return np.ascontiguousarray(stored[indices - low], self.dtype.newbyteorder("="))
