"""From whatever names a corpus to its rows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from itertools import chain, groupby
from typing import Any, NamedTuple

from avsync.errors import ManifestError
from avsync.manifests import folders
from avsync.manifests.columns import OWN, TRACK, TRACK_OFFSET
from avsync.manifests.formats import reading as formats
from avsync.manifests.formats.reading import Reading
from avsync.manifests.rows import Rows
from avsync.manifests.shards import embedded
from avsync.record import Embedded, Record, history_cell
from avsync.storage import places
from avsync.storage.urls import is_url

_FILES_AT_ONCE = 8
_JOBS_MANIFEST = "manifest.parquet"
# The videos and shards that `pack` and `curate` write beside it, which only it can explain.
_JOBS_MEDIA = re.compile(
    r"clips/[0-9a-f]{2}/[^/]*-[0-9a-f]{12}\.[^/]+|(shards|faces)/[0-9a-f]{16}\.tar"
)
_JOBS_TABLES = re.compile(r"(manifest|results|parts/\d+)\.parquet")


class Found(NamedTuple):
    """The rows of a corpus.

    Attributes:
        parts: The rows of each of its files.
        folder: The folder that the names of its shards are relative to.
        listed: For a folder or a glob, each table or folder of videos, with its number of rows.
    """

    name: str
    parts: list[Rows]
    folder: str | None = None
    listed: tuple[tuple[str, int], ...] = ()


def find_rows(source: Any, reading: Reading, exclude: Sequence[str] = ()) -> Found:
    """Return the rows that `source` names. A folder or a glob skips the paths in `exclude`."""
    if isinstance(source, str | os.PathLike):
        return _find_in_place(os.fspath(source), reading, exclude)
    if embedded.is_hugging_face(source):
        table, objects = embedded.split_dataset(source)
        rows = Rows("the dataset", table, range(1, len(source) + 1), objects)
        return Found(rows.name, [rows])
    items = list(_items(source))
    paths = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    if items and len(paths) == len(items) and all(map(formats.is_named_as_table, paths)):
        files = list(map(places.absolute, paths))
        return _read_tables(paths[0], files, places.parent(files[0]), reading)
    rows = Rows.from_mappings("the manifest", map(_as_mapping, items))
    return Found(rows.name, [rows])


def _find_in_place(name: str, reading: Reading, exclude: Sequence[str]) -> Found:
    place, kinds = places.absolute(name), [places.VIDEO_SUFFIXES, formats.SHARDS]
    if is_folder := places.is_folder(place):
        files, folder = folders.files_under(place), place
    elif places.is_pattern(place) and not places.exists(place):
        files, folder = folders.matching(place)
        kinds += [formats.TEXT_FILES, places.IMAGE_SUFFIXES]
    else:
        return _read_one(name, place, reading)
    is_excluded = folders.exclusion(exclude)
    visible = [f for f in files if not (os.path.basename(f).startswith(".") or is_excluded(f))]
    outputs, visible = _outputs_of_jobs(visible, reading) if is_folder else ({}, visible)
    others = [file for file in visible if not (is_folder and folders.is_metadata(file))]
    of_a_kind = ([file for file in others if formats.kind_of(file) in kind] for kind in kinds)
    found = next(filter(None, of_a_kind), [])
    if not is_folder and (not found or name.endswith("/")):
        found = folders.frame_folders(place)
    if found and formats.is_named_as_table(found[0]):
        tables = _read_tables(name, found, folder, reading)
        parts = _without_outputs(tables.parts) + outputs.get("shards", [])
        return tables._replace(parts=parts, listed=tuple((rows.name, len(rows)) for rows in parts))
    parts = []
    if is_folder:
        parts, found = folders.described_by_metadata(folder, found, visible, reading)
        parts += outputs.get("clips", []) if found or parts else chain(*outputs.values())
    elif not is_url(place):
        visible += filter(os.path.isfile, (folders.stem_of(file) + ".txt" for file in found))
    if not (found or parts):
        raise ManifestError(_nothing_found(files, visible), name)
    listed = [(rows.name, len(rows)) for rows in parts]
    if found:
        rows = folders.rows_of(name, found, folder)
        parts.append(folders.with_captions(rows, found, set(visible), reading))
        listed += [(parent, len(list(run))) for parent, run in groupby(found, places.parent)]
    return Found(name, parts, folder, tuple(listed))


def _outputs_of_jobs(files: list[str], reading: Reading) -> tuple[dict[str, list[Rows]], list[str]]:
    """Return the manifest of each pack or curation among `files`, and the files outside those.

    The manifests are listed under the subfolder of their media, such as "clips".
    A folder that also holds other videos or shards is not one, since they would be left out.
    """
    outputs, kinds = dict[str, list[Rows]](), places.VIDEO_SUFFIXES | formats.SHARDS
    for manifest in [file for file in files if os.path.basename(file) == _JOBS_MANIFEST]:
        top = places.parent(manifest)
        inside = {file for file in files if places.is_within(top, file)}
        names = (places.relative_to(top, f) for f in inside if formats.kind_of(f) in kinds)
        media = [name for name in names if not _JOBS_TABLES.fullmatch(name)]
        if media and all(map(_JOBS_MEDIA.fullmatch, media)):
            rows = formats.read_file(manifest, _JOBS_MANIFEST, reading)
            if rows.is_settled:
                outputs.setdefault(min(media).partition("/")[0], []).append(rows)
                files = [file for file in files if file not in inside]
    return outputs, files


def _without_outputs(parts: list[Rows]) -> list[Rows]:
    """Return the files of a folder or a glob without those that only repeat the others' rows.

    A job's results do so, and beside shards so does a manifest that avsync wrote.
    """
    parts = [rows for rows in parts if rows.written_as in (None, "manifest")] or parts
    own = [rows for rows in parts if not rows.written_as]
    if len(own) < len(parts) and any(any(map(rows.cites_itself, rows.columns)) for rows in own):
        return own
    return parts


def _nothing_found(files: Sequence[str], visible: Sequence[str]) -> str:
    if any(places.suffix(file) in places.IMAGE_SUFFIXES for file in visible):
        return (
            "it holds pictures but no videos. Give a glob: 'FOLDER/*.jpg' makes each picture a "
            "record, and 'FOLDER/*/' makes each folder of numbered frames one."
        )
    if files and not visible:
        return "all its files are hidden, excluded, or written by this very job. Check the path."
    return "no videos or shards are there. Check the path."


def _read_one(name: str, file: str, reading: Reading) -> Found:
    folder = places.parent(file)
    is_table = formats.is_named_as_table(file)
    if not (is_table or places.first_existing([file])):
        raise ManifestError("no such file or folder. Check the path.", name)
    if not (is_table or formats.looks_like_table(file, reading)):
        rows = folders.rows_of(name, [file], folder)
        return Found(name, [replace(rows, cited=rows.values("video")[0])], folder)
    return _read_tables(name, [file], folder, reading)


def _read_tables(name: str, files: Sequence[str], folder: str, reading: Reading) -> Found:
    def read(file: str) -> Rows:
        is_below = file.startswith(places.without_query(folder) + "/")
        return formats.read_file(
            file, places.name_under(folder, file) if is_below else file, reading
        )

    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        return Found(name if files[1:] else files[0], list(pool.map(read, files)), folder)


def _items(source: Any) -> Iterable[Any]:
    if hasattr(source, "to_pylist"):
        return list(source.to_pylist())
    if hasattr(source, "iloc"):
        return list(source.to_dict("records"))
    if isinstance(source, dict) and all(isinstance(row, dict) for row in source.values()):
        return [{"id": key} | row for key, row in source.items()]
    if isinstance(source, dict | bytes) or not isinstance(source, Iterable | Sequence):
        raise ManifestError(
            f"A {type(source).__name__} is not a manifest. Give a path, or a sequence of rows."
        )
    return source


def _as_mapping(item: Any) -> Any:
    if isinstance(item, str | os.PathLike | bytes | Embedded):
        item = Record(item)
    if not isinstance(item, Record):
        return item
    row = {OWN + f.name: getattr(item, f.name) for f in fields(item)}
    del row[OWN + "tracks"], row[OWN + "track_offsets"], row[OWN + "extra"]
    row[OWN + "history"] = history_cell(item)
    for time in ("start", "end", "audio_offset"):
        row[OWN + time] = row[OWN + time] and float(row[OWN + time])
    row[OWN + "references"] = [{"type": r.type, "path": r.path} for r in item.references] or None
    row |= {OWN + TRACK + name: track for name, track in item.tracks.items()}
    offsets = {name: item.track_offsets.get(name) for name in item.tracks}
    row |= {OWN + TRACK_OFFSET + name: by and float(by) for name, by in offsets.items()}
    return {**item.extra, **row}
