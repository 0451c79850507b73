"""Datasets that put another record in the place of one that fails."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from time import monotonic
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import torch
from torch.utils.data import Dataset

from avsync.clips.clip import Failure
from avsync.clips.frames import Allocate, allocate_private
from avsync.clips.randomness import Randomness
from avsync.clips.read import ReadOptions
from avsync.errors import RecordError
from avsync.fields import Size, checked, instance_of, optional, whole
from avsync.loading.buckets import Buckets, TokenBudget, fixed_shape, sort_into_buckets
from avsync.loading.keys import Bucket, SampleKey, bucket_spec
from avsync.manifests import Manifest, ManifestSource, Mixture, as_manifest, as_mixture
from avsync.spec import ClipSpec
from avsync.tensors.batch import BatchMemory
from avsync.tensors.clip import default_threads
from avsync.timeline.exact import Ints


class _Sample(Protocol):
    index: int | None
    failures: tuple[Failure, ...]


S = TypeVar("S", bound=_Sample)
B = TypeVar("B")
# For a record, the groups to take its replacements from, the best first.
Pools: TypeAlias = Callable[[int], Sequence[Ints | range]]

_TIMEOUTS_FOR_ONE_PLACE = 4  # after this long, a silent disk or server is to blame, not the records


@dataclass(frozen=True)
class Unfilled:
    """A place in a batch for which every record that was tried failed."""

    failures: tuple[Failure, ...]
    first_error: RecordError


class ReplacingDataset(Dataset[S], ABC, Generic[S, B]):
    """Samples `S`, which make batches `B`. What a key gives depends on nothing but the key."""

    def __init__(
        self,
        manifest: ManifestSource | Mixture,
        spec: ClipSpec,
        seed: int,
        max_replacements: int,
        timeout: float | None,
        threads: int | None,
    ) -> None:
        self.spec: ClipSpec = checked("spec", spec, instance_of(ClipSpec))
        self.seed: int = checked("seed", seed, whole(0))
        self._max_replacements: int = checked("max_replacements", max_replacements, whole(0))
        self._timeout = ReadOptions(timeout).timeout
        self._threads: int | None = checked("threads", threads, optional(whole(1)))
        self.manifest: Manifest | Mixture = (
            manifest if isinstance(manifest, Mixture) else as_manifest(manifest)
        )

    @abstractmethod
    def _read(
        self,
        index: int,
        draws: Sequence[tuple[SampleKey, Randomness]],
        options: ReadOptions,
        allocate: Allocate,
    ) -> list[S]:
        """One sample of record `index` for each draw. All keys have one bucket."""

    @abstractmethod
    def _collate(self, memory: BatchMemory, samples: Sequence[S]) -> B: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """Whatever else decides the samples, so that a saved state can be checked against it."""

    def _buckets(self, sizes: Sequence[Size] | None, frame_counts: Sequence[int] | None) -> Buckets:
        return sort_into_buckets(self.manifest, self.spec, sizes, frame_counts, self._timeout)

    def _tokens(self, bucket: Bucket, budget: TokenBudget) -> int:
        """The most tokens that a sample in `bucket` takes."""
        return budget.count(*fixed_shape(bucket_spec(self.spec, bucket)))

    def __len__(self) -> int:
        return len(self.manifest)

    def __getitem__(self, index: int) -> S:
        """A sample drawn with torch's generator, which differs by worker and by epoch."""
        return self._drawn(index, int(torch.randint(1 << 62, ())))

    def _drawn(self, index: int, draw: int) -> S:
        key = SampleKey(range(len(self))[index], 0, draw)
        (result,) = self._load([key], lambda at: [self._part_of(at)], allocate_private)
        if not isinstance(result, Unfilled):
            return result
        error, others = result.first_error, len(result.failures) - 1
        more = f" {others} other records were tried in its place, and failed too." * bool(others)
        raise type(error)(error.message + more, error.source) from error

    def _name(self, index: int) -> str:
        """Even making a record can fail: with several roots, it asks a server for the file."""
        try:
            return self.manifest[index].name
        except RecordError:
            return f"record {index}"

    def _part_of(self, index: int) -> range:
        edges = as_mixture(self.manifest).edges
        part = int(edges.searchsorted(index, "right"))
        return range(edges[part - 1], edges[part])

    def _load(
        self,
        keys: Sequence[SampleKey],
        pools: Pools,
        allocate: Allocate,
        threads: int | None = None,
    ) -> list[S | Unfilled]:
        """Keys of one record share a decode. `allocate` knows a sample by its place in `keys`."""
        options = ReadOptions(self._timeout, self._threads or threads or default_threads())
        visits: dict[object, list[int]] = {}
        for place, key in enumerate(keys):
            visits.setdefault((key.index, key.bucket), []).append(place)

        results: dict[int, S | Unfilled] = {}
        hopeless: tuple[int, Unfilled] | None = None  # where replacing ran out, which ends a run
        for places in visits.values():
            if len(places) > 1 and not hopeless:
                draws = [(keys[place], self._randomness(keys[place], 0)) for place in places]
                try:
                    samples = self._read(
                        keys[places[0]].index, draws, options, partial(_placed, allocate, places)
                    )
                    results |= zip(places, samples, strict=True)
                    continue
                except RecordError:
                    pass  # one bad window must not change what the others give
            for place in places:
                if hopeless and place > hopeless[0]:
                    results[place] = hopeless[1]
                    continue
                into = partial(_placed, allocate, [place])
                result = results[place] = self._with_replacements(keys[place], pools, options, into)
                if isinstance(result, Unfilled) and len(result.failures) > 1:
                    hopeless = place, Unfilled((), result.first_error)
        return [results[place] for place in range(len(keys))]

    def _randomness(self, key: SampleKey, attempt: int) -> Randomness:
        return Randomness((self.seed, key.epoch, key.draw, attempt))

    def _with_replacements(
        self, key: SampleKey, pools: Pools, options: ReadOptions, allocate: Allocate
    ) -> S | Unfilled:
        failures: list[Failure] = []
        errors: list[RecordError] = []
        others = islice(self._replacements(key, pools), self._max_replacements)
        give_up = monotonic() + _TIMEOUTS_FOR_ONE_PLACE * (options.timeout or math.inf)
        for attempt, index in enumerate(chain([key.index], others)):
            if attempt and monotonic() > give_up:
                break
            try:
                draw = key, self._randomness(key, attempt)
                (sample,) = self._read(index, [draw], options, allocate)
            except RecordError as error:
                failures.append(Failure(index, self._name(index), error.code, str(error)))
                errors.append(type(error)(error.message, error.source))  # without its frames
            else:
                sample.failures = tuple(failures)
                return sample
        return Unfilled(tuple(failures), errors[0])

    def _replacements(self, key: SampleKey, pools: Pools) -> Iterator[int]:
        rng, tried = self._randomness(key, 0).for_("replacement"), {key.index}
        for pool in pools(key.index):
            count = min(len(pool), self._max_replacements + len(tried))
            for index in (int(pool[at]) for at in rng.choice(len(pool), count, replace=False)):
                if index not in tried:
                    tried.add(index)
                    yield index


def _placed(
    allocate: Allocate, places: Sequence[int], nth: int, part: str, shape: tuple[int, ...]
) -> Any:
    return allocate(places[nth], part, shape)
