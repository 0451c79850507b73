"""Which draws make which batch on which rank. Pure, so every rank derives the same answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avsync.arrays import Ints
from avsync.loading.state import Superseded

# Consecutive batches come from this many far-apart parts of a block-shuffled epoch. That
# mixes them, and with 1, 2, 4 or 8 workers each block is fetched by only one of them.
LANES = 8
Order = Superseded  # for loaders that release 0.2.0 pickled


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
        """Return the draws that are not in the first `count` batches, in order."""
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
    length: int | None = None,
) -> Batches:
    """Cut an epoch, whose draw n is in `buckets[n]`, into batches that ranks take in turn.

    Every draw is used once, and every rank gets the same number of batches. To make that so, the
    epoch's last batches are split in two. If none can be, `may_repeat` gives some out twice.

    Args:
        length: The batches for each rank, from `epoch_length`. By default, as few as possible.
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
    if length is None:
        length = len(spans) // world_size if drop_last else -(-len(spans) // world_size)
    spans = _split_until(spans[: length * world_size], length * world_size, world_size)
    if may_repeat and len(spans):
        spans = np.resize(spans, (length * world_size, 2))
    return Batches(draws, spans)


def epoch_length(
    draws: int,
    fewest: Ints,
    most: Ints,
    batch_sizes: Sequence[int],
    world_size: int,
    *,
    drop_last: bool,
) -> int:
    """Return a number of batches for each rank that every epoch can be cut into.

    Args:
        draws: Those of one epoch.
        fewest, most: The bounds on each bucket's draws in one epoch.
    """
    if drop_last:
        return int((fewest // batch_sizes).sum()) // world_size
    return -(-min(draws, int((-(-most // batch_sizes)).sum())) // world_size)


def _split_until(spans: Ints, count: int, world_size: int) -> Ints:
    """Halve the largest of the last batches until there are `count`, or all are single draws."""
    among_last = 2 * max(world_size, count - len(spans))
    while len(spans) < count and (divisible := np.flatnonzero(np.diff(spans) > 1)).size:
        near_end = divisible[-among_last:][::-1]
        at = int(near_end[np.diff(spans[near_end]).argmax()])
        first, stop = spans[at]
        spans[at, 1] = middle = (first + stop + 1) // 2
        spans = np.insert(spans, at + 1, (middle, stop), axis=0)
    return spans


def _in_lanes(steps: Ints, draws: Ints) -> Ints:
    """Reorder the steps so that each rank reads one part of the epoch, in several lanes at once."""
    count, world_size, _ = steps.shape
    batches = steps.reshape(-1, 2)
    by_rank = batches[np.argsort(draws[batches[:, 0]])].reshape(world_size, count, 2)
    lane_length = max(1, -(-count // LANES))
    return by_rank.swapaxes(0, 1)[np.argsort(np.arange(count) % lane_length, kind="stable")]
