"""From keys to batches: replace the records that fail, and stop a run that is mostly failing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeAlias

from avsync.clips.clip import Failure
from avsync.clips.opened import ReadOptions
from avsync.clips.pictures import Allocate, allocate_private
from avsync.clips.randomness import Randomness
from avsync.errors import FailureBudgetError, ReadTimeoutError, RecordError
from avsync.loading.buckets import Buckets
from avsync.loading.replacement import replacements
from avsync.loading.source import Draw, S, SampleKey, SampleSource
from avsync.storage import timing
from avsync.tensors.batch import BatchMemory, Empty, empty_tensor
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
    replaced: int = 0  # samples that are not from the record that was drawn
    only_record: str | None = None  # its name, if replacing made the whole batch one record
    seconds: dict[str, float] = field(default_factory=dict)

    def pin_memory(self) -> Fetched:
        return self if self.batch is None else replace(self, batch=self.batch.pin_memory())


def _unwatched(index: int, draws: Sequence[Draw]) -> AbstractContextManager[None]:
    return nullcontext()


@dataclass
class Fetcher(Generic[S]):
    """Loads a source's samples, and makes batches of them.

    Attributes:
        buckets: A replacement comes from the failed record's bucket, if that has one.
        threads: Decoder threads, unless the source has its own number.
        collate: In place of the source's.
        empty, watch: Set by a worker process: the memory for batches, and a context for each read.
    """

    source: SampleSource[S, Any]
    buckets: Buckets | None = None
    replacing: bool = True
    threads: int | None = None
    collate: Callable[[Sequence[S], BatchMemory], Any] | None = None
    empty: Empty = empty_tensor
    watch: Callable[[int, Sequence[Draw]], AbstractContextManager[None]] = _unwatched

    def fetch(self, task: Task) -> list[Fetched]:
        memories = [BatchMemory(len(keys), self.empty) for keys in task]
        with timing.accounting() as seconds:
            loaded = self._read_visits(task, memories)
            fetched = []
            for batch in zip(task, memories, loaded, strict=True):
                fetched.append(self._batch(*batch))
                if fetched[-1].unfilled and self.replacing:
                    break  # that ends the run
        fetched[0].seconds.update(seconds)
        return fetched

    def sample(self, index: int, draw: int) -> S:
        """One sample outside any batch. If none loads, the first record's error is raised."""
        key = SampleKey(range(len(self.source.manifest))[index], 0, draw)
        result = self._with_replacements(key, allocate_private, ())
        if not isinstance(result, Unfilled):
            return result
        error, others = result.first_error, len(result.failures) - 1
        more = f" {others} other records were tried in its place, and failed too." * bool(others)
        raise type(error)(error.message + more, error.source) from error

    def _read_visits(self, task: Task, memories: list[BatchMemory]) -> list[dict[int, S]]:
        """Keys of one record share a decode. Gives each batch's samples so read, by place."""
        visits: dict[object, list[tuple[int, int]]] = {}
        for batch, keys in enumerate(task):
            for place, key in enumerate(keys):
                visits.setdefault((key.index, key.bucket), []).append((batch, place))
        loaded: list[dict[int, S]] = [{} for _ in task]
        for visit in (visit for visit in visits.values() if len(visit) > 1):
            draws = [self._draw(task[b][p], partial(memories[b].place, p), 0) for b, p in visit]
            key = task[visit[0][0]][visit[0][1]]
            try:
                samples = self._read(key.index, key, draws)
            except ReadTimeoutError:
                break  # if the disk has stalled, the first batch is to find that out soon
            except RecordError:
                continue  # each is read alone: one bad window must not change what the others give
            for (batch, place), sample in zip(visit, samples, strict=True):
                loaded[batch][place] = sample
        return loaded

    def _batch(self, keys: list[SampleKey], memory: BatchMemory, loaded: dict[int, S]) -> Fetched:
        """Read the samples that are not `loaded` yet, in order, and collate them all."""
        in_batch = set(keys[0].step or (key.index for key in keys))
        filled: list[SampleKey] = []
        samples: list[S] = []
        failures: list[Failure] = []
        unfilled: list[Unfilled] = []
        for place, key in enumerate(keys):
            result: S | Unfilled | None = loaded.pop(place, None)
            if result is None:
                result = self._with_replacements(key, partial(memory.place, place), in_batch)
            failures += result.failures
            if isinstance(result, Unfilled):
                unfilled.append(result)
                if self.replacing:
                    break
                continue
            filled.append(key)
            samples.append(result)
            # A step's clips must not depend on which of its places are on this rank.
            if result.index is not None and not key.step:
                in_batch.add(result.index)
        batch = (self.collate or self.source.collate)(samples, memory) if samples else None
        replaced = sum(bool(sample.failures) for sample in samples)
        return Fetched(batch, filled, failures, unfilled, replaced, self._only_record(samples))

    def _only_record(self, samples: list[S]) -> str | None:
        """One record may stand in twice in a tiny corpus, but is not a batch by itself."""
        index = samples[0].index if len({sample.index for sample in samples}) == 1 else None
        stand_ins = sum(bool(sample.failures) for sample in samples)
        if index is not None and stand_ins > 1 and len(samples) > 2:
            return self.source.name(index)
        return None

    def _with_replacements(
        self, key: SampleKey, allocate: Allocate, in_batch: Collection[int]
    ) -> S | Unfilled:
        source = self.source
        failures: list[Failure] = []
        errors: list[RecordError] = []
        give_up = monotonic() + _TIMEOUTS_FOR_ONE_SAMPLE * (source.timeout or math.inf)
        for attempt, index in enumerate(self._candidates(key, in_batch)):
            if attempt and monotonic() > give_up:
                break
            try:
                (sample,) = self._read(index, key, [self._draw(key, allocate, attempt)])
            except RecordError as error:
                failures.append(Failure.of(index, source.name(index), error))
                errors.append(copy(error))  # without its traceback
            else:
                sample.failures = tuple(failures)
                return sample
        return Unfilled(tuple(failures), errors[0])

    def _candidates(self, key: SampleKey, in_batch: Collection[int]) -> Iterator[int]:
        yield key.index
        if self.replacing:
            source, rng = self.source, self._randomness(key, 0).for_("replacement")
            limit = source.max_replacements
            yield from replacements(key, source.manifest, self.buckets, in_batch, limit, rng)

    def _read(self, index: int, key: SampleKey, draws: Sequence[Draw]) -> list[S]:
        threads = self.source.threads or self.threads or default_threads()
        options = ReadOptions(self.source.timeout, threads)
        with self.watch(index, draws):
            return self.source.read(index, key.bucket, draws, options)

    def _randomness(self, key: SampleKey, attempt: int) -> Randomness:
        return Randomness((self.source.seed, key.epoch, key.draw, attempt))

    def _draw(self, key: SampleKey, allocate: Allocate, attempt: int) -> Draw:
        start = self.source.start if key.start is None else key.start
        return Draw(start, self._randomness(key, attempt), allocate)


class FailureBudget:
    """Counts failures in the parent process.

    The rate is that of the records that were drawn. Their replacements are left out of it: they
    come from the same bucket, so a few bad records there would be counted again and again.

    Args:
        max_rate: None raises the first failure as it is.
        planned: Judge the rate over at least this many loads.
    """

    def __init__(self, max_rate: float | None, *, replacing: bool, planned: int = 0) -> None:
        self.counts: Counter[str] = Counter()
        self._max_rate, self._replacing = max_rate, replacing
        self._drawn, self._failed, self._least = 0, 0, max(planned, _LEAST_LOADS)
        self._examples: dict[str, str] = {}

    def charge(self, fetched: Fetched) -> None:
        lost = len(fetched.unfilled if self._replacing else fetched.failures)
        self._drawn += len(fetched.keys) + lost
        self._failed += fetched.replaced + lost
        for failure in fetched.failures:
            self.counts[failure.code] += 1
            self._examples[failure.code] = failure.message
        if self._max_rate is None:
            if fetched.unfilled:
                raise fetched.unfilled[0].first_error
        elif self._failed > self._max_rate * max(self._drawn, self._least):
            raise self._error(f"which is over max_failure_rate={self._max_rate:g}")
        elif fetched.unfilled and self._replacing:
            others = len(fetched.unfilled[0].failures) - 1
            raise self._error(f"and so did the {others} records that were tried in place of one")
        elif fetched.only_record:
            raise self._error(f"and only {fetched.only_record} was left to fill a batch")

    def _error(self, why: str) -> FailureBudgetError:
        code, count = self.counts.most_common(1)[0]
        return FailureBudgetError(
            f"{self._failed} of {self._drawn} loads failed, {why}. The commonest cause is "
            f"{code} ({count}), as in {self._examples[code]}"
        )
