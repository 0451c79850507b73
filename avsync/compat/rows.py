"""Rows as the originals read them, and as their scripts look at them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias, overload

from avsync.errors import ManifestError
from avsync.manifests import Manifest, ManifestSource, as_manifest
from avsync.manifests.read import Place, read_preferring

Row: TypeAlias = dict[str, Any]

# For originals that load pictures alone, and so never look at these cells.
PICTURES_ONLY: Mapping[str, None] = dict.fromkeys(["audio", "references"])


def read_rows(
    source: ManifestSource,
    roots: Sequence[Place | None],
    usual: Mapping[str, str | None],
    required: Mapping[str, str | None] = PICTURES_ONLY,
) -> Manifest:
    """Read rows of whole files. Without a root, relative paths start in the working folder.

    Args:
        usual: The original's column for each field, used where the rows have it.
        required: Columns that the caller named, and None for fields to leave empty.
    """
    if isinstance(source, Manifest):
        return source
    given = [root for root in roots if root]
    return read_preferring(source, given or [os.getcwd()], usual, required, beside=not given)


class RowDicts(Sequence[Row]):
    """A manifest's rows as dicts. They are made on demand, so workers share the manifest."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    def __len__(self) -> int:
        return len(self.manifest)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Row | Self:
        if isinstance(index, slice):
            return type(self)(self.manifest[index])
        return self._row(index)

    def _row(self, index: int) -> Row:
        return self.manifest.row(index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | RowDicts) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self.manifest.name}>"


def with_rows(manifest: Manifest, rows: Iterable[Row]) -> Manifest:
    """Return a script's own `rows` as a manifest with the roots and columns of `manifest`."""
    if isinstance(rows, RowDicts):
        return rows.manifest
    if not (rows := list(rows)):
        return manifest[:0]
    contents = manifest.selection.contents
    roots = {origin.roots for origin in contents.origins}
    if len(roots) > 1:
        raise ManifestError(
            "its rows have different roots, which a list of them would lose. Assign a slice, or "
            "give the dataset a filtered manifest.",
            manifest.name,
        )
    unused = {field: None for field in PICTURES_ONLY if field not in contents.chosen}
    replaced = read_rows(rows, roots.pop(), contents.chosen, unused)
    return as_manifest(replaced, contents.storage_options)
