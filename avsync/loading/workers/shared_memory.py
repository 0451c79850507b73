"""Blocks of memory that a worker shares with its parent, and fills again once both have let go.

A block is a file without a name. Both processes map it and close it at once, so it holds no
descriptor, and it is freed with its last mapping, however the processes end.
"""

from __future__ import annotations

import os
from functools import partial

import torch
from torch import Tensor

from avsync.storage import buffers
from avsync.tensors.clip import as_tensor

SHARED_MEMORY = "/dev/shm"
MARK_BYTES = 1  # after a block's content: whether the parent may still be looking at it

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


class Block:
    """One process's mapping of a block."""

    def __init__(self, descriptor: int) -> None:
        size = os.fstat(descriptor).st_size
        mapped = torch.from_file(f"/dev/fd/{descriptor}", shared=True, size=size, dtype=torch.uint8)
        # By way of numpy, or torch would look for the closed descriptor when a tensor is sent on.
        self._bytes = mapped.numpy()
        self.size = size - MARK_BYTES
        self._is_lent = False

    @property
    def is_free(self) -> bool:
        """Whether neither process has a tensor on it. Only the worker can tell."""
        return not self._is_lent and not self._bytes[-1]

    def lend_to_the_worker(self, size: int) -> Tensor:
        self._is_lent = True
        return self._lend(size, in_parent=False)

    def hand_over(self) -> None:
        """Mark the block as the parent's. The worker does so before it sends the message."""
        self._bytes[-1] = True

    def lend_to_the_parent(self, size: int) -> Tensor:
        return self._lend(size, in_parent=True)

    def _lend(self, size: int, *, in_parent: bool) -> Tensor:
        returned = partial(self._take_back, _forks, in_parent)
        return as_tensor(buffers.lend(self._bytes, size, returned))

    def _take_back(self, forks_before: int, in_parent: bool) -> None:
        if _forks != forks_before:
            return  # a forked process has the tensor too, and shares its memory
        if in_parent:
            self._bytes[-1] = False
        else:
            self._is_lent = False
