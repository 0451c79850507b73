"""The keys of each batch of an epoch, grouped into the tasks that workers load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from avsync.clips.randomness import Randomness
from avsync.loading.buckets import Buckets
from avsync.loading.fetcher import Task
from avsync.loading.schedule import Order, RankBatches, split_into_batches
from avsync.loading.source import SampleKey, SampleSource
from avsync.loading.sweep import SWEPT_TOGETHER, sweep_windows, window_key
from avsync.timeline.exact import Ints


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
        self, source: SampleSource[Any, Any], buckets: Buckets, how: Sampling, rank: int
    ) -> None:
        self._buckets, self._how, self._rank, self._seed = buckets, how, rank, source.seed
        self._order = Order(source.manifest, source.seed, shuffle=how.shuffle)
        if how.evaluate:
            windows, failures = sweep_windows(source, buckets, range(len(source.manifest)))
            # A broken record gets one window, whose load will fail in its turn.
            windows = np.vstack([windows, *((failure.index, 0) for failure in failures)])
            self._windows = windows[np.argsort(windows[:, 0], kind="stable")]
        self._latest: tuple[int, Ints, RankBatches] | None = None
        largest = max(how.batch_sizes)
        together = SWEPT_TOGETHER if how.evaluate else how.shuffle_buffer // how.clips_per_visit
        self.visit_batches = max(1, together // largest)

    def _epoch(self, epoch: int) -> tuple[Ints, RankBatches]:
        if self._latest is None or self._latest[0] != epoch:
            how = self._how
            swept = how.evaluate
            records = self._windows[:, 0].astype(np.int64) if swept else self._order.of_epoch(epoch)
            batches = split_into_batches(
                self._buckets.of_record[records],
                how.batch_sizes,
                self._rank,
                how.world_size,
                drop_last=how.drop_last,
                may_repeat=not how.evaluate,
                by_blocks=self._order.by_blocks,
            )
            self._latest = epoch, records, batches
        return self._latest[1:]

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
        """The batches of `visits` once for each clip of a visit, regrouped each time."""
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
        if self._how.evaluate:
            return window_key(self._windows, draw, self._buckets)
        draw = draw * self._how.clips_per_visit + clip
        return SampleKey(index, epoch, draw, self._buckets.of(index))
