"""Small `.npy` tables of avsync's own, whose rows begin with their format's version."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.errors import TrackError


def as_npy(array: NDArray[Any]) -> bytes:
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def read_table(
    content: bytes, row: np.dtype[Any], version: int, what: str, command: str
) -> NDArray[Any]:
    """Return a table's rows. Errors call it `what`, and name the `command` that writes it."""
    header = content[: content.find(b"\n") + 1]
    body, remedy = content[len(header) :], f"Run `avsync {command}` again."
    if not header.startswith(np.lib.format.MAGIC_PREFIX) or b"[('version', '|u1')" not in header:
        raise TrackError(f"it is not a {what}. {remedy}")
    if body[:1] > bytes([version]):
        raise TrackError(f"the {what} was written by a newer avsync. Upgrade to read it.")
    count, rest = divmod(len(body), row.itemsize)
    if rest or not count or f"'shape': ({count},)".encode() not in header:
        raise TrackError(f"the {what} is cut off or damaged. {remedy}")
    return np.frombuffer(body, row)
