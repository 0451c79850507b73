"""Which records are tried in place of one that failed."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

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
    """Up to `limit` records of the key's bucket, and then up to `limit` others of its manifest.

    A record that is `in_batch` already comes last, when there is no other.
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

    pools = [untried(part, in_batch), untried(part, ())]
    if key.step:
        # Ranks cannot know each other's replacements, so each place has records of its own.
        pools.insert(0, untried(part[key.step.index(key.index) :: len(key.step)], in_batch))
    elif buckets and len(buckets.kinds) > 1:
        # Found anew for each failure, so that no worker keeps a list of all records.
        of_record = buckets.of_record
        alike = np.flatnonzero(of_record[part.start : part.stop] == of_record[key.index])
        yield from islice(untried(np.add(alike, part.start, out=alike), in_batch), limit)
    yield from islice(chain(*pools), limit)
