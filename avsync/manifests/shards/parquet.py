"""Parquet files, whose media columns are left on disk until a row is loaded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.errors import EmptyFileError, TruncatedMediaError
from avsync.manifests import columns
from avsync.manifests.rows import warn
from avsync.manifests.shards.decoded import Decoded
from avsync.record import InShard
from avsync.storage import places
from avsync.storage.cache import SizedCache
from avsync.storage.parquet.row_groups import BLOCK_BYTES, holds_media, open_shard
from avsync.storage.tar import shard_changed

# Room for the 16 blocks that a shuffled epoch has open at a time, and some that are uneven.
_CACHE_BYTES, _LEAST_CACHE_BYTES = 20 * BLOCK_BYTES, 4 * BLOCK_BYTES
_LARGE_ROW_GROUP = 2 * BLOCK_BYTES
_cache_of_size = cache(SizedCache)
_blocks = _cache_of_size(_CACHE_BYTES)
_warned_folders: set[str] = set()


def share_cache(processes: int) -> None:
    """Keep only this process's share of the blocks, since `processes` divide them up."""
    global _blocks
    _blocks = _cache_of_size(max(_CACHE_BYTES // processes, _LEAST_CACHE_BYTES))


@dataclass(frozen=True, repr=False)
class ParquetCell(InShard):
    column: str
    row: int

    @property
    def position(self) -> str:
        return f"{self.column}@{self.row}"

    def fetch(self) -> bytes | NDArray[np.uint8]:
        with open_shard(self.container) as shard:
            starts = shard.block_starts(self.column)
            block = int(np.searchsorted(starts, self.row, "right")) - 1
            if block >= len(starts) - 1:
                raise TruncatedMediaError(
                    f"the shard has only {starts[-1]} rows. Read its manifest again.", str(self)
                )
            if self.stamp and self.stamp != shard.stamp(shard.group_of(self.column, self.row)):
                raise shard_changed(str(self))
            rows = range(starts[block], starts[block + 1])
            cells = _blocks.get(
                (shard.key, self.column, rows.start),
                lambda: shard.cells(self.column, rows),
                lambda cells: sum(100 + _size(cell) for cell in cells),
            )
        cell = cells[self.row - rows.start]
        cell = cell.as_py() if isinstance(cell, pa.Scalar) else cell
        if not cell:
            raise EmptyFileError("the cell is empty. Leave the row out.", str(self))
        return cell if isinstance(cell, bytes) else Decoded(str(self), cell).fetch()


def _size(cell: Any) -> int:
    if isinstance(cell, pa.Scalar):  # a list stays in Arrow, where its numbers are compact
        values = getattr(cell, "value", cell).values
        return 0 if values is None else int(values.nbytes)
    return len(cell or b"")


def _warn_of_large_row_groups(place: str, groups: Ints) -> None:
    """Warn once for each folder, since the shards of a corpus are written alike."""
    largest = groups[groups[:, 0] > 1, 1].max(initial=0)  # a single row cannot be split
    if largest > _LARGE_ROW_GROUP and places.parent(place) not in _warned_folders:
        _warned_folders.add(places.parent(place))
        warn(
            place,
            f"it has a row group with {largest / 1e6:,.0f} MB of media. Loading one "
            "of its rows may read all of it, and take several times as much memory in each worker. "
            "Write the shards again with row groups of 64 MB or less (`row_group_size` in "
            "pyarrow, pandas and Polars), or as tar files.",
        )


def read_table(place: str, cited: str, video: str | None = None) -> pa.Table:
    """Return the file's columns, with each embedded cell as a locator into `cited`.

    `video` is the column that the user chose for the videos, if any.
    """
    with open_shard(place) as shard:
        file = shard.file
        heavy = [field for field in file.schema_arrow if shard.is_heavy(field)]
        light = [name for name in file.schema_arrow.names if name not in {f.name for f in heavy}]
        table = shard.read(light).replace_schema_metadata(file.schema_arrow.metadata)
        if not heavy:
            return table
        numbers = pa.array(np.arange(file.metadata.num_rows)).cast(pa.string())
        of_group = [f"~{shard.stamp(group)}" for group in range(file.num_row_groups)]
        groups = np.repeat(np.arange(len(of_group)), shard.groups(heavy[0].name)[:, 0])
        stamps, locators = pa.array(of_group, pa.string()).take(groups), {}
        for field in heavy:
            if holds_media(field.type):
                _warn_of_large_row_groups(place, shard.groups(field.name))
            paths = None
            if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
                paths = pc.struct_field(file.read([f"{field.name}.path"]).column(0), "path")
                paths = paths.cast(pa.string())
            prefix = f"{cited}#{field.name}@"
            locators[field.name] = pc.binary_join_element_wise(prefix, numbers, stamps, "")
            cells = pc.if_else(shard.present(field.name), locators[field.name], paths)
            table = (
                table.append_column(field.name, cells) if light else pa.table({field.name: cells})
            )
            light.append(field.name)
    return _with_absent_videos(table, locators, video)


def _with_absent_videos(
    table: pa.Table, locators: dict[str, pa.Array], chosen: str | None
) -> pa.Table:
    """Point a row without a video at its empty cell, so that the row fails and not the shard."""
    names = table.column_names
    found = columns.find([chosen], names) if chosen else columns.candidates("video", names)
    if len(found) != 1 or (video := found[0]) not in locators:
        return table
    tried = [table[name] for name in (video, *columns.stand_ins(video, names))]
    absent = np.all([cells.is_null().to_numpy() for cells in tried], axis=0)
    if columns.QUESTION in names:  # a question needs no picture, so its empty cell must stay empty
        absent &= table[columns.QUESTION].is_null().to_numpy()
    cells = pc.if_else(absent, locators[video], table[video])
    return table.set_column(names.index(video), video, cells)


def block_numbers(place: str, column: str, rows: Ints) -> Ints:
    """Return the block that each of `rows` is fetched with."""
    with open_shard(place) as shard:
        return np.searchsorted(shard.block_starts(column), rows, "right") - 1
