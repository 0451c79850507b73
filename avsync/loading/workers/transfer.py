"""Hand a worker process's results to its parent, with large tensors in shared memory.

torch's own way keeps a descriptor open for every tensor, needs the worker to be alive when the
tensor is unpickled, and takes fresh memory each time, whose first touch is slow.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import pickle
import socket
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from torch import Tensor

from avsync.loading.workers.shared_memory import MARK_BYTES, SHARED_MEMORY, Block
from avsync.storage import buffers

_WORTH_A_BLOCK = 1 << 16  # bytes; a smaller tensor is copied into the message
_KEPT_FOR_MESSAGES = 16  # a block that has not served for this long is given up
_NUMBER_BYTES = 8


class Sender:
    """The worker's end. Files go over a socket of their own, since any thread may make one."""

    def __init__(self, messages: Connection, files: socket.socket) -> None:
        self._messages, self._files = messages, files
        self._numbers, self._sent, self._lock = itertools.count(), 0, threading.Lock()
        self._blocks: dict[int, Block] = {}  # by number
        self._last_used: dict[int, int] = {}  # for each block, the count of messages before that
        self._lent: dict[int, tuple[int, Tensor]] = {}  # for this message, by address

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Return a tensor in shared memory, unless it is small or that memory is full."""
        size = math.prod(shape) * dtype.itemsize
        if size >= _WORTH_A_BLOCK and os.path.isdir(SHARED_MEMORY):
            with suppress(OSError), self._lock:
                number = self._block_for(size)
                content = self._blocks[number].lend_to_the_worker(size)
                self._last_used[number] = self._sent
                self._lent[content.data_ptr()] = number, content
                return content.view(dtype).view(shape)
        return torch.empty(shape, dtype=dtype)

    def _block_for(self, size: int) -> int:
        free = [number for number, block in self._blocks.items() if block.is_free]
        if fitting := [number for number in free if buffers.fits(size, self._blocks[number].size)]:
            return max(fitting, key=self._last_used.__getitem__)
        self._give_up(free)  # so that idle blocks never add to the most that is needed at once
        with tempfile.TemporaryFile(dir=SHARED_MEMORY) as file:
            os.posix_fallocate(file.fileno(), 0, size + MARK_BYTES)  # or SIGBUS would come later
            block, number = Block(file.fileno()), next(self._numbers)
            socket.send_fds(self._files, [number.to_bytes(_NUMBER_BYTES)], [file.fileno()])
        self._blocks[number] = block
        return number

    def _give_up(self, numbers: list[int]) -> None:
        for number in numbers:
            del self._blocks[number], self._last_used[number]

    def send(self, value: Any) -> None:
        content = io.BytesIO()
        pickler = _Pickler(content, self)
        pickler.dump(value)
        with self._lock:
            for number in pickler.blocks:
                self._blocks[number].hand_over()
            self._lent.clear()
            self._sent += 1
            oldest = self._sent - _KEPT_FOR_MESSAGES
            self._give_up([number for number, used in self._last_used.items() if used < oldest])
            # Blocks with later numbers than this may overtake the message.
            message = content.getvalue(), set(self._blocks), next(self._numbers)
        self._messages.send(message)

    def content_of(self, tensor: Tensor) -> int | bytearray:
        """Return the number of the block that holds a tensor's values, or else their bytes."""
        number = self._block_of(tensor)
        if number is None:
            tensor = self.empty(tensor.shape, tensor.dtype).copy_(tensor)
            number = self._block_of(tensor)
        return bytearray(tensor.view(-1).view(torch.uint8).numpy()) if number is None else number

    def _block_of(self, tensor: Tensor) -> int | None:
        number, content = self._lent.get(tensor.data_ptr(), (None, tensor))
        return number if tensor.is_contiguous() and tensor.nbytes == content.nbytes else None


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, sender: Sender) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._sender = sender
        self.blocks: set[int] = set()

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) is not Tensor or value.layout != torch.strided or not value.numel():
            return None
        content = self._sender.content_of(value.detach())
        if isinstance(content, int):
            self.blocks.add(content)
        return content, value.dtype, tuple(value.shape)


class Receiver:
    """The parent's end. It keeps the blocks mapped that the worker may fill again."""

    def __init__(self, messages: Connection, files: socket.socket) -> None:
        self._messages, self._files = messages, files
        self._blocks: dict[int, Block] = {}

    def receive(self) -> Any:
        """Return the next value that was sent. Raise `EOFError` once the worker is gone."""
        while self._files in wait([self._messages, self._files]) and self._receive_file():
            pass
        try:
            content, kept, later = self._messages.recv()
        except OSError as error:  # it died while it wrote, or with tasks unread
            raise EOFError from error
        while wait([self._files], 0) and self._receive_file():
            pass
        value = _Unpickler(content, self._blocks).load()
        self._blocks = {n: block for n, block in self._blocks.items() if n in kept or n > later}
        return value

    def _receive_file(self) -> bool:
        """Map the next block. Return False if the worker is gone."""
        number, descriptors, _, _ = socket.recv_fds(self._files, _NUMBER_BYTES, 1)
        if number and not descriptors:
            raise OSError("This process has no descriptor left for a batch. Raise `ulimit -n`.")
        for descriptor in descriptors:
            try:
                self._blocks[int.from_bytes(number)] = Block(descriptor)
            finally:
                os.close(descriptor)
        return bool(number)


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: bytes, blocks: dict[int, Block]) -> None:
        super().__init__(io.BytesIO(message))
        self._blocks = blocks
        self._lent: dict[int, Tensor] = {}  # a block is lent once, however many tensors it serves

    def persistent_load(self, described: Any) -> Tensor:
        content, dtype, shape = described
        if not isinstance(content, int):
            return torch.frombuffer(content, dtype=dtype).view(shape)
        if content not in self._lent:
            size = math.prod(shape) * dtype.itemsize
            self._lent[content] = self._blocks[content].lend_to_the_parent(size)
        return self._lent[content].view(dtype).view(shape)
