"""The boxes that MP4 and QuickTime files are made of."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator

from avsync.errors import LimitError

MAX_BOX_DEPTH = 16  # real files nest six deep
MAX_CHILD_BOXES = 10_000  # in one index, track or fragment

_WRAPPERS = {b"edts", b"mdia", b"minf", b"stbl", b"mvex"}


def walk(
    read_at: Callable[[int, int], bytes | memoryview], at: int, end: int
) -> Iterator[tuple[bytes, int, int]]:
    """Yield each box's type, and where its body starts and claims to stop."""
    while len(header := read_at(at, 16)) >= 8:
        size, kind = struct.unpack_from(">I4s", header)
        body = 8
        if size == 1 and len(header) == 16:
            size, body = struct.unpack_from(">Q", header, 8)[0], 16
        size = size or end - at
        if size < body:
            return
        yield kind, at + body, at + size
        at += size


def children(parent: memoryview) -> list[tuple[bytes, memoryview]]:
    """Return the type and body of each box in `parent`, and in its wrapper boxes."""
    found: list[tuple[bytes, memoryview]] = []
    _collect(parent, found, 0)
    return found


def _collect(body: memoryview, found: list[tuple[bytes, memoryview]], depth: int) -> None:
    if depth > MAX_BOX_DEPTH:
        raise _over_limit(f"nests its boxes over {MAX_BOX_DEPTH} deep")
    for kind, start, stop in walk(lambda at, count: body[at : at + count], 0, len(body)):
        found.append((kind, body[start:stop]))
        if len(found) > MAX_CHILD_BOXES:
            raise _over_limit(f"has over {MAX_CHILD_BOXES:,} boxes in one place")
        if kind in _WRAPPERS:
            _collect(found[-1][1], found, depth + 1)


def _over_limit(problem: str) -> LimitError:
    return LimitError(f"the MP4's index {problem}, which is the limit. Leave the file out.")
