"""`Manifest`: records held in Arrow, so that workers share one copy."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.errors import ManifestError, SpecError
from avsync.fields import checked, whole
from avsync.manifests import columns, identity, rewriting, sharing, splitting
from avsync.manifests.columns import OWN
from avsync.manifests.contents import Contents, Selection
from avsync.record import Record
from avsync.redaction import redact
from avsync.storage import tables
from avsync.storage.tables import with_column
from avsync.storage.urls import is_url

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
        """Return a table of the first records for Jupyter. No file is opened."""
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
        """Return the cells of one row, as the user wrote them."""
        return {name: self._contents.cell(name, int(self._rows[index])) for name in self.columns}

    def filter(self, keep: Callable[[Record], bool] | Any) -> Manifest:
        """Return the records that pass a function, or a `pyarrow.compute` expression on columns."""
        if callable(keep):
            return self[np.fromiter(map(keep, self), bool, len(self))]
        position = OWN + "position"
        cells = tables.take(self._contents.cells, self._rows)
        written = timed = cells.append_column(position, [np.arange(len(self))])
        for field in filter(columns.is_time, self._contents.fields):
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
        """Return `count` random records, or all if there are fewer, in their own order."""
        count = min(checked("count", count, whole(0)), len(self))
        return self[np.sort(np.random.default_rng(seed).choice(len(self), count, replace=False))]

    def split(
        self, share: float, by: str | Callable[[Record], Any] | None = None, seed: int = 0
    ) -> tuple[Manifest, Manifest]:
        """Return (the rest, about `share` of the records), with no group on both sides.

        Args:
            by: A column, or a function of the record, whose value is the group: a speaker, say.
                By default a group is one upload: the records of one video file or one `source_id`.
            seed: With the same seed, a group stays on its side however the rows are ordered.
        """
        keys = pa.array([_or_none(by(record)) for record in self]) if callable(by) else by
        held_out = splitting.held_out(self.selection, share, keys, seed)
        return self[~held_out], self[held_out]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .parquet, .csv or .jsonl file from which `read_manifest` gives these records.

        The file may be moved afterwards, alone or with its videos. Passwords and signatures of
        the roots are left out. If the rows hold their own, only the file's owner can read it.
        """
        if is_url(os.fspath(path)):
            raise SpecError(f"{path} is a URL. Save the manifest to a local file, and upload that.")
        table = self.to_arrow()
        with rewriting.manifest_writer(Path(path).expanduser()) as write:
            write(table)

    def to_arrow(self) -> pa.Table:
        """Return the user's columns, and those that `read_manifest` needs for the same records.

        A password or signature that was given in a root, or in the input's URL, is left out.
        """
        return rewriting.as_table(self.selection)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the records in order. Moving the files to another root keeps it."""
        return identity.fingerprint(self._contents, self._rows)


def _or_none(key: Any) -> str | None:
    return None if key is None else str(key)


def _with_shared(small: dict[str, Any], shared: Any) -> Manifest:
    large, rows = shared
    return Manifest(Contents(**small, **large), rows)
