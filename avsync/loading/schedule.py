"""Which draws make which batch on which rank. Pure, so every rank derives the same answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.clips.randomness import Randomness
from avsync.manifests import Manifest, Mixture, as_mixture

_BLOCKS_MIXED = 2  # shard blocks whose rows are shuffled together
# Consecutive batches come from this many far-apart stretches of a block-shuffled epoch. That
# mixes them, and with 1, 2, 4 or 8 workers each block is fetched by only one of them.
LANES = 8


class Order:
    """The records that each epoch draws, in order, each in proportion to its weight if any."""

    def __init__(
        self,
        manifest: Manifest | Mixture,
        seed: int,
        *,
        shuffle: bool,
        weights: Floats | None = None,
    ) -> None:
        mixed, self._weights = as_mixture(manifest), weights
        self._mixture, self._randomness, self._shuffle = mixed, Randomness((seed,)), shuffle
        self._blocks = [part.selection.blocks() if shuffle else None for part in mixed.parts]
        self.by_blocks = any(blocks is not None for blocks in self._blocks)

    def of_epoch(self, epoch: int) -> Ints:
        mixture = self._mixture
        streams = [self._stream(part, epoch * n, n) for part, n in enumerate(mixture.draws)]
        if len(streams) == 1:
            return streams[0]
        streams = [first + stream for first, stream in zip(mixture.edges, streams, strict=False)]
        # Each part is spread evenly over the epoch, and keeps its own order.
        rng = self._randomness.at(epoch).for_("mixing")
        places = [
            (np.arange(n) + (rng.random(n) if self._shuffle else 0.5)) / max(n, 1)
            for n in mixture.draws
        ]
        return np.asarray(
            np.concatenate(streams)[np.argsort(np.concatenate(places), kind="stable")]
        )

    def _stream(self, part: int, first: int, count: int) -> Ints:
        """`count` draws from `first` of a part's endless run of whole passes."""
        size = len(self._mixture.parts[part])
        if not count:
            return np.zeros(0, np.int64)
        passes = [
            self._pass(part, n) for n in range(first // size, (first + count - 1) // size + 1)
        ]
        return (np.concatenate(passes) if passes[1:] else passes[0])[first % size :][:count]

    def _pass(self, part: int, number: int) -> Ints:
        size, blocks = len(self._mixture.parts[part]), self._blocks[part]
        rng = self._randomness.at(part, number).for_("shuffle")
        order = rng.permutation(size) if self._shuffle else np.arange(size)
        if self._weights is not None:
            # Evenly spaced points along the weights, so that each count is within 1 of its mean.
            ends = np.cumsum(self._weights[self._mixture.edges[part] + order])
            points = (np.arange(size) + rng.random()) / size * ends[-1]
            order = order[np.searchsorted(ends[:-1], points, "right")]
            order = rng.permutation(order) if self._shuffle else order
        if blocks is None:
            return order
        distinct, block_of = np.unique(blocks, return_inverse=True)
        group = rng.permutation(len(distinct)) // _BLOCKS_MIXED
        return order[np.argsort(group[block_of[order]], kind="stable")]


@dataclass(frozen=True, eq=False)
class Batches:
    """Batches, each a slice of `draws`."""

    draws: Ints
    spans: Ints  # rows of (first, stop)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, batch: int) -> Ints:
        first, stop = self.spans[batch]
        return self.draws[first:stop]

    def of_rank(self, rank: int, world_size: int) -> Batches:
        return Batches(self.draws, self.spans[rank::world_size])

    def left_after(self, count: int) -> Ints:
        """The draws that are not in the first `count` batches, in order. None after the last."""
        if count >= len(self):
            return self.draws[:0]
        firsts, stops = (
            np.bincount(n, minlength=len(self.draws) + 1) for n in self.spans[:count].T
        )
        return np.sort(self.draws[np.cumsum(firsts - stops)[:-1] == 0])


def split_into_steps(count: int, size: int, *, drop_last: bool, by_blocks: bool) -> Batches:
    """Cut `count` draws into steps of `size`, whatever the number of ranks that will share them.

    A last step that is under half full is evened out with the one before, so that it has a draw
    for each rank.
    """
    draws, edges = np.arange(count), np.arange(0, count + 1, size)
    full = len(edges) - 1
    if count % size and not drop_last:
        edges = np.append(edges, count)
        if full and 2 * (count % size) < size:
            edges[-2], full = (edges[-3] + count + 1) // 2, full - 1
    spans = np.stack([edges[:-1], edges[1:]], axis=1)
    if by_blocks:
        spans[:full] = _in_lanes(spans[:full, None], draws)[:, 0]
    return Batches(draws, spans)


def split_into_batches(
    buckets: Ints,
    batch_sizes: Sequence[int],
    world_size: int,
    *,
    drop_last: bool = False,
    may_repeat: bool = True,
    by_blocks: bool = False,
) -> Batches:
    """Cut an epoch, whose draw n is in `buckets[n]`, into batches that ranks take in turn.

    Every draw is used once, and every rank gets the same number of batches. To make that so, the
    epoch's last batches are split in two. If none can be, `may_repeat` gives some out twice.
    """
    draws = np.argsort(buckets, kind="stable")
    edges = np.cumsum([0, *np.bincount(buckets, minlength=len(batch_sizes))])
    steps, rest = [np.zeros((0, world_size, 2), np.int64)], []
    for first, stop, size in zip(edges[:-1], edges[1:], batch_sizes, strict=True):
        starts = np.arange(first, stop, size)
        spans = np.stack([starts, np.minimum(starts + size, stop)], axis=1)
        whole = (stop - first) // (size * world_size) * world_size
        # All ranks of a step share a bucket, so that none waits for another's larger clips.
        steps.append(spans[:whole].reshape(-1, world_size, 2))
        rest += [(a, b) for a, b in spans[whole:].tolist() if b - a == size or not drop_last]
    full = np.concatenate(steps)
    full = full[np.argsort(draws[full[:, -1, 1] - 1], kind="stable")]
    if by_blocks:
        full = _in_lanes(full, draws)

    spans = np.concatenate([full.reshape(-1, 2), np.array(rest, np.int64).reshape(-1, 2)])
    if drop_last:
        spans = spans[: len(spans) // world_size * world_size]
    while len(spans) % world_size and (divisible := np.flatnonzero(np.diff(spans) > 1)).size:
        near_end = divisible[-2 * world_size :][::-1]
        at = int(near_end[np.diff(spans[near_end]).argmax()])
        first, stop = spans[at]
        spans[at, 1] = middle = (first + stop + 1) // 2
        spans = np.insert(spans, at + 1, (middle, stop), axis=0)
    if may_repeat and len(spans) % world_size:
        spans = np.resize(spans, (len(spans) + -len(spans) % world_size, 2))
    return Batches(draws, spans)


def _in_lanes(steps: Ints, draws: Ints) -> Ints:
    """Give each rank one stretch of the epoch, and read it as several lanes in turn."""
    count, world_size, _ = steps.shape
    batches = steps.reshape(-1, 2)
    stretches = batches[np.argsort(draws[batches[:, 0]])].reshape(world_size, count, 2)
    lane_length = max(1, -(-count // LANES))
    return stretches.swapaxes(0, 1)[np.argsort(np.arange(count) % lane_length, kind="stable")]
