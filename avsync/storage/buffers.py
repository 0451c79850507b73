"""Recycle the memory of large arrays.

The allocator hands such memory back to the system, and touching it anew costs system time for every
page. A block returns to the pool only when its array, and every view and tensor
of it, is gone. It is private, so a forked process has a copy of its own.
"""

from __future__ import annotations

import math
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

_SMALLEST = 1 << 20  # bytes; the allocator keeps smaller blocks by itself
_MOST_IDLE_BYTES, _MOST_IDLE_BLOCKS = 512 << 20, 8
_LOOSEST_FIT = 1.25

# There is no lock, because a block may return during a garbage collection in any thread.
_idle: deque[NDArray[np.uint8]] = deque(maxlen=_MOST_IDLE_BLOCKS)
if hasattr(os, "register_at_fork"):  # writing to the parent's pages would copy them first
    os.register_at_fork(after_in_child=_idle.clear)


def empty(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Like `np.empty(shape, np.uint8)`."""
    size = math.prod(shape)
    if not _SMALLEST <= size <= _MOST_IDLE_BYTES:
        return np.empty(shape, np.uint8)
    block = _take(size)
    return lend(block, size, partial(_give_back, block)).reshape(shape)


def lend(block: NDArray[np.uint8], size: int, returned: Callable[[], None]) -> NDArray[np.uint8]:
    """The first `size` bytes of `block`. `returned` is called once nothing can see them."""
    # Through the buffer protocol, so that views keep `lent` alive and not merely the block.
    lent = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(lent, returned).atexit = False
    return lent


def fits(size: int, block_size: int) -> bool:
    return size <= block_size <= _LOOSEST_FIT * size


def _take(size: int) -> NDArray[np.uint8]:
    with suppress(IndexError):  # another thread took the last one
        for _ in range(len(_idle)):
            block = _idle.popleft()
            if fits(size, len(block)):
                return block
            _idle.append(block)
    return np.empty(size, np.uint8)


def _give_back(block: NDArray[np.uint8]) -> None:
    _idle.append(block)
    with suppress(IndexError):
        while sum(map(len, tuple(_idle))) > _MOST_IDLE_BYTES:
            _idle.popleft()
