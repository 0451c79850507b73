"""Hold out a share of a manifest in whole groups, such as uploads or speakers."""

from __future__ import annotations

import hashlib
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.arrays import Flags, Ints
from avsync.errors import ManifestError, SpecError
from avsync.fields import checked, number, whole
from avsync.manifests import columns
from avsync.manifests.contents import Selection
from avsync.manifests.shards.embedded import unsigned, unstamped
from avsync.storage import places
from avsync.storage.tables import TEXT, take_cells

_UPLOAD = "source_id"  # `curate` writes it, and a pack of its segments keeps it


def held_out(selection: Selection, share: float, by: str | pa.Array | None, seed: int) -> Flags:
    """Return which rows are held out. `by` is a column's name, or each row's group."""
    share, seed = checked("share", share, number(0, 1)), checked("seed", seed, whole(0))
    if share in (0, 1):
        raise SpecError(f"A share of {share} leaves one side empty. Give one such as 0.1.")
    names, group_of = _uploads(selection) if by is None else _groups(selection, by)
    if len(names) < 2:
        raise ManifestError(
            "its records are all of one group, so none can be held out. Choose another `by`.",
            selection.contents.name,
        )
    # Ordered by a hash, so that adding records moves few groups to the other side.
    hashes = (hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest() for name in names)
    order = np.argsort(np.frombuffer(b"".join(hashes), ">u8"), kind="stable")
    sizes = np.bincount(group_of)
    wanted, is_held = share * len(group_of), np.zeros(len(names), bool)
    count = 0
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        if count + size / 2 < wanted:  # taking it comes nearer to the share
            is_held[group], count = True, count + size
    if is_held.all() or not is_held.any():  # each side gets at least the smallest group
        is_held[order[sizes[order].argmin()]] ^= True
    return is_held[group_of]


def _numbered(keys: pa.ChunkedArray | pa.Array) -> tuple[list[str], Ints]:
    """Return the different keys, and which of them each row has."""
    distinct = keys.unique()
    return list(map(str, distinct.to_pylist())), np.asarray(pc.index_in(keys, distinct), np.int64)


def _groups(selection: Selection, by: str | pa.Array) -> tuple[list[str], Ints]:
    contents, keys = selection.contents, by
    if isinstance(by, str):
        if by == "video" or columns.find([by], [contents.chosen.get("video", "")]):
            return _files(selection)
        if by in contents.fields:
            keys = selection.field(by)
        else:
            column = columns.one_column(by, contents.cells.column_names, contents.name)
            keys = take_cells(contents.cells[column], selection.rows)
    assert not isinstance(keys, str)
    if keys.null_count:
        raise ManifestError(
            f"{keys.null_count:,} records have no value to split by, the first of them record "
            f"{pc.index(keys.is_null(), True)}. Fill it in, or filter them out first.",
            contents.name,
        )
    if pa.types.is_nested(keys.type):
        keys = pa.array(map(str, keys.to_pylist()), TEXT)
    return _numbered(keys)


def _files(selection: Selection) -> tuple[list[str], Ints]:
    """Group the rows by their video's file. A group's name does not depend on the root."""
    contents = selection.contents
    if "video" in contents.fields:
        paths = unstamped(selection.field("video")).to_pylist()
    else:
        paths = [None] * len(selection.rows)
    numbers: dict[str | int, int] = {}
    names, group_of = list[str](), list[int]()
    origins = contents.origin_of[selection.rows].tolist()
    for row, origin, path in zip(selection.rows.tolist(), origins, paths, strict=True):
        key: str | int = row
        if path:
            roots, path = contents.origins[origin].roots, unsigned(path)
            full = places.join(roots[0], path) if roots and places.is_relative(path) else path
            key = os.path.normpath(full)
        if key not in numbers:
            numbers[key] = len(names)
            names.append(path or str(row))
        group_of.append(numbers[key])
    return names, np.array(group_of, np.int64)


def _uploads(selection: Selection) -> tuple[list[str], Ints]:
    """Group the rows that share a file or a `source_id`, directly or through other rows."""
    names, file_of = _files(selection)
    if _UPLOAD not in selection.contents.cells.column_names or not names:
        return names, file_of
    ids = take_cells(selection.contents.cells[_UPLOAD], selection.rows)
    has_id = np.asarray(ids.is_valid())
    files, upload_of = file_of[has_id], _numbered(ids.drop_null())[1]
    # Each file takes the first name among the files that it is linked to, until none changes.
    order = np.argsort(np.array(names, object), kind="stable")
    label = np.argsort(order)
    while True:
        of_upload = np.full(len(files), len(names))
        np.minimum.at(of_upload, upload_of, label[files])
        if (label[files] == of_upload[upload_of]).all():
            break
        np.minimum.at(label, files, of_upload[upload_of])
    labels, group_of = np.unique(label[file_of], return_inverse=True)
    return [names[file] for file in order[labels]], group_of
