"""From keys to batches: read each sample, and replace the records that fail."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any, Generic, TypeAlias

from avsync.clips.clip import Failure
from avsync.clips.opened import ReadOptions
from avsync.clips.pictures import Allocate, allocate_private
from avsync.clips.randomness import Randomness
from avsync.errors import ReadTimeoutError, RecordError
from avsync.loading.buckets import Buckets
from avsync.loading.replacement import replacements
from avsync.loading.source import Draw, S, SampleKey, SampleSource
from avsync.loading.state import Superseded
from avsync.storage import timing
from avsync.storage.remote.read_ahead import ReadAhead
from avsync.tensors.batch import BatchMemory, Empty, empty_tensor
from avsync.tensors.clip import default_threads

WorkerTask: TypeAlias = list[list[SampleKey]]  # batches that are loaded together
_Taking: TypeAlias = Callable[[Hashable], AbstractContextManager[object]]

_TIMEOUTS_FOR_ONE_SAMPLE = 4  # after this long, the disk or server is to blame, not the records
_REHEARSED = 3  # records for one place, if they fail as they are opened
FailureBudget = Superseded  # for loaders that release 0.2.0 pickled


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
    replaced: Sequence[Failure] = ()  # of the records that were drawn, and not of their stand-ins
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
        collate, seed: In place of the source's.
        empty, watch: Set by a worker process: the memory for batches, and a context for each read.
    """

    source: SampleSource[S, Any]
    buckets: Buckets | None = None
    replacing: bool = True
    threads: int | None = None
    collate: Callable[[Sequence[S], BatchMemory], Any] | None = None
    seed: int | None = None
    empty: Empty = empty_tensor
    watch: Callable[[int, Sequence[Draw]], AbstractContextManager[None]] = _unwatched

    def announce(self, tasks: Iterable[WorkerTask], ahead: ReadAhead) -> None:
        """Have `ahead` fetch the bytes of coming tasks, in the order in which they will be read."""
        for task in tasks:
            for visit in sorted(_visits(task), key=lambda visit: len(visit) == 1):
                keys = [task[batch][place] for batch, place in visit]
                ahead.announce(_name(keys[0]), partial(self._rehearse, keys, task[visit[0][0]]))

    def fetch(self, task: WorkerTask, ahead: ReadAhead | None = None) -> list[Fetched]:
        """Return the task's batches, up to the first one with a place that cannot be filled.

        Args:
            ahead: The one that the task was announced to.
        """
        taking: _Taking = ahead.taking if ahead else nullcontext
        memories = [BatchMemory(len(keys), self.empty) for keys in task]
        with timing.accounting() as seconds:
            loaded = self._read_visits(task, memories, taking)
            fetched = []
            for batch in zip(task, memories, loaded, strict=True):
                fetched.append(self._batch(*batch, taking))
                if fetched[-1].unfilled and self.replacing:
                    break  # that ends the run
        fetched[0].seconds.update(seconds)
        return fetched

    def sample(self, index: int, draw: int) -> S:
        """Return one sample outside any batch. If none loads, raise the first record's error."""
        key = SampleKey(range(len(self.source.manifest))[index], 0, draw)
        result = self._with_replacements(key, allocate_private, ())
        if not isinstance(result, Unfilled):
            return result
        error, others = result.first_error, len(result.failures) - 1
        more = f" {others} other records were tried in its place, and failed too." * bool(others)
        raise type(error)(error.message + more, error.source) from error

    def _rehearse(self, keys: list[SampleKey], batch: list[SampleKey]) -> None:
        """Request the bytes of one visit. If its record fails, do so for its likely replacement."""
        candidates = self._candidates(keys[0], _records_of_step(batch))
        for attempt, index in enumerate(islice(candidates, _REHEARSED if len(keys) == 1 else 1)):
            draws = [self._draw(key, allocate_private, attempt) for key in keys]
            with suppress(RecordError):
                return self.source.expect(index, keys[0].bucket, draws)
        return None

    def _read_visits(
        self, task: WorkerTask, memories: list[BatchMemory], taking: _Taking
    ) -> list[dict[int, S]]:
        """Read each record that the task has several keys of in one decode.

        Returns:
            For each batch, the samples that were read in that way, by their places.
        """
        loaded: list[dict[int, S]] = [{} for _ in task]
        for visit in (visit for visit in _visits(task) if len(visit) > 1):
            draws = [self._draw(task[b][p], partial(memories[b].place, p), 0) for b, p in visit]
            key = task[visit[0][0]][visit[0][1]]
            try:
                with taking(_name(key)):
                    samples = self._read(key.index, key, draws)
            except ReadTimeoutError:
                break  # if the disk has stalled, the first batch is to find that out soon
            except RecordError:
                continue  # each is read alone: one bad window must not change what the others give
            for (batch, place), sample in zip(visit, samples, strict=True):
                loaded[batch][place] = sample
        return loaded

    def _batch(
        self, keys: list[SampleKey], memory: BatchMemory, loaded: dict[int, S], taking: _Taking
    ) -> Fetched:
        """Read the samples that are not `loaded` yet, in order, and collate them all."""
        in_batch = _records_of_step(keys)
        filled: list[SampleKey] = []
        samples: list[S] = []
        failures: list[Failure] = []
        unfilled: list[Unfilled] = []
        for place, key in enumerate(keys):
            result: S | Unfilled | None = loaded.pop(place, None)
            if result is None:
                with taking(_name(key)):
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
        replaced = [sample.failures[0] for sample in samples if sample.failures]
        return Fetched(batch, filled, failures, unfilled, replaced, self._only_record(samples))

    def _only_record(self, samples: list[S]) -> str | None:
        """Return a record's name if replacing has filled a batch of three or more with it."""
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
        seed = self.source.seed if self.seed is None else self.seed
        return Randomness((seed, key.epoch, key.draw, attempt))

    def _draw(self, key: SampleKey, allocate: Allocate, attempt: int) -> Draw:
        start = self.source.start if key.start is None else key.start
        return Draw(start, self._randomness(key, attempt), allocate)


def _visits(task: WorkerTask) -> list[list[tuple[int, int]]]:
    """Return the (batch, place) of the task's keys, grouped by their record and bucket."""
    visits: dict[object, list[tuple[int, int]]] = {}
    for batch, keys in enumerate(task):
        for place, key in enumerate(keys):
            visits.setdefault((key.index, key.bucket), []).append((batch, place))
    return list(visits.values())


def _name(key: SampleKey) -> Hashable:
    return key.draw, key.epoch


def _records_of_step(keys: list[SampleKey]) -> set[int]:
    return set(keys[0].step or (key.index for key in keys))
