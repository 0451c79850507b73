"""Parse a block of a delimited file with Arrow, if Python's strict reader would do the same.

Arrow is many times as fast, but takes an open quote without a word, and counts no lines.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from avsync.storage.tables import TEXT, blanks_absent, may_hold, positions
from avsync.timeline.exact import Ints

_QUOTE, _LINE_FEED, _RETURN = b'"\n\r'


@dataclass(frozen=True)
class Parsed:
    """Rows, the line of the block that each begins on (from 0), and the lines in the block."""

    table: pa.Table
    lines: Ints
    line_count: int


def parse(block: bytes, delimiter: str, written: Sequence[str], *, quoting: bool) -> Parsed | None:
    """`block` begins a row, and `written` is the header line. None if it needs more care."""
    # With a line break last, index -1 also serves as the one before the first byte.
    content = np.frombuffer(block if block.endswith((b"\n", b"\r")) else block + b"\n", np.uint8)
    quotes = positions(content, _QUOTE) if quoting else np.zeros(0, np.int64)
    if b"\0" in block or block.startswith(BOM_UTF8) or not _paired(content, quotes, delimiter):
        return None
    table = _with_arrow(block, delimiter, len(written), quoting)
    if table is None or _has_rows_to_skip(table, written):
        return None
    spaced = (chunk for column in table.columns for chunk in column.chunks if may_hold(chunk, " "))
    if any(pc.starts_with(chunk, " ").true_count for chunk in spaced):  # kept only in quotes
        return None
    breaks = positions(content, _LINE_FEED)
    if b"\r" in block:
        returns = positions(content, _RETURN)
        alone = returns[content.take(returns + 1, mode="clip") != _LINE_FEED]
        breaks = np.sort(np.append(breaks, alone), kind="stable")
    if len(breaks) == len(table):
        return Parsed(table, np.arange(len(table)), len(table))
    starts = np.append(0, breaks[:-1] + 1)
    filled = (content[starts] != _LINE_FEED) & (content[starts] != _RETURN)
    lines = np.flatnonzero(filled & (np.searchsorted(quotes, starts) % 2 == 0))
    return Parsed(table, lines, len(starts)) if len(lines) == len(table) else None


def _paired(content: NDArray[np.uint8], quotes: Ints, delimiter: str) -> bool:
    """Whether every quote opens a cell, closes one, or is half of a doubled one."""
    neighbours = np.append(content.take(quotes[::2] - 1), content.take(quotes[1::2] + 1))
    strays = neighbours.tobytes().translate(None, b'"\n\r' + delimiter.encode())
    return len(quotes) % 2 == 0 and not strays


def _with_arrow(block: bytes, delimiter: str, width: int, quoting: bool) -> pa.Table | None:
    names, quote = list(map(str, range(width))), '"' if quoting else False
    try:
        return pa.csv.read_csv(
            pa.BufferReader(block),
            pa.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            pa.csv.ParseOptions(delimiter=delimiter, quote_char=quote, newlines_in_values=quoting),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:  # a row of another length, or bytes that are not UTF-8
        return None


def _has_rows_to_skip(table: pa.Table, written: Sequence[str]) -> bool:
    """Blank rows, or what may be the header of a second file that was appended."""
    first = table.column(0)
    if pc.any(pc.equal(first, written[0]) if written[0] else first.is_null()).as_py():
        return True
    blank = np.ones(len(table), bool)
    for column in table.columns:
        blank &= np.concatenate([blanks_absent(chunk).is_null() for chunk in column.chunks])
        if not blank.any():
            return False
    return True
