"""The keys of each batch of an epoch, grouped into the tasks that workers load."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.clips.randomness import Randomness
from avsync.fields import Size, checked, whole
from avsync.loading.buckets import TokenBudget, record_seconds
from avsync.loading.fetcher import Task
from avsync.loading.schedule import Batches, Order, split_into_batches, split_into_steps
from avsync.loading.source import SampleKey, SampleSource
from avsync.loading.state import Batching, Position
from avsync.loading.sweep import SWEPT_TOGETHER, evaluation_windows, window_key


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The arguments of `ClipLoader` that decide the batches."""

    batch_size: int | TokenBudget
    sizes: Sequence[Size] | None
    frame_counts: Sequence[int] | None
    shuffle: bool
    drop_last: bool
    evaluate: bool
    clips_per_visit: int
    shuffle_buffer: int | None
    elastic: bool
    draw_by_length: bool


class Sampler:
    """A draw is a place in an epoch's order of records. It keys all of a sample's randomness."""

    def __init__(
        self, source: SampleSource[Any, Any], how: Sampling, rank: int, world_size: int
    ) -> None:
        self._source, self._how, self._rank = source, how, rank
        self.buckets = source.buckets(how.sizes, how.frame_counts)
        if isinstance(how.batch_size, TokenBudget):
            tokens = (source.tokens(kind, how.batch_size) for kind in self.buckets.kinds)
            sizes = tuple(map(how.batch_size.batch_size, tokens))
        else:
            sizes = (checked("batch_size", how.batch_size, whole(1)),) * len(self.buckets.kinds)
        buffer = how.shuffle_buffer or 2 * max(sizes) * how.clips_per_visit
        self.batching = Batching(
            world_size, sizes, int(buffer) * (how.clips_per_visit > 1), how.elastic
        )
        self.batches_per_task = self._visit_batches(self.batching) * how.clips_per_visit

        seconds = record_seconds(source.manifest, source.timeout) if how.draw_by_length else None
        self._lengths = None if seconds is None else _digest(seconds.astype("<f8").tobytes())
        self._order = Order(source.manifest, source.seed, shuffle=how.shuffle, weights=seconds)
        if how.evaluate:
            self._windows = evaluation_windows(source, self.buckets)
        self._latest: tuple[Position, Ints, Batches] | None = None

    @cached_property
    def run(self) -> dict[str, Any]:
        """All that decides the batches. A saved state has to match it."""
        how, kinds = self._how, [(kind.size, kind.num_frames) for kind in self.buckets.kinds]
        run = {
            **self._source.identity(),
            "buckets": _digest(
                repr(kinds).encode() + self.buckets.of_record.astype("<i8").tobytes()
            ),
            **asdict(self.batching),
            "shuffle": how.shuffle,
            "drop_last": how.drop_last,
            "evaluate": how.evaluate,
            "clips_per_visit": how.clips_per_visit,
        }
        # Options that are off are left out, as they are from the states of earlier releases.
        if not how.elastic:
            del run["elastic"]
        if self._lengths:
            run["lengths"] = self._lengths
        return run

    def count(self, position: Position) -> int:
        """This rank's batches in the position's epoch, with those already taken."""
        _, batches = self._epoch(position)
        return position.batches_in_history + len(batches) * self._how.clips_per_visit

    def tasks(self, position: Position) -> Iterator[Task]:
        """The rest of the epoch. Earlier batches cost nothing."""
        records, batches = self._epoch(position)
        group = self._visit_batches(self.batching)
        done, within = divmod(position.batches - position.batches_in_history, self.batches_per_task)
        for first in range(done * group, len(batches), group):
            visits = [batches[n] for n in range(first, min(first + group, len(batches)))]
            if task := self._task(position.epoch, records, visits)[within:]:
                yield task
            within = 0

    def continued(self, position: Position, batching: Batching) -> Position:
        """Under this sampler's batching, the position that was reached under `batching`."""
        taken = position.batches - position.batches_in_history
        if not taken or self._cut(batching) == self._cut(self.batching):
            return position
        return replace(position, history=(*position.history, (batching, taken)))

    def _cut(self, batching: Batching) -> tuple[object, ...]:
        """Batchings for which this is equal give the same steps."""
        if self._by_steps(batching):
            return batching.world_size * batching.batch_sizes[0], self._visit_batches(batching)
        return batching.world_size, batching.batch_sizes, self._visit_batches(batching)

    def _by_steps(self, batching: Batching) -> bool:
        """Whether each step's clips are chosen first, and only then divided among the ranks."""
        return batching.elastic and len(batching.batch_sizes) == 1 and not self._how.evaluate

    def _visit_batches(self, batching: Batching) -> int:
        """Batches of records whose clips are loaded in one task."""
        visits = batching.shuffle_buffer // self._how.clips_per_visit
        together = SWEPT_TOGETHER if self._how.evaluate else visits
        return max(1, together // max(batching.batch_sizes))

    def _epoch(self, position: Position) -> tuple[Ints, Batches]:
        """Each draw's record, and the draws that previous batchings left, as this rank's batches.

        By steps, a batch is that of all ranks together.
        """
        wanted = replace(position, batches=0)
        if self._latest is None or self._latest[0] != wanted:
            if self._how.evaluate:
                records = self._windows[:, 0].astype(np.int64)
            else:
                records = self._order.of_epoch(position.epoch)
            left = None  # all, without an array that says so
            for batching, taken in position.history:
                left = self._left_after(self._split(records, left, batching), batching, taken)
            batches = self._split(records, left, self.batching)
            if not self._by_steps(self.batching):
                batches = batches.of_rank(self._rank, self.batching.world_size)
            self._latest = wanted, records, batches
        return self._latest[1:]

    def _split(self, records: Ints, draws: Ints | None, batching: Batching) -> Batches:
        buckets = self.buckets.of_record[records if draws is None else records[draws]]
        options = {"drop_last": self._how.drop_last, "by_blocks": self._order.by_blocks}
        sizes, ranks = batching.batch_sizes, batching.world_size
        if self._by_steps(batching):
            batches = split_into_steps(len(buckets), sizes[0] * ranks, **options)
        else:
            repeat = not self._how.evaluate
            batches = split_into_batches(buckets, sizes, ranks, may_repeat=repeat, **options)
        return batches if draws is None else Batches(draws[batches.draws], batches.spans)

    def _left_after(self, batches: Batches, batching: Batching, taken: int) -> Ints:
        """The draws that no rank has seen after `taken` batches. One clip of a visit counts."""
        group = self._visit_batches(batching)
        tasks, within = divmod(taken, group * self._how.clips_per_visit)
        steps = tasks * group + min(within, group)
        return batches.left_after(steps * (1 if self._by_steps(batching) else batching.world_size))

    def _task(self, epoch: int, records: Ints, visits: list[Ints]) -> Task:
        """The batches of `visits` once for each clip of a visit, regrouped each time."""
        task: Task = []
        for clip in range(self._how.clips_per_visit):
            batches = visits
            if clip and self._how.shuffle:
                randomness = Randomness((self._source.seed, epoch, int(visits[0][0]), clip))
                batches = self._regrouped(records, visits, randomness.for_("spread"))
            task += [self._keys(epoch, records, draws, clip) for draws in batches]
        return task

    def _regrouped(self, records: Ints, visits: list[Ints], rng: np.random.Generator) -> list[Ints]:
        draws, lengths = np.concatenate(visits), [len(visit) for visit in visits]
        if self._by_steps(self.batching):
            # A draw keeps its place in a step of the same length, and so stays on its rank.
            kinds = np.concatenate([n * max(lengths) + np.arange(n) for n in lengths])
        else:
            kinds = self.buckets.of_record[records[draws]]
        for kind in np.unique(kinds):
            draws[kinds == kind] = rng.permutation(draws[kinds == kind])
        return np.split(draws, np.cumsum(lengths)[:-1])

    def _keys(self, epoch: int, records: Ints, draws: Ints, clip: int) -> list[SampleKey]:
        if self._how.evaluate:
            return [window_key(self._windows, draw, self.buckets) for draw in draws.tolist()]
        step: tuple[int, ...] = ()
        if self._by_steps(self.batching):
            step, ranks = tuple(records[draws].tolist()), self.batching.world_size
            draws = np.array_split(np.resize(draws, max(len(draws), ranks)), ranks)[self._rank]
        clips = self._how.clips_per_visit
        return [
            SampleKey(index, epoch, draw * clips + clip, self.buckets.of(index), step=step)
            for index, draw in zip(records[draws].tolist(), draws.tolist(), strict=True)
        ]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
