"""Load tasks in order: in this thread, in threads, or in worker processes."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from avsync.errors import AVSyncError
from avsync.loading.fetcher import Fetched, Fetcher, Task
from avsync.storage.threads import map_ahead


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
        fetcher: Fetcher[Any],
        count: int,
        *,
        threads: bool,
        prefetch: int,
        pin: bool,
        **options: Any,
    ) -> None:
        """`options` are the DataLoader's, for worker processes."""
        self._fetcher, self._count, self._prefetch = fetcher, count, prefetch
        self._pin = pin and torch.accelerator.is_available()
        self._feed, self._processes = _Feed(), None
        if count and not threads:
            self._processes = DataLoader(
                fetcher,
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

    def run(self, tasks: Iterable[Task]) -> Generator[Fetched, None, None]:
        self._feed.tasks = tasks
        results: Iterable[list[Fetched] | AVSyncError]
        if self._processes is not None:
            results = self._processes
        elif self._count:
            results = map_ahead(self._fetch, tasks, self._count, self._count * self._prefetch)
        else:
            results = map(self._fetch, tasks)
        for result in results:
            if isinstance(result, AVSyncError):
                raise result
            while result:  # a batch that has been handed out is no longer kept here
                yield result.pop(0)

    def _fetch(self, task: Task) -> list[Fetched] | AVSyncError:
        result = self._fetcher[task]
        if self._pin and isinstance(result, list):
            return [one.pin_memory() for one in result]
        return result
