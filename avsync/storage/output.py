"""Write files so that they are whole or absent, and clear up after writers that were killed.

A file is written under a temporary name, beside a lock file that its writer holds. The system
releases the lock when the writer dies, so any process can tell an abandoned file from a live one.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from avsync.errors import OutputError

PARTIAL_SUFFIX = ".partial"
_TOKEN_DIGITS = 16
_PARTIAL_NAMES = "." + "[0-9a-f]" * _TOKEN_DIGITS + PARTIAL_SUFFIX


@contextmanager
def atomically(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file, which becomes `path` if the block succeeds.

    Args:
        private: Let only the owner read the file, from its first byte on.
    """
    partial = path.with_name(f".{secrets.token_hex(_TOKEN_DIGITS // 2)}{PARTIAL_SUFFIX}")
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
    for partial in folder.glob(_PARTIAL_NAMES):
        with suppress(OSError), _claiming(partial):  # a live writer's lock raises TimeoutError
            pass


_remove_abandoned_once = lru_cache(maxsize=4096)(remove_abandoned)  # a large folder lists slowly


@contextmanager
def _claiming(partial: Path) -> Iterator[None]:
    """Hold the lock of a temporary file, and then delete whatever is left of both."""
    lock = partial.with_suffix(".lock")
    with ExitStack() as stack:
        stack.enter_context(_locked(lock, seconds=0))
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
def _locked(lock: Path, seconds: float) -> Iterator[None]:
    import filelock  # slow to import, and loading a clip does not need it

    with filelock.FileLock(lock, timeout=seconds):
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
