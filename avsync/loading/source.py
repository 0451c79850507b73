"""The sample source: the one protocol between a loader and a dataset."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from avsync.clips.clip import Failure
from avsync.clips.opened import ReadOptions
from avsync.clips.pictures import Allocate
from avsync.clips.plan import Start, checked_start
from avsync.clips.randomness import Randomness
from avsync.errors import RecordError
from avsync.fields import Size, instance_of, normalise, number, optional, whole
from avsync.loading.bucketing import sort_into_buckets
from avsync.loading.buckets import (
    Bucket,
    Buckets,
    TokenBudget,
    bucket_spec,
    fixed_shape,
    listed_buckets,
)
from avsync.manifests import Manifest, Mixture, as_mixture
from avsync.spec import ClipSpec
from avsync.storage.urls import is_remote
from avsync.tensors.batch import BatchMemory

_SAMPLED_FOR_URLS = 64  # records


class Loaded(Protocol):
    """What a loader needs of each sample."""

    index: int | None
    failures: tuple[Failure, ...]


S = TypeVar("S", bound=Loaded)
B = TypeVar("B")


@dataclass(frozen=True)
class SampleKey:
    """Names one sample, with all that a worker needs to load it."""

    index: int
    epoch: int
    draw: int
    bucket: Bucket = Bucket()
    start: float | None = None  # a sweep's window; otherwise the source's `start` applies
    step: tuple[int, ...] = ()  # the records of all ranks' batches, if the ranks may change


class Draw(NamedTuple):
    """One sample to take from a record, and the memory for its pictures."""

    start: Start
    randomness: Randomness
    allocate: Allocate


@dataclass(kw_only=True, eq=False)
class SampleSource(ABC, Generic[S, B]):
    """Reads samples `S` and collates them into batches `B`. Equal draws give equal samples."""

    manifest: Manifest | Mixture
    spec: ClipSpec
    seed: int
    start: Start
    text_dropout: float
    max_replacements: int
    timeout: float | None
    threads: int | None
    max_failure_rate: float | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            spec=instance_of(ClipSpec),
            seed=whole(0),
            text_dropout=lambda value: float(number(0, 1)(value)),
            max_replacements=whole(0),
            max_failure_rate=optional(lambda value: float(number(0, 1)(value))),
            threads=optional(whole(1)),
        )
        self.start, self.timeout = checked_start(self.start), ReadOptions(self.timeout).timeout

    @abstractmethod
    def read(
        self, index: int, bucket: Bucket, draws: Sequence[Draw], options: ReadOptions
    ) -> list[S]:
        """Return one sample of record `index` for each draw, or raise a `RecordError`."""

    @abstractmethod
    def expect(self, index: int, bucket: Bucket, draws: Sequence[Draw]) -> None:
        """Request the remote bytes that `read` will need, and decode nothing."""

    @abstractmethod
    def collate(self, samples: Sequence[S], memory: BatchMemory) -> B: ...

    def identity(self) -> dict[str, Any]:
        """Return all that decides the samples. A saved state or a feature store has to match it."""
        return {
            "manifest": f"{len(self.manifest)} records, {self.manifest.fingerprint}",
            "spec": json.loads(self.spec.to_json()),
            "seed": self.seed,
            "start": str(self.start),
            "text_dropout": self.text_dropout,
        }

    def has_remote_files(self) -> bool:
        """Return whether any of a sample of each manifest's records is behind a URL."""
        rng = np.random.default_rng(0)
        for part in as_mixture(self.manifest).parts:
            for index in rng.choice(len(part), min(len(part), _SAMPLED_FOR_URLS), replace=False):
                with suppress(RecordError):
                    if is_remote(part[int(index)]):
                        return True
        return False

    def buckets(
        self,
        sizes: Sequence[Size] | None = None,
        frame_counts: Sequence[int] | None = None,
        buckets: Sequence[tuple[int, int, int]] | None = None,
    ) -> Buckets:
        """Return the records sorted into the buckets that `ClipLoader`'s arguments name."""
        return self._sorted_into(listed_buckets(buckets, sizes, frame_counts))

    def _sorted_into(self, kinds: Sequence[Bucket]) -> Buckets:
        return sort_into_buckets(self.manifest, self.spec, kinds, self.timeout)

    def tokens(self, bucket: Bucket, budget: TokenBudget) -> int:
        """Return the most tokens that a sample in `bucket` takes."""
        return budget.count(*fixed_shape(bucket_spec(self.spec, bucket)))

    def name(self, index: int) -> str:
        """Return the record's name, or its number if even looking it up under its roots fails."""
        try:
            return self.manifest[index].name
        except RecordError:
            return f"record {index}"
