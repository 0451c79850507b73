"""Text in any encoding, and the manifests that are JSON, JSON Lines or lists of paths."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from avsync.errors import ManifestError
from avsync.manifests.rows import Rows


def decode(content: bytes, name: str) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif content[:4].count(0) == 2:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        # UTF-8 with one bad byte would turn every other accent into nonsense as Windows-1252.
        partly_utf8 = not content.decode(errors="ignore").isascii()
        encodings = ["utf-8-sig"] if partly_utf8 else ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
        else:
            if "\0" not in text:
                return text.removesuffix("\x1a")
            line = text.count("\n", 0, text.index("\0")) + 1
    raise ManifestError(f"row {line}: it is not readable text. Save the file as UTF-8.", name)


def lines_of(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")


def read_paths(text: str, name: str) -> Rows:
    lines = [(n, line.strip()) for n, line in enumerate(lines_of(text), 1) if line.strip()]
    # Windows' "Copy as path" adds the quotes.
    paths = [{"video": re.sub(r'^"(.*)"$', r"\1", line)} for _, line in lines]
    return Rows.from_mappings(name, paths, [n for n, _ in lines])


def read_json(text: str, name: str, *, lines: bool) -> Rows:
    """An array of rows, a map of id to row, or one row per line, whatever the suffix says."""
    if lines and not text.lstrip().startswith("["):
        return _read_json_lines(text, name)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return _read_json_lines(text, name)
        raise _not_json(name, getattr(error, "lineno", 1), error) from None
    if isinstance(document, dict):
        document = document["clips"] if isinstance(document.get("clips"), dict) else document
        if all(isinstance(row, dict) for row in document.values()):
            document = [{"id": key} | row for key, row in document.items()]
    rows = document if isinstance(document, list) else [document]
    return Rows.from_mappings(
        name, [{"video": row} if isinstance(row, str) else row for row in rows]
    )


def _read_json_lines(text: str, name: str) -> Rows:
    numbers: list[int] = []

    def rows() -> Iterator[Any]:
        for number, line in enumerate(lines_of(text), 1):
            if line.strip():
                numbers.append(number)
                try:
                    yield json.loads(line.lstrip("\ufeff"))
                except (ValueError, RecursionError) as error:
                    raise _not_json(name, number, error) from None

    return Rows.from_mappings(name, rows(), numbers)


def _not_json(name: str, line: int, error: Exception) -> ManifestError:
    problem = getattr(error, "msg", "it is nested too deeply or holds too long a number")
    return ManifestError(f"row {line}: it is not valid JSON ({problem}). Correct that line.", name)
