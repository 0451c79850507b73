"""Which records each epoch draws, and in which order."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.clips.randomness import Randomness
from avsync.loading.buckets import Buckets, occurrences_before
from avsync.manifests import Manifest, Mixture, as_mixture

_BLOCKS_MIXED = 2  # shard blocks whose rows are shuffled together
_UNITS_IN_A_SECOND = 1_000_000  # weights become whole numbers, so that shares are exact


class Order:
    """Draws from each part of a mixture, in passes through that part that go on across epochs.

    Every epoch gives each group of buckets its share of the draws, to within rounding. Left to
    chance, the shares would vary, and the number of batches in an epoch would vary with them.

    Args:
        weights: With them, a pass draws each record in proportion to its weight, and not once.
    """

    def __init__(
        self,
        manifest: Manifest | Mixture,
        buckets: Buckets,
        *,
        shuffle: bool,
        weights: Floats | None = None,
    ) -> None:
        self._mixture, self._shuffle = as_mixture(manifest), shuffle
        edges, groups = self._mixture.edges.tolist(), len(buckets.groups)
        self._parts = [
            _Part(
                buckets.of_record[first:stop],
                groups,
                None if weights is None else weights[first:stop],
                part.selection.blocks() if shuffle else None,
                shuffle=shuffle,
            )
            for part, first, stop in zip(self._mixture.parts, edges, edges[1:], strict=False)
        ]
        self.by_blocks = any(part.blocks is not None for part in self._parts)
        # Whole passes without weights give each group its share by themselves.
        self.keeps_shares = any(
            not part.shares.is_single and (weights is not None or draws % len(records))
            for part, records, draws in zip(
                self._parts, self._mixture.parts, self._mixture.draws, strict=True
            )
            if draws
        )

    def of_epoch(self, seed: int, epoch: int) -> Ints:
        """Return the record of each of the epoch's draws."""
        mixture, randomness = self._mixture, Randomness((seed,))
        streams = [
            part.draws(randomness.at(number), epoch * count, count)
            for number, (part, count) in enumerate(zip(self._parts, mixture.draws, strict=True))
        ]
        if len(streams) == 1:
            return streams[0]
        streams = [first + stream for first, stream in zip(mixture.edges, streams, strict=False)]
        # Each part is spread evenly over the epoch, and keeps its own order.
        rng = randomness.at(epoch).for_("mixing")
        places = [
            (np.arange(n) + (rng.random(n) if self._shuffle else 0.5)) / max(n, 1)
            for n in mixture.draws
        ]
        return np.asarray(
            np.concatenate(streams)[np.argsort(np.concatenate(places), kind="stable")]
        )

    def draws_in_each_group(self) -> tuple[Ints, Ints]:
        """Return the fewest and the most draws that any epoch gives to each group."""
        parts = zip(self._parts, self._mixture.draws, strict=True)
        fewest, most = np.sum([part.shares.bounds(count) for part, count in parts], axis=0)
        return fewest, most


class _Part:
    """The endless run of passes through one manifest. Each pass has as many draws as records."""

    def __init__(
        self,
        group_of: Ints,
        groups: int,
        weights: Floats | None,
        blocks: Ints | None,
        *,
        shuffle: bool,
    ) -> None:
        self._group_of, self._weights, self._shuffle = group_of, weights, shuffle
        self.blocks = blocks
        units = None if weights is None else np.ceil(weights * _UNITS_IN_A_SECOND)
        self.shares = _Shares([int(n) for n in np.bincount(group_of, units, minlength=groups)])

    def draws(self, randomness: Randomness, first: int, count: int) -> Ints:
        """Return the records of `count` draws, beginning with draw number `first`."""
        size, stop = len(self._group_of), first + count
        if not count:
            return np.zeros(0, np.int64)
        pieces = []
        for number in range(first // size, (stop - 1) // size + 1):
            records, begin = self._pass(randomness, number), number * size
            low, high = max(first, begin), min(stop, begin + size)
            if self.shares.is_single or high - low == size:
                pieces.append(records[low - begin : high - begin])
                continue
            groups = self._group_of[records]
            place = self.shares.of_first(begin)[groups] + occurrences_before(groups)
            since, until = self.shares.of_first(low), self.shares.of_first(high)
            pieces.append(records[(since[groups] <= place) & (place < until[groups])])
        return np.concatenate(pieces) if pieces[1:] else pieces[0]

    def _pass(self, randomness: Randomness, number: int) -> Ints:
        size, rng = len(self._group_of), randomness.at(number).for_("shuffle")
        order = rng.permutation(size) if self._shuffle else np.arange(size)
        if self._weights is not None:
            counts = self.shares.of_first((number + 1) * size) - self.shares.of_first(number * size)
            order = np.concatenate(list(self._by_weight(order, self._weights, counts, rng)))
            order = rng.permutation(order) if self._shuffle else np.sort(order)
        if self.blocks is None:
            return order
        distinct, block_of = np.unique(self.blocks, return_inverse=True)
        turn = rng.permutation(len(distinct)) // _BLOCKS_MIXED
        return order[np.argsort(turn[block_of[order]], kind="stable")]

    def _by_weight(
        self, order: Ints, weights: Floats, counts: Ints, rng: np.random.Generator
    ) -> Iterator[Ints]:
        """Yield each group's draws, evenly spaced along its weights so that none is far off."""
        groups = self._group_of[order]
        edges = np.cumsum(np.bincount(groups, minlength=len(counts)))[:-1]
        members = np.split(order[np.argsort(groups, kind="stable")], edges)
        for records, count in zip(members, counts.tolist(), strict=True):
            if count:
                ends = np.cumsum(weights[records])
                points = (np.arange(count) + rng.random()) / count * ends[-1]
                yield records[np.searchsorted(ends[:-1], points, "right")]


class _Shares:
    """Divides draws among groups in proportion to their weights, without drift.

    Each group takes its share, rounded down, of what the lighter groups have left.
    """

    def __init__(self, weights: list[int]) -> None:
        self._count = len(weights)
        self._steps: list[tuple[int, int, int]] = []  # a group, its weight, and the weight left
        left = sum(weights)
        for weight, group in sorted((weight, n) for n, weight in enumerate(weights) if weight):
            self._steps.append((group, weight, left))
            left -= weight
        self.is_single = len(self._steps) == 1

    def of_first(self, draws: int) -> Ints:
        """Return how many of the first `draws` draws go to each group."""
        counts = np.zeros(self._count, np.int64)
        for group, weight, left in self._steps:
            counts[group] = taken = draws * weight // left
            draws -= taken
        return counts

    def bounds(self, draws: int) -> Ints:
        """Return two rows: each group's fewest and most among any `draws` consecutive draws."""
        bounds, low, high = np.zeros((2, self._count), np.int64), draws, draws
        for group, weight, left in self._steps:
            bounds[:, group] = low * weight // left, -(-high * weight // left)
            low, high = low * (left - weight) // left, -(-high * (left - weight) // left)
        return bounds
