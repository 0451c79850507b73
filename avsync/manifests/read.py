"""`read_manifest`: find the rows, choose the columns, parse the fields."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from avsync.errors import ManifestError, RecordError
from avsync.manifests import columns as naming
from avsync.manifests import finding, folders
from avsync.manifests.formats import layouts
from avsync.manifests.formats.reading import Reading
from avsync.manifests.interpreting import Request, interpret
from avsync.manifests.manifest import Manifest
from avsync.storage import places
from avsync.storage.urls import StorageOptions, checked_options, shared_options, with_options

Place: TypeAlias = str | os.PathLike[str]
ManifestSource: TypeAlias = Place | Iterable[Any]


def read_manifest(
    source: ManifestSource,
    root: Place | Sequence[Place] | None = None,
    *,
    columns: Mapping[str, Any] | None = None,
    layout: str | None = None,
    cut: bool | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions | None = None,
    exclude: Place | Sequence[Place] = (),
) -> Manifest:
    """Read a manifest, or raise a `ManifestError` that names the file, the row and the cause.

    Args:
        source: A CSV, TSV, JSON, JSON Lines, Parquet, tar or text file; a video, folder or glob;
            or a sequence of mappings, records or paths, such as a Hugging Face dataset.
        root: Where relative paths start; several are tried in order. By default, the folder of
            the file that the row is from.
        columns: Field to column name, or to a template such as "{page_dir}/{videoid}.mp4".
            None leaves a field empty. A track is "tracks.NAME". "duration" gives the end as
            a length. A time in another unit is divided, as in "start_frame / fps".
        layout: "openvid", "webvid", "panda70m", "avspeech", "celebvhq", "talkvid", "hdtf",
            "avhubert", "wav2lip", "musubi", "diffsynth", "ltx2" or "videox_fun".
        cut: Whether the files are already cut and cropped, so that the rows' times and boxes
            must not be applied again.
        encoding: A text file's encoding, such as "cp1252" or "gbk". UTF-8, -16 and -32 need none.
        storage_options: Arguments of the fsspec back end, for every URL: the manifest's own,
            the roots' and the rows'.
        exclude: Files and folders to leave out when `source` is a folder or a glob.
    """
    request = Request(
        _as_roots(root), naming.flatten_choices(columns), layouts.canonical(layout), cut
    )
    return _read(source, request, encoding, storage_options, _as_roots(exclude) or ())


def read_preferring(
    source: ManifestSource,
    roots: Sequence[Place],
    usual: Mapping[str, str | None],
    required: Mapping[str, str | None] | None = None,
    *,
    beside: bool = False,
    layout: str | None = None,
) -> Manifest:
    """Read rows of whole files for a caller that has column names of its own.

    A row that cannot be read keeps its place, and fails when it is loaded.

    Args:
        usual, required: Field to column. A usual one counts only if the rows have it.
        beside: Whether the manifest's folder is tried after `roots`.
    """
    request = Request(_as_roots(roots), required or {}, layout, True, usual, beside, tolerant=True)
    return _read(source, request, None, None)


def _as_roots(root: Place | Sequence[Place] | None) -> tuple[str, ...] | None:
    if root is None:
        return None
    listed = [root] if isinstance(root, str | os.PathLike) else root
    return tuple(map(places.absolute, listed)) if root else ()


def _read(
    source: ManifestSource,
    request: Request,
    encoding: str | None,
    options: StorageOptions | None,
    exclude: Sequence[str] = (),
) -> Manifest:
    source = list(source) if isinstance(source, Iterator) else source
    options = checked_options(options)
    if options is None:  # records that came from another manifest bring theirs
        listed = source[:1] if isinstance(source, Manifest) else source
        options = shared_options(
            listed if isinstance(listed, Manifest | list | tuple) else [listed]
        )
    layout, from_layout = layouts.layout_choices(request.layout, request.cut)
    names = naming.header_names({**from_layout, **request.usual, **request.columns})
    reading = Reading(names, layout, encoding, request.columns, request.tolerant)
    try:
        found = finding.find_rows(with_options(source, options), reading, exclude)
    except RecordError as error:
        raise ManifestError(error.message, error.source) from error
    # One of many files may well be empty, such as a clean manifest whose records all failed.
    if not (files := [rows for rows in found.parts if len(rows)]):
        raise ManifestError("it lists no records. Check the path and the file.", found.name)
    contents = interpret(found.name, files, found.folder, replace(request, storage_options=options))
    contents = replace(contents, listed=found.listed, storage_options=options)
    return Manifest(contents, np.arange(len(contents.origin_of)))


def as_manifest(
    source: ManifestSource,
    storage_options: StorageOptions | None = None,
    *,
    exclude: Place | Sequence[Place] = (),
) -> Manifest:
    """Return `source` as a manifest, without what a folder or a glob found in `exclude`."""
    if not isinstance(source, Manifest):
        return read_manifest(source, storage_options=storage_options, exclude=exclude)
    contents, rows = source.selection.contents, source.selection.rows
    if options := checked_options(storage_options):
        source = Manifest(replace(contents, storage_options=options), rows)
    if exclude and contents.listed:
        files, counts = zip(*contents.listed, strict=True)
        excluded = list(map(folders.exclusion(_as_roots(exclude) or ()), files))
        source = source[~np.repeat(excluded, counts)[rows]]
    return source
