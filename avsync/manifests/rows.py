"""A manifest's cells as they were written, before any of them is given a meaning."""

from __future__ import annotations

import json
import os
import re
import reprlib
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.arrays import Ints
from avsync.errors import ManifestError
from avsync.manifests.cells import numbers_or_text
from avsync.manifests.columns import OWN, ROOT_COLUMN, canonical
from avsync.record import InShard
from avsync.redaction import printable, redact
from avsync.storage.tables import TEXT, thread_count

_JSON = {b"avsync": b"json"}  # marks a column whose cells are stored as JSON text
_PLAIN = {str: TEXT, bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
MAX_DEPTH = 100  # of lists and objects; deeper ones could overflow the stack in a worker
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten it."
# Columns that end in "id" are names such as videoid, and stay text. These are ordinary words.
_NOT_AN_ID = re.compile(r"(valid|grid|solid|centroid|hybrid|rapid|fluid|liquid|paid|(^|_)mid)$")


@dataclass(frozen=True)
class Rows:
    """The rows of one file.

    Attributes:
        name: The file, for messages.
        numbers: Each row's line or position in that file.
        objects: Columns that Arrow should not hold, such as embedded media.
        delimiter: Set if the cells are untyped text from a delimited file.
        folder: Where relative paths start by default.
        cited: The name by which the rows point at the file itself, if it is a shard or a video.
        problems: The rows that could not be read, by position, each with its cause.
        verbatim: Whether the paths are real file names, which must not be tidied.
        written_as: For a Parquet file that avsync wrote, "manifest" or the name of the job.
        may_be_cut: Whether its times may say where its videos were cut from, as in a tar.
    """

    name: str
    table: pa.Table
    numbers: Sequence[int] | Ints
    objects: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    delimiter: str | None = None
    folder: str | None = None
    cited: str | None = None
    problems: Mapping[int, str] = field(default_factory=dict)
    verbatim: bool = False
    may_be_cut: bool = False
    written_as: str | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def columns(self) -> list[str]:
        return [*self.table.column_names, *self.objects]

    @property
    def is_settled(self) -> bool:
        """Whether avsync made the rows from records, so that no other column is to be applied."""
        return ROOT_COLUMN in self.columns or OWN + "history" in self.columns

    def cites_itself(self, column: str) -> bool:
        """Return whether the column points at media that is embedded in this very file."""
        if not (self.cited and self.is_text(column)):
            return False
        return bool(pc.any(pc.starts_with(self.table[column], f"{self.cited}#")).as_py())

    def is_plain(self, column: str) -> bool:
        """Return whether Arrow holds the column's values as they are."""
        return column not in self.objects and not is_json(self.table.field(column))

    def is_text(self, column: str) -> bool:
        """Return whether Arrow holds the column as plain text."""
        return self.is_plain(column) and self.table[column].type in (TEXT, pa.string())

    def values(self, column: str) -> list[Any]:
        if column in self.objects:
            return list(self.objects[column])
        cells: list[Any] = self.table[column].to_pylist()
        if self.is_plain(column):
            return cells
        return [None if cell is None else json.loads(cell) for cell in cells]

    def distinct(self, column: str) -> list[str]:
        """Return the column's different values as text, in order of appearance."""
        if self.is_plain(column) and not pa.types.is_nested(self.table[column].type):
            cells = self.table[column].unique().to_pylist()
        else:
            cells = [cell for cell in self.values(column) if isinstance(cell, str | int)]
        return list(dict.fromkeys(str(cell) for cell in cells if cell is not None))

    def error(self, row: int, problem: str) -> ManifestError:
        return ManifestError(f"row {self.numbers[row]}: {problem}", self.name)

    def refuse_problems(self) -> None:
        if self.problems:
            raise self.error(*min(self.problems.items()))

    @classmethod
    def from_mappings(
        cls, name: str, items: Iterable[Any], numbers: Sequence[int] | None = None
    ) -> Rows:
        items, problems = list(items), {}
        for at, item in enumerate(items):
            if not isinstance(item, dict | Mapping):
                problem = 'is not an object. Write each row like {"video": "a.mp4"}.'
                items[at], problems[at] = {}, f"{reprlib.repr(item)} {problem}"
        fields, arrays, objects = [], [], {}
        for key in dict.fromkeys(chain.from_iterable(items)):
            cells = [item.get(key) for item in items]
            if not set(map(type, cells)) <= {str, int, bool, type(None)}:
                cells = list(map(_simplified, cells))
                for at in np.flatnonzero(list(map(is_too_deep, cells))).tolist():
                    cells[at], problems[at] = None, TOO_DEEP
            if encoded := _encode(cells):
                fields.append(pa.field(_title(key), encoded[0].type, metadata=encoded[1]))
                arrays.append(encoded[0])
            else:
                objects[_title(key)] = cells
        table = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
        return cls(name, table, numbers or range(1, len(items) + 1), objects, problems=problems)


def warn(name: str, problem: str) -> None:
    """Warn about the file `name`, with control characters escaped for the terminal."""
    warnings.warn(printable(f"{redact(name)}: {redact(problem)}"), stacklevel=2)


def stacked(parts: Sequence[Rows], keep_as_text: Set[str]) -> pa.Table:
    """Return the parts' cells in one table. Numeric columns of delimited files become numbers."""
    names = dict.fromkeys(name for part in parts for name in part.table.column_names)
    with ThreadPoolExecutor(thread_count()) as pool:
        found = list(pool.map(lambda name: _column(parts, name, name in keep_as_text), names))
    schema = pa.schema([column for column, _ in found])
    return pa.Table.from_arrays([cells for _, cells in found], schema=schema)


def _column(parts: Sequence[Rows], name: str, as_text: bool) -> tuple[pa.Field, pa.ChunkedArray]:
    def one(part: Rows, *, typed: bool) -> pa.Table:
        if name not in part.columns or (parts[1:] and part.table[name].null_count == len(part)):
            return pa.table({name: pa.nulls(len(part))})
        if typed and part.delimiter:
            comma = part.delimiter != ","
            return pa.table({name: numbers_or_text(part.table[name], decimal_comma=comma)})
        return part.table.select([name])

    is_id = canonical(name).endswith("id") and not _NOT_AN_ID.search(canonical(name))
    # A column is numbers only if it is so in all the files.
    for typed in (False,) if as_text or is_id else (True, False):
        pieces = [one(part, typed=typed) for part in parts]
        filled = [piece.field(0) for piece in pieces if piece.field(0).type != pa.null()]
        if len(set(map(is_json, filled))) <= 1:
            with suppress(pa.ArrowException):
                cells = pa.concat_tables(pieces, promote_options="permissive")[0]
                marks = filled[0].metadata if filled else None
                return pa.field(name, cells.type, metadata=marks), cells
    values = [
        value
        for part in parts
        for value in (part.values(name) if name in part.columns else [None] * len(part))
    ]
    texts = [None if value is None else json.dumps(value, default=str) for value in values]
    return pa.field(name, TEXT, metadata=_JSON), pa.chunked_array([texts], TEXT)


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = {id(item): item for item in level if isinstance(item, dict | list)}.values()
        if not nests:
            return False
        level = [x for nest in nests for x in (nest.values() if isinstance(nest, dict) else nest)]
    return True


def _title(key: Any) -> str:
    return str(key).encode(errors="backslashreplace").decode()


def is_json(column: pa.Field) -> bool:
    return bool(column.metadata == _JSON)


def _simplified(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict) and value.keys() == {"bytes", "path"} and value["bytes"] is None:
        value = value["path"]  # Hugging Face's media struct
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, InShard):
        return value.locator  # a place in a shard is written as text, and read back from it
    if isinstance(value, str):
        return str.__str__(value)  # without the options that a URL carries
    return None if isinstance(value, float) and value != value else value


def _encode(cells: list[Any]) -> tuple[pa.Array, dict[bytes, bytes] | None] | None:
    kinds = {type(cell) for cell in cells} - {type(None)} or {str}
    kinds = {float} if kinds == {int, float} else kinds
    if len(kinds) == 1 and (kind := _PLAIN.get(next(iter(kinds)))):
        try:
            return pa.array(cells, kind), None
        except (OverflowError, UnicodeError, pa.ArrowException):
            pass
    try:
        texts = [None if cell is None else json.dumps(cell) for cell in cells]
    except (TypeError, ValueError, RecursionError):
        return None
    return pa.array(texts, TEXT), _JSON
