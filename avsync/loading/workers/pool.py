"""Load tasks in order: in this thread, in threads, or in worker processes."""

from __future__ import annotations

import math
import multiprocessing
import shutil
import warnings
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from multiprocessing.context import BaseContext
from typing import Any

import torch

from avsync.fields import checked, one_of, optional
from avsync.loading.buckets import Bucket, bucket_spec
from avsync.loading.fetcher import Fetched, Fetcher, Task
from avsync.loading.workers.process import Finish, WorkerProcess, stop_all
from avsync.loading.workers.shared_memory import SHARED_MEMORY
from avsync.spec import ClipSpec
from avsync.storage.threads import map_ahead


class Workers:
    """Runs a fetcher on tasks, and yields the results in their order.

    Args:
        prefetch: Tasks that each worker is given ahead.
        persistent_workers: Keep the processes from one `run` to the next.
    """

    def __init__(
        self,
        fetcher: Fetcher[Any],
        count: int,
        *,
        threads: bool,
        prefetch: int,
        pin: bool,
        persistent_workers: bool = False,
        multiprocessing_context: str | BaseContext | None = None,
    ) -> None:
        if not isinstance(multiprocessing_context, BaseContext):
            methods = optional(one_of(*multiprocessing.get_all_start_methods()))
            checked("multiprocessing_context", multiprocessing_context, methods)
        self._fetcher, self._count, self._prefetch = fetcher, count, prefetch
        self._threads, self._persistent = threads, persistent_workers
        self._context = multiprocessing_context
        self._pin = pin and torch.accelerator.is_available()
        self._processes: list[WorkerProcess] = []
        self._run = 0  # the run that has the processes; an earlier one may still be unfinished

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_processes": []}

    def stop(self) -> None:
        """End the processes. The next run starts others, which see the fetcher as it is then."""
        processes, self._processes = self._processes, []
        stop_all(processes)

    def run(self, tasks: Iterable[Task]) -> Generator[Fetched, None, None]:
        """The batches of `tasks`. Closing the result stops the work."""
        finish: Finish = list
        if self._pin:
            finish = partial(_pinned, torch.accelerator.current_device_index())

        def fetch(task: Task) -> list[Fetched]:
            return finish(self._fetcher.fetch(task))

        if not self._count:
            results = (fetch(task) for task in tasks)
        elif self._threads:
            results = map_ahead(fetch, tasks, self._count, self._count * self._prefetch)
        else:
            results = self._in_processes(tasks, finish)
        with closing(results):
            for result in results:
                while result:  # a batch that has been handed out is no longer kept here
                    yield result.pop(0)

    def _in_processes(
        self, tasks: Iterable[Task], finish: Finish
    ) -> Generator[list[Fetched], None, None]:
        """Tasks go to the workers in turn, which the schedule's lanes rely on."""
        context = self._context
        if not isinstance(context, BaseContext):
            context = multiprocessing.get_context(context)
        if not self._persistent:
            self.stop()
        workers, run = self._processes, self._run + 1
        self._run = run
        reusable = False  # after an error or Ctrl-C, a message may be half sent
        try:
            for worker in workers:
                worker.abandon_tasks()
            for number in range(len(workers), self._count):
                workers.append(WorkerProcess(self._fetcher, number, self._count, context, finish))
            waiting: deque[WorkerProcess] = deque()
            turns = zip(cycle(workers), tasks)

            def submit(count: int) -> None:
                for worker, task in islice(turns, count):
                    worker.submit(task)
                    waiting.append(worker)

            submit(self._count * self._prefetch)
            while waiting:
                result = waiting.popleft().result()
                submit(1)
                reusable = True
                yield result
                reusable = False
            reusable = True
        finally:
            if run == self._run and not (self._persistent and reusable):
                self.stop()


def fits_shared_memory(spec: ClipSpec, shapes: Iterable[tuple[Bucket, int]], batches: int) -> bool:
    """Whether `batches` fit where worker processes hand them over. Warns if they do not.

    Args:
        shapes: Each bucket with its batch size.
    """
    needed = batches * max(count * _clip_bytes(bucket_spec(spec, kind)) for kind, count in shapes)
    try:
        free = shutil.disk_usage(SHARED_MEMORY).free
    except OSError:
        return True  # on this system, batches go through a pipe
    if needed > free:
        warnings.warn(
            f"Worker processes need about {needed / 1e6:,.0f} MB in {SHARED_MEMORY}, which "
            f"has {free / 1e6:,.0f} MB free, so threads load the same batches instead. Enlarge "
            "it (docker run --shm-size), or pass workers='threads'.",
            stacklevel=3,
        )
    return needed <= free


def _clip_bytes(spec: ClipSpec) -> int:
    side = spec.size or 720  # a size that only the files can tell is taken to be 720p
    pixels = math.prod(side) if isinstance(side, tuple) else side * side * 16 // 9
    copies = 1 + spec.reference_window + len(spec.tracks)
    return ((spec.num_frames or 1) * copies + spec.motion_frames) * 3 * pixels


def _pinned(device: int, batches: list[Fetched]) -> list[Fetched]:
    """A new thread starts on device 0, where pinning would create a context for every rank."""
    if device:
        torch.accelerator.set_device_index(device)
    return [fetched.pin_memory() for fetched in batches]
