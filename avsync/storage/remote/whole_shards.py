"""Temporary copies of the shards on servers that ignore ranges.

Without them, each clip would download its whole shard. All copies from one host lie in one unnamed
file, which the system deletes when the process ends, however it ends.
"""

from __future__ import annotations

import asyncio
import io
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import urlsplit

from avsync.errors import UnreadableFileError

_SHARD_SUFFIXES = (".tar", ".parquet")
_PIECE_BYTES = 1 << 20
_LEFT_FREE = 1 << 30  # bytes of the disk
_WHOLE_FILES_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Copy:
    """One shard, which is sliced like `bytes`."""

    host: Host
    offset: int
    size: int
    version: str | None

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self.size)
        return self.host.read(self.offset + start, max(0, stop - start))


class Host:
    """What is known of one server, and the shards that were copied from it.

    Attributes:
        asking: For each shard, a lock on a request that may bring all of it, so that it comes once.
        arriving: The shards that the server has begun to send.
        whole_files: Limits how many other large files are downloaded into memory at once.
    """

    def __init__(self) -> None:
        self.serves_ranges, self._writing = False, asyncio.Lock()
        self.asking: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.arriving: set[str] = set()
        self.whole_files = asyncio.Semaphore(_WHOLE_FILES_AT_ONCE)
        self.copies: dict[str, Copy] = {}
        self._file: IO[bytes] | None = None
        self._used, self._position_lock = 0, threading.Lock()

    async def copy(self, url: str, response: Any, version: str | None) -> Copy:
        """Store the body of an aiohttp response as the shard at `url`."""
        self.arriving.add(url)
        try:
            async with self._writing:
                return await self._append(url, response, version)
        finally:
            self.arriving.discard(url)

    async def _append(self, url: str, response: Any, version: str | None) -> Copy:
        folder = tempfile.gettempdir()
        if (response.content_length or 0) + _LEFT_FREE > shutil.disk_usage(folder).free:
            raise UnreadableFileError(
                f"its server ignores ranges, and {folder} has no room for a copy of the shard. "
                "Download the shards, use a server that has ranges, or set TMPDIR.",
                url,
            )
        self._file = self._file or tempfile.TemporaryFile(buffering=io.DEFAULT_BUFFER_SIZE)  # noqa: SIM115
        end = self._used
        async for piece in response.content.iter_chunked(_PIECE_BYTES):
            with self._position_lock:
                self._file.seek(end)
                end += self._file.write(piece)
                self._file.flush()
        self.copies[url], self._used = Copy(self, self._used, end - self._used, version), end
        return self.copies[url]

    def read(self, position: int, count: int) -> bytes:
        assert self._file is not None
        with self._position_lock:
            self._file.seek(position)
            return self._file.read(count)


_hosts: dict[str, Host] = {}
_inherited: list[Host] = []


def _forget_after_fork() -> None:
    """The child shares the files' positions with its parent, and closing a file would move one."""
    _inherited.extend(_hosts.values())
    _hosts.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def host_of(url: str) -> Host:
    name = urlsplit(url).netloc
    return _hosts.get(name) or _hosts.setdefault(name, Host())


def is_shard(url: str) -> bool:
    return urlsplit(url).path.lower().endswith(_SHARD_SUFFIXES)
