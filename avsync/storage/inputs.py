"""`Input`: one kind of seekable file, whether its bytes are on a disk, on a server or in memory."""

from __future__ import annotations

import io
import os
import traceback
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import IO

from avsync.errors import (
    AVSyncError,
    MissingDependencyError,
    MissingFileError,
    TruncatedMediaError,
    UnreadableFileError,
)
from avsync.redaction import redact
from avsync.storage import timing
from avsync.storage.deadline import check_deadline
from avsync.storage.remote.file import RemoteFile, content_changed
from avsync.storage.urls import is_url, options_of


@contextmanager
def reporting_io(name: str) -> Iterator[None]:
    """Turn what a file system raises into an error that names the file."""
    try:
        yield
    except (AVSyncError, CancelledError, MemoryError):
        raise
    except Exception as error:  # fsspec back ends raise their own clients' types
        # A traceback prints the cause too, and the client's own words may hold the credentials.
        told = name + "\n" + "".join(traceback.format_exception(error, limit=0))
        has_secrets = options_of(name) or redact(told) != told  # a redirect may have added some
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
    """Return the strings in storage options, apart from those too short to be secrets."""
    if isinstance(option, Mapping):
        option = list(option.values())
    if isinstance(option, list | tuple):
        return [text for item in option for text in _texts_in(item)]
    return [option] if isinstance(option, str) and len(option) > 4 else []


_expecting = ContextVar[dict[RemoteFile, str] | None]("expecting", default=None)


@contextmanager
def requesting_together() -> Iterator[None]:
    """Collect the ranges of `Input.expect` in this block, and then request them all at once."""
    if _expecting.get() is not None:  # the outer block will
        yield
        return
    files: dict[RemoteFile, str] = {}
    token = _expecting.set(files)
    try:
        yield
    finally:
        _expecting.reset(token)
    for file, place in files.items():
        with reporting_io(place):
            file.request_expected()


class Input(io.RawIOBase):
    """A window of `size` bytes on an open file. Every read honours the load's deadline.

    Args:
        status: That of a file on a disk when it was opened. Reading raises once it has changed.

    Attributes:
        identity: Changes when the content does. None if that cannot be known.
        version: The server's ETag or date for the whole file, if it gives one.
    """

    def __init__(
        self,
        label: str,
        file: IO[bytes] | RemoteFile,
        size: int,
        identity: Hashable | None,
        *,
        owns_file: bool = True,
        status: os.stat_result | None = None,
    ) -> None:
        # Not `name`: FFmpeg would guess the format from it, rather than from the content.
        self.label = redact(label)
        self._place = label  # the file's own path or URL, with its credentials
        self.size, self.identity, self._status = size, identity, status
        self.version = file.version if isinstance(file, RemoteFile) else None
        self.is_remote = isinstance(file, RemoteFile)
        self._file, self._owns_file, self._offset, self._position = file, owns_file, 0, 0

    def narrow(self, label: str, offset: int, size: int) -> None:
        """Make this an input on one part of itself, such as a member of a tar file."""
        self.identity = None if self.identity is None else (self.identity, offset, size)
        self.label, self.size = redact(label), size
        self._offset, self._position = self._offset + offset, 0

    def expect(self, start: int, stop: int) -> None:
        """Say that these bytes will be read, so that a remote file can request them early."""
        if isinstance(self._file, RemoteFile):
            with requesting_together():
                self._file.expect(self._offset + max(0, start), self._offset + min(stop, self.size))
                files = _expecting.get()
                assert files is not None
                files[self._file] = self._place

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
            content = self._read_file(self._offset + position, count)
        timing.charge("read", began)
        return content

    def read_each(self, positions: Sequence[int], count: int) -> list[bytes]:
        """Return `count` bytes from each of `positions`, much sooner than `read_at` would."""
        if isinstance(self._file, RemoteFile) or not (self._status and hasattr(os, "pread")):
            return [self.read_at(position, count) for position in positions]
        check_deadline(self.label)
        with reporting_io(self._place):
            number = self._file.fileno()
            return [
                os.pread(number, max(0, min(count, self.size - position)), self._offset + position)
                for position in positions
            ]

    def _read_file(self, position: int, count: int) -> bytes:
        if isinstance(self._file, RemoteFile):
            return self._file.read_at(position, count)
        self._file.seek(position)
        content = self._file.read(count)
        if before := self._status:
            now = os.fstat(self._file.fileno())
            if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise content_changed(self.label)
        return content

    def at_hand(self, position: int, count: int) -> int:
        """Return how many of these bytes can be read without another request."""
        if isinstance(self._file, RemoteFile):
            return self._file.at_hand(self._offset + position, count)
        return count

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
        if self._owns_file:
            self._file.close()
        super().close()


class CallbackInput:
    """An `Input` for C libraries, whose callbacks cannot raise.

    A failed read looks like the end of the file, and `raise_failure` then tells the truth.
    """

    def __init__(self, data: Input, *, short_reads: bool = False) -> None:
        """`short_reads` is for FFmpeg, which asks for more than it needs and accepts less."""
        self._short_reads = short_reads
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
                if self._short_reads:
                    size = self._data.at_hand(self._position, size) or size
                content = self._data.read_at(self._position, size)
                self._position += len(content)
                return content
            except BaseException as error:  # the one that abandons a load is not an Exception
                self._failure = error
        return b""

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
