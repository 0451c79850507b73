"""What lies behind a `Manifest`: its cells, read by the row or by the column."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.arrays import Flags, Ints
from avsync.caching import cached_property
from avsync.errors import InvalidRecordError
from avsync.fields import FrozenMap
from avsync.manifests import columns
from avsync.manifests.cells import paths
from avsync.manifests.columns import BOOKKEEPING, OWN, TRACK, TRACK_OFFSET
from avsync.manifests.rows import is_json
from avsync.manifests.shards import embedded
from avsync.record import Embedded, Record, Reference, Source
from avsync.storage import places, tables
from avsync.storage.urls import StorageOptions, with_options

# The suffix may be followed by a query, or by a tar member's place.
_STILL_SUFFIX = places.suffix_pattern(places.IMAGE_SUFFIXES)
_NAMES_A_STILL = rf"(?i){_STILL_SUFFIX}(\?[^?]*=.*|@\d+\+\d+(~\w+)?)?$"


@dataclass(frozen=True)
class BadRow(Embedded):
    """The video of a row that could not be read. The row keeps its place, and fails to load."""

    name: str
    problem: str

    def __str__(self) -> str:
        return self.name

    def fetch(self) -> NoReturn:
        raise InvalidRecordError(self.problem, self.name)


@dataclass(frozen=True)
class Origin:
    """What the rows of one file and one root have in common.

    Attributes:
        roots: Where relative paths start, in the order in which they are tried.
        chosen: The column or template of each field.
        also_extra: Chosen columns that `Record.extra` has as well.
    """

    roots: tuple[str, ...]
    chosen: FrozenMap[str]
    also_extra: frozenset[str]


@dataclass(frozen=True, eq=False)
class Contents:
    """What every slice and subset of one manifest shares.

    Attributes:
        cells, objects: The user's columns.
        fields: The fields, parsed. A source that is in `objects` is not here.
        origin_of: Each row's place in `origins`.
        listed: For a folder or a glob, each table or folder of videos, with its number of rows.
        signed: The names of the input's files that hold a password or a signature.
    """

    name: str
    cells: pa.Table
    objects: Mapping[str, Sequence[Any]]
    fields: Mapping[str, pa.ChunkedArray]
    origins: tuple[Origin, ...]
    origin_of: NDArray[np.int32]
    bad_rows: Mapping[int, BadRow]
    listed: tuple[tuple[str, int], ...] = ()
    signed: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)
    storage_options: StorageOptions | None = dataclasses.field(default=None, repr=False)

    @cached_property
    def columns(self) -> list[str]:
        return [*self.cells.column_names, *self.objects]

    @cached_property
    def chosen(self) -> dict[str, str]:
        """The column or template of each field, in the first origin that has the field."""
        return {f: c for origin in reversed(self.origins) for f, c in origin.chosen.items()}

    @cached_property
    def has_untidy_names(self) -> bool:
        """Whether a real file name would be changed if it were read as a manifest's cell."""
        chunks = self.fields["video"].chunks if "video" in self.fields else ()
        return not all(paths(chunk).equals(chunk) for chunk in chunks)

    @cached_property
    def video_columns(self) -> list[list[str]]:
        """For each origin, the columns that are tried for a row's video."""
        firsts = (origin.chosen.get("video") for origin in self.origins)
        return [[one, *columns.stand_ins(one, self.columns)] if one else [] for one in firsts]

    @cached_property
    def _extra_columns(self) -> list[list[str]]:
        used = (
            {*origin.chosen.values(), *videos, *BOOKKEEPING} - origin.also_extra
            for origin, videos in zip(self.origins, self.video_columns, strict=True)
        )
        return [[name for name in self.columns if name not in own] for own in used]

    def cell(self, column: str, row: int) -> Any:
        if column in self.objects:
            return self.objects[column][row]
        value = self.cells[column][row].as_py()
        return (
            json.loads(value) if value is not None and is_json(self.cells.field(column)) else value
        )

    def record(self, row: int) -> Record:
        origin = self.origin_of[row]
        values = {field: array[row].as_py() for field, array in self.fields.items()}
        extra = {name: self.cell(name, row) for name in self._extra_columns[origin]}
        extra = {name: value for name, value in extra.items() if value is not None}
        if row in self.bad_rows:
            return Record(self.bad_rows[row], id=values.get("id") or str(row), extra=extra)
        cell = values.get("video")
        for field, column in self.chosen.items():
            if columns.is_source(field) and field not in values:
                values[field] = self.source(column, row)
            elif columns.is_source(field):
                values[field] = self.located(values[field], row) if values[field] else None
        for column in self.video_columns[origin][1:]:
            values["video"] = values["video"] or self.source(column, row)
        empty = "its video is empty. Fill it in, or remove the row."
        values["video"] = values["video"] or BadRow(f"{self.name}, record {row}", empty)
        if values.get("id") is None:
            values["id"] = embedded.default_id(cell, values["video"]) if cell else str(row)
        if stream := values.get("audio_stream"):
            values["audio_stream"] = int(stream) if stream.isdecimal() else stream
        listed = json.loads(values.pop("references", None) or "[]")
        tracks, offsets = _popped(values, TRACK), _popped(values, TRACK_OFFSET)
        return Record(
            tracks=tracks,
            track_offsets={name: by for name, by in offsets.items() if name in tracks},
            references=[Reference(kind, self.located(path, row)) for kind, path in listed],
            extra=extra,
            **values,
        )

    def main_column(self, row: int) -> str | None:
        """Return the column that a record's video is from."""
        tried = self.video_columns[self.origin_of[row]]
        filled = (name for name in tried if not tried[1:] or self.cell(name, row) is not None)
        return next(filled, tried[0] if tried else None)

    def source(self, column: str, row: int) -> Source | None:
        cell = embedded.from_cell(self.cell(column, row), f"{self.name}, row {row + 1}, {column}")
        return self.located(cell, row) if isinstance(cell, str) else cell

    def located(self, text: str, row: int) -> Source:
        """Return the source that a cell of this row names."""
        file, source_in = embedded.split_locator(text)
        roots = self.origins[self.origin_of[row]].roots
        if roots and places.is_relative(file):
            tries = [places.join(root, file) for root in roots]
            found = tries[1:] and places.first_existing(with_options(tries, self.storage_options))
            file = found or tries[0]
        return source_in(with_options(file, self.storage_options))


def _popped(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Remove the fields that begin with `prefix`, and return those that have a value."""
    found = {f.removeprefix(prefix): values.pop(f) for f in list(values) if f.startswith(prefix)}
    return {name: value for name, value in found.items() if value}


@dataclass(frozen=True, eq=False)
class Selection:
    """Some `rows` of the `contents`, read by the column without making records."""

    contents: Contents
    rows: Ints

    def field(self, name: str) -> pa.ChunkedArray:
        return tables.take_cells(self.contents.fields[name], self.rows)

    def numbers(self, *names: str) -> NDArray[np.float64]:
        """Return the first of these fields or numeric columns that exists, with NaN for gaps."""
        contents, present = self.contents, self.contents.columns
        for name in names:
            found = columns.find([OWN + name], present) or columns.find([name], present)
            values = contents.fields.get(name)
            if name not in columns.NAMES and found and found[0] not in contents.objects:
                values = contents.cells[found[0]]
            if values is not None and pa.types.is_primitive(values.type):
                return np.asarray(tables.take_cells(values, self.rows).to_numpy(), np.float64)
        return np.full(len(self.rows), np.nan)

    def stills(self) -> Flags:
        """Return which records are stills, going by their column or their file's suffix."""
        contents = self.contents
        tried = {name for names in contents.video_columns for name in names}
        stills = np.zeros(len(self.rows), bool)
        for name in filter(columns.holds_stills, contents.columns):
            if name in tried or (OWN + "video" in tried and name in columns.STILL_NAMES):
                stills |= self.filled(name)
        videos = {*tried, *columns.find(columns.NAMES["video"], contents.columns)} - {OWN + "video"}
        for name in videos:
            if stills.any() and not columns.holds_stills(name):
                stills &= ~self.filled(name)
        if "video" in contents.fields:
            named = pc.match_substring_regex(self.field("video"), _NAMES_A_STILL)
            stills |= np.asarray(named.fill_null(False))
        return stills

    def blocks(self) -> Ints | None:
        """Return a number for each record, shared by Parquet cells that are fetched together."""
        videos = self.contents.fields.get("video")
        if videos is None or not embedded.has_locators(videos):
            return None
        # Shards of one name under different roots are different files.
        all_roots = [origin.roots for origin in self.contents.origins]
        firsts: dict[tuple[str, ...], int] = {}
        same_roots = np.array([firsts.setdefault(roots, at) for at, roots in enumerate(all_roots)])
        groups, numbers = same_roots[self.contents.origin_of[self.rows]], None
        for group in np.unique(groups):
            own = np.flatnonzero(groups == group)
            locate = partial(self.contents.located, row=self.rows[own[0]])
            found = embedded.blocks(tables.take_cells(videos, self.rows[own]), locate)
            if found is not None and len(own) == len(self.rows):
                return found
            if found is not None:
                numbers = np.arange(len(self.rows)) if numbers is None else numbers
                _, first, block = np.unique(found, return_index=True, return_inverse=True)
                numbers[own] = own[first][block]
        return numbers

    def filled(self, column: str) -> Flags:
        """Return which rows have a value in `column`."""
        if column in self.contents.objects:
            return embedded.filled(self.contents.objects[column])[self.rows]
        if column not in self.contents.columns:
            return np.zeros(len(self.rows), bool)
        return np.asarray(self.contents.cells[column].is_valid())[self.rows]
