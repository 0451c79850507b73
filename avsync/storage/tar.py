"""The members of a tar file, and whether one is still what a manifest says it is."""

from __future__ import annotations

import io
import tarfile
import zlib
from typing import IO, Any

from avsync.errors import TruncatedMediaError, UnreadableFileError, UnsupportedMediaError
from avsync.record import ByteRange
from avsync.storage.cache import indexes
from avsync.storage.inputs import Input

HEADER_BYTES = _BLOCK = tarfile.BLOCKSIZE
_NAME, _SIZE, _NAME_PREFIX = slice(0, 100), slice(124, 136), slice(345, 346)  # in a header
_STAMPED_BYTES = 16 << 10  # manifests hold stamps, so this cannot change
_LONGEST_EXTENDED_HEADER = 1 << 20


def shard_changed(name: str) -> UnreadableFileError:
    return UnreadableFileError(
        "the shard has been rewritten or damaged since this manifest was made from it. "
        "Read the manifest again from the shard itself, or put the old shard back.",
        name,
    )


def add_member(tar: tarfile.TarFile, name: str, content: IO[bytes]) -> tuple[int, int]:
    """Append all of `content`, and return its offset in the tar file and its size."""
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    tar.addfile(member, content)
    padding = -member.size % _BLOCK
    return tar.offset - padding - member.size, member.size


class _Headers:
    """What `tarfile` reads from. It would load a long name of whatever size a header states."""

    def __init__(self, data: Input) -> None:
        self._data, self.seek, self.tell = data, data.seek, data.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_EXTENDED_HEADER:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        return self._data.read(size)


def members(data: Input) -> list[tarfile.TarInfo]:
    """Return all members, or raise. `tarfile` alone stops quietly at a damaged header or a cut."""
    if data.read_at(0, 2) == b"\x1f\x8b":
        raise UnsupportedMediaError(
            "a compressed tar has no random access. Gunzip it first.", data.label
        )
    found = []
    try:
        data.seek(0)
        file: Any = _Headers(data)
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                # A negative size sends `tarfile` back to a header that it has read, for ever.
                if member.size < 0 or archive.offset <= member.offset:
                    raise tarfile.ReadError(f"{member.name} has a negative size")
                found.append(member)
            end = archive.offset
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise TruncatedMediaError(
            f"the tar is cut off or damaged ({error}). Fetch it again.", data.label
        ) from error
    if data.read_at(end, _BLOCK) != bytes(_BLOCK):
        raise TruncatedMediaError(
            f"the tar is cut off or damaged after {len(found)} members. Fetch it again.",
            data.label,
        )
    return found


def stamp(data: Input, offset: int, size: int) -> str:
    """Return a checksum of a member's name, size and first bytes. Copying the shard keeps it."""
    head = data.read_at(max(0, offset - _BLOCK), _BLOCK + min(size, _STAMPED_BYTES))
    return f"{zlib.crc32(head[_NAME] + head[_SIZE] + head[_BLOCK:]):08x}"


def check_member(data: Input, member: ByteRange) -> None:
    """Raise unless the tar still has `member` at its offset."""
    if member.stamp:
        unchanged = stamp(data, member.offset, member.size) == member.stamp
    else:
        unchanged = _header_agrees(data, member) or (
            (member.member, member.offset, member.size) in _listing(data)
        )
    if not unchanged:
        raise shard_changed(str(member))


def _header_agrees(data: Input, member: ByteRange) -> bool:
    """Return whether the member's header names it. A long name, or a link's, lies elsewhere."""
    header = data.read_at(max(0, member.offset - _BLOCK), _BLOCK)
    return (
        header[_NAME].rstrip(b"\0") == member.member.encode(errors="replace")
        and header[_SIZE].rstrip(b"\0 ") == b"%011o" % member.size
        and header[_NAME_PREFIX] == b"\0"
    )


def _listing(data: Input) -> set[tuple[str, int, int]]:
    """Return the name, offset and size of each file and hard link."""

    def scan() -> set[tuple[str, int, int]]:
        found = members(data)
        files = {member.name: member for member in found if member.isfile()}
        pairs = ((m.name, files.get(m.linkname if m.islnk() else m.name)) for m in found)
        return {(name, file.offset_data, file.size) for name, file in pairs if file}

    return indexes.get((data.identity or object(), "tar"), scan, lambda found: 300 * len(found))
