"""`Manifest`: records held in Arrow, so that workers share one copy."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.errors import InvalidRecordError, ManifestError
from avsync.fields import checked, whole
from avsync.manifests import cells as parsing
from avsync.manifests import columns, sharing
from avsync.manifests.columns import OWN, ROOT_COLUMN, TRACK
from avsync.manifests.rows import is_json
from avsync.manifests.shards import embedded
from avsync.record import Record, Reference, Source
from avsync.storage import places, tables
from avsync.storage.tables import with_column
from avsync.timeline.exact import Flags, Ints

_HASHED_AT_ONCE = 100_000  # rows; saved states hold fingerprints, so this cannot change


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

    def __reduce__(self) -> tuple[Any, ...]:
        contents = self._contents
        if not sharing.starting_a_worker():
            return Manifest, (contents, self._rows)
        small = contents.name, contents.objects, contents.chosen, contents.roots
        return _with_shared, (*small, self._shared)

    @cached_property
    def _shared(self) -> sharing.Shared:
        return sharing.Shared((self._contents.cells, self._contents.fields, self._rows))

    @property
    def name(self) -> str:
        """The file, folder or glob that it was read from, as messages give it."""
        return self._contents.name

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
        cells = tables.take(self._contents.cells, self._rows)
        table = cells.append_column(position, [np.arange(len(self))])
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
        table, present = tables.take(contents.cells, self._rows), contents.cells.column_names
        for field in dict.fromkeys([*columns.NAMES, *contents.chosen]):
            chosen = [contents.chosen[field]] if field in contents.chosen else []
            # Decimal commas and clock times would not mean the same in every format.
            retyped = chosen and field in ("start", "end", "audio_offset")
            if retyped and chosen[0] in present and chosen == columns.candidates(field, present):
                table = with_column(table, chosen[0], self._field(field))
            elif chosen != columns.candidates(field, present):
                table = with_column(table, OWN + field, self._written(field))
        roots = contents.roots or (places.absolute("."),)
        root = roots[0] if len(roots) == 1 else json.dumps(roots)
        return with_column(table, ROOT_COLUMN, pa.repeat(root, len(self)))

    def _written(self, field: str) -> Any:
        if not self._has(field):
            return pa.nulls(len(self), pa.string())
        if field != "references":
            return self._field(field)
        lists = (json.loads(text or "[]") for text in self._field(field).to_pylist())
        texts = [json.dumps([{"type": t, "path": p} for t, p in one]) for one in lists]
        return pa.array(texts, pa.string())

    def _has(self, field: str) -> bool:
        return field in self._contents.fields

    def _field(self, field: str) -> pa.ChunkedArray:
        return self._own(self._contents.fields[field])

    def _own(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return tables.take(pa.table({"": column}), self._rows)[0]

    def _pieces(self, size: int) -> Iterator[Manifest]:
        """The manifest in slices, for work whose memory must not grow with it."""
        return (self[at : at + size] for at in range(0, len(self), size))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the records in order. Moving the files to another root keeps it."""
        digest = hashlib.sha256(str(len(self)).encode())
        for field, values in sorted(self._contents.fields.items()):
            if values.null_count < len(values):
                digest.update(field.encode())
                for piece in self._pieces(_HASHED_AT_ONCE):
                    for content in _as_bytes(piece._field(field)):
                        digest.update(content)
        if not self._has("video"):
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
                return np.asarray(self._own(values).to_numpy(), np.float64)
        return np.full(len(self), np.nan)

    def _crop_aspects(self) -> NDArray[np.float64]:
        """The factor by which each record's crop changes its width over its height."""
        factors = np.ones(len(self))
        if self._has("crop"):
            crops = self._field("crop")
            left, top, right, bottom = np.asarray(pc.list_flatten(crops)).reshape(-1, 4).T
            factors[np.asarray(crops.is_valid())] = (right - left) / (bottom - top)
        return factors

    def _blocks(self) -> Ints | None:
        """For videos embedded in Parquet, a number shared by those that are fetched together."""
        if not self._has("video") or not embedded.has_locators(self._contents.fields["video"]):
            return None
        return embedded.blocks(self._field("video"), self._located)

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


def _as_bytes(values: pa.ChunkedArray) -> Iterator[Any]:
    """The same bytes for the same values, however Arrow has laid them out."""
    yield np.packbits(values.is_valid())
    present = values.drop_null()
    if values.type == tables.TEXT:
        yield np.asarray(pc.binary_length(present), "<i8")
        yield from (tables.text_bytes(chunk)[0] for chunk in present.chunks)
    else:
        yield np.asarray(pc.list_flatten(present) if values.type.num_fields else present, "<f8")


def _with_shared(name: str, objects: Any, chosen: Any, roots: Any, arrays: Any) -> Manifest:
    cells, fields, rows = arrays
    return Manifest(Contents(name, cells, objects, chosen, fields, roots), rows)
