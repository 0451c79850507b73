"""`Manifest`: records held in Arrow, so that workers share one copy."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.errors import ManifestError
from avsync.fields import checked, whole
from avsync.manifests import columns, identity, sharing
from avsync.manifests.columns import OWN, ROOT_COLUMN
from avsync.manifests.contents import Contents, Selection
from avsync.manifests.fields import TIMES
from avsync.record import Record
from avsync.redaction import redact
from avsync.storage import places, tables
from avsync.storage.tables import with_column

_SHOWN_ROWS = 5
_PICKLED = ("name", "objects", "origins", "bad_rows", "storage_options")


class Manifest(Sequence[Record]):
    """A sequence of `Record`. Slices, `filter` and `sample` give manifests in the same memory."""

    def __init__(self, contents: Contents, rows: Ints) -> None:
        self._contents, self._rows = contents, rows
        self.selection = Selection(contents, rows)  # for avsync's own use, and free to change

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Manifest({self._contents.name!r}, {len(self):,} records)"

    def _repr_html_(self) -> str:
        """For Jupyter: the fields with their columns, and the first rows. No file is opened."""
        import jinja2  # a training run never needs it

        contents, first = self._contents, self[:_SHOWN_ROWS].selection
        fields = {field: first.field(field).to_pylist() for field in contents.fields}
        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
        return pages.get_template("manifest.html").render(
            manifest=self,
            chosen=contents.chosen,
            fields=fields,
            shown=len(first.rows),
            redact=redact,
        )

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> Manifest: ...
    def __getitem__(self, index: Any) -> Record | Manifest:
        if isinstance(index, slice) or np.ndim(index):
            return Manifest(self._contents, self._rows[index])
        return self._contents.record(int(self._rows[index]))

    def __iter__(self) -> Iterator[Record]:
        return map(self._contents.record, map(int, self._rows))

    def __reduce__(self) -> tuple[Any, ...]:
        contents = self._contents
        if not sharing.starting_a_worker():
            return Manifest, (contents, self._rows)
        # Only the parent compares fingerprints, so workers do without `earlier`.
        small = {name: getattr(contents, name) for name in _PICKLED}
        return _with_shared, (small, self._shared)

    @cached_property
    def _shared(self) -> sharing.Shared:
        large = {name: getattr(self._contents, name) for name in ("cells", "fields", "origin_of")}
        return sharing.Shared((large, self._rows))

    @property
    def name(self) -> str:
        """The file, folder or glob that it was read from, as messages give it."""
        return self._contents.name

    @property
    def columns(self) -> list[str]:
        """The names of the user's columns."""
        return list(self._contents.columns)

    def row(self, index: int) -> dict[str, Any]:
        """The cells of one row, as the user wrote them."""
        return {name: self._contents.cell(name, int(self._rows[index])) for name in self.columns}

    def filter(self, keep: Callable[[Record], bool] | Any) -> Manifest:
        """Keep by a function of the record, or by a `pyarrow.compute` expression on columns."""
        if callable(keep):
            return self[np.fromiter(map(keep, self), bool, len(self))]
        position = OWN + "position"
        cells = tables.take(self._contents.cells, self._rows)
        written = timed = cells.append_column(position, [np.arange(len(self))])
        for field in TIMES:
            if (column := self._contents.chosen.get(field, "")) and column in cells.column_names:
                timed = with_column(timed, column, self.selection.field(field))
        try:
            with suppress(pa.ArrowException):  # times compare as seconds, or else as written
                return self[np.sort(timed.filter(keep)[position].to_numpy())]
            return self[np.sort(written.filter(keep)[position].to_numpy())]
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
        table = tables.take(contents.cells, self._rows)
        present = [*contents.cells.column_names, ROOT_COLUMN]
        for field in dict.fromkeys([*columns.NAMES, *contents.fields]):
            found = columns.candidates(field, present)
            chosen = {origin.chosen.get(field) for origin in contents.origins}
            is_found = not found[1:] and chosen - {None} == set(found)
            if not is_found or (field == "video" and contents.has_untidy_names):
                table = with_column(table, OWN + field, self._written(field))
            elif found and field in TIMES:
                # Decimal commas and clock times would not mean the same in every format.
                table = with_column(table, found[0], self._written(field))
        all_roots = (origin.roots or (places.absolute("."),) for origin in contents.origins)
        written = [roots[0] if len(roots) == 1 else json.dumps(roots) for roots in all_roots]
        roots = pa.array(list(map(str.__str__, written))).take(contents.origin_of[self._rows])
        return with_column(table, ROOT_COLUMN, roots)

    def _written(self, field: str) -> Any:
        if field not in self._contents.fields:
            return pa.nulls(len(self), pa.string())
        if field != "references":
            return self.selection.field(field)
        lists = (json.loads(text or "[]") for text in self.selection.field(field).to_pylist())
        texts = [json.dumps([{"type": t, "path": p} for t, p in one]) for one in lists]
        return pa.array(texts, pa.string())

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the records in order. Moving the files to another root keeps it."""
        return identity.fingerprint(self._contents, self._rows)


def _with_shared(small: dict[str, Any], shared: Any) -> Manifest:
    large, rows = shared
    return Manifest(Contents(**small, **large), rows)
