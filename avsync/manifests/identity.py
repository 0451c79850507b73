"""Fingerprints, by which a saved state or a feature store knows its manifest."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.arrays import Ints
from avsync.manifests import columns
from avsync.manifests.contents import Contents
from avsync.manifests.shards import embedded
from avsync.manifests.shards.decoded import Decoded
from avsync.record import Embedded
from avsync.storage import tables

_HASHED_AT_ONCE = 100_000  # rows; saved states hold fingerprints, so this cannot change
# Of a dataset whose media is on disk, no more than this is read.
_SAMPLED_ROWS, _SAMPLED_BYTES = 10_000, 1 << 30


def fingerprint(contents: Contents, rows: Ints) -> str:
    """Return a digest of these records in order, which does not depend on where their corpus is."""
    digest = _of_fields(contents.fields, rows)
    for piece in (*_folders(contents, rows), *_media(contents, rows)):
        digest.update(piece)
    return digest.hexdigest()[:16]


def _of_fields(fields: Mapping[str, pa.ChunkedArray], rows: Ints) -> hashlib._Hash:
    digest = hashlib.sha256(str(len(rows)).encode())
    for field, values in sorted(fields.items()):
        if values.null_count < len(values) and field != "history":
            digest.update(field.encode())
            for at in range(0, len(rows), _HASHED_AT_ONCE):
                cells = tables.take_cells(values, rows[at : at + _HASHED_AT_ONCE])
                if columns.is_source(field) or field == "id":
                    cells = embedded.unstamped(cells)
                for content in _as_bytes(cells):
                    digest.update(content)
    if "video" not in fields:
        digest.update(rows.astype("<i8").tobytes())
    return digest


def _as_bytes(values: pa.ChunkedArray) -> Iterator[Any]:
    """Yield the values as bytes that do not depend on how Arrow has laid them out."""
    yield np.packbits(values.is_valid())
    present = values.drop_null()
    if values.type == tables.TEXT:
        yield np.asarray(pc.binary_length(present), "<i8")
        yield from (tables.text_bytes(chunk)[0] for chunk in present.chunks)
    else:
        yield np.asarray(pc.list_flatten(present) if values.type.num_fields else present, "<f8")


def _folders(contents: Contents, rows: Ints) -> Iterator[Any]:
    """Yield each row's root relative to their common folder, if the roots differ."""
    used, used_by_row = np.unique(contents.origin_of[rows], return_inverse=True)
    roots = [(contents.origins[at].roots or ("",))[0].partition("?")[0].split("/") for at in used]
    shared = len(list(takewhile(lambda step: len(set(step)) == 1, zip(*roots, strict=False))))
    folders, numbers = np.unique(["/".join(root[shared:]) for root in roots], return_inverse=True)
    if len(folders) > 1:
        yield json.dumps(folders.tolist()).encode()
        yield numbers[used_by_row].astype("<i8")


def _media(contents: Contents, rows: Ints) -> Iterator[bytes]:
    """Yield a digest of each video, sound and picture that is held in a cell."""
    sources = {column for field, column in contents.chosen.items() if columns.is_source(field)}
    for name, cells in sorted(contents.objects.items()):
        if name not in sources and not name.endswith(("bytes", "latents", "features")):
            continue
        in_memory, size = isinstance(cells, list), 0
        step = 1 if in_memory else -(-len(rows) // _SAMPLED_ROWS) or 1
        for row in rows[::step].tolist():
            digest = hashlib.sha256()
            for content in _content(cells[row]):
                digest.update(content)
                size += len(content)
            yield digest.digest()
            if size > _SAMPLED_BYTES and not in_memory:
                break


def _content(cell: Any) -> Iterator[Any]:
    if isinstance(cell, Decoded):
        yield from _content(cell.value)
    elif isinstance(cell, Mapping):  # Hugging Face's media struct
        yield from _content(cell.get("bytes") or cell.get("path"))
    elif isinstance(cell, bytes | bytearray | memoryview):
        yield bytes(cell)
    elif cell is None or isinstance(cell, str | int | float | os.PathLike | Embedded):
        yield str(cell).encode(errors="replace")
    elif isinstance(cell, Sequence):
        for item in cell:
            yield from _content(item)
    else:  # an array, a tensor or a PIL image
        try:
            array = np.asarray(cell)
        except (TypeError, ValueError, RuntimeError, OSError):  # loading it will say what is wrong
            return
        yield f"{array.dtype} {array.shape}".encode()
        if array.dtype != object:
            yield array.tobytes()
        elif array.ndim:
            yield from _content(list(array))
