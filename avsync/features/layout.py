"""Where a store keeps what, and how one array is encoded."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.errors import CorruptMediaError, TruncatedMediaError
from avsync.media.array import read_header

FORMAT, FORMAT_VERSION = "avsync-features", 2
METADATA, WINDOWS, PLANS = "metadata.json", "windows.npy", "plans"
RETIRED = -1  # in place of the record of a sample whose window is gone from its changed file
NUMERIC_KINDS = "biufc"
REMEDY = "Delete it, and write the store again: only what is missing is computed."


def feature_file(feature: str, index: int) -> str:
    return f"{feature}/{sample_file(index)}"


def sample_file(index: int) -> str:
    return f"{_outer_folders(index)}/{index % 1000:03}/{index:08}.npy"


def plan_file(index: int) -> str:
    return f"{PLANS}/{_outer_folders(index)}/{index:08}.json"


def _outer_folders(index: int) -> str:
    return f"{index // 1_000_000:03}/{index // 1000 % 1000:03}"


def encode(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def decode(content: bytes, name: str) -> NDArray[Any]:
    """Return a file's array. The header is checked against its size before memory is allocated."""
    try:
        shape, by_column, dtype = read_header(buffer := io.BytesIO(content))
    except ValueError as error:
        raise CorruptMediaError(f"it is not a .npy array ({error}). {REMEDY}", name) from None
    if dtype.kind not in NUMERIC_KINDS:
        raise CorruptMediaError(
            f"it holds {dtype} rather than numbers, and is never unpickled. Save a numeric array.",
            name,
        )
    promised = buffer.tell() + math.prod(shape) * dtype.itemsize
    if promised != len(content) or min(shape, default=0) < 0:
        kind = TruncatedMediaError if promised > len(content) else CorruptMediaError
        raise kind(
            f"it has {len(content):,} bytes, but its header promises {promised:,}. {REMEDY}", name
        )
    stored = np.frombuffer(content, dtype, offset=buffer.tell())
    shaped = stored.reshape(shape[::-1]).T if by_column else stored.reshape(shape)
    return np.array(shaped, dtype.newbyteorder("="), order="C")
