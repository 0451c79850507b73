"""The lines of a text file, and the manifests that are lists of paths."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from avsync.manifests.rows import Rows, warn
from avsync.storage import places
from avsync.storage.tables import TEXT

_SUFFIXES = places.suffix_pattern(places.MEDIA_SUFFIXES)
NAMES_MEDIA = re.compile(rf"(?:{_SUFFIXES})\b", re.IGNORECASE)
IS_MEDIA = re.compile(rf'(?:{_SUFFIXES})"? *$', re.IGNORECASE)


def lines_of(content: bytes) -> io.TextIOWrapper:
    # Only a file's head can end in half a character.
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", errors="ignore", newline="")


def numbered_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without the white space around them."""
    return ((n, bare) for n, line in enumerate(lines_of(content), 1) if (bare := line.strip()))


def read_paths(content: bytes, name: str) -> Rows:
    """One path a line, and after a tab its caption. A line that begins with # is a comment."""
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


def warn_of_other_lines(rows: Rows) -> None:
    """Such as a title, or a label after each path. They would only fail when they are loaded."""
    paths = rows.table["video"]
    has_suffix = pc.match_substring_regex(paths, NAMES_MEDIA.pattern, ignore_case=True)
    is_path = pc.match_substring_regex(paths, rf"(?i)(?:{_SUFFIXES})(?:$|[?#@])")
    if pc.any(has_suffix).as_py() and (row := pc.index(is_path, False).as_py()) >= 0:
        problem = (
            f"{paths[row].as_py()!r:.60} was taken as a path, but does not end like a video's."
        )
        remedy = "Begin a comment with #, or add a header line that names the columns."
        warn(rows.name, f"row {rows.numbers[row]}: {problem} {remedy}")


def _whole_lines(content: bytes, name: str) -> Rows:
    """Each line as a path."""
    lines = dict(numbered_lines(content))
    paths = pa.array(list(map(_unquoted, lines.values())), TEXT)
    return Rows(name, pa.table({"video": paths}), list(lines))


def _unquoted(path: str) -> str:
    """Windows' "Copy as path" adds quotes."""
    return path[1:-1] if len(path) > 1 and path[0] == path[-1] == '"' else path
