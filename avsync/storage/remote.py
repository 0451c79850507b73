"""fsspec file systems: one per process, with ranged reads."""

from __future__ import annotations

import io
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from avsync.storage.retries import retrying
from avsync.storage.urls import options_of, split_query

# The last two are Hugging Face's, whose files have no date unless it is asked for separately.
_VERSION_KEYS = (
    *("ETag", "etag", "mtime", "Last-Modified", "LastModified", "updated", "created"),
    *("blob_id", "xet_hash"),
)
_ENCODED_URL = re.compile(r"https?://(?:[\w.~:/?@!$&'()*+,;=-]|%[0-9a-fA-F]{2})*", re.ASCII)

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

    options = _options_for(url)
    is_s3 = url.startswith(("s3://", "s3a://"))
    if is_s3:
        # botocore and s3fs each make five attempts, which multiply with ours into minutes.
        retries = {"retries": {"mode": "standard", "total_max_attempts": 2}}
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = retries | configured | options.get("config_kwargs", {})
        options.setdefault("use_listings_cache", False)
    elif split_query(url)[1] and _ENCODED_URL.fullmatch(url):
        options.setdefault("encoded", True)  # a signature covers the very bytes of its URL
    filesystem, path = fsspec.core.url_to_fs(str(url), **options)
    if is_s3:
        filesystem.retries = 1
    if filesystem.async_impl and filesystem.cachable:
        _never_collected[id(filesystem)] = filesystem
    return filesystem, path


def _options_for(url: str) -> dict[str, Any]:
    """The URL's options. Those under a protocol's name, as in {"s3": {...}}, are for it alone."""
    import fsspec

    options = dict(options_of(url) or {})
    protocols = re.findall(r"(?:^|(?<=::))\w+(?=://|::)", url)
    if not options or len(protocols) > 1:  # fsspec itself divides the options of a chained URL
        return options
    named = {name: options.pop(name) for name in fsspec.available_protocols() if name in options}
    return options | dict(named.get(url.partition("://")[0], {}))


def details_of(url: str) -> Mapping[str, Any]:
    """The file system's `info`. For a file, this needs no permission to list."""
    filesystem, path = locate(url)
    return retrying(url, lambda: filesystem.info(path))  # type: ignore[no-any-return]


def version_in(details: Mapping[str, Any]) -> str | None:
    """From a file system's `info`: text that changes when the content does, if it has any."""
    return next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), None)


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
