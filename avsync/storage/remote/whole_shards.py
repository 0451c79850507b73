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
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import urlsplit

from avsync.errors import UnreadableFileError

_SHARD_SUFFIXES = (".tar", ".parquet")
_PIECE_BYTES = 1 << 20
_LEFT_FREE = 1 << 30  # bytes of the disk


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
        downloading: Held for a request that may bring a whole shard, so that it comes only once.
    """

    def __init__(self) -> None:
        self.serves_ranges, self.downloading = False, asyncio.Lock()
        self.copies: dict[str, Copy] = {}
        self._file: IO[bytes] | None = None
        self._used, self._position_lock = 0, threading.Lock()

    async def copy(self, url: str, response: Any, version: str | None) -> Copy:
        """Store the body of an aiohttp response as the shard at `url`."""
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


def host_to_copy_from(url: str) -> Host | None:
    """Return the host of a shard, unless it is known to serve ranges."""
    parts = urlsplit(url)
    if not parts.path.lower().endswith(_SHARD_SUFFIXES):
        return None
    host = _hosts.get(parts.netloc) or _hosts.setdefault(parts.netloc, Host())
    return None if host.serves_ranges else host
