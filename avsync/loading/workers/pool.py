"""Load tasks in order: in this thread, in threads, or in worker processes."""

from __future__ import annotations

import math
import multiprocessing
import os
import shutil
import sys
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from itertools import cycle, islice
from multiprocessing import reduction
from multiprocessing.context import BaseContext
from typing import Any

import torch

from avsync.caching import cached_property
from avsync.fields import checked, one_of, optional
from avsync.loading.buckets import Bucket, bucket_spec
from avsync.loading.fetcher import Fetched, Fetcher, WorkerTask
from avsync.loading.workers.lookahead import Briefing, briefings
from avsync.loading.workers.process import Finish, WorkerProcess, stop_all
from avsync.loading.workers.shared_memory import SHARED_MEMORY
from avsync.spec import ClipSpec
from avsync.storage.remote.read_ahead import LOADS_AHEAD, ReadAhead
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
        self._threads, self._persistent = threads or not can_start_processes(), persistent_workers
        self._context = multiprocessing_context
        # MPS shares its memory with the CPU, and cannot pin.
        self._pin = pin and torch.accelerator.is_available() and not torch.mps.is_available()
        self._processes: list[WorkerProcess] = []
        self._run = 0  # the run that has the processes; an earlier one may still be unfinished

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_processes": []}

    def stop(self) -> None:
        """End the processes. The next run starts others, which see the fetcher as it is then."""
        processes, self._processes = self._processes, []
        stop_all(processes)

    def run(self, tasks: Iterable[WorkerTask]) -> Generator[Fetched, None, None]:
        """Yield the batches of `tasks`. Closing the result stops the work."""
        finish: Finish = list
        if self._pin:
            device = torch.accelerator.current_device_index()
            finish = partial(_pinned_in_a_thread, device) if self._count else _pinned

        if self._count and not self._threads:
            results = self._in_processes(briefings(tasks, self._count, self._clips_ahead), finish)
        else:
            results = self._in_this_process(briefings(tasks, 1, self._clips_ahead), finish)
        with closing(results):
            for result in results:
                while result:  # a batch that has been handed out is no longer kept here
                    yield result.pop(0)

    @cached_property
    def _clips_ahead(self) -> int:
        return LOADS_AHEAD if self._fetcher.source.has_remote_files() else 0

    def _in_this_process(
        self, briefed: Iterable[Briefing], finish: Finish
    ) -> Generator[list[Fetched], None, None]:
        """Yield each task's batches, loaded in threads or else in the caller's."""
        ahead = ReadAhead() if self._clips_ahead else None

        def tasks() -> Iterator[WorkerTask]:
            for briefing in briefed:
                if ahead:
                    self._fetcher.announce(briefing.announced, ahead)
                yield briefing.task

        def fetch(task: WorkerTask) -> list[Fetched]:
            return finish(self._fetcher.fetch(task, ahead))

        with ahead or nullcontext():
            if self._count:
                yield from map_ahead(fetch, tasks(), self._count, self._count * self._prefetch)
            else:
                yield from map(fetch, tasks())

    def _in_processes(
        self, briefed: Iterable[Briefing], finish: Finish
    ) -> Generator[list[Fetched], None, None]:
        """Yield each task's batches. The workers take tasks in turn, which `LANES` relies on."""
        context = self._context
        if not isinstance(context, BaseContext):
            context = multiprocessing.get_context(context)
        # After a fork, the persistent workers are still the parent's, and so are their pipes.
        if not self._persistent or any(one.parent != os.getpid() for one in self._processes):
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
            turns = zip(cycle(workers), briefed)

            def submit(count: int) -> None:
                for worker, briefing in islice(turns, count):
                    worker.submit(briefing)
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


def can_start_processes() -> bool:
    """Return False on Windows, which cannot hand batches over as descriptors, and in a daemon."""
    passes_descriptors = sys.platform != "win32" and hasattr(reduction, "DupFd")
    return passes_descriptors and not multiprocessing.current_process().daemon


def fits_shared_memory(spec: ClipSpec, shapes: Iterable[tuple[Bucket, int]], batches: int) -> bool:
    """Return whether `batches` fit in the memory that workers share, and warn if they do not.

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


def _pinned(batches: list[Fetched]) -> list[Fetched]:
    return [fetched.pin_memory() for fetched in batches]


def _pinned_in_a_thread(device: int, batches: list[Fetched]) -> list[Fetched]:
    if torch.get_num_threads() > 1:  # each pinning thread would otherwise copy on all cores
        torch.set_num_threads(1)
    if device:  # a new thread starts on device 0, where every rank would create a context
        torch.accelerator.set_device_index(device)
    return _pinned(batches)
