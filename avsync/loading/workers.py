"""Load tasks in order: in this thread, in threads, or in worker processes."""

from __future__ import annotations

import atexit
import math
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from avsync.clips.clip import Failure
from avsync.errors import AVSyncError
from avsync.loading.buckets import Buckets
from avsync.loading.replacing import ReplacingDataset, Unfilled
from avsync.loading.sampler import Task
from avsync.loading.schedule import LANES
from avsync.manifests.shards import parquet
from avsync.storage import timing
from avsync.tensors.batch import BatchMemory
from avsync.timeline.exact import Ints


@dataclass(frozen=True)
class Loaded:
    """A batch, and what happened on the way. A worker's own counters never reach the parent."""

    batch: Any  # None if no sample loaded
    samples: int
    failures: list[Failure]
    unfilled: list[Unfilled]
    seconds: dict[str, float] = field(default_factory=dict)

    def pin_memory(self) -> Loaded:
        return self if self.batch is None else replace(self, batch=self.batch.pin_memory())


class TaskLoader(Dataset[list[Loaded] | AVSyncError]):
    def __init__(
        self,
        dataset: ReplacingDataset[Any, Any],
        buckets: Buckets,
        *,
        replacing: bool,
        threads: int | None,
    ) -> None:
        self._dataset, self._replacing, self._threads = dataset, replacing, threads
        self._buckets = buckets

    def _pools(self, index: int) -> Sequence[Ints | range]:
        """The record's bucket; if that is too small to help, the rest of its manifest."""
        if not self._replacing:
            return []
        part, of_record = self._dataset._part_of(index), self._buckets.of_record
        if len(self._buckets.kinds) == 1:
            return [part]
        # Found anew for each failure, so that no worker keeps a list of all records.
        members = np.flatnonzero(of_record[part.start : part.stop] == of_record[index])
        members += part.start
        return [members, part]

    def __getitem__(self, task: Task) -> list[Loaded] | AVSyncError:
        if worker := get_worker_info():
            parquet.share_cache(math.gcd(worker.num_workers, LANES))
        try:
            return self._load(task)
        except AVSyncError as error:  # returned, so that it arrives without a worker's traceback
            return error

    def _load(self, task: Task) -> list[Loaded]:
        memories = [BatchMemory(len(batch)) for batch in task]
        slots = [(m, slot) for m, b in zip(memories, task, strict=True) for slot in range(len(b))]

        def allocate(place: int, part: str, shape: tuple[int, ...]) -> Any:
            memory, slot = slots[place]
            return memory.place(slot, part, shape)

        keys, loaded = [key for batch in task for key in batch], []
        with timing.accounting() as seconds:
            results = iter(self._dataset._load(keys, self._pools, allocate, self._threads))
            for memory, batch in zip(memories, task, strict=True):
                own = list(islice(results, len(batch)))
                samples = [result for result in own if not isinstance(result, Unfilled)]
                loaded.append(
                    Loaded(
                        self._dataset._collate(memory, samples) if samples else None,
                        len(samples),
                        [failure for result in own for failure in result.failures],
                        [result for result in own if isinstance(result, Unfilled)],
                    )
                )
        loaded[0].seconds.update(seconds)
        return loaded


def _as_it_is(value: Any) -> Any:
    return value


def _finish_sending_at_exit(worker: int) -> None:
    """A spawned worker aborts if it exits while its queue's thread is inside torch."""

    def wait() -> None:
        for thread in threading.enumerate():
            if thread.name == "QueueFeederThread":
                thread.join(1)  # bounded, since the parent may have stopped reading

    atexit.register(wait)


class _Feed:
    """The sampler of a DataLoader that outlives its epochs."""

    tasks: Iterable[Task] = ()

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)


class Workers:
    def __init__(
        self,
        loader: TaskLoader,
        count: int,
        *,
        threads: bool,
        prefetch: int,
        pin: bool,
        **options: Any,
    ) -> None:
        """`options` are the DataLoader's, for worker processes."""
        self._loader, self._count, self._prefetch = loader, count, prefetch
        self._pin = pin and torch.accelerator.is_available()
        self._feed, self._processes = _Feed(), None
        if count and not threads:
            self._processes = DataLoader(
                loader,
                batch_size=None,
                sampler=self._feed,
                num_workers=count,
                collate_fn=_as_it_is,
                worker_init_fn=_finish_sending_at_exit,
                pin_memory=self._pin,
                prefetch_factor=prefetch,
                generator=torch.Generator(),  # or each epoch and resume would move the global one
                **options,
            )

    def run(self, tasks: Iterable[Task]) -> Generator[Loaded, None, None]:
        self._feed.tasks = tasks
        results: Iterable[list[Loaded] | AVSyncError]
        if self._processes is not None:
            results = self._processes
        else:
            results = self._in_threads(iter(tasks)) if self._count else map(self._here, tasks)
        for result in results:
            if isinstance(result, AVSyncError):
                raise result
            while result:  # a batch that has been handed out is no longer held here
                yield result.pop(0)

    def _here(self, task: Task) -> list[Loaded] | AVSyncError:
        result = self._loader[task]
        if self._pin and isinstance(result, list):
            return [one.pin_memory() for one in result]
        return result

    def _in_threads(self, tasks: Iterator[Task]) -> Iterator[list[Loaded] | AVSyncError]:
        pool = ThreadPoolExecutor(self._count, "avsync")
        try:
            ahead = deque(
                pool.submit(self._here, t) for t in islice(tasks, self._count * self._prefetch)
            )
            while ahead:
                result = ahead.popleft().result()
                ahead.extend(pool.submit(self._here, task) for task in islice(tasks, 1))
                yield result
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
