"""Ask a server for one range of a file.

fsspec's own reads drop the answer's headers. Those give the file's size, which saves a request, and
its version, which shows that every range is from the same content. So HTTP and S3 requests are made
here, with the file system's own client and settings.
"""

from __future__ import annotations

import asyncio
import io
import re
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from avsync.storage.remote import whole_shards
from avsync.storage.remote.filesystems import locate, version_in
from avsync.storage.retries import response_of

_PARTIAL, _PAST_THE_END = 206, 416
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_COMPRESSIONS = ("gzip", "deflate", "br", "zstd")  # which aiohttp undoes
_LARGEST_UNASKED = 512 << 10  # bytes


class Answer(NamedTuple):
    """Bytes from `start` on, and the size and version of the file that they are from.

    A server that ignores ranges gives the whole file. A range past the end gives `NOTHING`.
    """

    start: int
    content: bytes | whole_shards.Copy
    size: int
    version: str | None


NOTHING = Answer(0, b"", 0, None)


class LargeAnswerError(ValueError):
    """A server that ignores ranges would send `size` bytes, or does not say how many."""

    def __init__(self, size: int | None) -> None:
        self.size = size


class Requests(Protocol):
    def send(self, start: int, stop: int) -> Future[Answer]:
        """Start one request."""

    def close(self) -> None: ...


def requests_for(url: str, *, refusing_large: bool = False) -> Requests:
    """Return the sender for a URL. It may raise `LargeAnswerError` only if `refusing_large`."""
    filesystem, path = locate(url)
    if "http" in filesystem.protocol:
        return _Http(filesystem, path, refusing_large=refusing_large)
    return _S3(filesystem, path) if "s3" in filesystem.protocol else _Other(filesystem, path)


class _OnEventLoop:
    """Requests that run side by side, in the thread of fsspec's event loop."""

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self._path = filesystem, path

    def _start(self, request: Coroutine[Any, Any, Answer]) -> Future[Answer]:
        return asyncio.run_coroutine_threadsafe(request, self._filesystem.loop)

    def close(self) -> None:
        pass


class _Http(_OnEventLoop):
    def __init__(self, filesystem: Any, path: str, *, refusing_large: bool) -> None:
        super().__init__(filesystem, path)
        self._host, self._refusing_large = whole_shards.host_of(path), refusing_large
        self._is_shard = whole_shards.is_shard(path)

    def send(self, start: int, stop: int) -> Future[Answer]:
        return self._start(self._answer(_range(start, stop)))

    async def _answer(self, wanted: str) -> Answer:
        if self._host.serves_ranges or not self._is_shard:
            return await self._get(wanted)
        task = asyncio.ensure_future(self._from_shard(wanted))
        try:
            # Shielded, so that a download which outlasts one load's timeout still serves the next.
            return await asyncio.shield(task)
        finally:
            if self._path not in self._host.arriving:
                task.cancel()

    async def _from_shard(self, wanted: str) -> Answer:
        host = self._host
        if copy := host.copies.get(self._path):
            details = await self._filesystem._info(self._path)  # noqa: SLF001
            if details["size"] in (None, len(copy)) and version_in(details) == copy.version:
                return Answer(0, copy, len(copy), copy.version)
        async with host.asking[self._path]:
            if (newer := host.copies.get(self._path)) and newer is not copy:
                return Answer(0, newer, len(newer), newer.version)
            if not host.serves_ranges:
                return await self._get(wanted)
        return await self._get(wanted)

    async def _get(self, wanted: str | None) -> Answer:
        filesystem, options = self._filesystem, dict(self._filesystem.kwargs)
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        headers |= {"Range": wanted} if wanted else {}
        session, url = await filesystem.set_session(), filesystem.encode_url(self._path)
        async with session.get(url, headers=headers, **options) as response:
            if response.status == _PAST_THE_END:
                return NOTHING
            response.raise_for_status()
            version = version_in(response.headers)
            if response.status != _PARTIAL or not wanted:
                whole = await self._whole(response, version)
                return Answer(0, whole, len(whole), version)
            place = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if place and not _is_compressed(response):
                self._host.serves_ranges |= self._is_shard
                return Answer(int(place[1]), await response.read(), int(place[2]), version)
        # The server does not know the file's size, or its ranges are those of a compressed form.
        return await self._get(None)

    async def _whole(self, response: Any, version: str | None) -> bytes | whole_shards.Copy:
        if self._is_shard and not self._host.serves_ranges:
            return await self._host.copy(self._path, response, version)
        size = None if _is_compressed(response) else response.content_length
        if size is not None and size <= _LARGEST_UNASKED:
            return bytes(await response.read())
        if self._refusing_large:
            raise LargeAnswerError(size)
        async with self._host.whole_files:
            return bytes(await response.read())


def _is_compressed(response: Any) -> bool:
    return response.headers.get("Content-Encoding", "").lower() in _COMPRESSIONS


class _S3(_OnEventLoop):
    def send(self, start: int, stop: int) -> Future[Answer]:
        return self._start(self._answer(_range(start, stop)))

    async def _answer(self, wanted: str) -> Answer:
        filesystem = self._filesystem
        bucket, key, version_id = filesystem.split_path(self._path)
        chosen: Mapping[str, str] = {"VersionId": version_id} if version_id else {}
        try:
            response = await filesystem._call_s3(  # noqa: SLF001
                "get_object", Bucket=bucket, Key=key, Range=wanted, **chosen, **filesystem.req_kw
            )
        except OSError as error:
            if response_of(error)[0] == _PAST_THE_END:
                return NOTHING
            raise
        try:
            content = await response["Body"].read()
        finally:
            response["Body"].close()
        place = _CONTENT_RANGE.fullmatch(response.get("ContentRange", ""))
        start, size = map(int, place.groups()) if place else (0, len(content))
        return Answer(start, content, size, version_in(response))


class _Other:
    """Any other fsspec back end. Its requests are made at once, in the caller's thread."""

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self._path = filesystem, path
        self._file: Any = None

    def send(self, start: int, stop: int) -> Future[Answer]:
        future: Future[Answer] = Future()
        try:
            future.set_result(self._answer(start, stop))
        except Exception as error:
            future.set_exception(error)
        return future

    def _answer(self, start: int, stop: int) -> Answer:
        filesystem, path, is_first = self._filesystem, self._path, self._file is None
        if "memory" in filesystem.protocol:  # all who open such a file share one position
            details = filesystem.info(path)
            content = filesystem.cat_file(path, start=start, end=stop)
            return Answer(start, content, details["size"], version_in(details))
        if is_first:
            unbuffered = {} if "blockcache" in filesystem.protocol else {"cache_type": "none"}
            self._file = filesystem.open(path, "rb", **unbuffered)
        size = self._file.seek(0, io.SEEK_END)
        self._file.seek(min(start, size))
        content = self._file.read(max(0, min(stop, size) - start))
        details = getattr(self._file, "_details", None) or {}
        if not is_first and "hf" in filesystem.protocol:  # the Hub rations requests for versions
            details = {}
        elif not is_first and version_in(details):  # a read does not say which version it is from
            filesystem.invalidate_cache(path)
            details = filesystem.info(path)
        return Answer(start, content, size, version_in(details))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _range(start: int, stop: int) -> str:
    return f"bytes={start}-{stop - 1}"
