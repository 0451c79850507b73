"""Write files so that they are whole or absent, and clear up after writers that were killed.

A file is written under a temporary name, beside a lock file that its writer holds. The system
releases the lock when the writer dies, so any process can tell an abandoned file from a live one.
Some shared file systems keep locks for each machine, so the name also shows the writer's machine.
"""

from __future__ import annotations

import errno
import os
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from avsync.errors import OutputError

PARTIAL_SUFFIX = ".partial"
_LOCK_SUFFIX = ".lock"
_PREFIX = f".{zlib.crc32(socket.gethostname().encode()) & 0xFFFF:04x}"  # stands for this machine
_TEMPORARY_NAMES = "." + "[0-9a-f]" * 16 + ".*"
_SURELY_ABANDONED = 24 * 3600  # seconds since the last write
_WITHOUT_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def atomically(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file, which becomes `path` if the block succeeds.

    Args:
        private: Let only the owner read the file, from its first byte on.
    """
    partial = path.with_name(f"{_PREFIX}{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    with _reporting_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_once(path.parent)
        with _claiming(partial):
            partial.touch(0o600 if private else 0o666)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with atomically(path) as partial:
        partial.write_bytes(content)


def remove_abandoned(folder: Path) -> None:
    """Delete the temporary files in `folder` whose writers have died."""
    for file in folder.glob(_TEMPORARY_NAMES):
        partial = file.with_suffix(PARTIAL_SUFFIX)
        with suppress(OSError):  # a live writer's lock raises TimeoutError
            if file == partial and file.name.startswith(_PREFIX):
                with _claiming(partial, needs_lock=True):
                    pass
            elif file.suffix in (PARTIAL_SUFFIX, _LOCK_SUFFIX):
                written = (partial if partial.exists() else file).stat().st_mtime
                if time.time() - written > _SURELY_ABANDONED:
                    with _claiming(partial):
                        pass


_remove_abandoned_once = lru_cache(maxsize=4096)(remove_abandoned)  # a large folder lists slowly


@contextmanager
def _claiming(partial: Path, *, needs_lock: bool = False) -> Iterator[None]:
    """Hold the lock of a temporary file, and then delete whatever is left of both."""
    lock = partial.with_suffix(_LOCK_SUFFIX)
    with ExitStack() as stack:
        stack.enter_context(_locked(lock, seconds=0, required=needs_lock))
        try:
            yield
        finally:
            _remove(partial)
            stack.close()  # Windows cannot delete a file that is open
            _remove(lock)


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


@contextmanager
def _locked(lock: Path, seconds: float, *, required: bool = False) -> Iterator[None]:
    """Hold a lock. Unless it is `required`, do without on a file system that has none."""
    import filelock  # slow to import, and loading a clip does not need it

    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock, timeout=seconds))
        except OSError as error:
            if required or error.errno not in _WITHOUT_LOCKS:
                raise
        yield


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Wait until no other process is in such a block for `folder`."""
    with ExitStack() as stack:
        with _reporting_failure(folder):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder / ".avsync.lock", seconds=-1))
        yield


@contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OutputError(
            f"cannot be written ({reason}). Free some space or choose another place, then run "
            "the same command again.",
            str(path),
        ) from error


def refuse_overwriting(output: Path, *inputs: object) -> None:
    for source in inputs:
        with suppress(OSError):
            if isinstance(source, str | os.PathLike) and output.samefile(source):
                raise OutputError("is also an input. Choose another output.", str(output))
