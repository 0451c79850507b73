"""Indexes that took a scan of a whole file, kept on disk for other workers and later runs.

The cache only saves time. If an entry is damaged, or the folder cannot be written, the file is
scanned again.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Protocol, TypeVar

from avsync.errors import OutputError
from avsync.storage import compact
from avsync.storage.cache import SizedCache, indexes
from avsync.storage.output import remove_abandoned, write_bytes
from avsync.storage.remote.read_ahead import one_at_a_time

VARIABLE = "AVSYNC_INDEX_CACHE"  # a folder, or "off"
MAX_BYTES = 1 << 30
_WORTH_KEEPING = 256 << 10  # bytes of an index in memory, which is a minute or two of video
_SUFFIX = ".avsync-index"
_CHECKSUM_BYTES = 4

# Apart from the other indexes, so that a run of short files cannot push these out.
_long_indexes = SizedCache(128 << 20)


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Index = TypeVar("Index", bound=_Sized)


def remember(key: Hashable, build: Callable[[], Index], overhead: int) -> Index:
    """Return `build()`, unless memory or the disk has its result.

    Args:
        key: Its `repr` must change when the file does, and be the same in every process.
        overhead: Bytes to count for the index in memory, on top of its own.
    """

    def in_memory() -> Index | None:
        found: Index | None = indexes.find(key) or _long_indexes.find(key)
        return found

    if (found := in_memory()) is not None:
        return found
    with one_at_a_time(key):  # the coming loads of a long file would each read all of it
        return _read_or_built(key, build, overhead) if (found := in_memory()) is None else found


def _read_or_built(key: Hashable, build: Callable[[], Index], overhead: int) -> Index:
    digest = hashlib.sha256(repr((_code_version(), key)).encode()).digest()
    decoded: tuple[Index, int] | None = _read(digest)
    if decoded is None:
        index = build()
        if index.nbytes < _WORTH_KEEPING:
            return indexes.get(key, lambda: index, lambda _: index.nbytes + overhead)
        content = compact.encode(index)
        _write(digest, content)
        decoded = compact.decode(content)  # which takes a fraction of the memory
    kept: Index = decoded[0]
    return _long_indexes.get(key, lambda: kept, lambda _: decoded[1] + overhead)


@cache
def _code_version() -> tuple[int, str]:
    """An index depends on the code that made it and on FFmpeg, so entries serve only those."""
    import av

    package, checksum = Path(__file__).parents[1], 0
    files = [file for name in compact.INDEX_PACKAGES for file in (package / name).rglob("*.py")]
    for file in sorted([*files, Path(compact.__file__)]):
        checksum = zlib.crc32(file.read_bytes(), checksum)
    return checksum, f"{av.__version__} {av.library_versions}"


def _path(digest: bytes) -> Path | None:
    folder = os.environ.get(VARIABLE)
    if folder and folder.lower() in ("off", "0"):
        return None
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "avsync", "indexes")
    folder = os.path.expanduser(folder or default)
    return None if folder.startswith("~") else Path(folder, digest.hex()[:32] + _SUFFIX)


def _checksum(digest: bytes, content: bytes | memoryview) -> bytes:
    """It covers the key too, so that an entry is no good under another file's name."""
    return zlib.crc32(content, zlib.crc32(digest)).to_bytes(_CHECKSUM_BYTES)


def _read(digest: bytes) -> tuple[Index, int] | None:
    if (path := _path(digest)) is None:
        return None
    try:
        with path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if checksum != _checksum(digest, content):
            return None
        with suppress(OSError):  # a cache that is read-only still serves
            os.utime(path)
        return compact.decode(content)
    except (OSError, ValueError, TypeError, LookupError):
        return None


def _write(digest: bytes, content: bytes) -> None:
    if (path := _path(digest)) is not None:
        with suppress(OSError, OutputError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_bytes(path, _checksum(digest, content) + content)
            _trim(path.parent)


def _trim(folder: Path) -> None:
    """Remove the entries that were used longest ago. Other files in the folder are left alone."""
    remove_abandoned(folder)
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):  # another process may be trimming too
            facts = path.stat()
            if path.suffix == _SUFFIX:
                entries.append((facts.st_mtime_ns, facts.st_size, path))
    used = 0
    for _, size, path in sorted(entries, reverse=True):
        used += size
        if used > MAX_BYTES:
            path.unlink(missing_ok=True)
