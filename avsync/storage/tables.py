"""Arrow operations that stay cheap on millions of rows, where the plain ones copy a column."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.timeline.exact import Ints

TEXT = pa.large_string()

_CACHED_BYTES = 1 << 18  # a comparison this long stays in the processor's cache


def thread_count() -> int:
    """As many as Arrow itself uses, up to where more only wait for the interpreter's lock."""
    return min(int(pa.cpu_count()), 8)


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    """`table` with a column added or replaced."""
    values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def rows_of(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Each row as a dict, without holding them all as Python objects."""
    for batch in table.to_batches(1024):
        yield from batch.to_pylist()


def take(table: pa.Table, rows: Ints) -> pa.Table:
    """`table.take(rows)`, which would first join all chunks of every column."""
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


def text_bytes(text: pa.LargeStringArray) -> tuple[NDArray[np.uint8], Ints]:
    """The cells' UTF-8 bytes end to end, and the edges of the cells in the array's buffer."""
    _, offsets, content = text.buffers()
    if not len(text) or content is None:
        return np.zeros(0, np.uint8), np.zeros(len(text) + 1, np.int64)
    edges = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return np.frombuffer(content, np.uint8)[edges[0] : edges[-1]], edges


def positions(content: NDArray[np.uint8], byte: int) -> Ints:
    """Where `byte` is in `content`, which is not empty."""
    firsts = range(0, len(content), _CACHED_BYTES)
    return np.concatenate(
        [at + np.flatnonzero(content[at : at + _CACHED_BYTES] == byte) for at in firsts]
    )


def _pieces(text: pa.LargeStringArray) -> Iterator[NDArray[np.uint8]]:
    content, _ = text_bytes(text)
    return (content[at : at + _CACHED_BYTES] for at in range(0, len(content), _CACHED_BYTES))


def may_hold(text: pa.LargeStringArray, character: str) -> bool:
    """False if no cell has this ASCII character. Arrow's own search is much slower."""
    return any((piece == ord(character)).any() for piece in _pieces(text))


def all_between(text: pa.LargeStringArray, lowest: str, highest: str) -> bool:
    """Whether every character is in this ASCII range."""
    return all(p.min() >= ord(lowest) and p.max() <= ord(highest) for p in _pieces(text))


def blanks_absent(text: pa.LargeStringArray) -> pa.LargeStringArray:
    blank = pa.array(np.diff(text_bytes(text)[1]) == 0)
    if not all_between(text, "!", "~"):
        blank = pc.or_(blank, pc.utf8_is_space(text))
    if not pc.and_(blank, text.is_valid()).true_count:
        return text
    # Not `if_else`, which in pyarrow 17 corrupts a sliced array.
    return text.take(pa.array(np.arange(len(text)), mask=np.asarray(blank.fill_null(True))))


def trimmed(text: pa.LargeStringArray) -> pa.LargeStringArray:
    """Without spaces around the cells. It keeps no copy if they had none."""
    if all_between(text, "!", "~"):
        return text
    bare = pc.utf8_trim_whitespace(text)
    return text if bare.equals(text) else bare
