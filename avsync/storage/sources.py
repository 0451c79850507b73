"""Open a path, a URL or bytes as one kind of seekable input."""

from __future__ import annotations

import io
import os
import select
import stat
from typing import IO

from avsync.errors import (
    EmptyFileError,
    NoVideoError,
)
from avsync.limits import check_clip_bytes
from avsync.record import ByteRange, source_name
from avsync.storage import remote, tar
from avsync.storage.deadline import check_deadline
from avsync.storage.inputs import CallbackInput, Input, reporting_io, requesting_together
from avsync.storage.remote import read_ahead
from avsync.storage.remote.file import RemoteFile
from avsync.storage.urls import is_url

__all__ = ["CallbackInput", "Input", "open_input", "reporting_io", "requesting_together"]


def open_input(source: str | os.PathLike[str] | bytes | ByteRange, name: str = "") -> Input:
    """Open `source`, which must not be empty. The caller closes the result."""
    name = name or source_name(source)
    check_deadline(name)
    if isinstance(source, bytes):
        data = _in_memory(name, source)
    elif isinstance(source, ByteRange):
        data = _open_member(source, name)
    else:
        data = _open_place(os.fspath(source))
    return _unless_empty(data, name)


def _unless_empty(data: Input, name: str) -> Input:
    if not data.size:
        data.close()
        raise EmptyFileError("the file is empty. Fetch it again, or leave it out.", name)
    return data


def _in_memory(name: str, content: bytes) -> Input:
    return Input(name, io.BytesIO(content), len(content), None)


def _open_member(member: ByteRange, name: str) -> Input:
    if not member.offset:  # no content can start there, so it stands for an absent member
        raise NoVideoError("the sample has no video or image. Add one, or leave it out.", name)
    data = _open_place(member.container, near=max(0, member.offset - tar.HEADER_BYTES))
    try:
        _unless_empty(data, member.container).check_size(member.offset + member.size)
        tar.check_member(data, member)
    except BaseException:
        data.close()
        raise
    data.narrow(name, member.offset, member.size)
    return data


def _open_place(place: str, near: int = 0) -> Input:
    """Open a path or a URL. `near` is the byte that will be read first."""
    with reporting_io(place):
        return _open_url(place, near) if is_url(place) else _open_path(place)


def _open_path(path: str) -> Input:
    def without_waiting(name: str, flags: int) -> int:  # opening a pipe would block
        return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))

    file = open(os.path.expanduser(path), "rb", buffering=0, opener=without_waiting)  # noqa: SIM115
    facts = os.fstat(file.fileno())
    if stat.S_ISFIFO(facts.st_mode):
        with file:
            return _in_memory(path, _drain_pipe(path, file))
    identity = (facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    return Input(path, file, facts.st_size, identity, status=facts)


def _drain_pipe(name: str, pipe: IO[bytes]) -> bytes:
    content = bytearray()
    while True:
        check_deadline(name)
        if select.select([pipe], [], [], 0.02)[0]:
            chunk = pipe.read(1 << 20)
            if chunk == b"":
                return bytes(content)
            content += chunk or b""
            check_clip_bytes(len(content))


def _open_url(url: str, near: int) -> Input:
    if url.startswith(("file://", "local://")):
        return _open_path(remote.locate(url)[1])
    shared = read_ahead.shared_file(url, near)
    file = shared or RemoteFile(url, near)
    identity = file.version and (str(url), file.size, file.version)
    return Input(url, file, file.size, identity, owns_file=not shared)
