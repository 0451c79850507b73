"""Open a path, a URL or bytes as one kind of seekable input."""

from __future__ import annotations

import io
import os
import select
import stat
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import IO, Any

from avsync.errors import (
    AVSyncError,
    EmptyFileError,
    MissingDependencyError,
    MissingFileError,
    NoVideoError,
    TruncatedMediaError,
    UnreadableFileError,
)
from avsync.limits import check_clip_bytes
from avsync.record import ByteRange, source_name
from avsync.redaction import redact
from avsync.storage import remote, tar, timing
from avsync.storage.deadline import check_deadline
from avsync.storage.urls import is_url, options_of


@contextmanager
def reporting_io(name: str) -> Iterator[None]:
    """Turn what a file system raises into an error that names the file."""
    try:
        yield
    except (AVSyncError, MemoryError):
        raise
    except Exception as error:  # fsspec back ends raise their own clients' types
        # A traceback prints the cause too, and the client's own words may hold the credentials.
        has_secrets = options_of(name) or redact(name) != name
        raise _reported(error, name) from (None if has_secrets else error)


def _reported(error: Exception, name: str) -> AVSyncError:
    detail = str(error)
    for value in _texts_in(options_of(name)):
        detail = detail.replace(value, "...")
    if isinstance(error, ImportError):
        return MissingDependencyError(f"this kind of URL needs a package: {detail}", name)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingFileError("no such file. Check the path and its root.", name)
    if isinstance(error, PermissionError) and is_url(name):
        return UnreadableFileError(
            f"permission is denied ({detail}). Check the credentials or `storage_options`, and "
            "whether a signed URL has expired. Some servers also say this of a wrong path.",
            name,
        )
    return UnreadableFileError(
        f"cannot be read ({type(error).__name__}: {detail}). "
        "Check the path, its permissions and the connection.",
        name,
    )


def _texts_in(option: object) -> list[str]:
    """The strings in storage options, apart from those too short to be secrets."""
    if isinstance(option, Mapping):
        option = list(option.values())
    if isinstance(option, list | tuple):
        return [text for item in option for text in _texts_in(item)]
    return [option] if isinstance(option, str) and len(option) > 4 else []


class Input(io.RawIOBase):
    """A window of `size` bytes on an open file. Every read honours the load's deadline."""

    def __init__(
        self,
        label: str,
        file: IO[bytes],
        size: int,
        identity: Hashable | None,
        offset: int = 0,
        place: str = "",
    ) -> None:
        # Not `name`: FFmpeg would guess the format from it, rather than from the content.
        self.label = redact(label)
        self._place = place or label  # the file's own path or URL, with its credentials
        self.size = size
        self.identity = identity  # changes when the content does; None if that is unknown
        self._file, self._offset, self._position = file, offset, 0

    @property
    def version(self) -> str | None:
        return getattr(self._file, "version", None)

    def part(self, label: str, offset: int, size: int) -> Input:
        """An input on part of this one, which takes over the file."""
        identity = None if self.identity is None else (self.identity, offset, size)
        part = Input(label, self._file, size, identity, offset, self._place)
        self._file = io.BytesIO()
        return part

    def check_size(self, declared: int | None) -> None:
        if declared and declared > self.size:
            raise TruncatedMediaError(
                f"the file has {self.size:,} bytes, but its header promises {declared:,}. "
                "Fetch it again.",
                self.label,
            )

    def read_at(self, position: int, count: int) -> bytes:
        check_deadline(self.label)
        count = min(count, self.size - position)
        if count <= 0:
            return b""
        began = perf_counter()
        with reporting_io(self._place):
            self._file.seek(self._offset + position)
            content = self._file.read(count)
        timing.charge("read", began)
        return content

    def read(self, size: int | None = -1, /) -> bytes:
        data = self.read_at(self._position, self.size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def readinto(self, buffer: memoryview, /) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


class CallbackInput:
    """An `Input` for C libraries, whose callbacks cannot raise.

    A failed read looks like the end of the file, and `raise_failure` then tells the truth.
    """

    def __init__(self, data: Input) -> None:
        self._data, self._position = data, 0  # its own, so that several can read one input
        self._failure: BaseException | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self._data.size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if self._failure is None:
            try:
                content = self._data.read_at(self._position, size)
                self._position += len(content)
                return content
            except BaseException as error:  # the one that abandons a load is not an Exception
                self._failure = error
        return b""

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure


def open_input(source: str | os.PathLike[str] | bytes | ByteRange, name: str = "") -> Input:
    """Open `source`, which must not be empty. The caller closes the result."""
    name = name or source_name(source)
    check_deadline(name)
    if isinstance(source, bytes):
        data = _in_memory(name, source)
    elif isinstance(source, ByteRange):
        data = _open_member(source, name)
    else:
        path = os.fspath(source)
        with reporting_io(path):
            data = _open_url(path) if is_url(path) else _open_path(path)
    if not data.size:
        data.close()
        raise EmptyFileError("the file is empty. Fetch it again, or leave it out.", name)
    return data


def _in_memory(name: str, content: bytes) -> Input:
    return Input(name, io.BytesIO(content), len(content), None)


def _open_member(member: ByteRange, name: str) -> Input:
    if not member.offset:  # no content can start there, so it stands for an absent member
        raise NoVideoError("the sample has no video or image. Add one, or leave it out.", name)
    with open_input(member.container) as whole:
        whole.check_size(member.offset + member.size)
        tar.check_member(whole, member)
        return whole.part(name, member.offset, member.size)


def _open_path(path: str) -> Input:
    def without_waiting(name: str, flags: int) -> int:  # opening a pipe would block
        return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))

    file = open(os.path.expanduser(path), "rb", buffering=0, opener=without_waiting)  # noqa: SIM115
    facts = os.fstat(file.fileno())
    if stat.S_ISFIFO(facts.st_mode):
        with file:
            return _in_memory(path, _drain_pipe(path, file))
    identity = (facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    return Input(path, file, facts.st_size, identity)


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


def _open_url(url: str) -> Input:
    filesystem, path = remote.locate(url)
    if "local" in filesystem.protocol:
        return _open_path(path)
    file: Any = remote.RemoteFile(url, filesystem, path)
    return Input(url, file, file.size, file.version and (str(url), file.size, file.version))
