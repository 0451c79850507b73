"""A pack's folder: whether its files are still as written, and clearing what killed runs left."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from avsync.storage.output import PARTIAL_SUFFIX

STAGING = ".avsync-staging"  # files on their way into a shard
_LOCK = "parts/.lock"
_SHARD_MEMBER = re.compile(r"(?P<shard>[^#]+)#.*@(?P<offset>\d+)\+(?P<size>\d+)")
_TAR_ENDING = 2 * tarfile.BLOCKSIZE


class Checksum(NamedTuple):
    size: int
    times: str  # while these are as recorded, the file need not be read again
    sha256: str


def _times(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}:{status.st_ctime_ns}"


@lru_cache(maxsize=64)  # each row of a shard asks for the same one
def _sha256(path: Path, times: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path, names: Iterable[str]) -> str:
    """JSON that describes the files `names`, for `is_unchanged`."""
    described = {}
    for name in names:
        status = (folder / name).stat()
        times = _times(status)
        described[name] = Checksum(status.st_size, times, _sha256(folder / name, times))
    return json.dumps(described)


def is_unchanged(folder: Path, recorded: str) -> bool:
    """Whether each file has the bytes that `checksums` saw. A copy of it does."""

    def matches(path: Path, checksum: Checksum) -> bool:
        status = path.stat()
        times = _times(status)
        return status.st_size == checksum.size and (
            times == checksum.times or _sha256(path, times) == checksum.sha256
        )

    try:
        return all(matches(folder / name, Checksum(*v)) for name, v in json.loads(recorded).items())
    except OSError:
        return False


def has_its_size(folder: Path, places: Iterable[str], total: int) -> bool:
    """Whether `places` still hold `total` bytes, which is all that a version 1 pack recorded."""

    def size_of(place: str) -> int:
        if not (member := _SHARD_MEMBER.fullmatch(place)):
            return (folder / place).stat().st_size
        size, shard_size = int(member["size"]), (folder / member["shard"]).stat().st_size
        reaches_it = shard_size >= int(member["offset"]) + size + _TAR_ENDING
        return size if reaches_it and shard_size % tarfile.RECORDSIZE == 0 else 0

    try:
        return sum(map(size_of, places)) == total
    except OSError:
        return False


@contextmanager
def writing_into(folder: Path) -> Iterator[None]:
    """Clear unfinished files before and after a run, unless they may be another live run's.

    Every run holds a shared lock, which the system releases even if the run is killed. So the
    last run to leave is the one that clears up.
    """
    with ExitStack() as stack:
        lock = None
        with suppress(OSError):  # the first real output reports a folder that cannot be written
            (folder / _LOCK).parent.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((folder / _LOCK).open("ab+"))
        if _take(lock, exclusive=True):
            _remove_unfinished(folder)
        _take(lock, exclusive=False)
        try:
            yield
        finally:
            if _take(lock, exclusive=True):
                _remove_unfinished(folder)


def _take(lock: IO[bytes] | None, *, exclusive: bool) -> bool:
    """False if another run is in the way. Without file locks, a run counts as the only one."""
    if lock and sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(lock, fcntl.LOCK_UN)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def _remove_unfinished(folder: Path) -> None:
    shutil.rmtree(folder / STAGING, ignore_errors=True)
    clip_folders = [*folder.glob("clips/*"), folder / "clips"]
    for where in (folder, folder / "parts", folder / "shards", *clip_folders):
        for leftover in where.glob(f".*{PARTIAL_SUFFIX}"):
            with suppress(OSError):
                leftover.unlink()
    for emptied in clip_folders:
        with suppress(OSError):
            emptied.rmdir()
