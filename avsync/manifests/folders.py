"""The files in a folder or a glob, and the captions that lie beside its videos."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from collections.abc import Callable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import PurePath

import pyarrow as pa

from avsync.errors import EmptyFileError, ManifestError, RecordError
from avsync.manifests import cells, columns
from avsync.manifests.formats import reading as formats
from avsync.manifests.formats.encoding import as_utf8
from avsync.manifests.formats.reading import Reading
from avsync.manifests.rows import Rows, warn
from avsync.storage import places
from avsync.storage.sources import open_input
from avsync.storage.tables import TEXT, with_column
from avsync.storage.urls import is_url

MAX_CAPTION_BYTES = 1 << 20
_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
_ANY_DEPTH = re.compile(r"((?:[^{]*?/)??)\*\*(?:/((?:[^{*]|\*(?!\*))+))?")  # HEAD/**/TAIL
_REMOTE_FILES_AT_ONCE = 16
_ALL_VIDEOS = "To read every video and no metadata, give a glob such as 'FOLDER/**/*.mp4'."


def files_under(folder: str) -> list[str]:
    """Return the files below `folder` that are not hidden, in order of their paths."""
    return places.files_under(folder) if is_url(folder) else _scan([folder], folder)


def matching(pattern: str) -> tuple[list[str], str]:
    """Return the files that a pattern names, and the folder that they have in common."""
    if is_url(pattern) or "::" in pattern:
        return places.matching(pattern), places.fixed_folder(pattern)
    folder = os.path.dirname(pattern)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    # A folder that exists is meant as it is written, even `set [v2]`.
    start, rest = glob.escape(folder), places.relative_to(folder, pattern)
    if not (deep := _ANY_DEPTH.fullmatch(rest)):
        return places.matching(os.path.join(start, rest)), folder
    # Python's own `**` follows links in circles.
    tops = [top.rstrip(os.sep) or os.sep for top in glob.glob(os.path.join(start, deep[1]))]
    below = (PurePath(file) for file in _scan(sorted(tops), pattern))
    return [str(file) for file in below if file.relative_to(folder).match(deep[2] or "*")], folder


def exclusion(excluded: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a file is one of `excluded` or lies below one, also by a link."""
    if not excluded:
        return lambda _: False
    real_folder = cache(os.path.realpath)
    tops = [top if is_url(top) else os.path.realpath(top) for top in excluded]

    def is_excluded(file: str) -> bool:
        if not is_url(file):
            folder, name = os.path.split(file)
            file = os.path.join(real_folder(folder), name)
        return any(places.is_within(top, file) for top in tops)

    return is_excluded


def _scan(tops: Sequence[str], name: str) -> list[str]:
    """Return the files below `tops`. A folder that links also lead to is listed only once."""
    # A link to a folder above would bring in all that lies beside the one that was asked for.
    seen = {str(above) for top in tops for above in PurePath(os.path.realpath(top)).parents}
    seen -= set(map(os.path.realpath, tops))
    files, dangling = list[str](), list[str]()
    pending: list[str] = []
    linked = list(tops)
    while pending or linked:
        folder = pending.pop() if pending else linked.pop(0)
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            raise ManifestError(
                f"the folder {folder} cannot be listed ({error.strerror}). Check its permissions, "
                "or name the other folders with a glob.",
                name,
            ) from None
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_symlink() and not os.path.exists(entry):
                # A video's or a shard's link keeps its place, and fails as a missing file.
                is_listed = places.suffix(entry.name) in places.VIDEO_SUFFIXES | formats.SHARDS
                (files if is_listed else dangling).append(entry.path)
            elif entry.is_dir():
                (linked if entry.is_symlink() else pending).append(entry.path)
            elif entry.is_file():
                files.append(entry.path)
    if dangling:
        warn(name, f"these links lead nowhere: {_some(dangling)}. Restore or remove them.")
    return sorted(files)


def _some(files: Sequence[str]) -> str:
    return ", ".join(sorted(files)[:3]) + f" and {len(files) - 3:,} more" * (len(files) > 3)


def frame_folders(pattern: str) -> list[str]:
    """Return the local folders that a glob matches, each of which is then a video's frames."""
    found = [] if is_url(pattern) or "**" in pattern else glob.glob(pattern)
    return sorted(folder.rstrip(os.sep) for folder in found if _holds_pictures(folder))


def _holds_pictures(folder: str) -> bool:
    names = os.listdir(folder) if os.path.isdir(folder) else ()
    return any(places.suffix(name) in places.IMAGE_SUFFIXES for name in names)


def rows_of(name: str, videos: Sequence[str], folder: str) -> Rows:
    """Return a row for each file, with its real name."""
    paths = [places.name_under(folder, file) for file in videos]
    if odd := [path for path in paths if not places.is_utf8(path)]:
        more = f", like {len(odd) - 1:,} more" * (len(odd) > 1)
        problem = f"the name {os.fsencode(odd[0])!r} is not UTF-8{more}. Rename the file."
        raise ManifestError(problem, name)
    # Without the dot, a folder called ~ would be the home folder.
    table = pa.table({"video": [f"./{path}" if path[:2] == "~/" else path for path in paths]})
    return Rows(name, table, range(1, len(paths) + 1), folder=folder, verbatim=True)


def described_by_metadata(
    folder: str, videos: Sequence[str], listed: Sequence[str], reading: Reading
) -> tuple[list[Rows], list[str]]:
    """Return the rows of the folder's metadata files, and the videos that lie below none."""
    parts: dict[str, Rows] = {}
    for file in filter(is_metadata, listed):
        rows = _read_metadata(file, reading)
        if rows is not None and (other := parts.setdefault(places.parent(file), rows)) is not rows:
            problem = f"{other.name} and {file} both describe its videos. Read one of them itself."
            raise ManifestError(problem, folder)
    if not parts:
        return [], list(videos)
    present, named = set(listed), set[str]()
    described = [_described(rows, folder, present, named, reading) for rows in parts.values()]
    others = [video for video in videos if video not in named]
    bare = [video for video in others if not any(places.is_within(top, video) for top in parts)]
    if unlisted := set(others) - set(bare):
        warn(folder, f"its metadata has no row for {_some(list(unlisted))}. {_ALL_VIDEOS}")
    return described, bare


def is_metadata(file: str) -> bool:
    return os.path.basename(file) in ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def _read_metadata(file: str, reading: Reading) -> Rows | None:
    try:
        rows = formats.read_file(file, os.path.basename(file), reading)
    except EmptyFileError:
        return None
    except ManifestError as error:
        raise ManifestError(f"{error.message} {_ALL_VIDEOS}", file) from None
    names_videos = reading.video or columns.candidates("video", rows.columns) or rows.problems
    return rows if names_videos and len(rows) else None


def _described(
    rows: Rows, folder: str, present: Set[str], named: set[str], reading: Reading
) -> Rows:
    """Return a metadata file's rows with ids and captions, and add its files to `named`."""
    top, table = rows.folder or folder, rows.table
    names = {
        column: [name and posixpath.normpath(name) for name in _paths_in(rows, column)]
        for column in filter(rows.is_text, table.column_names)
    }
    named |= {places.join(top, name) for own in names.values() for name in own if name}
    found = columns.find([reading.video], rows.columns) if reading.video else []
    found = found or columns.candidates("video", rows.columns)
    if not found or found[0] not in names:
        named |= present  # a template names them, so it is not known which
        return rows
    videos = [places.join(top, name or "") for name in names[found[0]]]
    if top != folder and not columns.candidates("id", rows.columns) and "id" not in reading.columns:
        # Splits often repeat their files' names.
        ids = [places.relative_to(folder, video) for video in videos]
        rows = replace(rows, table=with_column(table, columns.OWN + "id", pa.array(ids, TEXT)))
    return with_captions(rows, videos, present, reading)


def _paths_in(rows: Rows, column: str) -> list[str | None]:
    return [path for chunk in rows.table[column].chunks for path in cells.paths(chunk).to_pylist()]


def with_captions(rows: Rows, videos: Sequence[str], listed: Set[str], reading: Reading) -> Rows:
    """Return `rows` with a listed `a.txt` as the caption of `a.mp4`, unless it has one."""
    found = columns.candidates("text", rows.columns)
    if "text" in reading.columns or found[1:] or not all(map(rows.is_text, found)):
        return rows

    def caption(video: str, own: str | None) -> str | None:
        stem = stem_of(video)
        file = next((stem + suffix for suffix in (".txt", ".TXT") if stem + suffix in listed), None)
        if own or not file:
            return own
        # Joined again, for the storage options.
        return _read_caption(places.join(places.parent(video), os.path.basename(file)), reading)

    given = rows.values(found[0]) if found else [None] * len(rows)
    with ThreadPoolExecutor(_REMOTE_FILES_AT_ONCE) as pool:
        captions = list((pool.map if is_url(videos[0]) else map)(caption, videos, given))
    if captions == given:
        return rows
    column = next(iter(found), "text")
    return replace(rows, table=with_column(rows.table, column, pa.array(captions, TEXT)))


def stem_of(video: str) -> str:
    """Return the path without its suffix. A folder of frames has none, even if it has a dot."""
    return os.path.splitext(video)[0] if places.suffix(video) in places.MEDIA_SUFFIXES else video


def _read_caption(file: str, reading: Reading) -> str | None:
    try:
        with open_input(file) as data:
            if data.size > MAX_CAPTION_BYTES:
                raise ManifestError(f"it is over {MAX_CAPTION_BYTES >> 20} MiB. Shorten it.")
            return as_utf8(data.read(), file, reading.encoding).decode().strip() or None
    except EmptyFileError:
        return None
    except (ManifestError, RecordError) as error:
        remedy = "To read no captions, pass columns={'text': None} (--column text=)."
        raise ManifestError(f"{error.message} {remedy}", file) from None
