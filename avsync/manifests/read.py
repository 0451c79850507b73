"""`read_manifest`: find the rows, choose the columns, parse the fields."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from avsync.errors import ManifestError, RecordError
from avsync.fields import FrozenMap
from avsync.manifests import columns as naming
from avsync.manifests import finding, layouts
from avsync.manifests.contents import Contents
from avsync.manifests.fields import parse_fields, with_numbers
from avsync.manifests.manifest import Manifest
from avsync.manifests.rows import Rows
from avsync.manifests.shards import embedded
from avsync.redaction import redact
from avsync.storage import places
from avsync.storage.urls import StorageOptions, checked_options, shared_options, with_options

Place: TypeAlias = str | os.PathLike[str]
ManifestSource: TypeAlias = Place | Iterable[Any]

_NONE: FrozenMap[str | None] = FrozenMap()


def read_manifest(
    source: ManifestSource,
    root: Place | Sequence[Place] | None = None,
    *,
    columns: Mapping[str, Any] | None = None,
    layout: str | None = None,
    cut: bool | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Manifest:
    """Read a manifest, or raise a `ManifestError` that names the file, the row and the cause.

    Args:
        source: A CSV, TSV, JSON, JSON Lines, Parquet, tar or text file; a video, folder or glob;
            or a sequence of mappings, records or paths, such as a Hugging Face dataset.
        root: Where relative paths start; several are tried in order. By default, the folder of
            the manifest.
        columns: Field to column name, or to a template such as "{page_dir}/{videoid}.mp4".
            None leaves a field empty. A track is "tracks.NAME".
        layout: "openvid", "webvid", "panda70m", "avspeech", "celebvhq" or "talkvid".
        cut: Whether the files are already cut and cropped, so that the rows' times and boxes
            must not be applied again.
        encoding: A text file's encoding, such as "gbk". Any UTF and Windows-1252 need none.
        storage_options: Arguments of the fsspec back end, for every URL: the manifest's own,
            the roots' and the rows'.
    """
    choices = naming.flatten_choices(columns)
    return _read(source, root, choices, layout, cut, encoding=encoding, options=storage_options)


def read_preferring(
    source: ManifestSource,
    roots: Sequence[Place],
    usual: Mapping[str, str | None],
    required: Mapping[str, str | None] | None = None,
    *,
    beside: bool = False,
) -> Manifest:
    """Read rows of whole files for a caller that has column names of its own.

    Args:
        usual, required: Field to column. A usual one counts only if the rows have it.
        beside: Whether the manifest's folder is tried after `roots`.
    """
    return _read(source, roots, dict(required or {}), None, True, usual, beside)


def _read(
    source: ManifestSource,
    root: Place | Sequence[Place] | None,
    from_user: Mapping[str, str | None],
    layout: str | None,
    cut: bool | None,
    usual: Mapping[str, str | None] = _NONE,
    beside: bool = False,
    encoding: str | None = None,
    options: StorageOptions | None = None,
) -> Manifest:
    source = list(source) if isinstance(source, Iterator) else source
    options = checked_options(options)
    if options is None:  # records that came from another manifest bring theirs
        listed = source[:1] if isinstance(source, Manifest) else source
        options = shared_options(
            listed if isinstance(listed, Manifest | list | tuple) else [listed]
        )
    known, from_layout = layouts.layout_choices(layout, cut)
    try:
        names = naming.header_names({**from_layout, **usual, **from_user})
        rows, folder = finding.find_rows(
            with_options(source, options), names, known.header, encoding, from_user.get("video")
        )
    except RecordError as error:
        raise ManifestError(error.message, error.source) from error
    if not len(rows):
        raise ManifestError("it lists no records. Check the path and the file.", rows.name)
    if layout is None and cut is None and not from_user:
        layouts.refuse_unnamed_layout(rows)
    rows = layouts.expand(known, rows)

    roots = tuple(with_options(_roots(root, rows, folder), options))
    if naming.ROOT_COLUMN in rows.columns:  # avsync wrote it, so its paths and times are meant
        roots = _roots(None, rows, folder) if beside else roots
        from_layout, usual = ({}, {}) if usual else (from_layout, usual)
    found = {field: column for field, column in usual.items() if column in rows.columns}
    choices = {**found, **from_layout, **layouts.files_on_disk(layout, rows, roots), **from_user}
    chosen = naming.resolve(rows.columns, choices, rows.name)
    fields = parse_fields(rows, chosen)
    # A cell of a shard is cited from the shard's own folder, whatever root the other paths have.
    if folder and folder not in roots and (beside or (root and _cites_shards(fields))):
        roots += (folder,)
    in_templates = {name for choice in chosen.values() for name in naming.placeholders(choice)}
    cells = with_numbers(rows, {*chosen.values(), *naming.find(in_templates, rows.columns)})
    contents = Contents(redact(rows.name), cells, rows.objects, chosen, fields, roots, options)
    return Manifest(contents, np.arange(len(rows)))


def as_manifest(source: ManifestSource, storage_options: StorageOptions | None = None) -> Manifest:
    if not isinstance(source, Manifest):
        return read_manifest(source, storage_options=storage_options)
    if options := checked_options(storage_options):
        selection = source.selection
        return Manifest(replace(selection.contents, storage_options=options), selection.rows)
    return source


def _cites_shards(fields: Mapping[str, Any]) -> bool:
    sources = (values for field, values in fields.items() if naming.is_source(field))
    return any(map(embedded.has_locators, sources))


def _roots(root: Place | Sequence[Place] | None, rows: Rows, folder: str | None) -> tuple[str, ...]:
    if root is None and naming.ROOT_COLUMN in rows.columns:
        written = rows.distinct(naming.ROOT_COLUMN)
        # Joined manifests may each have had a root of their own.
        root = [
            r for one in sorted(written) for r in (json.loads(one) if one[:2] == '["' else [one])
        ]
    if not root:
        return () if folder is None else (folder,)
    return tuple(map(places.absolute, [root] if isinstance(root, str | os.PathLike) else root))
