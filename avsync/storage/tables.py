"""Arrow operations that stay cheap on millions of rows, where the plain ones copy a column."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.arrays import Ints

TEXT = pa.large_string()


def thread_count() -> int:
    """Return how many threads to use. More than eight only wait for the interpreter's lock."""
    return min(int(pa.cpu_count()), 8)


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    """Return `table` with a column added or replaced."""
    values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def rows_of(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield each row as a dict, without holding them all as Python objects."""
    for batch in table.to_batches(1024):
        yield from batch.to_pylist()


def take(table: pa.Table, rows: Ints) -> pa.Table:
    """Return `table.take(rows)`, without first joining the chunks of every column."""
    if not len(rows) or not table.num_columns or (np.diff(rows) == 1).all():
        return table.slice(rows[0] if len(rows) else 0, len(rows))
    order = np.argsort(rows, kind="stable")
    rising = rows[order] - rows[order[0]]
    batches = table.slice(rows[order[0]], rising[-1] + 1).to_batches()
    starts = np.cumsum([0, *map(len, batches)])[:-1]
    cuts = np.searchsorted(rising, starts[1:])
    shares = zip(batches, starts, np.split(rising, cuts), strict=True)
    taken = pa.Table.from_batches([batch.take(own - at) for batch, at, own in shares if len(own)])
    return taken if (np.diff(order) == 1).all() else taken.take(np.argsort(order))


def take_cells(column: pa.ChunkedArray, rows: Ints) -> pa.ChunkedArray:
    return take(pa.table({"": column}), rows)[0]


def first_match(text: pa.ChunkedArray, pattern: str) -> int | None:
    """Return the first row whose cell holds a match of the regular expression, if any does."""
    row: int = pc.index(pc.match_substring_regex(text, pattern), True).as_py()
    return None if row < 0 else row


def text_bytes(text: pa.LargeStringArray) -> tuple[NDArray[np.uint8], Ints]:
    """Return the cells' UTF-8 bytes end to end, and their edges in the array's buffer."""
    _, offsets, content = text.buffers()
    if not len(text) or content is None:
        return np.zeros(0, np.uint8), np.zeros(len(text) + 1, np.int64)
    edges = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return np.frombuffer(content, np.uint8)[edges[0] : edges[-1]], edges


def one_cell(content: bytes | memoryview, kind: pa.DataType) -> pa.Array:
    """Return a whole file as one large string or binary cell, without a copy or a check."""
    offsets = pa.py_buffer(np.array([0, len(content)], np.int64))
    return pa.Array.from_buffers(kind, 1, [None, offsets, pa.py_buffer(content)])


def may_hold(text: pa.LargeStringArray, character: str) -> bool:
    """Return False if no cell has this character, much faster than Arrow's search."""
    content, byte = text_bytes(text)[0], character.encode()[0]
    return bool(content.min(initial=255) <= byte and byte in content)  # the minimum is cheap
