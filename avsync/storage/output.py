"""Write files so that they are whole or absent."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from avsync.errors import OutputError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` if the block succeeds."""
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OutputError(
            f"cannot be written ({reason}). Free some space or choose another place, then run "
            "the same command again.",
            str(path),
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomically(path) as partial:
        partial.write_bytes(content)


def refuse_overwriting(output: Path, *inputs: object) -> None:
    for source in inputs:
        with suppress(OSError):
            if isinstance(source, str | os.PathLike) and output.samefile(source):
                raise OutputError("is also an input. Choose another output.", str(output))
