"""Give rows their meaning: which column is which field, and where their paths start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avsync.errors import ManifestError
from avsync.fields import FrozenMap
from avsync.manifests import cells, columns, joining, roots, segments
from avsync.manifests.columns import DURATION, OWN, ROOT_COLUMN, TRACK, TRACK_OFFSET
from avsync.manifests.contents import BadRow, Contents, Origin
from avsync.manifests.fields import FieldParser
from avsync.manifests.formats import layouts, trainers
from avsync.manifests.joining import Fields
from avsync.manifests.roots import Roots
from avsync.manifests.rows import Rows, stacked
from avsync.manifests.shards import embedded
from avsync.redaction import redact
from avsync.storage.tables import TEXT, with_column
from avsync.storage.urls import StorageOptions, with_options


@dataclass(frozen=True)
class Request:
    """What the caller said about a manifest. `read_manifest` and `read_preferring` explain it."""

    roots: Roots | None
    columns: Mapping[str, str | None]
    layout: str | None
    cut: bool | None
    usual: Mapping[str, str | None] = field(default_factory=dict)
    beside: bool = False
    tolerant: bool = False
    storage_options: StorageOptions | None = field(default=None, repr=False)


def interpret(name: str, files: Sequence[Rows], folder: str | None, request: Request) -> Contents:
    """Return the files' records, each file read as it would be alone.

    The names of shards are relative to `folder`.
    """
    layout, _ = layouts.layout_choices(request.layout, request.cut)
    if request.layout is None and request.cut is None and not request.columns:
        for rows in files:
            layouts.refuse_unnamed_layout(rows)
    files = [layouts.expand(layout, rows) for rows in files]
    if request.roots is None or request.beside:
        files = list(map(roots.after_moving, files))
    files = [_with_derived_columns(rows, request) for rows in files]
    # A column that the caller names may be missing from some of the files.
    named = _columns_in(request.columns)
    shared = dict.fromkeys(one for rows in files for one in columns.find(named, rows.columns))
    parts = [_interpret_one(_with_columns(rows, list(shared)), folder, request) for rows in files]
    as_text = {
        column
        for rows, part in zip(files, parts, strict=True)
        for column in columns.find(_columns_in(part.chosen), rows.columns)
        if column not in part.origins[0].also_extra
    }
    contents = joining.joined(redact(name), parts, stacked(files, as_text))
    cited = (rows.cited for rows in files if rows.cited)
    signed = frozenset(name for name in cited if embedded.unsigned(name) != name)
    return replace(contents, signed=signed)


def _with_derived_columns(rows: Rows, request: Request) -> Rows:
    """Return `rows` with one column for each field that its own columns spread or mix."""
    named = {**request.usual, **request.columns}
    rows = _with_offset_columns(roots.with_names_unescaped(rows))
    if "video" not in request.columns:
        rows = _with_stills(rows)
    if "references" not in named:
        rows = trainers.with_references(rows)
    if request.layout == "videox_fun" and TRACK + "control" not in named:
        rows = trainers.with_cameras(rows)
    return replace(rows, may_be_cut=rows.may_be_cut and request.cut is None)


def _with_offset_columns(rows: Rows) -> Rows:
    """Return `rows` with a column for each track that a column of mappings gives an offset."""
    column = TRACK_OFFSET.rstrip(".")
    if column not in rows.table.column_names or rows.is_settled:
        return rows
    mappings = []
    for row, cell in enumerate(rows.values(column)):
        try:
            mappings.append(dict(cells.literal(cell or {})))
        except (ValueError, TypeError):
            problem = f'in {column!r}, {cell!r:.60} is not a mapping such as {{"control": 0.08}}.'
            raise rows.error(row, problem) from None
    table = rows.table.drop_columns(column)
    for track in dict.fromkeys(track for mapping in mappings for track in mapping):
        offsets = [None if one.get(track) is None else str(one[track]) for one in mappings]
        table = with_column(table, f"{TRACK_OFFSET}{track}", pa.array(offsets, TEXT))
    return replace(rows, table=table)


def _with_stills(rows: Rows) -> Rows:
    """Return `rows` with one column for both, if some rows have a video and the others an image.

    If any row has both, the images only accompany the videos.
    """
    videos = columns.candidates("video", rows.columns)
    images = columns.find(columns.STILL_NAMES, rows.columns)
    if len(videos) != 1 or len(images) != 1 or videos[0] in (*images, OWN + "video"):
        return rows
    if columns.stand_ins(videos[0], rows.columns) or not all(map(rows.is_text, videos + images)):
        return rows
    chunks = (rows.table[name].chunks for name in videos + images)
    video, image = (pa.chunked_array(list(map(cells.paths, own)), TEXT) for own in chunks)
    if image.null_count == len(rows) or pc.any(pc.and_(video.is_valid(), image.is_valid())).as_py():
        return rows
    return replace(rows, table=with_column(rows.table, OWN + "video", pc.coalesce(video, image)))


def _columns_in(choices: Mapping[str, str | None]) -> list[str]:
    chosen = filter(None, choices.values())
    return [name for choice in chosen for name in (choice, *columns.placeholders(choice))]


def _with_columns(rows: Rows, names: Sequence[str]) -> Rows:
    for name in names:
        if not columns.find([name], rows.columns):
            rows = replace(rows, table=rows.table.append_column(name, pa.nulls(len(rows), TEXT)))
    return rows


def _interpret_one(rows: Rows, shard_folder: str | None, request: Request) -> Contents:
    parser = FieldParser(rows, tolerant=request.tolerant)
    all_roots, origin_of = _roots(rows, request)
    chosen, new = _choose(rows, request, [root for own in all_roots for root in own])
    fields = parser.parse(chosen)
    also_extra = frozenset(chosen[field] for field in new)
    if DURATION in chosen:
        chosen.setdefault("end", f"{chosen.get('start', 0)} + {chosen[DURATION]}")
        del chosen[DURATION]

    all_roots = [_with_shard_folder(own, rows, fields, shard_folder, request) for own in all_roots]
    origins = tuple(Origin(own, FrozenMap(chosen), also_extra) for own in all_roots)
    bad_rows = {
        row: BadRow(f"{redact(rows.name)}, row {rows.numbers[row]}", problem)
        for row, problem in parser.problems.items()
    }
    return Contents(rows.name, rows.table, rows.objects, fields, origins, origin_of, bad_rows)


def _choose(rows: Rows, request: Request, roots: Sequence[str]) -> tuple[dict[str, str], set[str]]:
    """Return each field's column or template, and the fields whose columns stay in `extra`."""
    _, from_layout = layouts.layout_choices(request.layout, request.cut)
    usual = request.usual
    if ROOT_COLUMN in rows.columns and usual:  # avsync wrote it, so its paths and times are meant
        from_layout, usual = {}, {}
    found = {field: column for field, column in usual.items() if column in rows.columns}
    on_disk = layouts.files_on_disk(request.layout, rows, roots)
    named = segments.in_seconds({**found, **from_layout, **on_disk, **request.columns}, rows)
    if named.get(DURATION) and named.get("end"):
        raise ManifestError("columns= names both an end and a duration. Choose one.", rows.name)
    if named.get(DURATION):
        named["end"] = None
    inferred = trainers.choices(rows, named, request.layout)
    chosen = columns.resolve(rows.columns, {**inferred, **named}, rows.name)
    times = segments.further_times(rows, chosen, named)
    fallbacks = {f for f, column in chosen.items() if columns.is_fallback(f, column)} - set(named)
    return chosen | times, {*inferred, *times, *fallbacks, *({DURATION} & set(chosen))}


def _roots(rows: Rows, request: Request) -> tuple[list[Roots], NDArray[np.int32]]:
    """Return the different sets of roots, and which of them each row has."""
    default = () if rows.folder is None else (rows.folder,)
    if ROOT_COLUMN in rows.table.column_names and (request.roots is None or request.beside):
        found, numbers = roots.written(rows)
    else:
        found, numbers = [request.roots or default], np.zeros(len(rows), np.int32)
    return [tuple(with_options(own or default, request.storage_options)) for own in found], numbers


def _with_shard_folder(
    roots: Roots, rows: Rows, fields: Fields, shard_folder: str | None, request: Request
) -> Roots:
    """Add the shard's folder to the roots, so that its locators resolve."""
    sources = [values for field, values in fields.items() if columns.is_source(field)]
    folder = rows.folder
    if shard_folder and folder != shard_folder:
        paths = pa.chunked_array([chunk for values in sources for chunk in values.chunks], TEXT)
        in_own_file = pc.starts_with(paths, f"{rows.cited}#")
        # One of several shards is cited from their common folder, so that ids differ.
        if roots == (folder,) and pc.all(in_own_file).as_py():
            return (shard_folder,)
        if pc.any(in_own_file).as_py():
            return tuple(dict.fromkeys([*roots, shard_folder]))
    cites_shards = request.roots and any(map(embedded.has_locators, sources))
    if folder and folder not in roots and (request.beside or cites_shards):
        return (*roots, folder)
    return roots
