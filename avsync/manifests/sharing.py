"""Send large arrays to spawned workers as one mapped file, instead of as a copy for each."""

from __future__ import annotations

import mmap
import os
import pickle
import tempfile
import weakref
from multiprocessing import context, reduction
from typing import Any

import pyarrow as pa

from avsync.errors import OutputError

_WORTH_A_FILE = 4 << 20  # bytes
_ALIGNMENT = 64  # as Arrow's own buffers have

Spans = list[tuple[int, int]]


def starting_a_worker() -> bool:
    """Return whether the running pickle is for a new process that inherits descriptors."""
    return os.name == "posix" and context.get_spawning_popen() is not None


class Shared:
    """Unpickles as `value`, whose arrays are then read-only. Only for `starting_a_worker`.

    The file has no name, so nothing is left behind if the run is killed.
    """

    def __init__(self, value: Any) -> None:
        held: list[pickle.PickleBuffer] = []
        self._value, self._outline = value, pickle.dumps(value, 5, buffer_callback=held.append)
        buffers = list(map(pa.py_buffer, held))
        # Fields and cells are mostly the same memory.
        distinct = {(buffer.address, buffer.size): buffer for buffer in buffers}
        self._spans: Spans = []
        if sum(size for _, size in distinct) >= _WORTH_A_FILE:
            starts = dict(zip(distinct, self._write(list(distinct.values())), strict=True))
            self._spans = [(starts[b.address, b.size], b.size) for b in buffers]

    def _write(self, buffers: list[pa.Buffer]) -> list[int]:
        starts = []
        try:
            with tempfile.TemporaryFile() as file:
                for buffer in buffers:
                    starts.append(file.tell())
                    file.write(buffer)
                    file.write(bytes(-buffer.size % _ALIGNMENT))
                file.flush()
                self._descriptor = os.dup(file.fileno())
        except OSError as error:
            raise OutputError(
                f"cannot take the manifest that workers share ({error.strerror}). Free some "
                "space, or set TMPDIR to another folder.",
                tempfile.gettempdir(),
            ) from error
        weakref.finalize(self, os.close, self._descriptor)
        return starts

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._spans:
            return pickle.loads, (pickle.dumps(self._value),)
        return _mapped, (reduction.DupFd(self._descriptor), self._outline, self._spans)


def _mapped(inherited: Any, outline: bytes, spans: Spans) -> Any:
    with open(inherited.detach(), "rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return pickle.loads(outline, buffers=[content[start : start + size] for start, size in spans])
