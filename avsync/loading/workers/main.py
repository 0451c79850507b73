"""What runs inside a loader's worker process."""

from __future__ import annotations

import ctypes
import math
import multiprocessing
import os
import pickle
import signal
import socket
import tempfile
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, Self

import torch
from torch.utils.data import Dataset
from torch.utils.data._utils import worker as torch_worker

from avsync.errors import AVSyncError, CrashError, SpecError
from avsync.loading.fetcher import Fetcher
from avsync.loading.schedule import LANES
from avsync.loading.source import Draw
from avsync.loading.workers.transfer import Sender
from avsync.manifests.shards import parquet
from avsync.storage.remote.read_ahead import ReadAhead


class Status(ctypes.Structure):
    """What a worker is doing, in shared memory so that the parent can read it after a crash."""

    _fields_ = (
        ("progress", ctypes.c_int64),  # 0 until the worker has started; grows with each read
        ("read", ctypes.c_int64),  # names the read in progress, or is 0
        ("stopping", ctypes.c_bool),  # set by the parent
    )


class Parcel:
    """Carries a value to a new process. A spawned one gets it in a file.

    multiprocessing would write it to a pipe. The parent would then wait while each child imports
    torch, and would wait for ever if the child died first.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            reduction.ForkingPickler(self._file).dump(self.value)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise SpecError(
                f"The dataset cannot be sent to a worker process ({error}). Define its transform "
                "at the top level of a module, or pass workers='threads'."
            ) from error
        self._file.seek(0)
        return _unpacked, (reduction.DupFd(self._file.fileno()),)


def _unpacked(inherited: Any) -> Parcel:
    with open(inherited.detach(), "rb") as file:
        return Parcel(pickle.load(file))


def serve(
    parcel: Parcel,
    number: int,
    count: int,
    status: Status,
    messages: Connection,
    files: socket.socket,
) -> None:
    """Answer each task with its batches or its error, until the parent says stop or is gone."""
    fetcher: Fetcher[Any] = parcel.value
    _become_a_worker(fetcher, number, count)
    sender = Sender(messages, files)
    fetcher.empty = sender.empty
    status.progress = 1
    was_told = False  # of any task ahead, which never happens with local files
    with suppress(EOFError, ConnectionError), ReadAhead() as ahead:
        while (request := messages.recv()) is not None:
            briefing, crashed = request
            if briefing.is_first:
                ahead.clear()
            fetcher.announce(briefing.announced, ahead)
            was_told |= bool(briefing.announced)
            fetcher.watch = partial(_watched, fetcher, status, crashed)
            try:
                sender.send(fetcher.fetch(briefing.task, ahead if was_told else None))
            except Exception as error:
                sender.send(_sendable(error, number))


def _become_a_worker(fetcher: Fetcher[Any], number: int, count: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork inherits the trainer's handler
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    torch.set_num_threads(1)
    parquet.share_cache(math.gcd(count, LANES))
    # Transforms ask `get_worker_info()` where they run, and torch has no public way to set it.
    vars(torch_worker)["_worker_info"] = torch_worker.WorkerInfo(
        id=number, num_workers=count, seed=fetcher.source.seed + number, dataset=Dataset()
    )


def _exit_with_the_parent() -> None:
    parent, started_by = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    # `is_alive` goes by a pipe, which the parent's other forked children may hold open.
    while parent.is_alive() and os.getppid() == started_by:
        parent.join(1)
    os._exit(1)


@contextmanager
def _watched(
    fetcher: Fetcher[Any],
    status: Status,
    crashed: Mapping[int, str],
    index: int,
    draws: Sequence[Draw],
) -> Iterator[None]:
    """Show a read to the parent while it lasts, or fail it if it has killed workers before."""
    if status.stopping:
        raise SystemExit
    read = hash((index, *(draw.randomness.key for draw in draws))) | 1
    if read in crashed:
        raise CrashError(
            f"each worker that loaded it {crashed[read]}. Leave it out, or find the cause with "
            "num_workers=0 and `python -X faulthandler`.",
            fetcher.source.name(index),
        )
    status.read = read
    status.progress += 1
    try:
        yield
    finally:
        status.read = 0


def _sendable(error: Exception, worker: int) -> Exception:
    """Return a picklable copy of the error. One that is not ours gets the traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    if not isinstance(copy, AVSyncError):
        copy.add_note(f"It was raised in loader worker {worker}:\n{trace}")
    return copy
