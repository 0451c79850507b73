"""A manifest's cells as they were written, before any of them is given a meaning."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from avsync.errors import ManifestError
from avsync.record import InShard
from avsync.storage.tables import TEXT
from avsync.timeline.exact import Ints

_JSON = {b"avsync": b"json"}  # marks a column whose cells are stored as JSON text
_PLAIN = {str: TEXT, bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


@dataclass(frozen=True)
class Rows:
    """
    Attributes:
        name: The file, for messages.
        numbers: Each row's line or position in that file.
        objects: Columns that Arrow should not hold, such as embedded media.
        delimiter: Set if the cells are untyped text from a delimited file.
    """

    name: str
    table: pa.Table
    numbers: Sequence[int] | Ints
    objects: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    delimiter: str | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def columns(self) -> list[str]:
        return [*self.table.column_names, *self.objects]

    def is_plain(self, column: str) -> bool:
        """Whether Arrow holds the column's values as they are."""
        return column not in self.objects and not is_json(self.table.field(column))

    def values(self, column: str) -> list[Any]:
        if column in self.objects:
            return list(self.objects[column])
        cells: list[Any] = self.table[column].to_pylist()
        if self.is_plain(column):
            return cells
        return [None if cell is None else json.loads(cell) for cell in cells]

    def distinct(self, column: str) -> list[str]:
        """The column's different values as text, in order of appearance."""
        if self.is_plain(column) and not pa.types.is_nested(self.table[column].type):
            cells = self.table[column].unique().to_pylist()
        else:
            cells = [cell for cell in self.values(column) if isinstance(cell, str | int)]
        return list(dict.fromkeys(str(cell) for cell in cells if cell is not None))

    def error(self, row: int, problem: str) -> ManifestError:
        return ManifestError(f"row {self.numbers[row]}: {problem}", self.name)

    @classmethod
    def from_mappings(
        cls, name: str, items: Iterable[Any], numbers: Sequence[int] | None = None
    ) -> Rows:
        items = list(items)
        numbers = numbers or range(1, len(items) + 1)
        for number, item in zip(numbers, items, strict=True):
            if not isinstance(item, Mapping):
                problem = 'is not an object. Write each row like {"video": "a.mp4"}.'
                raise ManifestError(f"row {number}: {item!r:.60} {problem}", name)
        fields, arrays, objects = [], [], {}
        for key in dict.fromkeys(chain.from_iterable(items)):
            cells = [_simplified(item.get(key)) for item in items]
            if encoded := _encode(cells):
                fields.append(pa.field(str(key), encoded[0].type, metadata=encoded[1]))
                arrays.append(encoded[0])
            else:
                objects[str(key)] = cells
        table = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
        return cls(name, table, numbers, objects)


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
