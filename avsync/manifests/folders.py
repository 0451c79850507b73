"""The videos in a folder or a glob, and the captions that lie beside them."""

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
import pyarrow.compute as pc

from avsync.errors import EmptyFileError, ManifestError, RecordError
from avsync.manifests import columns
from avsync.manifests.formats import reading as formats
from avsync.manifests.formats import text_files
from avsync.manifests.formats.reading import Reading
from avsync.manifests.rows import Rows, stacked, warn
from avsync.storage import places
from avsync.storage.sources import open_input
from avsync.storage.tables import TEXT, with_column
from avsync.storage.urls import is_url

MAX_CAPTION_BYTES = 1 << 20
_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # Hugging Face's layout
_ANY_DEPTH = re.compile(r"((?:[^{]*?/)??)\*\*(?:/((?:[^{*]|\*(?!\*))+))?")  # HEAD/**/TAIL
_REMOTE_FILES_AT_ONCE = 16


def files_under(folder: str) -> list[str]:
    """Every file below `folder`, apart from hidden ones, in order of their paths."""
    return places.files_under(folder) if is_url(folder) else _scan([folder], folder)


def matching(pattern: str) -> tuple[list[str], str]:
    """The files that a pattern names, and the folder that they have in common."""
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
    """Pass each real folder once, under its own name if it has one there, and else a link's."""
    # A link to a folder above would bring in all that lies beside the one that was asked for.
    seen = {str(above) for top in tops for above in PurePath(os.path.realpath(top)).parents}
    seen -= set(map(os.path.realpath, tops))
    files, dangling, unreadable = [], [], []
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
            unreadable.append(f"{folder} ({error.strerror})")
            continue
        for entry in (entry for entry in entries if not entry.name.startswith(".")):
            if entry.is_symlink() and not os.path.exists(entry):
                dangling.append(entry.path)
            elif entry.is_dir():
                (linked if entry.is_symlink() else pending).append(entry.path)
            elif entry.is_file():
                files.append(entry.path)
    _report(name, dangling, "links lead nowhere, and are left out", "Restore their targets")
    _report(name, unreadable, "folders cannot be read, and are left out", "Check their permissions")
    return sorted(files)


def _report(name: str, found: Sequence[str], problem: str, remedy: str) -> None:
    if found:
        shown = ", ".join(sorted(found)[:3]) + f" and {len(found) - 3:,} more" * (len(found) > 3)
        warn(name, f"these {problem}: {shown}. {remedy}.")


def rows_of(name: str, videos: Sequence[str], folder: str) -> Rows:
    """A row for each file, with its real name."""
    paths = [places.name_under(folder, file) for file in videos]
    if odd := [path for path in paths if not places.is_utf8(path)]:
        more = f", like {len(odd) - 1:,} more" * (len(odd) > 1)
        problem = f"the name {os.fsencode(odd[0])!r} is not UTF-8{more}. Rename the file."
        raise ManifestError(problem, name)
    # Without the dot, a folder called ~ would be the home folder.
    table = pa.table({"video": [f"./{path}" if path[:2] == "~/" else path for path in paths]})
    return Rows(name, table, range(1, len(paths) + 1), folder=folder, verbatim=True)


def with_captions(rows: Rows, videos: Sequence[str], listed: Set[str], reading: Reading) -> Rows:
    """Add the folder's metadata files, and `a.txt` for `a.mp4`, if they are among `listed`."""
    table = _metadata(rows, videos, listed, reading)
    present = table.column_names
    named = [name for one in columns.NAMES["text"] for name in columns.find([one], present)]
    sources = [table[name] for name in named if table.field(name).type in (TEXT, pa.string())]
    beside = _caption_files(rows.name, videos, listed, reading.encoding)
    sources += [beside] if beside.null_count < len(beside) else []
    text = named[0] if named else "text"
    if sources:  # the first that a row has; folders of one dataset may name the column differently
        table = with_column(table, text, pc.coalesce(*(cells.cast(TEXT) for cells in sources)))
    # A folder's videos are whole files, whatever else its metadata says about their origin.
    choices: dict[str, str | None] = dict.fromkeys(columns.NAMES)
    choices |= {"video": table.column_names[0], "text": text if sources else None}
    unused = (
        field
        for field in ("start", "end", "audio", "crop")
        if columns.candidates(field, table.column_names)
    )
    if field := next(unused, None):
        problem = f"its metadata has the records' {field}, which a folder does not apply."
        warn(rows.name, f"{problem} To apply it, read the metadata file itself.")
    return replace(rows, table=table, choices=choices)


def _metadata(rows: Rows, videos: Sequence[str], listed: Set[str], reading: Reading) -> pa.Table:
    """The rows' table, and beside it the columns of the metadata files."""
    parts: list[Rows] = []
    described: list[str] = []
    for file in sorted(file for file in listed if os.path.basename(file) in _METADATA):
        try:
            part = formats.read_file(file, file, reading)
            part.refuse_problems()
        except (ManifestError, RecordError) as error:
            warn(file, f"it is left out, because {error.message}")
            continue
        if found := columns.find(["file_name"], part.table.column_names):
            parts.append(part)
            names = (posixpath.normpath(str(n).replace("\\", "/")) for n in part.values(found[0]))
            described += [places.join(places.parent(file), name) for name in names]
    if not parts:
        return rows.table
    places_of = {file: at for at, file in reversed(list(enumerate(described)))}
    taken = [places_of.get(video) for video in videos]
    used = set(taken)
    unused = [file for at, file in enumerate(described) if at not in used]
    remedy = "Read the metadata file itself to get a record for each of its rows"
    _report(rows.name, unused, "rows of its metadata repeat a file or name none there", remedy)
    bare = [video for video, at in zip(videos, taken, strict=True) if at is None]
    _report(rows.name, bare, "videos have no row in its metadata", f"{remedy}, and no others")
    table = stacked(parts, keep_as_text={"file_name", *columns.NAMES["text"]})
    table = table.drop_columns([n for n in table.column_names if n.startswith(columns.OWN)])
    video = columns.OWN + "video" if "video" in table.column_names else "video"
    return table.take(pa.array(taken, pa.int64())).add_column(0, video, rows.table["video"])


def _caption_files(
    name: str, videos: Sequence[str], listed: Set[str], encoding: str | None
) -> pa.Array:
    unreadable = []

    def caption(video: str) -> str | None:
        stem = os.path.splitext(video)[0]
        if not (file := next((stem + s for s in (".txt", ".TXT") if stem + s in listed), None)):
            return None
        file = places.join(places.parent(video), os.path.basename(file))  # with storage options
        try:
            with open_input(file) as data:
                if data.size > MAX_CAPTION_BYTES:
                    raise ManifestError(f"it is over {MAX_CAPTION_BYTES >> 20} MiB.")
                return text_files.as_utf8(data.read(), file, encoding).decode().strip() or None
        except EmptyFileError:
            return None
        except (ManifestError, RecordError) as error:
            unreadable.append(f"{file} ({error.message.rstrip('.')})")
            return None

    with ThreadPoolExecutor(_REMOTE_FILES_AT_ONCE) as pool:
        captions = pa.array((pool.map if is_url(videos[0]) else map)(caption, videos), TEXT)
    _report(name, unreadable, "captions cannot be read, and are left out", "Correct them")
    return captions
