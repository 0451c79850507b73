"""Hand out chunks to local workers or to Ray, with a bounded number in flight."""

from __future__ import annotations

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, starmap
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from avsync.arrays import Ints
from avsync.clips.opened import usable_cores
from avsync.errors import AVSyncError, SpecError, require
from avsync.fields import normalise, optional, positive_seconds, whole
from avsync.jobs.freshness import RecordKeys
from avsync.jobs.job import Item, Job, Part, Row, SplittingJob, run_chunk
from avsync.jobs.ledger import NOT_FOUND, Ledger
from avsync.record import Record
from avsync.storage.urls import is_remote

# Takes the number done and the total. They count records, or the parts of split ones.
Progress: TypeAlias = Callable[[int, int], None]
# Gives up to this many chunks. It may have more once a running chunk has finished.
TakeChunks: TypeAlias = Callable[[int], list[list[Item]]]
Finished: TypeAlias = Generator[tuple[list[Item], list[Row]], None, None]

_LARGEST_CHUNK, _REMOTE_CHUNK = 64, 16  # records
_RAY_RETRIES = 10  # how often a chunk is run again after losing its node


@dataclass(frozen=True)
class Runner:
    """Where a job's work runs.

    Attributes:
        workers: Local processes; by default one per core. With Ray, the most chunks in flight.
        ray: True, or the address of a cluster.
        timeout: Seconds that a worker may go without reading or decoding anything.
    """

    workers: int | None = None
    ray: bool | str = False
    timeout: float = 60.0

    def __post_init__(self) -> None:
        normalise(self, workers=optional(whole(1)), timeout=lambda v: float(positive_seconds(v)))

    def run(self, job: Job, take: TakeChunks) -> Finished:
        """Yield each chunk with its new rows, as it finishes."""
        return self._on_ray(job, take) if self.ray else self._locally(job, take)

    def _locally(self, job: Job, take: TakeChunks) -> Finished:
        count = self.workers or usable_cores()
        pool, stopped = ThreadPoolExecutor(count), threading.Event()
        running: dict[Future[list[Row]], list[Item]] = {}

        try:
            while True:
                for chunk in take(2 * count - len(running)):
                    task = pool.submit(run_chunk, job, chunk, self.timeout, stopped.is_set)
                    running[task] = chunk
                if not running:
                    return
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(done), done.result()
        finally:
            stopped.set()
            pool.shutdown(wait=not running, cancel_futures=True)

    def _on_ray(self, job: Job, take: TakeChunks) -> Finished:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray = require("ray", extra="ray", purpose="Running on Ray")
        started_here = not ray.is_initialized()
        if started_here:
            address = None if self.ray is True else self.ray
            quiet: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
            try:
                ray.init(address, **quiet, **({} if address else {"include_dashboard": False}))
            except (ConnectionError, ValueError) as error:
                raise SpecError(f"Ray did not start ({error}). Check its address.") from error
        task = ray.remote(num_cpus=1, max_retries=_RAY_RETRIES)(run_chunk)
        running: dict[Any, list[Item]] = {}
        try:
            while True:
                # Asked anew each time, because nodes come and go.
                limit = self.workers or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
                for chunk in take(max(0, limit - len(running))):
                    running[task.remote(job, chunk, self.timeout)] = chunk
                if not running:
                    return
                for done in ray.wait(list(running), timeout=5)[0]:
                    yield running.pop(done), ray.get(done)
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, AVSyncError) else error from None
        finally:
            for unfinished in running:
                ray.cancel(unfinished)
            if started_here:
                ray.shutdown()


@dataclass(frozen=True, eq=False)
class Results:
    """One row per record, kept on disk. `reused` counts those that an earlier run finished."""

    ledger: Ledger
    addresses: Ints
    reused: int
    part_addresses: dict[int, Ints]  # of each record that was split, by its position

    def rows(self, positions: slice | Ints = slice(None)) -> pa.Table:
        return self.ledger.rows(self.addresses[positions])

    def part_rows(self, position: int) -> Iterator[Row]:
        """Yield the row of each part of a split record, in order and one at a time."""
        for address in self.part_addresses[position]:
            yield from self.ledger.rows(np.array([address])).to_pylist()


def run_job(
    job: Job,
    records: Sequence[Record],
    ledger: Ledger,
    runner: Runner,
    progress: Progress | None = None,
    chunk_size: int | None = None,
) -> Results:
    """Run `job` on each record that has no reusable row in `ledger`."""
    size = chunk_size or _chunk_size(records, runner)
    work = _Work(job, records, ledger, size)
    with closing(runner.run(job, work.take)) as finished:
        for chunk, rows in finished:
            work.finish(chunk, rows)
            if progress and work.done:
                progress(work.done, work.total)
    return Results(ledger, work.addresses, int(work.reused.sum()), work.part_addresses)


def _chunk_size(records: Sequence[Record], runner: Runner) -> int:
    """Choose small chunks, which balance a small corpus and lose little when a run is killed."""
    size = len(records) // 200
    if len(records) and is_remote(records[0]):  # a worker reads ahead only within its chunk
        size = max(
            size, min(_REMOTE_CHUNK, len(records) // (2 * (runner.workers or usable_cores())))
        )
    return max(1, min(_LARGEST_CHUNK, size))


class _Work:
    """What is left to hand out, and where the rows of the rest are."""

    def __init__(self, job: Job, records: Sequence[Record], ledger: Ledger, size: int) -> None:
        self._job, self._ledger, self._settings = job, ledger, job.settings()
        self._keys = RecordKeys()
        self.addresses = np.full(len(records), NOT_FOUND)
        self.part_addresses: dict[int, Ints] = {}
        self.reused = np.ones(len(records), bool)
        self.done, self.total = 0, len(records)
        items = starmap(self._item, enumerate(records))
        self._chunks = iter(lambda: list(islice(items, size)), [])
        self._parts: deque[Item] = deque()

    def take(self, count: int) -> list[list[Item]]:
        """Return up to `count` chunks. Records come before parts, so the total is known early."""
        chunks = list(islice(self._chunks, count))
        while self._parts and len(chunks) < count:
            chunks.append([self._parts.popleft()])
        return chunks

    def finish(self, chunk: list[Item], rows: list[Row]) -> None:
        new = self._ledger.add(rows)
        for item in chunk:
            if item.key in new:
                self.reused[item.position] = False
                self._note(item, new[item.key])
        self.done += len(chunk)
        if isinstance(self._job, SplittingJob) and not chunk[0].part:
            stored = self._ledger.rows(self.addresses[[item.position for item in chunk]])
            for item, total in zip(chunk, stored["parts"].to_pylist(), strict=True):
                if total:
                    self._split(item, total)

    def _split(self, whole: Item, total: int) -> None:
        self.part_addresses[whole.position] = np.full(total, NOT_FOUND)
        self._parts += (
            self._item(whole.position, whole.record, Part(n, total)) for n in range(total)
        )
        self.done, self.total = self.done - 1, self.total - 1 + total

    def _item(self, position: int, record: Record, part: Part | None = None) -> Item:
        key = self._keys.of(record, f"{self._settings}{part or ''}")
        address, version = self._ledger.find(key)
        self._note(item := Item(position, key, record, version, part), address)
        return item

    def _note(self, item: Item, address: int) -> None:
        if item.part:
            self.part_addresses[item.position][item.part.number] = address
        else:
            self.addresses[item.position] = address
