"""The keys of each batch of an epoch, grouped into the tasks that workers load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.clips.randomness import Randomness
from avsync.clips.survey import survey, sweep_starts
from avsync.loading.buckets import Buckets
from avsync.loading.keys import SampleKey, bucket_spec
from avsync.loading.replacing import ReplacingDataset
from avsync.loading.schedule import Order, RankBatches, deal
from avsync.timeline.exact import Ints

Task: TypeAlias = list[list[SampleKey]]  # batches that are loaded together

SWEPT_TOGETHER = 8  # neighbouring windows that share a pass through their file


@dataclass(frozen=True)
class Sampling:
    """Everything but the dataset that decides the batches."""

    batch_sizes: Sequence[int]  # for each bucket
    shuffle: bool
    drop_last: bool
    evaluate: bool
    world_size: int
    clips_per_visit: int
    shuffle_buffer: int


class Sampler:
    def __init__(
        self, dataset: ReplacingDataset[Any, Any], buckets: Buckets, how: Sampling, rank: int
    ) -> None:
        self._buckets, self._how, self._rank, self._seed = buckets, how, rank, dataset.seed
        self._order = Order(dataset.manifest, dataset.seed, shuffle=how.shuffle)
        self._sweep = _sweep(dataset, buckets) if how.evaluate else None
        self._dealt: tuple[int, Ints, RankBatches] | None = None
        largest = max(how.batch_sizes)
        together = SWEPT_TOGETHER if how.evaluate else how.shuffle_buffer // how.clips_per_visit
        self.visit_batches = max(1, together // largest)

    def _epoch(self, epoch: int) -> tuple[Ints, RankBatches]:
        if self._dealt is None or self._dealt[0] != epoch:
            how = self._how
            records = self._sweep[0] if self._sweep else self._order.of_epoch(epoch)
            batches = deal(
                self._buckets.of_record[records],
                how.batch_sizes,
                self._rank,
                how.world_size,
                drop_last=how.drop_last,
                may_repeat=not how.evaluate,
                by_blocks=self._order.by_blocks,
            )
            self._dealt = epoch, records, batches
        return self._dealt[1:]

    def count(self, epoch: int) -> int:
        return len(self._epoch(epoch)[1]) * self._how.clips_per_visit

    def tasks(self, epoch: int, skip: int) -> Iterator[Task]:
        """The epoch from batch `skip` on. Earlier batches cost nothing."""
        records, batches = self._epoch(epoch)
        group = self.visit_batches
        done, within = divmod(skip, group * self._how.clips_per_visit)
        for first in range(done * group, len(batches), group):
            visits = [batches[n] for n in range(first, min(first + group, len(batches)))]
            if task := self._task(epoch, records, visits)[within:]:
                yield task
            within = 0

    def _task(self, epoch: int, records: Ints, visits: list[Ints]) -> Task:
        """Each visit's nth clip goes into the nth round of batches, among other neighbours."""
        draws, clips = np.concatenate(visits), self._how.clips_per_visit
        bucket_of = self._buckets.of_record[records[draws]]
        cuts = np.cumsum([len(visit) for visit in visits])[:-1]
        task: Task = []
        for clip in range(clips):
            mixed = draws.copy()
            if clip and self._how.shuffle:
                rng = Randomness((self._seed, epoch, int(draws[0]), clip)).for_("spread")
                for bucket in np.unique(bucket_of):
                    mixed[bucket_of == bucket] = rng.permutation(draws[bucket_of == bucket])
            for batch in np.split(mixed, cuts):
                task.append([self._key(epoch, int(records[d]), int(d), clip) for d in batch])
        return task

    def _key(self, epoch: int, index: int, draw: int, clip: int) -> SampleKey:
        bucket = self._buckets.kinds[self._buckets.of_record[index]]
        if self._sweep:  # every evaluation sees the same crops
            return SampleKey(index, 0, draw, bucket, float(self._sweep[1][draw]))
        return SampleKey(index, epoch, draw * self._how.clips_per_visit + clip, bucket)


def _sweep(
    dataset: ReplacingDataset[Any, Any], buckets: Buckets
) -> tuple[Ints, NDArray[np.float64]]:
    """The record and the start of every window. A broken record has one, which will fail."""
    specs = [bucket_spec(dataset.spec, kind) for kind in buckets.kinds]
    jobs = (
        (record, partial(sweep_starts, record, specs[bucket]))
        for record, bucket in zip(dataset.manifest, buckets.of_record, strict=True)
    )
    found = [
        np.array(starts or [Fraction(0)], np.float64) for starts in survey(jobs, dataset._timeout)
    ]
    return np.repeat(np.arange(len(found)), list(map(len, found))), np.concatenate(found)
