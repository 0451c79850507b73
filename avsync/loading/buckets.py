"""Buckets, which give all the clips of a batch one size and length, and token budgets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Literal

import numpy as np

from avsync.arrays import Ints
from avsync.errors import SpecError
from avsync.fields import Size, checked, instance_of, normalise, picture_size, whole
from avsync.spec.clip import ClipSpec


@dataclass(frozen=True)
class Bucket:
    """What the clips of one batch have in common. None is the spec's own value."""

    size: Size | None = None
    num_frames: int | None = None
    takes: Literal["stills", "videos", "both"] = "both"


@dataclass(frozen=True, eq=False)
class Buckets:
    """The buckets of a run, and which of them each record is loaded in.

    Attributes:
        groups: For each group of like records, the numbers of its buckets from the lowest
            resolution up. Most groups have only one.
        of_record: Each record's group.
    """

    kinds: Sequence[Bucket]
    groups: Sequence[tuple[int, ...]]
    of_record: Ints

    def of(self, index: int) -> Bucket:
        """Return the record's bucket of the highest resolution."""
        return self.kinds[self.groups[int(self.of_record[index])][-1]]

    def of_draws(self, records: Ints, turn: int | None) -> Ints:
        """Return a bucket number for each of `records`. A group's draws take its buckets in turn.

        Args:
            turn: The bucket with which each group begins. None always takes its highest.
        """
        groups, most = self.of_record[records], max(map(len, self.groups), default=1)
        table = np.zeros((len(self.groups), most), np.min_scalar_type(len(self.kinds)))
        for row, group in zip(table, self.groups, strict=True):
            row[: len(group)], row[len(group) :] = group, group[-1]
        if turn is None or most == 1:
            return np.asarray(table[groups, -1])
        counts = np.array([len(group) for group in self.groups])[groups]
        return np.asarray(table[groups, (occurrences_before(groups) + turn) % counts])

    def draws_in_each(self, fewest: Ints, most: Ints) -> tuple[Ints, Ints]:
        """Return the fewest and the most draws of each bucket, given those of each group."""
        bounds = np.zeros((2, len(self.kinds)), np.int64)
        for group, low, high in zip(self.groups, fewest, most, strict=True):
            bounds[:, group] += [[low // len(group)], [-(-high // len(group))]]
        return bounds[0], bounds[1]


def occurrences_before(values: Ints) -> Ints:
    """Return how many equal values come before each one: [0, 0, 1, 2] for [5, 7, 5, 5]."""
    counts, before = np.bincount(values), np.empty(len(values), np.int64)
    firsts = np.repeat(np.cumsum(counts) - counts, counts)
    before[np.argsort(values, kind="stable")] = np.arange(len(values)) - firsts
    return before


def listed_buckets(
    buckets: Sequence[tuple[int, int, int]] | None = None,
    sizes: Sequence[Size] | None = None,
    frame_counts: Sequence[int] | None = None,
) -> tuple[Bucket, ...]:
    """Return the buckets that a loader's arguments name, or the spec's own if they name none."""
    if buckets is not None:
        if sizes or frame_counts or not len(buckets):
            raise SpecError(
                "`buckets` needs at least one (frames, height, width), and takes the place of "
                "`sizes` and `frame_counts`. Leave those out."
            )
        listed = dict.fromkeys(checked("buckets", bucket, three_sizes) for bucket in buckets)
        return tuple(Bucket((h, w), n, "stills" if n == 1 else "videos") for n, h, w in listed)
    shapes = [checked("sizes", size, lambda s: picture_size(tuple(s))) for size in sizes or ()]
    counts = sorted({checked("frame_counts", count, whole(1)) for count in frame_counts or ()})
    if 1 in counts and len(counts) > 1:
        pairs = product(shapes or [None], counts)
        return tuple(Bucket(size, n, "stills" if n == 1 else "videos") for size, n in pairs)
    # frame_counts=[1] alone asks for single frames of anything, as num_frames=1 does.
    return tuple(Bucket(size, n) for size, n in product(shapes or [None], counts or [None]))


@lru_cache(maxsize=1024)
def bucket_spec(spec: ClipSpec, bucket: Bucket) -> ClipSpec:
    """Return the spec under which the bucket's clips are loaded."""
    if bucket.takes == "stills":
        # A still has no sound of its own, and no second window to draw a partner from.
        spec = replace(
            spec, gaps="fill", frame_rule=None, reference_window=False, mismatch_gap=None
        )
    if bucket.size:
        spec = replace(spec, size=bucket.size, portrait_size=None)
    if bucket.num_frames:
        least = min(spec.min_frames, bucket.num_frames)
        spec = replace(spec, num_frames=bucket.num_frames, min_frames=least)
    return spec


def fixed_shape(spec: ClipSpec) -> tuple[int, int, int]:
    """Return the (frames, height, width) of the spec's largest clips."""
    if spec.num_frames is None or not isinstance(spec.size, tuple):
        raise SpecError(
            "A TokenBudget needs `num_frames` and a (height, width) `size`, or buckets."
        )
    return spec.num_frames, *max(spec.size, spec.portrait_size or spec.size, key=math.prod)


def three_sizes(value: Sequence[int]) -> tuple[int, int, int]:
    if len(value) != 3:
        raise ValueError(f"{value!r} is not (frames, height, width)")
    frames, height, width = map(whole(1), value)
    return frames, height, width


@dataclass(frozen=True)
class TokenBudget:
    """A batch size that is as large as `tokens` allows.

    Attributes:
        tokens: The most tokens in one batch.
        patch: The (frames, height, width) that make one token.
        causal: Whether the first frame has a token of its own, as in a causal VAE.
    """

    tokens: int
    patch: tuple[int, int, int]
    causal: bool = True

    def __post_init__(self) -> None:
        normalise(self, tokens=whole(1), patch=three_sizes, causal=instance_of(bool))

    def count(self, frames: int, height: int, width: int) -> int:
        """Return the tokens of one clip. A still is one step in time, whatever the patch."""
        steps = 1 if frames == 1 else frames // self.patch[0] + self.causal
        return steps * (height // self.patch[1]) * (width // self.patch[2])

    def batch_size(self, tokens_each: int) -> int:
        """Return how many samples of `tokens_each` fit in the budget."""
        if tokens_each > self.tokens:
            raise SpecError(
                f"One sample takes {tokens_each:,} tokens, over the budget of {self.tokens:,}. "
                "Raise the budget, or lower num_frames or size."
            )
        return self.tokens // max(tokens_each, 1)
