"""Hand a worker process's results to its parent, with large tensors in shared memory.

torch's own way keeps a descriptor open for every tensor, and needs the worker to be alive when the
tensor is unpickled. Here each large tensor is a file without a name. Both processes map it and
close it at once, and it is freed with its last mapping, however the processes end.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import pickle
import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from torch import Tensor

SHARED_MEMORY = "/dev/shm"
_WORTH_A_FILE = 1 << 16  # bytes; a smaller tensor is copied into the message
_NUMBER_BYTES = 8


def _mapped(descriptor: int) -> Tensor:
    size = os.fstat(descriptor).st_size
    mapped = torch.from_file(f"/dev/fd/{descriptor}", shared=True, size=size, dtype=torch.uint8)
    # By way of numpy, or torch would look for the closed descriptor when the tensor is sent on.
    return torch.from_numpy(mapped.numpy())


class Sender:
    """The worker's end. Files go over a socket of their own, since any thread may make one."""

    def __init__(self, messages: Connection, files: socket.socket) -> None:
        self._messages, self._files = messages, files
        self._numbers = itertools.count()
        self._shared: dict[int, tuple[int, Tensor]] = {}  # by address: its number and its bytes

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A tensor that `send` need not copy, unless it is small or shared memory is full."""
        size = math.prod(shape) * dtype.itemsize
        if size >= _WORTH_A_FILE and os.path.isdir(SHARED_MEMORY):
            with suppress(OSError), tempfile.TemporaryFile(dir=SHARED_MEMORY) as file:
                os.posix_fallocate(file.fileno(), 0, size)  # an error now, and not SIGBUS later
                content, number = _mapped(file.fileno()), next(self._numbers)
                socket.send_fds(self._files, [number.to_bytes(_NUMBER_BYTES)], [file.fileno()])
                self._shared[content.data_ptr()] = number, content
                return content.view(dtype).view(shape)
        return torch.empty(shape, dtype=dtype)

    def send(self, value: Any) -> None:
        pickler = _Pickler(message := io.BytesIO(), self)
        pickler.dump(value)
        # Files numbered below this belong to this message. Later ones may overtake it.
        message.write(next(self._numbers).to_bytes(_NUMBER_BYTES))
        self._shared.clear()
        self._messages.send_bytes(message.getvalue())

    def content_of(self, tensor: Tensor) -> int | bytearray:
        """The number of the file that holds a tensor's values, or else their bytes."""
        number = self._file_of(tensor)
        if number is None:
            tensor = self.empty(tensor.shape, tensor.dtype).copy_(tensor)
            number = self._file_of(tensor)
        return bytearray(tensor.view(-1).view(torch.uint8).numpy()) if number is None else number

    def _file_of(self, tensor: Tensor) -> int | None:
        number, content = self._shared.get(tensor.data_ptr(), (None, tensor))
        return number if tensor.is_contiguous() and tensor.nbytes == content.nbytes else None


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, sender: Sender) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._sender = sender

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) is Tensor and value.layout == torch.strided and value.numel():
            return self._sender.content_of(value.detach()), value.dtype, tuple(value.shape)
        return None


class Receiver:
    """The parent's end."""

    def __init__(self, messages: Connection, files: socket.socket) -> None:
        self._messages, self._files = messages, files
        self._shared: dict[int, Tensor] = {}

    def receive(self) -> Any:
        """The next value that was sent. Raises `EOFError` once the worker is gone."""
        while self._files in wait([self._messages, self._files]) and self._receive_file():
            pass
        try:
            message = self._messages.recv_bytes()
        except OSError as error:  # it died while it wrote, or with tasks unread
            raise EOFError from error
        while wait([self._files], 0) and self._receive_file():
            pass
        value = _Unpickler(message, self._shared).load()
        end = int.from_bytes(message[-_NUMBER_BYTES:])
        self._shared = {number: file for number, file in self._shared.items() if number >= end}
        return value

    def _receive_file(self) -> bool:
        """Map the next file. False if the worker is gone."""
        number, descriptors, _, _ = socket.recv_fds(self._files, _NUMBER_BYTES, 1)
        if number and not descriptors:
            raise OSError("This process has no descriptor left for a batch. Raise `ulimit -n`.")
        for descriptor in descriptors:
            try:
                self._shared[int.from_bytes(number)] = _mapped(descriptor)
            finally:
                os.close(descriptor)
        return bool(number)


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: bytes, shared: dict[int, Tensor]) -> None:
        super().__init__(io.BytesIO(message))
        self._shared = shared

    def persistent_load(self, described: Any) -> Tensor:
        content, dtype, shape = described
        if isinstance(content, int):
            return self._shared[content].view(dtype).view(shape)
        return torch.frombuffer(content, dtype=dtype).view(shape)
