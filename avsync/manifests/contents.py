"""What lies behind a `Manifest`: its cells, read by the row or by the column."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.manifests import columns
from avsync.manifests.columns import OWN, ROOT_COLUMN, TRACK
from avsync.manifests.rows import is_json
from avsync.manifests.shards import embedded
from avsync.record import Record, Reference, Source
from avsync.storage import places, tables
from avsync.storage.urls import StorageOptions, with_options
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
    storage_options: StorageOptions | None = dataclasses.field(default=None, repr=False)

    @cached_property
    def columns(self) -> list[str]:
        return [*self.cells.column_names, *self.objects]

    @cached_property
    def _stand_ins(self) -> list[str]:
        return columns.stand_ins(self.chosen["video"], self.columns)

    @cached_property
    def _extra(self) -> list[str]:
        used = {*self.chosen.values(), *self._stand_ins, ROOT_COLUMN}
        return [name for name in self.columns if name not in used]

    def cell(self, column: str, row: int) -> Any:
        if column in self.objects:
            return self.objects[column][row]
        value = self.cells[column][row].as_py()
        return (
            json.loads(value) if value is not None and is_json(self.cells.field(column)) else value
        )

    def record(self, row: int) -> Record:
        values = {field: array[row].as_py() for field, array in self.fields.items()}
        cell = values.get("video")
        for field, column in self.chosen.items():
            if columns.is_source(field) and field not in values:
                values[field] = self.source(column, row)
            elif columns.is_source(field):
                values[field] = self.located(values[field]) if values[field] else None
        for column in self._stand_ins:
            values["video"] = values["video"] or self.source(column, row)
        if values.get("id") is None:
            values["id"] = embedded.default_id(cell, values["video"]) if cell else str(row)
        if stream := values.get("audio_stream"):
            values["audio_stream"] = int(stream) if stream.isdecimal() else stream
        listed = json.loads(values.pop("references", None) or "[]")
        extra = {name: self.cell(name, row) for name in self._extra}
        return Record(
            tracks={f.removeprefix(TRACK): values.pop(f) for f in list(values) if TRACK in f},
            references=[Reference(kind, self.located(path)) for kind, path in listed],
            extra={name: value for name, value in extra.items() if value is not None},
            **values,
        )

    def main_column(self, row: int) -> str:
        """The column that a record's video is from."""
        tried = [self.chosen["video"], *self._stand_ins] if self._stand_ins else []
        return next(
            (name for name in tried if self.cell(name, row) is not None), self.chosen["video"]
        )

    def source(self, column: str, row: int) -> Source | None:
        cell = embedded.from_cell(self.cell(column, row), f"{self.name}, row {row + 1}, {column}")
        return self.located(cell) if isinstance(cell, str) else cell

    def located(self, text: str) -> Source:
        file, source_in = embedded.split_locator(text)
        if self.roots and places.is_relative(file):
            tries = [places.join(root, file) for root in self.roots]
            found = tries[1:] and places.first_existing(with_options(tries, self.storage_options))
            file = found or tries[0]
        return source_in(with_options(file, self.storage_options))


@dataclass(frozen=True, eq=False)
class Selection:
    """Some `rows` of the `contents`, read by the column. No record is made, and no media read."""

    contents: Contents
    rows: Ints

    def field(self, name: str) -> pa.ChunkedArray:
        return self._selected(self.contents.fields[name])

    def _selected(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return tables.take(pa.table({"": column}), self.rows)[0]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(len(self.rows)).encode())
        for field, values in sorted(self.contents.fields.items()):
            if values.null_count < len(values):
                digest.update(field.encode())
                for at in range(0, len(self.rows), _HASHED_AT_ONCE):
                    piece = Selection(self.contents, self.rows[at : at + _HASHED_AT_ONCE])
                    cells = piece.field(field)
                    if columns.is_source(field) or field == "id":
                        cells = embedded.unstamped(cells)
                    for content in _as_bytes(cells):
                        digest.update(content)
        if "video" not in self.contents.fields:
            digest.update(self.rows.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def numbers(self, *names: str) -> NDArray[np.float64]:
        """The first of these fields or numeric columns that exists; NaN where it has no value."""
        contents, present = self.contents, self.contents.columns
        for name in names:
            found = columns.find([OWN + name], present) or columns.find([name], present)
            values = contents.fields.get(name)
            if name not in columns.NAMES and found and found[0] not in contents.objects:
                values = contents.cells[found[0]]
            if values is not None and pa.types.is_primitive(values.type):
                return np.asarray(self._selected(values).to_numpy(), np.float64)
        return np.full(len(self.rows), np.nan)

    def crop_aspects(self) -> NDArray[np.float64]:
        """The factor by which each record's crop changes its width over its height."""
        factors = np.ones(len(self.rows))
        if "crop" in self.contents.fields:
            crops = self.field("crop")
            left, top, right, bottom = np.asarray(pc.list_flatten(crops)).reshape(-1, 4).T
            factors[np.asarray(crops.is_valid())] = (right - left) / (bottom - top)
        return factors

    def blocks(self) -> Ints | None:
        """For videos embedded in Parquet, a number shared by those that are fetched together."""
        videos = self.contents.fields.get("video")
        if videos is None or not embedded.has_locators(videos):
            return None
        return embedded.blocks(self.field("video"), self.contents.located)

    def filled(self, column: str) -> Flags:
        """Which rows have a value in `column`."""
        if column in self.contents.objects:
            return embedded.filled(self.contents.objects[column])[self.rows]
        if column not in self.contents.columns:
            return np.zeros(len(self.rows), bool)
        return np.asarray(self.contents.cells[column].is_valid())[self.rows]


def _as_bytes(values: pa.ChunkedArray) -> Iterator[Any]:
    """The same bytes for the same values, however Arrow has laid them out."""
    yield np.packbits(values.is_valid())
    present = values.drop_null()
    if values.type == tables.TEXT:
        yield np.asarray(pc.binary_length(present), "<i8")
        yield from (tables.text_bytes(chunk)[0] for chunk in present.chunks)
    else:
        yield np.asarray(pc.list_flatten(present) if values.type.num_fields else present, "<f8")
