"""From whatever names a corpus to its rows."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import pyarrow as pa

from avsync.errors import ManifestError
from avsync.manifests import delimited, formulas, text_files
from avsync.manifests.columns import OWN, TRACK
from avsync.manifests.rows import Rows
from avsync.manifests.shards import embedded, parquet, tar
from avsync.record import Embedded, Record
from avsync.storage import places
from avsync.storage.sources import open_input

_SHARDS = {".parquet", ".tar"}
_TEXT = {".csv", ".tsv", ".txt", ".lst", ".list", ".json", ".jsonl", ".ndjson"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods"}
_FILES_AT_ONCE = 8
_UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")


def find_rows(
    source: Any, names: set[str], header: Sequence[str], encoding: str | None, video: str | None
) -> tuple[Rows, str | None]:
    """The rows, and the folder that their relative paths start from by default.

    `names` and `header` are for `delimited.read_delimited`, and `video` for `parquet.read_table`.
    """
    if not isinstance(source, str | os.PathLike):
        if embedded.is_hugging_face(source):
            table, objects = embedded.split_dataset(source)
            return Rows("the dataset", table, range(1, len(source) + 1), objects), None
        items = list(_items(source))
        paths = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
        if not items or len(paths) < len(items) or not all(map(_is_table, paths)):
            return Rows.from_mappings("the manifest", map(_as_mapping, items)), None
        files = list(map(places.absolute, paths))
        name, folder = paths[0], places.parent(files[0])
    else:
        name = os.fspath(source)
        files, folder = _files(name)
    if not all(map(_is_table, files)):
        paths = [places.relative_to(folder, file) for file in files]
        if odd := [path for path in paths if _UNDECODED_BYTE.search(path)]:
            more = f", like {len(odd) - 1:,} more" * (len(odd) > 1)
            problem = f"the name {os.fsencode(odd[0])!r} is not UTF-8{more}. Rename the file."
            raise ManifestError(problem, name)
        return Rows(name, pa.table({"video": paths}), range(1, len(files) + 1)), folder
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        if len(files) > 1 and all(_kind(file) == ".tar" for file in files):
            # As one table, since a JSON key may be null in one shard and a number in the next.
            shards = pool.map(lambda file: tar.read_samples(file, _cited(file, folder)), files)
            return Rows.from_mappings(name, chain.from_iterable(shards)), folder
        parts = list(
            pool.map(lambda file: _read_file(file, folder, names, header, encoding, video), files)
        )
    return (parts[0] if len(parts) == 1 else _joined(name, parts)), folder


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
    del row[OWN + "tracks"], row[OWN + "extra"]
    for time in ("start", "end", "audio_offset"):
        row[OWN + time] = row[OWN + time] and float(row[OWN + time])
    row[OWN + "references"] = [{"type": r.type, "path": r.path} for r in item.references] or None
    return {**item.extra, **row, **{OWN + TRACK + name: t for name, t in item.tracks.items()}}


def _kind(file: str) -> str:
    return places.suffix(places.without_query(file).removesuffix(".gz"))


def _is_table(file: str) -> bool:
    return _kind(file) in _SHARDS | _TEXT | _SPREADSHEETS | {".tgz"}


def _files(name: str) -> tuple[list[str], str]:
    place = places.absolute(name)
    if places.is_folder(place):
        files, folder, kinds = places.files_under(place), place, [places.VIDEO_SUFFIXES, _SHARDS]
    elif places.is_pattern(place) and not places.exists(place):
        files, folder = places.matching(place), places.fixed_folder(place)
        kinds = [places.VIDEO_SUFFIXES, _SHARDS, _TEXT, places.IMAGE_SUFFIXES]
    elif _is_table(place) or places.first_existing([place]):
        return [place], places.parent(place)
    else:
        raise ManifestError("no such file or folder. Check the path.", name)
    visible = [file for file in files if not os.path.basename(file).startswith(".")]
    for suffixes in kinds:
        if found := [file for file in visible if _kind(file) in suffixes]:
            return found, folder
    raise ManifestError("no videos or shards are there. Check the path.", name)


def _cited(file: str, folder: str) -> str:
    return places.relative_to(folder, file) if file.startswith(folder + "/") else file


def _read_file(
    file: str,
    folder: str,
    names: set[str],
    header: Sequence[str],
    encoding: str | None,
    video: str | None,
) -> Rows:
    kind, cited = _kind(file), _cited(file, folder)
    if kind in _SPREADSHEETS:
        raise ManifestError("spreadsheets are not read. Save the sheet as CSV.", file)
    if kind == ".parquet":
        table = parquet.read_table(file, cited, video)
        return Rows(file, table, range(1, table.num_rows + 1))
    if kind in _SHARDS or kind == ".tgz":
        return Rows.from_mappings(file, tar.read_samples(file, cited))
    with open_input(file) as data:
        content = _unzipped(data.read(), file) if places.suffix(file) == ".gz" else data.read()
    content = text_files.as_utf8(content, file, encoding)
    if "json" in kind:
        return text_files.read_json(content, file, lines=kind != ".json")
    if kind in (".csv", ".tsv") or header or delimited.find_header(content, names):
        return formulas.unguarded(delimited.read_delimited(content, file, names, header))
    return text_files.read_paths(content, file)


def _unzipped(content: bytes, file: str) -> bytes:
    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise ManifestError(f"it does not unzip ({error}). Fetch it again.", file) from None


def _joined(name: str, parts: list[Rows]) -> Rows:
    numbers = range(1, sum(map(len, parts)) + 1)
    try:
        table = pa.concat_tables([part.table for part in parts], promote_options="permissive")
    except pa.ArrowException as error:
        raise ManifestError(f"its files' columns do not match ({error}).", name) from None
    return replace(parts[0], name=name, table=table, numbers=numbers)
