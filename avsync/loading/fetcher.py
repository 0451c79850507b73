"""From keys to batches: replace the records that fail, and stop a run that is mostly failing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from time import monotonic
from typing import Any, Generic, TypeAlias

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from avsync.clips.clip import Failure
from avsync.clips.opened import ReadOptions
from avsync.clips.pictures import Allocate, allocate_private
from avsync.clips.randomness import Randomness
from avsync.errors import AVSyncError, FailureBudgetError, RecordError
from avsync.loading.buckets import Buckets
from avsync.loading.schedule import LANES
from avsync.loading.source import Draw, S, SampleKey, SampleSource
from avsync.manifests import as_mixture
from avsync.manifests.shards import parquet
from avsync.storage import timing
from avsync.tensors.batch import BatchMemory
from avsync.tensors.clip import default_threads

Task: TypeAlias = list[list[SampleKey]]  # batches that are loaded together

_TIMEOUTS_FOR_ONE_SAMPLE = 4  # after this long, the disk or server is to blame, not the records
_LEAST_LOADS = 50  # a failure rate over fewer says little


@dataclass(frozen=True)
class Unfilled:
    """A place in a batch for which every record that was tried failed."""

    failures: tuple[Failure, ...]
    first_error: RecordError


@dataclass(frozen=True)
class Fetched:
    """A batch, and what happened on the way. A worker's own counters never reach the parent."""

    batch: Any  # None if no sample loaded
    keys: list[SampleKey]  # of the samples in the batch
    failures: list[Failure]
    unfilled: list[Unfilled]
    seconds: dict[str, float] = field(default_factory=dict)

    def pin_memory(self) -> Fetched:
        return self if self.batch is None else replace(self, batch=self.batch.pin_memory())


@dataclass
class Fetcher(Dataset[list[Fetched] | AVSyncError], Generic[S]):
    """
    Attributes:
        buckets: A replacement comes from the failed record's bucket, if that has one.
        threads: Decoder threads, unless the source has its own number.
        collate: In place of the source's.
    """

    source: SampleSource[S, Any]
    buckets: Buckets | None = None
    replacing: bool = True
    threads: int | None = None
    collate: Callable[[Sequence[S], BatchMemory], Any] | None = None

    def __getitem__(self, task: Task) -> list[Fetched] | AVSyncError:
        """An error is returned, so that it arrives without a worker's traceback."""
        if worker := get_worker_info():
            parquet.share_cache(math.gcd(worker.num_workers, LANES))
        memories = [BatchMemory(len(keys)) for keys in task]
        wanted = [
            (key, partial(memory.place, slot))
            for memory, keys in zip(memories, task, strict=True)
            for slot, key in enumerate(keys)
        ]
        try:
            with timing.accounting() as seconds:
                results = iter(self._samples(wanted))
                fetched = [self._batch(k, results, m) for k, m in zip(task, memories, strict=True)]
        except AVSyncError as error:
            return error
        fetched[0].seconds.update(seconds)
        return fetched

    def sample(self, index: int, draw: int) -> S:
        """One sample outside any batch. If none loads, the first record's error is raised."""
        key = SampleKey(range(len(self.source.manifest))[index], 0, draw)
        result = self._with_replacements(key, allocate_private)
        if not isinstance(result, Unfilled):
            return result
        error, others = result.first_error, len(result.failures) - 1
        more = f" {others} other records were tried in its place, and failed too." * bool(others)
        raise type(error)(error.message + more, error.source) from error

    def _batch(
        self, keys: list[SampleKey], results: Iterator[S | Unfilled], memory: BatchMemory
    ) -> Fetched:
        own = list(zip(keys, results, strict=False))
        samples = [result for _, result in own if not isinstance(result, Unfilled)]
        return Fetched(
            (self.collate or self.source.collate)(samples, memory) if samples else None,
            [key for key, result in own if not isinstance(result, Unfilled)],
            [failure for _, result in own for failure in result.failures],
            [result for _, result in own if isinstance(result, Unfilled)],
        )

    def _samples(self, wanted: Sequence[tuple[SampleKey, Allocate]]) -> list[S | Unfilled]:
        """The keys of one record share a decode."""
        visits: dict[object, list[int]] = {}
        for place, (key, _) in enumerate(wanted):
            visits.setdefault((key.index, key.bucket), []).append(place)

        results: dict[int, S | Unfilled] = {}
        # A place whose replacements all failed ends the run, so later places are not tried.
        exhausted: tuple[int, Unfilled] | None = None
        for places in visits.values():
            if len(places) > 1 and not exhausted:
                key, draws = wanted[places[0]][0], [self._draw(*wanted[n], 0) for n in places]
                try:
                    samples = self.source.read(key.index, key.bucket, draws, self._options())
                    results |= zip(places, samples, strict=True)
                    continue
                except RecordError:
                    pass  # one bad window must not change what the others give
            for place in places:
                if exhausted and place > exhausted[0]:
                    results[place] = exhausted[1]
                    continue
                result = results[place] = self._with_replacements(*wanted[place])
                if isinstance(result, Unfilled) and len(result.failures) > 1:
                    exhausted = place, Unfilled((), result.first_error)
        return [results[place] for place in range(len(wanted))]

    def _options(self) -> ReadOptions:
        threads = self.source.threads or self.threads or default_threads()
        return ReadOptions(self.source.timeout, threads)

    def _randomness(self, key: SampleKey, attempt: int) -> Randomness:
        return Randomness((self.source.seed, key.epoch, key.draw, attempt))

    def _draw(self, key: SampleKey, allocate: Allocate, attempt: int) -> Draw:
        start = self.source.start if key.start is None else key.start
        return Draw(start, self._randomness(key, attempt), allocate)

    def _with_replacements(self, key: SampleKey, allocate: Allocate) -> S | Unfilled:
        source, options = self.source, self._options()
        failures: list[Failure] = []
        errors: list[RecordError] = []
        others = islice(self._replacements(key), source.max_replacements if self.replacing else 0)
        give_up = monotonic() + _TIMEOUTS_FOR_ONE_SAMPLE * (options.timeout or math.inf)
        for attempt, index in enumerate(chain([key.index], others)):
            if attempt and monotonic() > give_up:
                break
            try:
                draw = self._draw(key, allocate, attempt)
                (sample,) = source.read(index, key.bucket, [draw], options)
            except RecordError as error:
                failures.append(Failure.of(index, source.name(index), error))
                errors.append(copy(error))  # without its traceback
            else:
                sample.failures = tuple(failures)
                return sample
        return Unfilled(tuple(failures), errors[0])

    def _replacements(self, key: SampleKey) -> Iterator[int]:
        """Records of the key's bucket, and then any others of its manifest."""
        _, part = as_mixture(self.source.manifest).part_of(key.index)
        pools: list[Any] = [part]
        if self.buckets and len(self.buckets.kinds) > 1:
            # Found anew for each failure, so that no worker keeps a list of all records.
            of_record = self.buckets.of_record
            alike = np.flatnonzero(of_record[part.start : part.stop] == of_record[key.index])
            pools.insert(0, np.add(alike, part.start, out=alike))
        rng, tried = self._randomness(key, 0).for_("replacement"), {key.index}
        for pool in pools:
            count = min(len(pool), self.source.max_replacements + len(tried))
            for index in (int(pool[at]) for at in rng.choice(len(pool), count, replace=False)):
                if index not in tried:
                    tried.add(index)
                    yield index


class FailureBudget:
    """Counts failures in the parent process.

    Args:
        max_rate: None raises the first failure as it is.
        planned: Judge the rate over at least this many loads.
    """

    def __init__(self, max_rate: float | None, *, replacing: bool, planned: int = 0) -> None:
        self.counts: Counter[str] = Counter()
        self._max_rate, self._replacing = max_rate, replacing
        self._tried, self._least = 0, max(planned, _LEAST_LOADS)
        self._examples: dict[str, str] = {}

    def charge(self, fetched: Fetched) -> None:
        self._tried += len(fetched.keys) + len(fetched.failures)
        for failure in fetched.failures:
            self.counts[failure.code] += 1
            self._examples[failure.code] = failure.message
        if self._max_rate is None:
            if fetched.unfilled:
                raise fetched.unfilled[0].first_error
        elif self.counts.total() > self._max_rate * max(self._tried, self._least):
            raise self._error(f"which is over max_failure_rate={self._max_rate:g}")
        elif fetched.unfilled and self._replacing:
            raise self._error(f"{len(fetched.unfilled[0].failures)} of them in a row")

    def _error(self, why: str) -> FailureBudgetError:
        code, count = self.counts.most_common(1)[0]
        return FailureBudgetError(
            f"{self.counts.total()} of {self._tried} loads failed, {why}. The commonest cause is "
            f"{code} ({count}), as in {self._examples[code]}"
        )
