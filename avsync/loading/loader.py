"""`ClipLoader`."""

from __future__ import annotations

import atexit
import os
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from time import perf_counter
from typing import TYPE_CHECKING, Any, Generic, Literal
from weakref import WeakSet

from avsync.caching import cached_property
from avsync.errors import SpecError, StateError
from avsync.fields import Size, checked, instance_of, number, one_of, optional, whole
from avsync.loading import state
from avsync.loading.buckets import TokenBudget
from avsync.loading.cursor import Cursor
from avsync.loading.dataset import SourceDataset, source_of
from avsync.loading.failures import DEFAULT_FAILURE_RATE, LEAST_LOADS, BrokenRecords, FailureBudget
from avsync.loading.fetcher import Fetched, Fetcher, WorkerTask
from avsync.loading.frameworks import (
    BatchNumbers,
    EpochSetter,
    keep_run_in_trainer_checkpoints,
    reported_length,
)
from avsync.loading.ranks import SharedSeed, check_agreement, distributed_world, place_in_world
from avsync.loading.sampler import Sampler, Sampling
from avsync.loading.source import B
from avsync.loading.workers.pool import Workers, can_start_processes, fits_shared_memory

_ONLY_IN_OLD_LOADERS = {"_state_version", "sampler", "batch_sampler"}
_passes: WeakSet[Generator[Any, None, None]] = WeakSet()


@atexit.register
def _close_unfinished_passes() -> None:
    """Stop their workers and log their failures now, before Python takes its modules apart."""
    for batches in list(_passes):
        with suppress(ValueError):  # another thread is waiting for a batch
            batches.close()


def _length(sampler: Sampler, position: state.Position, limit: int | None) -> int:
    return min(sampler.count(position), limit or sys.maxsize)


class ClipLoader(Generic[B]):
    """Batches that depend only on the seed and the epoch, never on the workers.

    Iterating gives the rest of the present epoch, and then moves on to the next. A worker
    process that dies is started again, and a record that keeps killing it is replaced.

    Args:
        batch_size: Clips per batch on each rank, or a `TokenBudget`.
        shuffle: By default, on for training and off for evaluation.
        drop_last: Leave out batches that are not full, and those that not every rank would get.
        buckets: The (frames, height, width) that batches may have. Stills take those of one
            frame, and videos the others.
        sizes, frame_counts: A short form of `buckets`: every (height, width) at every count.
        evaluate: Sweep every window of every record. Nothing is dropped, repeated or replaced.
        endless: Go on into the next epoch without stopping.
        clips_per_visit: Clips to take from each record in one decode.
        shuffle_buffer: Clips over which those of a visit are spread. By default, two batches
            of visits.
        elastic: Let a saved state resume under another world size or batch size.
        draw_by_length: Draw each record in proportion to its seconds, and not once an epoch.
        max_failure_rate: Stop once this share of loads has failed. If the dataset sets none
            either, training stops when clearly more than a tenth of the records are broken, or
            when half of all loads fail. An evaluation without one raises its first failure.
        strict_resume: The default of `load_state_dict`'s `strict`, for frameworks that call it.
        rank, world_size: By default from `torch.distributed`, even if it is initialised later.
        workers: Whether the `num_workers` are "processes" or "threads".
        pin_memory, persistent_workers, prefetch_factor, multiprocessing_context: As for
            torch's DataLoader.
    """

    def __init__(
        self,
        dataset: SourceDataset[Any, B],
        batch_size: int | TokenBudget = 1,
        *,
        shuffle: bool | None = None,
        drop_last: bool = False,
        buckets: Sequence[tuple[int, int, int]] | None = None,
        sizes: Sequence[Size] | None = None,
        frame_counts: Sequence[int] | None = None,
        evaluate: bool = False,
        endless: bool = False,
        clips_per_visit: int = 1,
        shuffle_buffer: int | None = None,
        elastic: bool = False,
        draw_by_length: bool = False,
        max_failure_rate: float | None = None,
        strict_resume: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        num_workers: int = 0,
        workers: Literal["processes", "threads"] = "processes",
        pin_memory: bool = False,
        persistent_workers: bool = False,
        prefetch_factor: int | None = None,
        multiprocessing_context: Any = None,
    ) -> None:
        self.dataset = checked("dataset", dataset, instance_of(SourceDataset))
        self._source = source_of(dataset)
        checked("clips_per_visit", clips_per_visit, whole(1))
        checked("shuffle_buffer", shuffle_buffer, optional(whole(1)))
        checked("num_workers", num_workers, whole(0))
        checked("prefetch_factor", prefetch_factor, optional(whole(1)))
        checked("workers", workers, one_of("processes", "threads"))
        checked("max_failure_rate", max_failure_rate, optional(number(0, 1)))
        if evaluate and (shuffle or drop_last or endless or clips_per_visit > 1 or draw_by_length):
            raise SpecError(
                "An evaluation takes every window once, in order. Leave out shuffle, drop_last, "
                "endless, clips_per_visit and draw_by_length."
            )
        self._sampling = Sampling(
            batch_size=batch_size,
            buckets=buckets,
            sizes=sizes,
            frame_counts=frame_counts,
            shuffle=not evaluate if shuffle is None else bool(shuffle),
            drop_last=bool(drop_last),
            evaluate=bool(evaluate),
            clips_per_visit=int(clips_per_visit),
            shuffle_buffer=shuffle_buffer,
            elastic=bool(elastic),
            draw_by_length=bool(draw_by_length),
        )
        sampler = self._sampler_for(rank, world_size)
        self._cursor = Cursor(sampler, evaluate=evaluate)
        self._takes_its_rank, self._joined = rank is None and world_size is None, False
        self._shared_seed: SharedSeed | None = None  # until it has been taken
        self.strict_resume, self._was_restored = bool(strict_resume), False

        prefetch = prefetch_factor or (2 if sampler.batches_per_task == 1 else 1)
        in_flight = (num_workers * prefetch + 1) * sampler.batches_per_task
        shapes = zip(sampler.buckets.kinds, sampler.batching.batch_sizes, strict=True)
        processes = num_workers > 0 and workers == "processes" and can_start_processes()
        self._fetcher = Fetcher(
            self._source, sampler.buckets, not evaluate, threads=1 if num_workers else None
        )
        self._workers = Workers(
            self._fetcher,
            num_workers,
            threads=not (processes and fits_shared_memory(dataset.spec, shapes, in_flight)),
            prefetch=prefetch,
            pin=pin_memory,
            persistent_workers=persistent_workers,
            multiprocessing_context=multiprocessing_context,
        )
        if max_failure_rate is None and not evaluate:
            max_failure_rate = self._source.max_failure_rate
        by_default = max_failure_rate is None and not evaluate
        rate = DEFAULT_FAILURE_RATE if by_default else max_failure_rate
        self._budget = FailureBudget(rate, replacing=not evaluate)
        self._broken = BrokenRecords(len(dataset)) if by_default else None
        self._seconds = dict.fromkeys(("read", "decode", "convert", "wait"), 0.0)
        self._endless = endless
        self._join_world()

    def __len__(self) -> int:
        """Return the number of batches in an epoch on this rank."""
        self._join_world()
        return reported_length(self._cursor)

    def __iter__(self) -> Iterator[B]:
        """Return an iterator over the rest of the epoch's batches."""
        _passes.add(batches := self._pass())
        return batches

    def _pass(self) -> Generator[B, None, None]:
        """Yield batches. Nothing moves until then, as Lightning sets the epoch after `iter`."""
        self._agree_with_ranks()
        limit = self._cursor.begin_pass()
        keep_run_in_trainer_checkpoints(self, self._cursor)
        with closing(self._workers.run(self._tasks(limit))) as run:
            while True:
                yield from self._rest_of_epoch(run, limit)
                self._cursor.end_epoch()
                if not self._endless:
                    return

    def _tasks(self, limit: int | None) -> Iterator[WorkerTask]:
        """Yield the tasks of a pass. An endless one keeps its workers busy between epochs."""
        sampler, position = self._cursor.sampler, self._cursor.position
        while True:
            left = _length(sampler, position, limit) - position.batches
            for task in sampler.tasks(position):
                if left <= 0:
                    break
                yield task[:left]
                left -= len(task)
            if not self._endless:
                return
            position = state.Position(position.epoch + 1)

    def _rest_of_epoch(self, run: Iterator[Fetched], limit: int | None) -> Iterator[B]:
        cursor, process, began = self._cursor, os.getpid(), perf_counter()
        sampler, first, moves = cursor.sampler, cursor.position, cursor.moves
        length = _length(sampler, first, limit)
        # In an order that is not well mixed, broken records may lie together.
        draws = sampler.draws_on_a_rank
        least_records = min(draws, LEAST_LOADS) if sampler.is_well_mixed else draws
        try:
            for fetched in islice(run, max(0, length - first.batches)):
                self._seconds["wait"] += perf_counter() - began
                for stage, seconds in fetched.seconds.items():
                    self._seconds[stage] += seconds
                self._budget.charge(fetched)
                if self._broken:
                    drawn = (key.index for key in fetched.keys)
                    self._broken.charge(drawn, fetched.replaced, least_records)
                cursor.count_batch()
                if cursor.position.batches == length:  # a framework will not ask for more
                    self._budget.report(first.epoch)
                if fetched.batch is not None:
                    yield fetched.batch
                if cursor.moves != moves or os.getpid() != process:
                    raise SpecError(
                        "The loader was moved, iterated again or forked. Call iter() anew."
                    )
                began = perf_counter()
        except GeneratorExit:
            self._budget.report(first.epoch)
            raise

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._cursor.upcoming.epoch

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. If the loader is already in it, it keeps its place."""
        self._cursor.set_epoch(int(checked("epoch", epoch, whole(0))))

    @property
    def failures(self) -> Counter[str]:
        """Failed loads on this rank so far, by error code."""
        return self._budget.counts.copy()

    @property
    def timings(self) -> dict[str, float]:
        """Seconds so far: the workers' "read", "decode" and "convert", and the caller's "wait"."""
        return dict(self._seconds)

    def state_dict(self) -> dict[str, Any]:
        """Return the position as plain JSON values. It is the same on every rank."""
        self._agree_with_ranks()
        return state.save(self._cursor.position, self._cursor.sampler.run)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool | None = None) -> None:
        """Continue from a saved position, with any number of workers.

        Args:
            strict: False takes the same position although the records have changed. The rest of
                that epoch may then repeat some records and miss others. By default, it is
                the loader's `strict_resume`.
        """
        self._agree_with_ranks()
        sampler = self._cursor.sampler
        strict = self.strict_resume if strict is None else strict
        position, batching = state.restore(
            state_dict, sampler.run, strict=strict, own_seed=self._source.seed
        )
        self._cursor.restore(sampler.continued(position, batching))
        self._was_restored = True

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        is_old = "_state_version" in attributes  # a Lightning checkpoint's hparams may hold one
        vars(self).update({"_pickled": attributes} if is_old else attributes)

    if not TYPE_CHECKING:  # or every name would pass for an attribute

        def __getattr__(self, name: str) -> Any:
            """Make a loader that 0.2.0 pickled anew on its first use, which may open its files."""
            if "_pickled" in vars(self) and not name.startswith("__"):
                arguments, position = state.of_pickled_loader(old := vars(self)["_pickled"])
                made = ClipLoader(**arguments)
                moved = {"sampler": made._cursor.sampler, "position": position}
                vars(made._cursor).update(vars(old["_cursor"]) | moved)
                made._takes_its_rank, made._joined = old["_takes_its_rank"], False
                kept = {n: old[n] for n in old.keys() - _ONLY_IN_OLD_LOADERS}  # a subclass's own
                self.__dict__ = kept | vars(made)
            return object.__getattribute__(self, name)

    # What frameworks look for on a torch DataLoader. `frameworks.py` says how they use it.

    prefetch_factor = None  # that of the DataLoader which `skip_first_batches` puts around this

    @cached_property
    def sampler(self) -> EpochSetter:
        """The object through which Lightning sets the epoch."""
        return EpochSetter(self, self._cursor)

    @cached_property
    def batch_sampler(self) -> BatchNumbers:
        """With `collate_fn`, what Accelerate's `skip_first_batches` builds its loader from."""
        self._join_world()
        return BatchNumbers(self, self._cursor)

    @property
    def collate_fn(self) -> Callable[[list[Any]], B]:
        return self.batch_sampler.take

    def _sampler_for(self, rank: int | None, world_size: int | None) -> Sampler:
        self.rank, self.world_size = place_in_world(rank, world_size)
        sampler = Sampler(self._source, self._sampling, self.rank, self.world_size)
        if not sampler.count(state.Position()) and not self._sampling.evaluate:
            raise SpecError(
                f"{len(self.dataset)} records fill no batch on each of {self.world_size} ranks. "
                "Lower batch_size, or switch drop_last off."
            )
        return sampler

    def _join_world(self) -> None:
        """Once there is a process group, take a rank in it if none was given, and compare runs.

        A loader may be older than the group, as it usually is under Lightning.
        """
        world = None if self._joined else distributed_world()
        if not world or world[1] == 1:
            return
        if self._takes_its_rank and world != (self.rank, self.world_size):
            if self._was_restored and not self._sampling.elastic:
                raise StateError(
                    f"The loader has the state of a run on one rank, but there are now {world[1]}. "
                    "Pass elastic=True, or world_size=1 if this rank is to load every record."
                )
            sampler = self._sampler_for(None, None)
            self._cursor.change_sampler(sampler)
            self._fetcher.buckets = sampler.buckets
            self._workers.stop()
        self._joined = True
        if world == (self.rank, self.world_size):
            check_agreement(self._cursor.sampler.run)
        if self.world_size > 1:
            self._shared_seed = SharedSeed(self._cursor.sampler.run, self.rank)

    def _agree_with_ranks(self) -> None:
        """Join the process group if there is one, and take rank 0's seed."""
        self._join_world()
        if self._shared_seed:
            self._cursor.sampler.seed = self._fetcher.seed = self._shared_seed.get()
            self._shared_seed = None
            self._workers.stop()
