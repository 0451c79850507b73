"""Overlap slow reads."""

from __future__ import annotations

import atexit
import contextvars
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from itertools import islice
from typing import Any, TypeVar

from avsync.storage.deadline import cancel_loads_on

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_AT_EXIT = 2.0


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int
) -> Generator[R, None, None]:
    """Map in threads, with at most `ahead` results waiting. Closing it cancels their loads."""
    pool = Pool(function, threads)
    submitted = map(pool.submit, items)
    try:
        pending = deque(islice(submitted, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(submitted, 1))
            yield result
    finally:
        pool.cancel()


class Pool:
    """Calls a function in up to `size` threads. One that is stuck in a read lets Python exit."""

    def __init__(self, function: Callable[[Any], Any], size: int) -> None:
        self._function, self._size = function, size
        self._jobs: queue.SimpleQueue[tuple[Any, Future[Any]] | None] = queue.SimpleQueue()
        self._cancelled, self._idle = threading.Event(), threading.Semaphore(0)
        self.threads: list[threading.Thread] = []
        _pools.add(self)

    def submit(self, item: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((item, future))
        if not self._idle.acquire(blocking=False) and len(self.threads) < self._size:
            run = contextvars.copy_context().run
            thread = threading.Thread(target=run, args=(self._work,), name="avsync", daemon=True)
            thread.start()
            self.threads.append(thread)
        return future

    def cancel(self) -> None:
        self._cancelled.set()
        for _ in range(self._size):
            self._jobs.put(None)

    def _work(self) -> None:
        cancel_loads_on(self._cancelled)
        while (job := self._jobs.get()) and not self._cancelled.is_set():
            try:
                job[1].set_result(self._function(job[0]))
            except BaseException as error:
                job[1].set_exception(error)
            del job  # or an idle thread would keep its last result
            self._idle.release()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def _let_threads_finish() -> None:
    """A thread that is inside torch or FFmpeg when Python exits can abort the process."""
    pools, end = list(_pools), time.monotonic() + _SECONDS_AT_EXIT
    for pool in pools:
        pool.cancel()
    for thread in (thread for pool in pools for thread in pool.threads):
        thread.join(max(0.0, end - time.monotonic()))
