"""`ClipLoader`."""

from __future__ import annotations

import hashlib
import math
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from time import perf_counter
from typing import Any, Generic, Literal

import torch.distributed

from avsync.errors import SpecError
from avsync.fields import Size, checked, instance_of, number, one_of, optional, whole
from avsync.loading import state
from avsync.loading.buckets import TokenBudget, bucket_spec
from avsync.loading.dataset import SourceDataset, source_of
from avsync.loading.fetcher import FailureBudget, Fetcher
from avsync.loading.sampler import Sampler, Sampling
from avsync.loading.source import B
from avsync.loading.workers import Workers

_SHARED_MEMORY = "/dev/shm"


class ClipLoader(Generic[B]):
    """Batches that depend only on the seed and the epoch, never on the workers.

    Iterating gives the rest of the present epoch, and then moves on to the next.

    Args:
        batch_size: Clips per batch on each rank, or a `TokenBudget`.
        shuffle: By default, on for training and off for evaluation.
        drop_last: Leave out batches that are not full, and those that not every rank would get.
        sizes: Aspect-ratio buckets, each a (height, width).
        frame_counts: Length buckets.
        evaluate: Sweep every window of every record. Nothing is dropped, repeated or replaced.
        endless: Go on into the next epoch without stopping.
        clips_per_visit: Clips to take from each record in one decode.
        shuffle_buffer: Clips over which those of a visit are spread. By default, two batches
            of visits.
        max_failure_rate: Stop once this share of loads has failed. The default is 0.5; an
            evaluation without one raises its first failure.
        rank, world_size: By default from `torch.distributed`, if it is initialised.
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
        sizes: Sequence[Size] | None = None,
        frame_counts: Sequence[int] | None = None,
        evaluate: bool = False,
        endless: bool = False,
        clips_per_visit: int = 1,
        shuffle_buffer: int | None = None,
        max_failure_rate: float | None = None,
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
        source = self._source = source_of(dataset)
        self.rank, self.world_size = place_in_world(rank, world_size)
        checked("clips_per_visit", clips_per_visit, whole(1))
        checked("shuffle_buffer", shuffle_buffer, optional(whole(1)))
        checked("num_workers", num_workers, whole(0))
        checked("prefetch_factor", prefetch_factor, optional(whole(1)))
        checked("workers", workers, one_of("processes", "threads"))
        checked("max_failure_rate", max_failure_rate, optional(number(0, 1)))
        if evaluate and (shuffle or drop_last or endless or clips_per_visit > 1):
            raise SpecError(
                "An evaluation takes every window once, in order. Leave out shuffle, drop_last, "
                "endless and clips_per_visit."
            )

        self._buckets = source.buckets(sizes, frame_counts)
        if isinstance(batch_size, TokenBudget):
            tokens = (source.tokens(kind, batch_size) for kind in self._buckets.kinds)
            batch_sizes = list(map(batch_size.batch_size, tokens))
        else:
            batch_sizes = [checked("batch_size", batch_size, whole(1))] * len(self._buckets.kinds)
        buffer = shuffle_buffer or 2 * max(batch_sizes) * clips_per_visit
        self._sampling = Sampling(
            batch_sizes=batch_sizes,
            shuffle=not evaluate if shuffle is None else bool(shuffle),
            drop_last=bool(drop_last),
            evaluate=bool(evaluate),
            world_size=self.world_size,
            clips_per_visit=int(clips_per_visit),
            shuffle_buffer=int(buffer) if clips_per_visit > 1 else 0,
        )
        self._sampler = Sampler(source, self._buckets, self._sampling, self.rank)
        if not self._sampler.count(0) and not evaluate:
            raise SpecError(
                f"{len(dataset)} records fill no batch on each of {self.world_size} ranks. "
                "Lower batch_size, or switch drop_last off."
            )

        batches_per_task = self._sampler.visit_batches * clips_per_visit
        prefetch = prefetch_factor or (2 if batches_per_task == 1 else 1)
        in_flight = (num_workers * prefetch + 1) * batches_per_task
        threads = workers == "threads" or (num_workers > 0 and not self._fits_shared(in_flight))
        self._workers = Workers(
            Fetcher(
                source, self._buckets, replacing=not evaluate, threads=1 if num_workers else None
            ),
            num_workers,
            threads=threads,
            prefetch=prefetch,
            pin=pin_memory,
            persistent_workers=persistent_workers,
            multiprocessing_context=multiprocessing_context,
        )
        rate = 0.5 if max_failure_rate is None and not evaluate else max_failure_rate
        self._budget = FailureBudget(rate, replacing=not evaluate)
        self._seconds = dict.fromkeys(("read", "decode", "convert", "wait"), 0.0)
        self._endless, self._epoch, self._consumed = endless, 0, 0
        self._epoch_was_set = False  # if so, a finished epoch is not left by itself
        self._iteration = object()  # stands for the one iterator that may move the position

    def __len__(self) -> int:
        """Batches in an epoch on this rank."""
        return self._sampler.count(self.epoch)

    def __iter__(self) -> Iterator[B]:
        if not self._epoch_was_set:
            self.set_epoch(self.epoch)
        self._epoch_was_set, self._iteration = False, object()
        return self._batches(self._iteration)

    def _batches(self, iteration: object) -> Iterator[B]:
        while True:
            began, tasks = perf_counter(), self._sampler.tasks(self._epoch, self._consumed)
            with closing(self._workers.run(tasks)) as run:
                for fetched in run:
                    self._seconds["wait"] += perf_counter() - began
                    for stage, seconds in fetched.seconds.items():
                        self._seconds[stage] += seconds
                    self._budget.charge(fetched)
                    self._consumed += 1
                    if fetched.batch is not None:
                        yield fetched.batch
                    if iteration is not self._iteration:
                        raise SpecError("The loader was moved or iterated again. Call iter() anew.")
                    began = perf_counter()
            self._epoch, self._consumed = self._epoch + 1, 0
            if not self._endless:
                return

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._epoch + (0 < self._consumed >= self._sampler.count(self._epoch))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. If the loader is already in it, it keeps its place."""
        if checked("epoch", epoch, whole(0)) != self._epoch:
            self._epoch, self._consumed, self._iteration = int(epoch), 0, object()
        self._epoch_was_set = True

    @property
    def failures(self) -> Counter[str]:
        """Failed loads on this rank so far, by error code."""
        return self._budget.counts.copy()

    @property
    def timings(self) -> dict[str, float]:
        """Seconds so far: the workers' "read", "decode" and "convert", and the caller's "wait"."""
        return dict(self._seconds)

    def state_dict(self) -> dict[str, Any]:
        """The position, as plain JSON values. It is the same on every rank."""
        return state.save(self._epoch, self._consumed, self._run)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved position, with any number of workers."""
        self._epoch, self._consumed = state.restore(state_dict, self._run)
        self._epoch_was_set, self._iteration = False, object()

    @cached_property
    def _run(self) -> dict[str, Any]:
        buckets = self._buckets
        sorting = repr([(kind.size, kind.num_frames) for kind in buckets.kinds]).encode()
        sorting += buckets.of_record.astype("<i8").tobytes()
        digest = hashlib.sha256(sorting).hexdigest()[:16]
        return {**self._source.identity(), "buckets": digest, **asdict(self._sampling)}

    def _fits_shared(self, batches: int) -> bool:
        """Whether `batches` fit where worker processes hand them over. Warns if they do not."""
        needed = 0
        for kind, count in zip(self._buckets.kinds, self._sampling.batch_sizes, strict=True):
            spec = bucket_spec(self.dataset.spec, kind)
            # A size that only the files can tell is taken to be 720p.
            side = spec.size or 720
            pixels = math.prod(side) if isinstance(side, tuple) else side * side * 16 // 9
            copies = 1 + spec.reference_window + len(spec.tracks)
            frames = (spec.num_frames or 1) * copies + spec.motion_frames
            needed = max(needed, batches * count * frames * 3 * pixels)
        try:
            free = shutil.disk_usage(_SHARED_MEMORY).free
        except OSError:
            return True  # this system hands tensors over in another way
        if needed > free:
            warnings.warn(
                f"Worker processes need about {needed / 1e6:,.0f} MB in {_SHARED_MEMORY}, which "
                f"has {free / 1e6:,.0f} MB free, so threads load the same batches instead. Enlarge "
                "it (docker run --shm-size), or pass workers='threads'.",
                stacklevel=3,
            )
        return needed <= free


def place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
        rank = torch.distributed.get_rank() if rank is None and world_size > 1 else rank
    world_size = checked("world_size", 1 if world_size is None else world_size, whole(1))
    if rank is None and world_size > 1:
        raise SpecError(f"world_size={world_size} needs a `rank`.")
    if checked("rank", rank or 0, whole(0)) >= world_size:
        raise SpecError(f"rank={rank} is not below world_size={world_size}.")
    return int(rank or 0), world_size
