"""fsspec file systems: one per process, with ranged reads and bounded retries."""

from __future__ import annotations

import io
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from avsync.errors import AVSyncError
from avsync.storage.deadline import check_deadline

T = TypeVar("T")

_PAUSES = (0.1, 0.5)  # seconds before the second and the third attempt
_LASTING = (
    AVSyncError,
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    ValueError,
)
_HTTP_ERRORS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
_VERSION_KEYS = ("ETag", "etag", "mtime", "Last-Modified", "LastModified", "updated", "created")

# A request is small after a jump, and doubles for as long as the reader goes straight on.
_FIRST_REQUEST, _LARGEST_READ_AHEAD = 64 << 10, 2 << 20
_KEPT_BYTES = 32 << 20  # a clip's sound and its pictures are two passes over the same bytes

# A forked worker drops fsspec's cached clients. Collecting one there would close its sockets in
# the event loop that the parent still uses, and the parent's next request would stall.
_never_collected: dict[int, Any] = {}


def locate(url: str) -> tuple[Any, str]:
    """The file system and the path in it.

    Never keep the result: fsspec caches it per process, and a copy that crosses a fork hangs.
    """
    import fsspec  # slow to import, and local files do not need it

    if url.startswith(("s3://", "s3a://")):
        # botocore and s3fs each make five attempts, which multiply with ours into minutes.
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        settings = {"retries": {"mode": "standard", "total_max_attempts": 2}} | configured
        options = {"config_kwargs": settings, "use_listings_cache": False}
        filesystem, path = fsspec.core.url_to_fs(url, **options)
        filesystem.retries = 1
    else:
        filesystem, path = fsspec.core.url_to_fs(url)
    if filesystem.async_impl and filesystem.cachable:
        _never_collected[id(filesystem)] = filesystem
    return filesystem, path


def version_in(details: Mapping[str, Any]) -> str | None:
    """From a file system's `info`: text that changes when the content does, if it has any."""
    return next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), None)


def retrying(url: str, request: Callable[[], T]) -> T:
    """`request()`, tried again after an error that may pass, such as a dropped connection."""
    for pause in _PAUSES:
        try:
            return _attempt(url, request)
        except _LASTING:
            raise
        except Exception:
            time.sleep(pause)
            check_deadline(url)
    return _attempt(url, request)


def _attempt(url: str, request: Callable[[], T]) -> T:
    try:
        return request()
    except FileNotFoundError as error:
        # fsspec reports every failed HTTP request as a missing file, even a refused connection.
        cause = error.__cause__
        if not url.startswith("http") or cause is None or isinstance(cause, FileNotFoundError):
            raise
        kind = _HTTP_ERRORS.get(getattr(cause, "status", 0), ConnectionError)
        raise kind(str(cause) or type(cause).__name__) from cause


class RemoteFile(io.RawIOBase):
    """Fetches little more than what is read.

    Attributes:
        version: Changes when the content does. None if the server gives no such thing.
    """

    def __init__(self, url: str, filesystem: Any, path: str) -> None:
        self._url, self._filesystem, self._path = url, filesystem, path
        self._file: Any = None
        self._spans: deque[tuple[int, bytes]] = deque()
        self._position = 0
        # Their open files do not serve: one checks ranges too strictly, and the other is shared.
        if "http" in filesystem.protocol or "memory" in filesystem.protocol:
            details = retrying(url, lambda: filesystem.info(path))
            if details["size"] is None:  # a stream of unknown length has no ranges
                self._spans.append((0, retrying(url, lambda: filesystem.cat_file(path))))
            self.size: int = len(self._spans[0][1]) if self._spans else details["size"]
        else:
            self._file = retrying(url, lambda: filesystem.open(path, "rb", cache_type="none"))
            self.size = self._file.seek(0, io.SEEK_END)
            details = getattr(self._file, "_details", None) or {}
        self.version = version_in(details)

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = position + (0, self._position, self.size)[whence]
        return self._position

    def read(self, count: int = -1, /) -> bytes:
        stop = self.size if count < 0 else min(self.size, self._position + count)
        pieces = []
        while self._position < stop:
            start, content = self._span_at(self._position, stop)
            pieces.append(content[self._position - start : stop - start])
            self._position += len(pieces[-1])
        return b"".join(pieces)

    def _span_at(self, position: int, stop: int) -> tuple[int, bytes]:
        count, limit = _FIRST_REQUEST, self.size
        for start, content in reversed(self._spans):
            beyond = position - start - len(content)
            if start <= position and beyond < 0:
                return start, content
            if start > position:
                limit = min(limit, start)
            elif beyond <= _FIRST_REQUEST:
                count = max(count, min(2 * len(content), _LARGEST_READ_AHEAD))
        stop = min(limit, max(stop, position + count))
        self._spans.append(retrying(self._url, lambda: self._request(position, stop)))
        kept = sum(len(content) for _, content in self._spans)
        while kept > _KEPT_BYTES and len(self._spans) > 1:
            kept -= len(self._spans.popleft()[1])
        return self._spans[-1]

    def _request(self, start: int, stop: int) -> tuple[int, bytes]:
        if self._file is None:
            content = self._filesystem.cat_file(self._path, start=start, end=stop)
        else:
            self._file.seek(start)
            content = self._file.read(stop - start)
        if len(content) == self.size:  # the server ignores ranges
            return 0, content
        if len(content) != stop - start:
            raise ConnectionError(f"{len(content):,} bytes came, of {stop - start:,} asked for")
        return start, content

    def close(self) -> None:
        self._spans.clear()
        if self._file is not None:
            self._file.close()
        super().close()
