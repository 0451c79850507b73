"""`Manifest`: records held in Arrow, so that forked workers share one copy."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avsync.corpus import places
from avsync.corpus.manifests import cells as parsing
from avsync.corpus.manifests import columns
from avsync.corpus.manifests.columns import OWN, ROOT_COLUMN, TRACK
from avsync.corpus.manifests.rows import is_json
from avsync.corpus.shards import embedded
from avsync.errors import InvalidRecordError, ManifestError
from avsync.fields import checked, whole
from avsync.record import Record, Reference, Source
from avsync.timeline.exact import Flags, Ints

_HASHED_AT_ONCE = 100_000


@dataclass(frozen=True)
class Contents:
    """What every slice and subset of one manifest shares.

    Attributes:
        cells, objects: The user's columns.
        chosen: The column or template of each field.
        fields: The fields, parsed. A source that is in `objects` is not here.
    """

    name: str
    cells: pa.Table
    objects: Mapping[str, Sequence[Any]]
    chosen: Mapping[str, str]
    fields: Mapping[str, pa.ChunkedArray]
    roots: tuple[str, ...]


class Manifest(Sequence[Record]):
    """A sequence of `Record`. Slices, `filter` and `sample` give manifests in the same memory."""

    def __init__(self, contents: Contents, rows: Ints) -> None:
        self._contents, self._rows = contents, rows
        self._stand_ins = columns.stand_ins(contents.chosen["video"], self.columns)
        used = {*contents.chosen.values(), *self._stand_ins, ROOT_COLUMN}
        self._extra = [name for name in self.columns if name not in used]

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Manifest({self._contents.name!r}, {len(self):,} records)"

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> Manifest: ...
    def __getitem__(self, index: Any) -> Record | Manifest:
        if isinstance(index, slice) or np.ndim(index):
            return Manifest(self._contents, self._rows[index])
        return self._record(int(self._rows[index]))

    def __iter__(self) -> Iterator[Record]:
        return map(self._record, map(int, self._rows))

    @property
    def columns(self) -> list[str]:
        """The names of the user's columns."""
        return [*self._contents.cells.column_names, *self._contents.objects]

    def row(self, index: int) -> dict[str, Any]:
        """The cells of one row, as the user wrote them."""
        return {name: self._cell(name, int(self._rows[index])) for name in self.columns}

    def filter(self, keep: Callable[[Record], bool] | Any) -> Manifest:
        """Keep by a function of the record, or by a `pyarrow.compute` expression on columns."""
        if callable(keep):
            return self[np.fromiter(map(keep, self), bool, len(self))]
        position = OWN + "position"
        table = self._contents.cells.take(self._rows).append_column(
            position, [np.arange(len(self))]
        )
        try:
            return self[np.sort(table.filter(keep)[position].to_numpy())]
        except pa.ArrowException as error:
            problem = str(error).splitlines()[0]
            raise ManifestError(f"the filter fails ({problem}).", self._contents.name) from None

    def sample(self, count: int, seed: int = 0) -> Manifest:
        """`count` records at random, or all if there are fewer, in their own order."""
        count = min(checked("count", count, whole(0)), len(self))
        return self[np.sort(np.random.default_rng(seed).choice(len(self), count, replace=False))]

    def to_arrow(self) -> pa.Table:
        """The user's columns, and whatever `read_manifest` needs to give these records again."""
        contents = self._contents
        if any(columns.is_source(f) and c in contents.objects for f, c in contents.chosen.items()):
            raise ManifestError(
                "its media is held in memory, so a manifest file cannot point to it. "
                "Write the rows to Parquet, and read that.",
                contents.name,
            )
        table, present = contents.cells, contents.cells.column_names
        for field in dict.fromkeys([*columns.NAMES, *contents.chosen]):
            chosen = [contents.chosen[field]] if field in contents.chosen else []
            # Decimal commas and clock times would not mean the same in every format.
            retyped = chosen and field in ("start", "end", "audio_offset")
            if retyped and chosen[0] in present and chosen == columns.candidates(field, present):
                table = with_column(table, chosen[0], contents.fields[field])
            elif chosen != columns.candidates(field, present):
                table = with_column(table, OWN + field, self._written(field))
        table = table.take(self._rows)
        roots = contents.roots or (places.absolute("."),)
        root = roots[0] if len(roots) == 1 else json.dumps(roots)
        return with_column(table, ROOT_COLUMN, pa.repeat(root, len(self)))

    def _written(self, field: str) -> Any:
        values = self._contents.fields.get(field)
        if values is None:
            return pa.nulls(self._contents.cells.num_rows, pa.string())
        if field != "references":
            return values
        lists = (json.loads(text or "[]") for text in values.to_pylist())
        return pa.array([json.dumps([{"type": t, "path": p} for t, p in one]) for one in lists])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the records in order. Moving the files to another root keeps it."""
        digest = hashlib.sha256(str(len(self)).encode())
        for field, values in sorted(self._contents.fields.items()):
            for at in range(
                0, len(self) if values.null_count < len(values) else 0, _HASHED_AT_ONCE
            ):
                chunk = values.take(self._rows[at : at + _HASHED_AT_ONCE]).to_pylist()
                digest.update(json.dumps([field, chunk]).encode())
        if "video" not in self._contents.fields:
            digest.update(self._rows.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def _numbers(self, *names: str) -> NDArray[np.float64]:
        """The first of these fields or numeric columns that exists; NaN where it has no value."""
        contents = self._contents
        for name in names:
            found = columns.find([OWN + name], self.columns) or columns.find([name], self.columns)
            values = contents.fields.get(name)
            if name not in columns.NAMES and found and found[0] not in contents.objects:
                values = contents.cells[found[0]]
            if values is not None and pa.types.is_primitive(values.type):
                return np.asarray(values.to_numpy(), np.float64)[self._rows]
        return np.full(len(self), np.nan)

    def _crops(self) -> NDArray[np.float64]:
        """[records, 4]"""
        crops = self._contents.fields.get("crop")
        if crops is None:
            return np.broadcast_to([0.0, 0.0, 1.0, 1.0], (len(self), 4))
        return np.array(
            [crop or [0, 0, 1, 1] for crop in crops.take(self._rows).to_pylist()], float
        )

    def _blocks(self) -> Ints | None:
        """For videos embedded in Parquet, a number shared by those that are fetched together."""
        videos = self._contents.fields.get("video")
        return None if videos is None else embedded.blocks(videos.take(self._rows), self._located)

    def _filled(self, column: str) -> Flags:
        """Which rows have a value in `column`. No media is read."""
        contents = self._contents
        if column in contents.objects:
            return embedded.filled(contents.objects[column])[self._rows]
        if column not in self.columns:
            return np.zeros(len(self), bool)
        return np.asarray(contents.cells[column].is_valid())[self._rows]

    def _text(self, index: int, column: str) -> str:
        try:
            return parsing.text(self._cell(column, int(self._rows[index])))
        except ValueError as problem:
            raise InvalidRecordError(f"in {column!r}, {problem}.", self[index].name) from None

    def _media(self, index: int, column: str) -> Source:
        row = int(self._rows[index])
        if (source := self._source(self._cell(column, row), column, row)) is None:
            raise InvalidRecordError(f"its {column!r} is empty. Fill it in.", self[index].name)
        return source

    def _main_column(self, index: int) -> str:
        """The column that a record's video is from."""
        chosen, row = self._contents.chosen["video"], int(self._rows[index])
        tried = [chosen, *self._stand_ins] if self._stand_ins else []
        return next((name for name in tried if self._cell(name, row) is not None), chosen)

    def _cell(self, column: str, row: int) -> Any:
        cells = self._contents.cells
        if column in self._contents.objects:
            return self._contents.objects[column][row]
        value = cells[column][row].as_py()
        return json.loads(value) if value is not None and is_json(cells.field(column)) else value

    def _record(self, row: int) -> Record:
        contents = self._contents
        values = {field: array[row].as_py() for field, array in contents.fields.items()}
        if values.get("id") is None:
            values["id"] = values.get("video") or str(row)
        for field, column in contents.chosen.items():
            if columns.is_source(field):
                cell = values[field] if field in values else self._cell(column, row)
                values[field] = self._source(cell, column, row)
        for column in self._stand_ins:
            values["video"] = values["video"] or self._source(self._cell(column, row), column, row)
        if stream := values.get("audio_stream"):
            values["audio_stream"] = int(stream) if stream.isdecimal() else stream
        listed = json.loads(values.pop("references", None) or "[]")
        extra = {name: self._cell(name, row) for name in self._extra}
        return Record(
            tracks={f.removeprefix(TRACK): values.pop(f) for f in list(values) if TRACK in f},
            references=[Reference(kind, self._located(path)) for kind, path in listed],
            extra={name: value for name, value in extra.items() if value is not None},
            **values,
        )

    def _source(self, cell: Any, column: str, row: int) -> Source | None:
        cell = embedded.from_cell(cell, f"{self._contents.name}, row {row + 1}, {column}")
        return self._located(cell) if isinstance(cell, str) else cell

    def _located(self, text: str) -> Source:
        file, source_in = embedded.split_locator(text)
        if self._contents.roots and places.is_relative(file):
            tries = [places.join(root, file) for root in self._contents.roots]
            file = next(filter(places.exists, tries), tries[0]) if tries[1:] else tries[0]
        return source_in(file)


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    """`table` with a column added or replaced."""
    values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)
