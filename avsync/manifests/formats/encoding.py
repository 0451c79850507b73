"""Turn a text file's bytes into UTF-8."""

from __future__ import annotations

import codecs
import json
from contextlib import suppress

import pyarrow as pa

from avsync.errors import ManifestError
from avsync.storage.tables import TEXT, one_cell

_REMEDY = (
    "Save the file as UTF-8, or name its encoding with encoding= (--encoding). "
    "A CSV from Excel is often 'cp1252'."
)


def as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    """Return the text as UTF-8, without a byte-order mark or the end-of-file mark of DOS.

    Without an `encoding`, it must be UTF-8, UTF-16 or UTF-32.
    """
    used = encoding or json.detect_encoding(content)
    try:
        if not (used in ("utf-8", "utf-8-sig") and _is_utf8(content)):
            content = content.decode(used).encode()
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace").encode()
        problem = f"row {line_at(before + b'.', len(before))}: it is not readable text in {used}."
        raise ManifestError(f"{problem} {_REMEDY}", name) from None
    except (LookupError, UnicodeError):
        raise ManifestError(f"{encoding!r} is not a text encoding. {_REMEDY}", name) from None
    if (at := content.find(b"\0")) >= 0:
        problem = f"row {line_at(content, at)}: it holds a NUL character, so it is not text."
        raise ManifestError(f"{problem} Remove it, or name the file's encoding=.", name)
    return content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")


def _is_utf8(content: bytes) -> bool:
    """Return whether no decoding is needed. Arrow checks this without copying the file."""
    with suppress(pa.ArrowInvalid):
        one_cell(content, TEXT).validate(full=True)
        return True
    return False


def line_at(content: bytes, position: int) -> int:
    """Return the number of the line that holds a byte, from 1."""
    return len(content[: position + 1].splitlines())
