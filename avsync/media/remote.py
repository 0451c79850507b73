"""fsspec file systems: one per process, with bounded retries."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from avsync.errors import AVSyncError
from avsync.media.deadline import check_deadline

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


def locate(url: str) -> tuple[Any, str]:
    """The file system and the path in it.

    Never keep the result: fsspec caches it per process, and a copy that crosses a fork hangs.
    """
    import fsspec  # slow to import, and local files do not need it

    filesystem, path = fsspec.core.url_to_fs(url)
    return filesystem, path


def retrying(url: str, request: Callable[[], T]) -> T:
    """`request()`, tried again after an error that may pass, such as a dropped connection."""
    for pause in _PAUSES:
        try:
            return request()
        except _LASTING:
            raise
        except Exception:
            time.sleep(pause)
            check_deadline(url)
    return request()
