"""Keep spreadsheets from running the text of a CSV file, and get that text back."""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from avsync.manifests.columns import ROOT_COLUMN
from avsync.manifests.rows import Rows

# Apostrophes count, so that text which only looks guarded also comes back as it was.
_FORMULA = r"[' \t\r\n]*[=+\-@＝＋－＠]"
_UNGUARDED, _GUARDED = re.compile(_FORMULA), f"^'({_FORMULA})"


def guarded(text: str) -> str:
    return f"'{text}" if _UNGUARDED.match(text) else text


def unguarded(rows: Rows) -> Rows:
    """The rows of a delimited file as they were, if avsync wrote it."""
    if ROOT_COLUMN not in rows.columns:
        return rows

    def restored(text: pa.Array) -> pa.Array:
        has_any = pc.starts_with(text, "'").true_count
        return pc.replace_substring_regex(text, _GUARDED, r"\1") if has_any else text

    names = restored(pa.array(rows.columns)).to_pylist()
    cells = [pa.chunked_array(map(restored, c.chunks), c.type) for c in rows.table.columns]
    return replace(rows, table=pa.table(cells, names))
