"""Text in any encoding, and the manifests that are lists of paths."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import chardet
import pyarrow as pa
import pyarrow.compute as pc

from avsync.errors import ManifestError
from avsync.manifests.rows import Rows, warn
from avsync.storage import places
from avsync.storage.tables import TEXT, one_cell

# Left to guess among all encodings, chardet misreads ordinary Windows-1252.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_SAMPLE_BYTES = 1 << 16
_SUFFIXES = "|".join(
    map(re.escape, sorted(places.VIDEO_SUFFIXES | places.IMAGE_SUFFIXES | places.AUDIO_SUFFIXES))
)
NAMES_MEDIA = re.compile(rf"(?:{_SUFFIXES})\b", re.IGNORECASE)
IS_MEDIA = re.compile(rf'(?:{_SUFFIXES})"? *$', re.IGNORECASE)


def as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    """The file's text as UTF-8, without a byte-order mark or the end-of-file mark of DOS."""
    # chardet sees the text up to the first line that is not ASCII, however late that comes. So
    # a stray byte further on is an error, and does not turn all other accents into nonsense.
    starts = range(0, len(content), _SAMPLE_BYTES)
    start = next((at for at in starts if not content[at : at + _SAMPLE_BYTES].isascii()), 0)
    sample = re.findall(rb"\A[\0-\x7f]*.*\n?", content[start : start + 2 * _SAMPLE_BYTES])[0]
    used = encoding or chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "cp1252"
    if not encoding and used.lower() in ("utf-16-le", "utf-16-be"):
        used = "utf-16-le" if content[0] else "utf-16-be"  # chardet swaps text of mostly digits
    remedy = "Save the file as UTF-8, or name its encoding with encoding= (--encoding)."
    try:
        content = content if _is_sound_utf8(content, used) else content.decode(used).encode()
    except UnicodeDecodeError as error:
        problem = f"row {line_at(content, error.start)}: it is not readable text in {used}."
        raise ManifestError(f"{problem} {remedy}", name) from None
    except (LookupError, UnicodeError):
        raise ManifestError(f"{encoding!r} is not a text encoding. {remedy}", name) from None
    if (at := content.find(b"\0")) >= 0:
        raise ManifestError(f"row {line_at(content, at)}: it is not readable text. {remedy}", name)
    if not encoding and used.lower().endswith("1252") and not content.isascii():
        warn(name, f"it was read as Windows-1252, which is a guess. {remedy}")
    return content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")


def _is_sound_utf8(content: bytes, encoding: str) -> bool:
    """Arrow checks a large file ten times as fast as Python decodes it, and makes no copy."""
    with suppress(pa.ArrowInvalid):
        one_cell(content, TEXT).validate(full=True)
        return codecs.lookup(encoding).name in ("ascii", "utf-8", "utf-8-sig")
    return False


def line_at(content: bytes, position: int) -> int:
    """The number of the line that holds a byte, from 1."""
    return len(content[: position + 1].splitlines())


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
