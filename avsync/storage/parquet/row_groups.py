"""An open Parquet file, read through Arrow a row group at a time."""

from __future__ import annotations

import base64
import binascii
import io
import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avsync.arrays import Flags, Ints
from avsync.errors import CorruptMediaError, TruncatedMediaError
from avsync.storage.cache import SizedCache
from avsync.storage.parquet.page_statistics import WithoutPageStatistics
from avsync.storage.sources import Input, open_input
from avsync.storage.tables import thread_count

# A block is the rows that are fetched together: a row group, or part of one that is too large.
BLOCK_BYTES = 64 << 20
_BULKY_ROW = 16 << 10  # bytes; lists of numbers this long are tensors rather than labels
# A stamp covers a short column whole, and the ends of a long one. Manifests hold stamps, so
# these cannot change.
_STAMPED_WHOLE, _STAMPED_BYTES = 32 << 10, 4 << 10
_ROWS_READ_TOGETHER = 100_000
_footers = SizedCache(32 << 20)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def holds_media(kind: pa.DataType, depth: int = 0) -> bool:
    """Return whether the type is bytes, Hugging Face's struct, or a list of those or of frames."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    if _is_list(kind):
        return depth >= 2 or holds_media(kind.value_type, depth + 1)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _bytes_of(chunk: pq.ColumnChunkMetaData) -> range:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return range(start, start + chunk.total_compressed_size)


class _NoPagesError(Exception):
    pass


class _WithoutPages(Input):
    """A file of some size that cannot be read."""

    def read_at(self, position: int, count: int) -> bytes:
        raise _NoPagesError


def _check_column_chunks(footer: pq.FileMetaData, size: int) -> None:
    """Raise if what the footer says about a column chunk is inconsistent.

    pyarrow's `RowGroupMetaData.column` aborts the process over such a chunk. Its reader makes the
    same checks and raises, so it is started on each row group and stopped at the first page.
    """
    nothing = _WithoutPages("", io.BytesIO(), size, None)
    file = pq.ParquetFile(nothing, metadata=footer, buffer_size=64, pre_buffer=False)
    types = [footer.schema.column(n).physical_type for n in range(footer.num_columns)]
    # Without media or lists no chunk is looked at, and one row group shows damage to the schema.
    kinds = footer.schema.to_arrow_schema().types
    needs_all = any(holds_media(kind) or _is_list(kind) for kind in kinds)
    for group in range(footer.num_row_groups)[: None if needs_all else 1]:
        if footer.row_group(group).num_columns != footer.num_columns:
            raise OSError(f"row group {group} has other columns than the file")
        with suppress(_NoPagesError):
            next(file.iter_batches(1, [group], use_threads=False), None)
        chunks = map(footer.row_group(group).column, range(footer.num_columns))
        if [chunk.physical_type for chunk in chunks] != types:  # their statistics would abort it
            raise OSError(f"row group {group} has columns of other types than the file")


def _check_names(footer: pq.FileMetaData) -> None:
    """Raise if a column's name is one bit off the copy that Arrow's writers keep.

    The footer has no checksum, and under another name a column such as `start` would not count.
    """
    if not (copy := (footer.metadata or {}).get(b"ARROW:schema")):
        return
    stored = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(copy))).names
    for one, other in zip(stored, footer.schema.to_arrow_schema().names, strict=False):
        if (int.from_bytes(one.encode()) ^ int.from_bytes(other.encode())).bit_count() == 1:
            raise OSError(f"a column is named both {one!r} and {other!r}")


class Shard:
    """An open Parquet file. Its footer is read once for each process."""

    def __init__(self, data: Input) -> None:
        self._data, self.key = data, data.identity or (data.label, data.size)
        self._footer = _footers.get(
            data.identity or object(), self._read_footer, lambda read: 8 * read.serialized_size
        )
        self.file = self._open(data)

    def _open(self, data: Input) -> pq.ParquetFile:
        # A buffer size makes Arrow read page by page rather than a column chunk at once.
        return pq.ParquetFile(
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
        # Statistics may hold whole videos, which pass Arrow's default limit of 100 MB for a string.
        footer = pq.ParquetFile(data, thrift_string_size_limit=min(data.size, 2**31 - 1)).metadata
        counts = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        if min(counts, default=0) < 0 or sum(counts) != footer.num_rows:
            raise OSError("its row groups do not add up to its number of rows")
        _check_column_chunks(footer, data.size)
        _check_names(footer)
        return footer

    def read(self, names: list[str]) -> pa.Table:
        """Return the columns `names`, of all rows."""
        table = self._read(names)
        if names and table.num_rows != self._footer.num_rows:
            raise OSError(f"it has {table.num_rows} rows, but its footer says otherwise")
        return table

    def _read(self, names: list[str]) -> pa.Table:
        """Read a local file's row groups in parallel, without passing through Python."""
        footer, path = self._footer, self._data.label
        if not (names and footer.num_row_groups and os.path.isfile(path)):
            return self.file.read(names, use_threads=False)

        def read(groups: Ints) -> pa.Table:
            with pq.ParquetFile(path, metadata=footer, page_checksum_verification=True) as local:
                return local.read_row_groups(groups.tolist(), names)

        count = min(footer.num_row_groups, 1 + footer.num_rows // _ROWS_READ_TOGETHER)
        with ThreadPoolExecutor(thread_count()) as pool:
            runs = np.array_split(np.arange(footer.num_row_groups), count)
            return pa.concat_tables(pool.map(read, runs))

    def _leaves(self, column: str) -> list[int]:
        """Return the stored columns that hold the content of `column`."""
        paths = [self.file.schema.column(n).path for n in range(len(self.file.schema))]
        for whole in (column, f"{column}.bytes"):
            if whole in paths:
                return [paths.index(whole)]
        self.file.schema_arrow.field(column)  # raises if there is none
        return [n for n, path in enumerate(paths) if path.startswith(f"{column}.")]

    def groups(self, column: str) -> Ints:
        """Return the number of rows and the bytes of `column` in each row group."""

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
        """Return a checksum of a row group: of each column's size and its first and last bytes.

        That is all of the ids and captions as a rule, and little of the media.
        """

        def checksum() -> str:
            rows = self._footer.row_group(group)
            total = zlib.crc32(b"%d" % rows.num_rows)
            for chunk in map(rows.column, range(rows.num_columns)):
                size, start = chunk.total_compressed_size, _bytes_of(chunk).start
                end = min(size, _STAMPED_BYTES) if size > _STAMPED_WHOLE else size
                total = zlib.crc32(b"%d" % size + self._data.read_at(start, end), total)
                if end < size:
                    total = zlib.crc32(self._data.read_at(start + size - end, end), total)
            return f"{total:08x}"

        return _footers.get((self._data.identity or object(), group), checksum, lambda _: 300)

    def block_starts(self, column: str) -> Ints:
        """Return the first row of each block, and then the number of rows."""
        starts: list[int] = []
        first = 0
        for rows, size in self.groups(column).tolist():
            pieces = max(1, -(-size // BLOCK_BYTES))
            starts += range(first, first + rows, max(1, -(-rows // pieces)))
            first += rows
        return np.array([*starts, first])

    def cells(self, column: str, rows: range) -> list[Any]:
        """Return the bytes, or else the Arrow lists, of `rows`, which are all in one row group."""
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
        def read(file: pq.ParquetFile) -> Iterator[pa.Array]:
            for batch in file.iter_batches(8, [group], [column], use_threads=False):
                cells = batch.column(0)
                yield pc.struct_field(cells, "bytes") if pa.types.is_struct(cells.type) else cells

        given = 0
        try:
            for cells in read(self.file):
                yield cells
                given += 1
        except OSError as error:
            if "page header" not in str(error):  # Arrow has no other sign of one that is too long
                raise
            chunk = self._footer.row_group(group).column(self._leaves(column)[0])
            shortened = WithoutPageStatistics(self._data, _bytes_of(chunk))
            yield from islice(read(self._open(shortened)), given, None)

    def present(self, column: str) -> Flags:
        """Return which rows have content. The statistics settle most row groups unread."""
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
def open_shard(place: str) -> Iterator[Shard]:
    with open_input(place) as data:
        try:
            yield Shard(data)
        except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError, binascii.Error) as error:
            cause = " ".join(str(error).split())
            raise CorruptMediaError(
                f"it is not a sound Parquet file ({cause}). Fetch it again.", place
            ) from error
