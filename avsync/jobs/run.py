"""Hand out chunks to local workers or to Ray, with a bounded number in flight."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from avsync.clips.opened import usable_cores
from avsync.errors import AVSyncError, SpecError, require
from avsync.fields import normalise, optional, positive_rate, whole
from avsync.jobs.job import Item, Job, Row, record_key, run_chunk
from avsync.jobs.ledger import NOT_FOUND, Ledger
from avsync.record import Record
from avsync.timeline.exact import Ints

Progress: TypeAlias = Callable[[int, int], None]  # records done, records in all
Chunks: TypeAlias = Iterator[list[Item]]
Finished: TypeAlias = Generator[tuple[list[Item], list[Row]], None, None]

_LARGEST_CHUNK = 64
_RAY_RETRIES = 10  # how often a chunk is run again after losing its node


@dataclass(frozen=True)
class Runner:
    """
    Attributes:
        workers: Local processes; by default one per core. With Ray, the most chunks in flight.
        ray: True, or the address of a cluster.
        timeout: Seconds that a worker may go without reading or decoding anything.
    """

    workers: int | None = None
    ray: bool | str = False
    timeout: float = 60.0

    def __post_init__(self) -> None:
        normalise(self, workers=optional(whole(1)), timeout=lambda v: float(positive_rate(v)))

    def run(self, job: Job, chunks: Chunks) -> Finished:
        """Each chunk with its new rows, as it finishes."""
        return self._on_ray(job, chunks) if self.ray else self._locally(job, chunks)

    def _locally(self, job: Job, chunks: Chunks) -> Finished:
        count = self.workers or usable_cores()
        pool, stopped = ThreadPoolExecutor(count), False
        running: dict[Future[list[Row]], list[Item]] = {}

        def until_stopped(items: list[Item]) -> Iterator[Item]:
            return (item for item in items if not stopped)

        try:
            while True:
                for chunk in islice(chunks, 2 * count - len(running)):
                    task = pool.submit(run_chunk, job, until_stopped(chunk), self.timeout)
                    running[task] = chunk
                if not running:
                    return
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(done), done.result()
        finally:
            stopped = True
            pool.shutdown(wait=not running, cancel_futures=True)

    def _on_ray(self, job: Job, chunks: Chunks) -> Finished:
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
                for chunk in islice(chunks, max(0, limit - len(running))):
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

    def rows(self, positions: slice | Ints = slice(None)) -> pa.Table:
        return self.ledger.rows(self.addresses[positions])


def run_job(
    job: Job,
    records: Sequence[Record],
    ledger: Ledger,
    runner: Runner,
    progress: Progress | None = None,
    chunk_size: int | None = None,
) -> Results:
    """Run `job` on each record that has no reusable row in `ledger`."""
    settings, addresses = job.settings(), np.full(len(records), NOT_FOUND)
    # Small chunks balance a small corpus, and lose little when a run is killed.
    size = chunk_size or max(1, min(_LARGEST_CHUNK, len(records) // 200))

    def items() -> Iterator[Item]:
        for position, record in enumerate(records):
            key = record_key(record, settings)
            addresses[position], version = ledger.earlier(key)
            yield Item(position, key, record, version)

    waiting = items()
    chunks = iter(lambda: list(islice(waiting, size)), [])
    done = reused = 0
    with closing(runner.run(job, chunks)) as finished:
        for chunk, rows in finished:
            new = ledger.add(rows)
            for item in chunk:
                addresses[item.position] = new.get(item.key, addresses[item.position])
            done, reused = done + len(chunk), reused + len(chunk) - len(rows)
            if progress:
                progress(done, len(records))
    return Results(ledger, addresses, reused)
