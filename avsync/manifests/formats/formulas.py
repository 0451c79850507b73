"""Keep spreadsheets from running the text of a CSV file, and get that text back."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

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
    """Return the rows of a delimited file as they were, if avsync wrote it."""
    if ROOT_COLUMN not in rows.columns:
        return rows
    restored = partial(pc.replace_substring_regex, pattern=_GUARDED, replacement=r"\1")
    names, cells = restored(rows.columns).to_pylist(), list(map(restored, rows.table.columns))
    return replace(rows, table=pa.table(cells, names))
