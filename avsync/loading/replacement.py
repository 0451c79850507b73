"""Which records are tried in place of one that failed."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from avsync.arrays import Flags, Ints
from avsync.loading.buckets import Buckets
from avsync.loading.source import SampleKey
from avsync.manifests import Manifest, Mixture, as_mixture


def replacements(
    key: SampleKey,
    manifest: Manifest | Mixture,
    buckets: Buckets | None,
    in_batch: Collection[int],
    limit: int,
    rng: np.random.Generator,
) -> Iterator[int]:
    """Yield up to `limit` records of the key's buckets, then up to `limit` others of its manifest.

    Where stills and videos are kept apart, those are all of the key's kind. A record that is
    `in_batch` already comes last, when there is no other.
    """
    _, part = as_mixture(manifest).part_of(key.index)
    tried = {key.index}

    def untried(pool: Any, avoiding: Collection[int]) -> Iterator[int]:
        count = min(len(pool), limit + len(tried))
        # The second, larger sample is only drawn if too much of the first had to be avoided.
        for size in dict.fromkeys([count, min(len(pool), count + len(avoiding))]):
            for index in (int(pool[at]) for at in rng.choice(len(pool), size, replace=False)):
                if index not in tried and index not in avoiding:
                    tried.add(index)
                    yield index

    def of_groups(groups: Flags) -> Ints:
        """Return the part's records in some groups. No worker keeps such lists of all records."""
        assert buckets
        return np.flatnonzero(groups[buckets.of_record[part.start : part.stop]]) + part.start

    own_kind: Ints | range = part
    if key.step:
        # Ranks cannot know each other's replacements, so each place has records of its own.
        of_place = untried(part[key.step.index(key.index) :: len(key.step)], in_batch)
        yield from islice(chain(of_place, untried(part, in_batch), untried(part, ())), limit)
        return
    if buckets and len(buckets.kinds) > 1:
        alike = np.arange(len(buckets.groups)) == buckets.of_record[key.index]
        yield from islice(untried(of_groups(alike), in_batch), limit)
        if key.bucket.takes != "both":
            kinds = np.array([buckets.kinds[group[0]].takes for group in buckets.groups])
            own_kind = of_groups(kinds == key.bucket.takes)
    yield from islice(chain(untried(own_kind, in_batch), untried(own_kind, ())), limit)
