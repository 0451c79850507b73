"""Parquet files, whose media columns are left on disk until a row is loaded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avsync.errors import CorruptMediaError, EmptyFileError, TruncatedMediaError
from avsync.media.cache import SizedCache
from avsync.media.sources import Input, open_input
from avsync.record import Embedded
from avsync.timeline.exact import Flags, Ints

# A block is the rows that are fetched together: a row group, or part of one that is too large.
_BLOCK_BYTES = 64 << 20
_blocks = SizedCache(512 << 20)
_footers = SizedCache(32 << 20)


@dataclass(frozen=True)
class ParquetCell(Embedded):
    container: str
    column: str
    row: int

    def __str__(self) -> str:
        return f"{self.container}#{self.column}@{self.row}"

    def fetch(self) -> bytes:
        with _opened(self.container) as (data, file):
            starts = _block_starts(file, self.column)
            block = int(np.searchsorted(starts, self.row, "right")) - 1
            if block >= len(starts) - 1:
                raise TruncatedMediaError(
                    f"the shard has only {starts[-1]} rows. Read its manifest again.", str(self)
                )
            first, stop = int(starts[block]), int(starts[block + 1])
            key = data.identity or (self.container, data.size), self.column, first
            cells = _blocks.get(
                key, lambda: _read_rows(file, self.column, first, stop), lambda c: c.nbytes
            )
        cell = cells[self.row - first].as_py()
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if not content:
            raise EmptyFileError("the cell is empty. Leave the row out.", str(self))
        return bytes(content)


def holds_media(kind: pa.DataType) -> bool:
    """Bytes, Hugging Face's struct of bytes and path, or lists of either or of frames."""
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return holds_media(kind.value_type) or str(kind).count("list") >= 3
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


@contextmanager
def _opened(place: str) -> Iterator[tuple[Input, pq.ParquetFile]]:
    with open_input(place) as data:
        if data.read_at(0, 4) == b"PAR1" and data.read_at(max(4, data.size - 4), 4) != b"PAR1":
            raise TruncatedMediaError("the Parquet file has lost its end. Fetch it again.", place)
        try:
            footer = _footers.get(
                data.identity or object(),
                lambda: pq.read_metadata(data),
                lambda metadata: 8 * metadata.serialized_size,
            )
            # A buffer size makes Arrow read page by page rather than a column chunk at once.
            yield data, pq.ParquetFile(data, metadata=footer, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise CorruptMediaError(
                f"it is not a sound Parquet file ({error}). Fetch it again.", place
            ) from error


def _chunks(file: pq.ParquetFile, column: str) -> Iterator[tuple[int, Any]]:
    """For each row group, its rows and the metadata of the column's bytes."""
    paths = [file.schema.column(n).path for n in range(len(file.schema))]
    number = {path.removesuffix(".bytes"): n for n, path in enumerate(paths)}[column]
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        yield group.num_rows, group.column(number)


def _block_starts(file: pq.ParquetFile, column: str) -> Ints:
    """The first row of each block, and then the number of rows."""
    starts: list[int] = []
    first = 0
    for rows, chunk in _chunks(file, column):
        pieces = max(1, chunk.total_uncompressed_size // _BLOCK_BYTES)
        starts += range(first, first + rows, max(1, -(-rows // pieces)))
        first += rows
    return np.array([*starts, first])


def _batches(file: pq.ParquetFile, column: str, group: int) -> Iterator[pa.Array]:
    for batch in file.iter_batches(8, [group], [column], use_threads=False):
        yield batch.column(0)


def _read_rows(file: pq.ParquetFile, column: str, first: int, stop: int) -> pa.ChunkedArray:
    edges = np.cumsum([0, *(rows for rows, _ in _chunks(file, column))])
    group = int(np.searchsorted(edges, first, "right")) - 1
    at, kept = int(edges[group]), []
    for cells in _batches(file, column, group):
        if at + len(cells) > first:
            kept.append(cells[max(first - at, 0) : stop - at])
        at += len(cells)
        if at >= stop:
            break
    return pa.chunked_array(kept)


def _present(file: pq.ParquetFile, column: str) -> Flags:
    """Which rows have bytes. Statistics answer for row groups that have all or none."""
    flags = [np.zeros(0, bool)]
    for group, (rows, chunk) in enumerate(_chunks(file, column)):
        nulls = chunk.statistics.null_count if chunk.statistics else None
        if nulls in (0, rows):
            flags.append(np.full(rows, nulls == 0))
            continue
        for cells in _batches(file, column, group):
            content = pc.struct_field(cells, "bytes") if pa.types.is_struct(cells.type) else cells
            flags.append(content.is_valid().to_numpy(zero_copy_only=False))
    return np.concatenate(flags)


def read_table(place: str, cited: str) -> pa.Table:
    """The file's columns, with each embedded cell as text that points at it in `cited`."""
    with _opened(place) as (_, file):
        schema, count = file.schema_arrow, file.metadata.num_rows
        heavy = [field for field in schema if holds_media(field.type)]
        light = [name for name in schema.names if name not in {field.name for field in heavy}]
        table = file.read(light, use_threads=False).replace_schema_metadata()
        numbers = pa.array(np.arange(count)).cast(pa.string())
        for field in heavy:
            if "list" in str(field.type):
                continue
            paths = None
            if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
                paths = pc.struct_field(file.read([f"{field.name}.path"]).column(0), "path")
            cells = pc.binary_join_element_wise(f"{cited}#{field.name}@", numbers, "")
            cells = pc.if_else(_present(file, field.name), cells, paths)
            table = (
                table.append_column(field.name, cells) if light else pa.table({field.name: cells})
            )
            light.append(field.name)
    return table


def block_numbers(place: str, column: str, rows: Ints) -> Ints:
    """The block that each of `rows` is fetched with."""
    with _opened(place) as (_, file):
        return np.searchsorted(_block_starts(file, column), rows, "right") - 1
