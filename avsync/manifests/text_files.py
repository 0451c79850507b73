"""Text in any encoding, and the manifests that are JSON, JSON Lines or lists of paths."""

from __future__ import annotations

import codecs
import io
import json
import re
import warnings

import chardet

from avsync.errors import ManifestError
from avsync.manifests.rows import Rows

# Left to guess among all encodings, chardet misreads ordinary Windows-1252.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_GUESSES = ("windows-1252", "cp1252", "utf-16-le", "utf-16-be")
_SAMPLE_BYTES = 1 << 16


def as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    """The file's text as UTF-8, without a byte-order mark or the end-of-file mark of DOS."""
    # chardet sees the text up to the first line that is not ASCII, however late that comes. So
    # a stray byte further on is an error, and does not turn all other accents into nonsense.
    starts = range(0, len(content), _SAMPLE_BYTES)
    start = next((at for at in starts if not content[at : at + _SAMPLE_BYTES].isascii()), 0)
    sample = re.findall(rb"\A[\0-\x7f]*.*\n?", content[start : start + 2 * _SAMPLE_BYTES])[0]
    used = encoding or chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "cp1252"
    remedy = "Save the file as UTF-8, or name its encoding with encoding= (--encoding)."
    try:
        content = content.decode(used).encode()
    except UnicodeDecodeError as error:
        problem = f"row {line_at(content, error.start)}: it is not readable text in {used}."
        raise ManifestError(f"{problem} {remedy}", name) from None
    except (LookupError, UnicodeError):
        raise ManifestError(f"{encoding!r} is not a text encoding. {remedy}", name) from None
    if (at := content.find(b"\0")) >= 0:
        raise ManifestError(f"row {line_at(content, at)}: it is not readable text. {remedy}", name)
    if not encoding and used.lower() in _GUESSES and not content.isascii():
        warnings.warn(f"{name} was read as {used}, which is a guess. {remedy}", stacklevel=2)
    return content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")


def line_at(content: bytes, position: int) -> int:
    """The number of the line that holds a byte, from 1."""
    return len(content[: position + 1].splitlines())


def lines_of(content: bytes) -> io.TextIOWrapper:
    # Only a file's head can end in half a character.
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", errors="ignore", newline="")


def read_paths(content: bytes, name: str) -> Rows:
    lines = [(n, line.strip()) for n, line in enumerate(lines_of(content), 1) if line.strip()]
    # Windows' "Copy as path" adds the quotes.
    paths = [{"video": re.sub(r'^"(.*)"$', r"\1", line)} for _, line in lines]
    return Rows.from_mappings(name, paths, [n for n, _ in lines])


def read_json(content: bytes, name: str, *, lines: bool) -> Rows:
    """An array of rows, a map of id to row, or one row per line, whatever the suffix says."""
    if lines and not content.lstrip().startswith(b"["):
        return _read_json_lines(content, name)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return _read_json_lines(content, name)
        raise _not_json(name, getattr(error, "lineno", 1), error) from None
    if isinstance(document, dict):
        document = document["clips"] if isinstance(document.get("clips"), dict) else document
        if all(isinstance(row, dict) for row in document.values()):
            document = [{"id": key} | row for key, row in document.items()]
    rows = document if isinstance(document, list) else [document]
    return Rows.from_mappings(
        name, [{"video": row} if isinstance(row, str) else row for row in rows]
    )


def _read_json_lines(content: bytes, name: str) -> Rows:
    rows = {}
    for number, line in enumerate(lines_of(content), 1):
        try:
            if line.strip():
                rows[number] = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise _not_json(name, number, error) from None
    return Rows.from_mappings(name, rows.values(), list(rows))


def _not_json(name: str, line: int, error: Exception) -> ManifestError:
    problem = getattr(error, "msg", "it is nested too deeply or holds too long a number")
    return ManifestError(f"row {line}: it is not valid JSON ({problem}). Correct that line.", name)
