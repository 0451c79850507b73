"""Parquet files, whose media columns are left on disk until a row is loaded."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from avsync.errors import CorruptMediaError, EmptyFileError, TruncatedMediaError
from avsync.manifests import columns
from avsync.manifests.shards.decoded import Decoded
from avsync.record import InShard
from avsync.redaction import redact
from avsync.storage import places
from avsync.storage.cache import SizedCache
from avsync.storage.sources import Input, open_input
from avsync.storage.tables import thread_count
from avsync.storage.tar import shard_changed
from avsync.timeline.exact import Flags, Ints

# A block is the rows that are fetched together: a row group, or part of one that is too large.
_BLOCK_BYTES = 64 << 20
# Room for the 16 blocks that a shuffled epoch has open at a time, and some that are uneven.
_CACHE_BYTES, _LEAST_CACHE_BYTES = 20 * _BLOCK_BYTES, 4 * _BLOCK_BYTES
_LARGE_ROW_GROUP = 2 * _BLOCK_BYTES
_BULKY_ROW = 16 << 10  # bytes; lists of numbers this long are tensors rather than labels
# A stamp covers a short column whole, and the ends of a long one. Manifests hold stamps, so
# these cannot change.
_STAMPED_WHOLE, _STAMPED_BYTES = 32 << 10, 4 << 10
_ROWS_READ_TOGETHER = 100_000
_footers = SizedCache(32 << 20)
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
        with _opened(self.container) as shard:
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


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def holds_media(kind: pa.DataType, depth: int = 0) -> bool:
    """Bytes, Hugging Face's struct of bytes and path, or lists of either or of frames."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    if _is_list(kind):
        return depth >= 2 or holds_media(kind.value_type, depth + 1)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


class _Shard:
    def __init__(self, data: Input) -> None:
        self._data, self.key = data, data.identity or (data.label, data.size)
        self._footer = _footers.get(
            data.identity or object(), self._read_footer, lambda read: 8 * read.serialized_size
        )
        # A buffer size makes Arrow read page by page rather than a column chunk at once.
        self.file = pq.ParquetFile(
            data,
            metadata=self._footer,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def _read_footer(self) -> Any:
        data = self._data
        if data.read_at(max(4, data.size - 4), 4) != b"PAR1" and data.read_at(0, 4) == b"PAR1":
            raise TruncatedMediaError(
                "the Parquet file has lost its end. Fetch it again.", data.label
            )
        return pq.read_metadata(data)

    def read(self, names: list[str]) -> pa.Table:
        """Stretches of a local file are read side by side, without passing through Python."""
        footer, path = self._footer, self._data.label
        if not (names and footer.num_row_groups and os.path.isfile(path)):
            return self.file.read(names, use_threads=False)

        def read(groups: Ints) -> pa.Table:
            with pq.ParquetFile(path, metadata=footer, page_checksum_verification=True) as local:
                return local.read_row_groups(groups.tolist(), names)

        count = min(footer.num_row_groups, 1 + footer.num_rows // _ROWS_READ_TOGETHER)
        with ThreadPoolExecutor(thread_count()) as pool:
            stretches = np.array_split(np.arange(footer.num_row_groups), count)
            return pa.concat_tables(pool.map(read, stretches))

    def _leaves(self, column: str) -> list[int]:
        """The stored columns that hold the content of `column`."""
        paths = [self.file.schema.column(n).path for n in range(len(self.file.schema))]
        for whole in (column, f"{column}.bytes"):
            if whole in paths:
                return [paths.index(whole)]
        self.file.schema_arrow.field(column)  # raises if there is none
        return [n for n, path in enumerate(paths) if path.startswith(f"{column}.")]

    def groups(self, column: str) -> Ints:
        """Rows of (rows, bytes of `column`), one for each row group."""

        def measure() -> Ints:
            leaves, footer = self._leaves(column), self._footer
            found = [
                (group.num_rows, sum(group.column(n).total_uncompressed_size for n in leaves))
                for group in map(footer.row_group, range(footer.num_row_groups))
            ]
            return np.array(found, np.int64).reshape(-1, 2)

        key = self._data.identity or object(), column
        return _footers.get(key, measure, lambda found: found.nbytes + 1000)

    def group_of(self, column: str, row: int) -> int:
        return int(np.searchsorted(self.groups(column)[:, 0].cumsum(), row, "right"))

    def stamp(self, group: int) -> str:
        """A checksum of a row group: of each column's size, and of the bytes at its two ends.

        That is all of the ids and captions as a rule, and little of the media.
        """

        def checksum() -> str:
            rows = self._footer.row_group(group)
            total = zlib.crc32(b"%d" % rows.num_rows)
            for chunk in map(rows.column, range(rows.num_columns)):
                size, start = chunk.total_compressed_size, chunk.data_page_offset
                start = min(start, chunk.dictionary_page_offset or start)
                end = min(size, _STAMPED_BYTES) if size > _STAMPED_WHOLE else size
                total = zlib.crc32(b"%d" % size + self._data.read_at(start, end), total)
                if end < size:
                    total = zlib.crc32(self._data.read_at(start + size - end, end), total)
            return f"{total:08x}"

        return _footers.get((self._data.identity or object(), group), checksum, lambda _: 300)

    def block_starts(self, column: str) -> Ints:
        """The first row of each block, and then the number of rows."""
        starts: list[int] = []
        first = 0
        for rows, size in self.groups(column).tolist():
            pieces = max(1, -(-size // _BLOCK_BYTES))
            starts += range(first, first + rows, max(1, -(-rows // pieces)))
            first += rows
        return np.array([*starts, first])

    def cells(self, column: str, rows: range) -> list[Any]:
        """The bytes, or else the Arrow lists, of `rows`, which are all in one row group."""
        counts = self.groups(column)[:, 0]
        group = self.group_of(column, rows.start)
        first = rows.start - int(counts[:group].sum())
        rows = range(first, first + len(rows))
        stored = self.file.schema.column(self._leaves(column)[0])
        at = 0
        kept: list[Any] = []
        for batch in self._batches(column, group):
            wanted = batch[max(rows.start - at, 0) : rows.stop - at]
            kept += list(wanted) if stored.max_repetition_level else wanted.to_pylist()
            at += len(batch)
            if at >= rows.stop:
                return kept
        raise OSError(f"row group {group} ends early")

    def _batches(self, column: str, group: int) -> Iterator[pa.Array]:
        for batch in self.file.iter_batches(8, [group], [column], use_threads=False):
            cells = batch.column(0)
            yield pc.struct_field(cells, "bytes") if pa.types.is_struct(cells.type) else cells

    def present(self, column: str) -> Flags:
        """Which rows have content. Statistics answer for row groups that have all or none."""
        flags, leaf = [np.zeros(0, bool)], self._leaves(column)[0]
        stored = self.file.schema.column(leaf)
        for group, rows in enumerate(self.groups(column)[:, 0].tolist()):
            chunk = self._footer.row_group(group).column(leaf)
            nulls = chunk.statistics.null_count if chunk.statistics else None
            if nulls == 0 or not stored.max_definition_level:
                flags.append(np.ones(rows, bool))
            elif nulls == rows and not stored.max_repetition_level:  # else they count list items
                flags.append(np.zeros(rows, bool))
            else:
                flags += [np.asarray(cells.is_valid()) for cells in self._batches(column, group)]
        return np.concatenate(flags)

    def is_heavy(self, field: pa.Field) -> bool:
        if not (_is_list(field.type) and pa.types.is_floating(field.type.value_type)):
            return holds_media(field.type)
        rows, size = self.groups(field.name).sum(axis=0)
        return bool(size > _BULKY_ROW * rows)


@contextmanager
def _opened(place: str) -> Iterator[_Shard]:
    with open_input(place) as data:
        try:
            yield _Shard(data)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise CorruptMediaError(
                f"it is not a sound Parquet file ({error}). Fetch it again.", place
            ) from error


def _warn_of_large_row_groups(place: str, groups: Ints) -> None:
    """Warn once for each folder, since the shards of a corpus are written alike."""
    largest = groups[groups[:, 0] > 1, 1].max(initial=0)  # a single row cannot be split
    if largest > _LARGE_ROW_GROUP and places.parent(place) not in _warned_folders:
        _warned_folders.add(places.parent(place))
        warnings.warn(
            f"{redact(place)} has a row group with {largest / 1e6:,.0f} MB of media. Loading one "
            "of its rows may read all of it, and take several times as much memory in each worker. "
            "Write the shards again with row groups of 64 MB or less (`row_group_size` in "
            "pyarrow, pandas and Polars), or as tar files.",
            stacklevel=2,
        )


def read_table(place: str, cited: str, video: str | None = None) -> pa.Table:
    """The file's columns, with each embedded cell as text that points at it in `cited`.

    `video` is the column that the user chose for the videos, if any.
    """
    with _opened(place) as shard:
        file = shard.file
        heavy = [field for field in file.schema_arrow if shard.is_heavy(field)]
        light = [name for name in file.schema_arrow.names if name not in {f.name for f in heavy}]
        table = shard.read(light).replace_schema_metadata()
        if not heavy:
            return table
        numbers = pa.array(np.arange(file.metadata.num_rows)).cast(pa.string())
        locators = {}
        for field in heavy:
            if holds_media(field.type):
                _warn_of_large_row_groups(place, shard.groups(field.name))
            paths = None
            if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
                paths = pc.struct_field(file.read([f"{field.name}.path"]).column(0), "path")
                paths = paths.cast(pa.string())
            prefix = f"{cited}#{field.name}@"
            locators[field.name] = pc.binary_join_element_wise(prefix, numbers, "")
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
    cells = pc.if_else(absent, locators[video], table[video])
    return table.set_column(names.index(video), video, cells)


def block_numbers(place: str, column: str, rows: Ints) -> Ints:
    """The block that each of `rows` is fetched with."""
    with _opened(place) as shard:
        return np.searchsorted(shard.block_starts(column), rows, "right") - 1
