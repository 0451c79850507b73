"""The lines of a text file, and the manifests that are lists of paths."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avsync.manifests.rows import Rows
from avsync.storage import places
from avsync.storage.tables import TEXT

_SUFFIXES = places.suffix_pattern(places.MEDIA_SUFFIXES)
NAMES_MEDIA = re.compile(rf"(?:{_SUFFIXES})\b", re.IGNORECASE)
IS_MEDIA = re.compile(rf'(?:{_SUFFIXES})"? *$', re.IGNORECASE)


def lines_of(content: bytes) -> io.TextIOWrapper:
    # Only a file's head can end in half a character.
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", errors="ignore", newline="")


def numbered_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Return the lines that are not blank, without the white space around them."""
    return ((n, bare) for n, line in enumerate(lines_of(content), 1) if (bare := line.strip()))


def read_paths(content: bytes, name: str) -> Rows:
    """Return a row for each line: a path, and after a tab its caption. # begins a comment."""
    if b"#" not in content and b"\t" not in content:
        return _whole_lines(content, name)
    items: dict[int, dict[str, str]] = {}
    problems = {}
    for number, line in numbered_lines(content):
        path, *rest = line.split("\t")
        if path[0] == "#" and (path[1:2] in "# " or not NAMES_MEDIA.search(path)):
            continue
        if rest[1:] or (rest and IS_MEDIA.search(rest[0])):
            problems[len(items)] = (
                "it has more than a path and a caption. Add a header line that names the "
                "columns, such as video, audio and text."
            )
        items[number] = {"video": _unquoted(path.strip())} | ({"text": rest[0]} if rest else {})
    rows = Rows.from_mappings(name, items.values(), list(items))
    return replace(rows, problems=problems)


def with_other_lines_refused(rows: Rows) -> Rows:
    """Return a list of paths with a problem for each title, or path with a label after it."""
    paths = rows.table["video"]
    is_path = pc.match_substring_regex(paths, rf"(?i){_SUFFIXES}(?:$|[?#@])")
    if pc.all(is_path).as_py():
        return rows
    # Among videos, a name without a suffix may be a folder of frames, but hardly one with spaces.
    other = rf"(?i){_SUFFIXES}[,;| ]" + (
        r"|^[^/\\]*[ `][^/\\.]*$" if pc.any(is_path).as_py() else ""
    )
    wrong = pc.and_(pc.invert(is_path), pc.match_substring_regex(paths, other))
    remedy = "Begin a comment with #, or add a header line that names the columns."
    problems = {
        row: f"{paths[row].as_py()!r:.60} is not a path alone. {remedy}"
        for row in np.flatnonzero(wrong.fill_null(False)).tolist()
    }
    return replace(rows, problems={**problems, **rows.problems})


def _whole_lines(content: bytes, name: str) -> Rows:
    """Return a row for each line, all of which is a path."""
    lines = dict(numbered_lines(content))
    paths = pa.array(list(map(_unquoted, lines.values())), TEXT)
    return Rows(name, pa.table({"video": paths}), list(lines))


def _unquoted(path: str) -> str:
    """Return the path without the quotes that Windows' "Copy as path" adds."""
    return path[1:-1] if len(path) > 1 and path[0] == path[-1] == '"' else path
