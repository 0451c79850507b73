"""Cells that hold media, or that point into a shard.

A place in a shard is written as text, so that any manifest can carry it:
`shard.tar#member@offset+size` and `shard.parquet#column@row`. A stamp may follow, such as
`~1a2b3c4d`, which a load compares with the shard.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.arrays import Flags, Ints
from avsync.errors import ManifestError
from avsync.manifests.shards.decoded import Decoded
from avsync.manifests.shards.parquet import ParquetCell, block_numbers
from avsync.record import ByteRange, Embedded, InShard, Source
from avsync.redaction import redact
from avsync.storage.parquet.row_groups import holds_media
from avsync.storage.tables import may_hold
from avsync.storage.urls import is_url

_QUERY, _NUMBER, _STAMP = r"(?:\?[^#]*)?", "[0-9]{1,18}", "(?:~(?P<stamp>[0-9a-f]{8}))?"
_IN_TAR = re.compile(rf"(?is)(.+?\.tar{_QUERY})#(.+)@({_NUMBER})\+({_NUMBER}){_STAMP}")
_IN_PARQUET = re.compile(
    rf"(?is)^(?P<file>.+?\.parquet{_QUERY})#(?P<column>.+)@(?P<row>{_NUMBER}){_STAMP}$"
)
_LASTING_PARTS = re.compile(rf"(?is)^(.+?\.(?:tar|parquet)){_QUERY}(#.+@[0-9+]+){_STAMP}$")
_ROWS_AT_ONCE = 64


def split_locator(text: str) -> tuple[str, Callable[[str], Source]]:
    """Return the file that `text` names, and a function from its full path to the source."""
    if "#" not in text:
        return text, lambda file: file
    if member := _IN_TAR.fullmatch(text):
        place = member[2], int(member[3]), int(member[4])
        return member[1], lambda file: ByteRange(file, *place, stamp=member["stamp"])
    if cell := _IN_PARQUET.fullmatch(text):
        return cell[1], lambda file: ParquetCell(file, cell[2], int(cell[3]), stamp=cell["stamp"])
    return text, lambda file: file


def has_locators(cells: pa.ChunkedArray) -> bool:
    pattern = rf"(?i)\.(tar|parquet){_QUERY}#"
    return any(
        may_hold(chunk, "#") and pc.match_substring_regex(chunk, pattern).true_count
        for chunk in cells.chunks
    )


def unstamped(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells for a fingerprint: each locator without its stamp and its query.

    States that were saved before there were stamps then match, and so do shards signed anew.
    """
    if not has_locators(cells):
        return cells
    return pc.replace_substring_regex(cells, _LASTING_PARTS.pattern, r"\1\2")


def unsigned(path: str) -> str:
    """Return a URL, or a name under one, without its password and signature."""
    return redact(path) if is_url(path) else redact(f"root:///{path}").removeprefix("root:///")


def default_id(cell: str, video: Source | None) -> str:
    """Return the id of a row that has none: its video's cell, with no stamp or secret."""
    if isinstance(video, InShard):
        return redact(_LASTING_PARTS.sub(r"\1\2", cell))
    if isinstance(video, str) and is_url(video) and not is_url(cell):  # it has a URL as its root
        return unsigned(cell)
    return redact(cell)


def blocks(videos: pa.ChunkedArray, locate: Callable[[str], Source]) -> Ints | None:
    """Return a number for each video, shared by Parquet cells that are fetched together.

    None if there is no such cell. Any other video is fetched alone.
    """
    found = pc.extract_regex(videos, _IN_PARQUET.pattern)
    if found.null_count == len(found):
        return None
    table = pa.Table.from_struct_array(found.drop_null())
    places = np.flatnonzero(found.is_valid())
    table = table.append_column("place", [places])
    numbers = np.arange(len(videos))
    by_column = table.group_by(["file", "column"], use_threads=False)
    groups = by_column.aggregate([("row", "list"), ("place", "list")])
    for n in range(len(groups)):
        (group,) = groups.slice(n, 1).to_pylist()
        cell: Any = locate(f"{group['file']}#{group['column']}@0")
        members = np.array(group["place_list"])
        within = block_numbers(cell.container, cell.column, np.array(group["row_list"], np.int64))
        numbers[members] = ((members[0] + 1) << 32) + within
    return numbers


def from_cell(cell: Any, name: str) -> Source | None:
    """Return the source in a cell: a path, bytes, a Hugging Face struct, or pictures."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, os.PathLike):
        return str(os.fspath(cell))
    if cell is None or isinstance(cell, str | Embedded):
        return cell or None
    return bytes(cell) if isinstance(cell, bytes | bytearray | memoryview) else Decoded(name, cell)


def is_hugging_face(source: object) -> bool:
    return all(hasattr(source, name) for name in ("with_format", "features"))


def split_dataset(dataset: Any) -> tuple[pa.Table, dict[str, Sequence[Any]]]:
    """Return a Hugging Face dataset's small columns, and lazy views of its media."""
    if not hasattr(dataset, "__len__"):
        raise ManifestError(
            "A streaming dataset has no random access. Load it without streaming=True, or give "
            "the URLs of its Parquet or tar files, which are read in ranges."
        )
    if dataset.format["type"] == "custom":
        raise ManifestError(
            "The dataset has a transform, but avsync reads the stored cells. Store its result "
            "with `map`, or drop it with `with_format(None)`."
        )
    heavy = [field.name for field in dataset.data.schema if holds_media(field.type)]
    light = [name for name in dataset.column_names if name not in heavy]
    table = dataset.select_columns(light).with_format("arrow")[:] if light else pa.table({})
    views = {name: _DatasetColumn(dataset.select_columns(name)) for name in heavy}
    return table.replace_schema_metadata(), dict(views)


def filled(cells: Sequence[Any]) -> Flags:
    """Return which cells of a column that is not in the manifest's table have a value."""
    if isinstance(cells, _DatasetColumn):
        return cells.filled()
    return np.fromiter((cell is not None for cell in cells), bool, len(cells))


class _DatasetColumn(Sequence[Any]):
    """A dataset's column. It stays memory-mapped, and is pickled as its file names."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset.with_format("arrow")

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: Any) -> Any:
        return self._dataset[row].column(0)[0].as_py()

    def filled(self) -> Flags:
        parts = self._dataset.iter(_ROWS_AT_ONCE)
        return np.concatenate([np.asarray(part.column(0).is_valid()) for part in parts])
