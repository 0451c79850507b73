"""Notice when two lone quotes in a delimited file have joined several rows into one."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.manifests.rows import Rows
from avsync.storage import places, tables

_MEDIA = places.suffix_pattern(places.MEDIA_SUFFIXES)
_HAS_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,4}$|\.3gp$")


def has_line_breaks(cells: pa.ChunkedArray) -> bool:
    """Return False if no cell has a line break. Other control characters also give True."""
    return any(tables.text_bytes(chunk)[0].min(initial=255) <= ord("\r") for chunk in cells.chunks)


def first_joined_row(rows: Rows) -> int | None:
    """Return the first row with a quoted cell whose lines look like rows of the file."""
    mark = re.escape(str(rows.delimiter))
    names_media = rf"(?i)[\r\n][^\r\n]*{_MEDIA}{mark}|{mark}[^{mark}\r\n]*{_MEDIA}[\r\n]"
    # In a sentence, a space follows the comma.
    has_cells = rf"[\r\n][^\r\n]*{mark}\S|{mark}\S[^\r\n]*[\r\n]"
    # A row has one line if the next one begins on the line below.
    tall = np.flatnonzero(np.diff(rows.numbers, append=0) != 1)
    table, found = tables.take(rows.table, tall), []
    for at, cells in enumerate(table.columns):
        if not has_line_breaks(cells):
            continue
        found.append(tables.first_match(cells, names_media if rows.columns[1:] else r"[\r\n]"))
        doubtful = np.flatnonzero(pc.match_substring_regex(cells, has_cells).fill_null(False))
        values = (list(row.values()) for row in tables.rows_of(tables.take(table, doubtful)))
        joined = [_splits_into_rows(row, at, str(rows.delimiter)) for row in values]
        found += doubtful[np.array(joined, bool)][:1].tolist()
    return min((int(tall[row]) for row in found if row is not None), default=None)


def _splits_into_rows(row: Sequence[str | None], quoted: int, delimiter: str) -> bool:
    """Return whether the row's lines are whole rows, with names where this one has names."""
    texts = [cell or "" for cell in row]
    lines = re.split(r"[\r\n]+", delimiter.join(texts))
    names = [at for at, text in enumerate(texts) if at != quoted and _is_name(text)]
    if not names:
        return False
    for line in lines:
        # The cell that a quote opened may be a sentence with commas of its own.
        cells = re.split(re.escape(delimiter) + r"(?! )", line)
        if len(cells) != len(texts):
            return False
        for at in names:
            same_kind = bool(_HAS_SUFFIX.search(cells[at])) == bool(_HAS_SUFFIX.search(texts[at]))
            if cells[at] and not (same_kind and _is_name(cells[at])):
                return False
    return True


def _is_name(text: str) -> bool:
    return len(text.split()) == 1 or bool(_HAS_SUFFIX.search(text))
