"""Tell whether a file has changed since a result was computed from it."""

from __future__ import annotations

import hashlib
import os
import zlib

from avsync.errors import MissingFileError, UnreadableFileError
from avsync.record import InShard, Source
from avsync.storage import places, remote
from avsync.storage.sources import Input, open_input, reporting_io
from avsync.storage.urls import is_url

_SAMPLED_BYTES = 16 << 10


def file_version(source: Source) -> str:
    """Return text that changes when the source's file does, or any file in its folder.

    On a disk it holds the size and the time of the last change. A copy can keep both of those, so
    it also holds a checksum of the first, middle and last bytes. A URL has its server's version.
    """
    place = source.container if isinstance(source, InShard) else source
    if isinstance(place, bytes):
        return hashlib.sha256(place).hexdigest()
    if not isinstance(place, str | os.PathLike):
        return ""  # decoded frames, or a row that could not be read
    place = os.fspath(place)
    if not is_url(place):
        return _version_on_disk(os.path.expanduser(place))
    try:
        with open_input(place) as data:
            return f"{data.size}:{data.version or _sampled_checksum(data)}"
    except (MissingFileError, UnreadableFileError):
        if not places.is_folder(place):
            raise
    with reporting_io(place):
        filesystem, path = remote.locate(place)
        files = sorted(filesystem.ls(path, detail=True), key=lambda details: details["name"])
    return _digest([(one["name"], one["size"], remote.version_in(one)) for one in files])


def _version_on_disk(path: str) -> str:
    def size_and_time(facts: os.stat_result) -> str:
        return f"{facts.st_size}:{facts.st_mtime_ns}"

    with reporting_io(path):
        if os.path.isdir(path):
            with os.scandir(path) as files:
                return _digest(sorted((one.name, size_and_time(one.stat())) for one in files))
        stamp = size_and_time(os.stat(path))
    if not os.path.isfile(path):  # reading a pipe would use it up
        return stamp
    with open_input(path) as data:
        return f"{stamp}:{_sampled_checksum(data)}"


def _sampled_checksum(data: Input) -> str:
    starts = 0, data.size // 2, max(0, data.size - _SAMPLED_BYTES)
    return f"{zlib.crc32(b''.join(data.read_at(start, _SAMPLED_BYTES) for start in starts)):08x}"


def _digest(listing: object) -> str:
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]
