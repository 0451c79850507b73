"""Cells that hold media, or that point into a shard.

A place in a shard is written as text, so that any manifest can carry it:
`shard.tar#member@offset+size` and `shard.parquet#column@row`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from avsync.corpus.shards.parquet import ParquetCell, holds_media
from avsync.errors import InvalidRecordError
from avsync.media.image import upright_rgb
from avsync.record import ByteRange, Embedded, Source

_IN_TAR = re.compile(r"(.+?\.tar)#(.+)@(\d+)\+(\d+)", re.DOTALL)
_IN_PARQUET = re.compile(r"(.+?\.parquet)#(.+)@(\d+)", re.DOTALL)


def split_locator(text: str) -> tuple[str, Callable[[str], Source]]:
    """The file that `text` names, and what makes its source once the file has been found."""
    if member := _IN_TAR.fullmatch(text):
        return member[1], lambda file: ByteRange(file, member[2], int(member[3]), int(member[4]))
    if cell := _IN_PARQUET.fullmatch(text):
        return cell[1], lambda file: ParquetCell(file, cell[2], int(cell[3]))
    return text, str


def from_cell(cell: Any, name: str) -> Source | None:
    """The source in a cell: a path, bytes, a Hugging Face media struct, or decoded pictures."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, os.PathLike):
        return str(os.fspath(cell))
    if cell is None or isinstance(cell, str | Embedded):
        return cell or None
    return bytes(cell) if isinstance(cell, bytes | bytearray | memoryview) else Decoded(name, cell)


@dataclass(frozen=True, eq=False)
class Decoded(Embedded):
    """A PIL image, a list of them, or an array or tensor of frames."""

    name: str
    value: Any

    def __str__(self) -> str:
        return self.name

    def fetch(self) -> NDArray[np.uint8]:
        value = [self.value] if isinstance(self.value, Image.Image) else self.value
        try:
            if isinstance(value, list | tuple):
                value = [upright_rgb(v) if isinstance(v, Image.Image) else v for v in value]
            return _as_frames(np.asarray(value))
        except (ValueError, TypeError) as problem:
            raise InvalidRecordError(
                f"the cell is not frames ({problem}). Give a path, bytes, PIL images of one size, "
                "or an array such as [T, H, W, 3].",
                self.name,
            ) from None


def _as_frames(array: NDArray[Any]) -> NDArray[np.uint8]:
    array = array[None] if array.ndim == 3 else array
    # Channels last is tried first, then [T, 3, H, W], then [3, T, H, W].
    axis = next((a for a in (3, 1, 0) if array.ndim == 4 and array.shape[a] == 3), None)
    if axis is None or not array.size or array.dtype.kind not in "iuf":
        raise ValueError(f"it is {array.dtype} {list(array.shape)}")
    if array.dtype != np.uint8:
        if not 0 <= array.min() <= array.max() <= 255:
            raise ValueError("its values are neither 0-1 nor 0-255")
        array = np.rint(array * 255 if array.dtype.kind == "f" and array.max() <= 1 else array)
    return np.moveaxis(array.astype(np.uint8, copy=False), axis, 3)


def is_hugging_face(source: object) -> bool:
    return all(hasattr(source, name) for name in ("with_format", "features", "__len__"))


def split_dataset(dataset: Any) -> tuple[pa.Table, dict[str, Sequence[Any]]]:
    """A Hugging Face dataset's small columns, and lazy views of its media. Nothing is decoded."""
    heavy = [field.name for field in dataset.data.schema if holds_media(field.type)]
    light = [name for name in dataset.column_names if name not in heavy]
    table = dataset.select_columns(light).with_format("arrow")[:] if light else pa.table({})
    views = {name: _DatasetColumn(dataset.select_columns(name)) for name in heavy}
    return table.replace_schema_metadata(), dict(views)


class _DatasetColumn(Sequence[Any]):
    """The dataset stays memory-mapped, and reaches a spawned worker as its file names."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset.with_format("arrow")

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: Any) -> Any:
        cell = self._dataset[row].column(0)[0].as_py()
        if isinstance(cell, list) and cell and isinstance(cell[0], Mapping):
            return [_opened(frame) for frame in cell]
        return cell


def _opened(frame: Mapping[str, Any]) -> Image.Image:
    return Image.open(pa.BufferReader(frame["bytes"]) if frame.get("bytes") else frame["path"])
