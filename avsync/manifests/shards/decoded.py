"""Cells that hold frames rather than a file."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from avsync.errors import InvalidRecordError
from avsync.media.video.image import upright_rgb
from avsync.record import Embedded


@dataclass(frozen=True, eq=False)
class Decoded(Embedded):
    """A PIL image, a list of images (encoded or not), or an array or tensor of frames."""

    name: str
    value: Any

    def __str__(self) -> str:
        return self.name

    def fetch(self) -> NDArray[np.uint8]:
        value = [self.value] if isinstance(self.value, Image.Image) else self.value
        try:
            if isinstance(value, list | tuple):
                value = list(map(_frame, value))
            return _as_frames(np.asarray(value))
        except (ValueError, TypeError, SyntaxError, OSError) as problem:
            raise InvalidRecordError(
                f"the cell is not frames ({problem}). Give a path, bytes, PIL images of one size, "
                "or an array such as [T, H, W, 3].",
                self.name,
            ) from None


def _frame(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = value.get("bytes") or Image.open(value.get("path") or "")
    if isinstance(value, bytes):
        value = Image.open(io.BytesIO(value))
    return upright_rgb(value) if isinstance(value, Image.Image) else value


def _as_frames(array: NDArray[Any]) -> NDArray[np.uint8]:
    array = array[None] if array.ndim == 3 else array
    if array.ndim == 4 and array.shape[3] == 1:  # grey
        array = array.repeat(3, 3)
    elif array.ndim == 4 and array.shape[0] == 1 and 3 not in (array.shape[1], array.shape[3]):
        array = array.repeat(3, 0)
    # Channels last is tried first, then [T, 3, H, W], then [3, T, H, W].
    axis = next((a for a in (3, 1, 0) if array.ndim == 4 and array.shape[a] == 3), None)
    if axis is None or not array.size or array.dtype.kind not in "iuf":
        raise ValueError(f"it is {array.dtype} {list(array.shape)}")
    if array.dtype != np.uint8:
        if not 0 <= array.min() <= array.max() <= 255:
            raise ValueError("its values are neither 0-1 nor 0-255")
        array = np.rint(array * 255 if array.dtype.kind == "f" and array.max() <= 1 else array)
    return np.moveaxis(array.astype(np.uint8, copy=False), axis, 3)
