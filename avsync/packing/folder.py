"""A pack's folder: which files are its own, whether they are intact, and clearing up after runs."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from avsync.storage.output import remove_abandoned

MANIFEST = "manifest.parquet"
CLIPS, SHARDS = "clips", "shards"
STAGING = ".avsync-staging"  # files on their way into a shard
KEY_DIGITS, SHARD_DIGITS = 12, 16  # of the digests in the files' names

_LOCK = "parts/.lock"
_OWN_NAME = re.compile(rf"[\w-]+-[0-9a-f]{{{KEY_DIGITS}}}\..+|[0-9a-f]{{{SHARD_DIGITS}}}\.tar|\..*")


def written_by_pack(folder: Path) -> list[Path]:
    """Return the files and subfolders that earlier runs wrote, which are no input for this one.

    Files are recognised by their names, since the user's own videos may also lie in `clips`.
    """
    written = [folder / name for name in (MANIFEST, STAGING, "parts")]
    for subfolder in (folder / SHARDS, *folder.glob(f"{CLIPS}/[0-9a-f][0-9a-f]")):
        with suppress(OSError):
            names = os.listdir(subfolder)
            own = [subfolder / name for name in names if _OWN_NAME.fullmatch(name)]
            written += [subfolder] if len(own) == len(names) else own
    return written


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
    """Return JSON that describes the files `names`, for `is_unchanged`."""
    described = {}
    for name in names:
        status = (folder / name).stat()
        times = _times(status)
        described[name] = Checksum(status.st_size, times, _sha256(folder / name, times))
    return json.dumps(described)


def is_unchanged(folder: Path, recorded: str) -> bool:
    """Return whether each file still has the bytes that `checksums` saw."""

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
    """Take the lock, or return False if another run has it. Without locks, return True."""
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
    remove_abandoned(folder / SHARDS)
    for subfolder in folder.glob(f"{CLIPS}/[0-9a-f][0-9a-f]"):
        remove_abandoned(subfolder)
        with suppress(OSError):  # it is empty if all its records failed
            subfolder.rmdir()
            subfolder.parent.rmdir()
