"""The keys of each batch of an epoch, grouped into the tasks that workers load."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.clips.randomness import Randomness
from avsync.fields import Size, checked, whole
from avsync.loading.buckets import TokenBudget
from avsync.loading.fetcher import WorkerTask
from avsync.loading.measures import record_seconds
from avsync.loading.order import Order
from avsync.loading.schedule import Batches, epoch_length, split_into_batches, split_into_steps
from avsync.loading.source import SampleKey, SampleSource
from avsync.loading.state import Batching, Position
from avsync.loading.sweep import SWEPT_TOGETHER, evaluation_windows, window_key
from avsync.manifests import as_mixture


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The arguments of `ClipLoader` that decide the batches."""

    batch_size: int | TokenBudget
    buckets: Sequence[tuple[int, int, int]] | None
    sizes: Sequence[Size] | None
    frame_counts: Sequence[int] | None
    shuffle: bool
    drop_last: bool
    evaluate: bool
    clips_per_visit: int
    shuffle_buffer: int | None
    elastic: bool
    draw_by_length: bool


class _Draws(NamedTuple):
    """The record and the bucket number of each of an epoch's draws."""

    epoch: int
    records: Ints
    buckets: Ints


class Sampler:
    """Gives one rank's tasks for any position.

    A draw is a place in an epoch's order of records. It keys all of a sample's randomness.

    Attributes:
        seed: The source's, until the loader replaces it with that of rank 0.
    """

    def __init__(
        self, source: SampleSource[Any, Any], how: Sampling, rank: int, world_size: int
    ) -> None:
        self._source, self._how, self._rank, self.seed = source, how, rank, source.seed
        self.buckets = source.buckets(how.sizes, how.frame_counts, how.buckets)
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
        self._order = Order(source.manifest, self.buckets, shuffle=how.shuffle, weights=seconds)
        self.draws_on_a_rank = -(-sum(as_mixture(source.manifest).draws) // world_size)
        self.is_well_mixed = how.shuffle and not self._order.by_blocks
        if how.evaluate:
            self._windows = evaluation_windows(source, self.buckets)
        self._latest: tuple[tuple[int, Position], _Draws, Batches] | None = None

    @property
    def run(self) -> dict[str, Any]:
        """All that decides the batches. A saved state has to match it."""
        return self._settings | {"seed": self.seed}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        how, kinds = self._how, [(kind.size, kind.num_frames) for kind in self.buckets.kinds]
        described = repr(kinds) + " in fixed shares" * self._order.keeps_shares
        run = {
            **self._source.identity(),
            "buckets": _digest(described.encode() + self.buckets.of_record.astype("<i8").tobytes()),
            **asdict(self.batching),
            "shuffle": how.shuffle,
            "drop_last": how.drop_last,
            "evaluate": how.evaluate,
            "clips_per_visit": how.clips_per_visit,
        }
        # Options that are off are left out, as they are from states saved before they existed.
        if not how.elastic:
            del run["elastic"]
        if self._lengths:
            run["lengths"] = self._lengths
        return run

    def count(self, position: Position) -> int:
        """Return this rank's batches in the position's epoch, those already taken included."""
        _, batches = self._epoch(position)
        return position.batches_in_history + len(batches) * self._how.clips_per_visit

    def tasks(self, position: Position) -> Iterator[WorkerTask]:
        """Yield the tasks of the rest of the epoch. Skipping its first batches costs nothing."""
        draws, batches = self._epoch(position)
        group = self._visit_batches(self.batching)
        done, within = divmod(position.batches - position.batches_in_history, self.batches_per_task)
        for first in range(done * group, len(batches), group):
            visits = [batches[n] for n in range(first, min(first + group, len(batches)))]
            if task := self._task(draws, visits)[within:]:
                yield task
            within = 0

    def continued(self, position: Position, batching: Batching) -> Position:
        """Return the position from which this sampler goes on after `position` under `batching`."""
        taken = position.batches - position.batches_in_history
        if not taken or self.has_the_steps_of(batching):
            return position
        return replace(position, history=(*position.history, (batching, taken)))

    def has_the_steps_of(self, other: Batching) -> bool:
        """Return whether each step holds the same clips under `other`, on all ranks together."""

        def steps(batching: Batching) -> tuple[object, ...]:
            world_size, sizes = batching.world_size, batching.batch_sizes
            cut = world_size * sizes[0] if self._by_steps(batching) else (world_size, sizes)
            return cut, self._visit_batches(batching)

        return steps(other) == steps(self.batching)

    def _by_steps(self, batching: Batching) -> bool:
        """Return whether each step's clips are chosen first, and then divided among the ranks."""
        return batching.elastic and len(batching.batch_sizes) == 1 and not self._how.evaluate

    def _visit_batches(self, batching: Batching) -> int:
        """Return how many batches of records have their clips loaded in one task."""
        visits = batching.shuffle_buffer // self._how.clips_per_visit
        together = SWEPT_TOGETHER if self._how.evaluate else visits
        return max(1, together // max(batching.batch_sizes))

    def _epoch(self, position: Position) -> tuple[_Draws, Batches]:
        """Return the epoch's draws, and this rank's batches of those that its history has left.

        When the sampler goes by steps, a batch is that of all ranks together.
        """
        wanted = self.seed, replace(position, batches=0)
        if self._latest is None or self._latest[0] != wanted:
            draws = self._draws(position.epoch)
            left = None  # all, without an array that says so
            for batching, taken in position.history:
                left = self._left_after(self._split(draws, left, batching), batching, taken)
            batches = self._split(draws, left, self.batching)
            if not self._by_steps(self.batching):
                batches = batches.of_rank(self._rank, self.batching.world_size)
            self._latest = wanted, draws, batches
        return self._latest[1:]

    def _draws(self, epoch: int) -> _Draws:
        if self._how.evaluate:
            records = self._windows[:, 0].astype(np.int64)
            return _Draws(epoch, records, self.buckets.of_draws(records, None))
        records = self._order.of_epoch(self.seed, epoch)
        return _Draws(epoch, records, self.buckets.of_draws(records, epoch))

    def _split(self, draws: _Draws, left: Ints | None, batching: Batching) -> Batches:
        buckets = draws.buckets if left is None else draws.buckets[left]
        sizes, ranks, drop_last = batching.batch_sizes, batching.world_size, self._how.drop_last
        options: dict[str, Any] = {"drop_last": drop_last, "by_blocks": self._order.by_blocks}
        if self._by_steps(batching):
            batches = split_into_steps(len(buckets), sizes[0] * ranks, **options)
        else:
            if left is None and not self._how.evaluate:
                # Frameworks ask for the length once, so every whole epoch has to have the same.
                bounds = self.buckets.draws_in_each(*self._order.draws_in_each_group())
                length = epoch_length(len(buckets), *bounds, sizes, ranks, drop_last=drop_last)
                options["length"] = length
            repeat = not self._how.evaluate
            batches = split_into_batches(buckets, sizes, ranks, may_repeat=repeat, **options)
        return batches if left is None else Batches(left[batches.draws], batches.spans)

    def _left_after(self, batches: Batches, batching: Batching, taken: int) -> Ints:
        """Return the draws that no rank has seen in `taken` batches. One clip of a visit counts."""
        group = self._visit_batches(batching)
        tasks, within = divmod(taken, group * self._how.clips_per_visit)
        steps = tasks * group + min(within, group)
        return batches.left_after(steps * (1 if self._by_steps(batching) else batching.world_size))

    def _task(self, draws: _Draws, visits: list[Ints]) -> WorkerTask:
        """Return the batches of `visits` once for each clip of a visit, regrouped each time."""
        task: WorkerTask = []
        for clip in range(self._how.clips_per_visit):
            batches = visits
            if clip and self._how.shuffle:
                randomness = Randomness((self.seed, draws.epoch, int(visits[0][0]), clip))
                batches = self._regrouped(draws, visits, randomness.for_("spread"))
            task += [self._keys(draws, batch, clip) for batch in batches]
        return task

    def _regrouped(self, draws: _Draws, visits: list[Ints], rng: np.random.Generator) -> list[Ints]:
        numbers, lengths = np.concatenate(visits), [len(visit) for visit in visits]
        if self._by_steps(self.batching):
            # A draw keeps its place in a step of the same length, and so stays on its rank.
            kinds = np.concatenate([n * max(lengths) + np.arange(n) for n in lengths])
        else:
            kinds = draws.buckets[numbers]
        for kind in np.unique(kinds):
            numbers[kinds == kind] = rng.permutation(numbers[kinds == kind])
        return np.split(numbers, np.cumsum(lengths)[:-1])

    def _keys(self, draws: _Draws, batch: Ints, clip: int) -> list[SampleKey]:
        if self._how.evaluate:
            return [window_key(self._windows, draw, self.buckets) for draw in batch.tolist()]
        step: tuple[int, ...] = ()
        bucket, clips = self.buckets.kinds[draws.buckets[batch[0]]], self._how.clips_per_visit
        if self._by_steps(self.batching):
            step, ranks = tuple(draws.records[batch].tolist()), self.batching.world_size
            batch = np.array_split(np.resize(batch, max(len(batch), ranks)), ranks)[self._rank]
        return [
            SampleKey(index, draws.epoch, draw * clips + clip, bucket, step=step)
            for index, draw in zip(draws.records[batch].tolist(), batch.tolist(), strict=True)
        ]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
