"""The sample source: the one protocol between a loader and a dataset."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from avsync.clips.clip import Failure
from avsync.clips.opened import ReadOptions
from avsync.clips.pictures import Allocate
from avsync.clips.plan import Start, checked_start
from avsync.clips.randomness import Randomness
from avsync.errors import RecordError
from avsync.fields import Size, instance_of, normalise, number, optional, whole
from avsync.loading import buckets
from avsync.loading.buckets import Bucket, Buckets, TokenBudget
from avsync.loading.state import migrated
from avsync.manifests import Manifest, Mixture
from avsync.spec import ClipSpec
from avsync.tensors.batch import BatchMemory


class Sample(Protocol):
    index: int | None
    failures: tuple[Failure, ...]


S = TypeVar("S", bound=Sample)
B = TypeVar("B")


@dataclass(frozen=True)
class SampleKey:
    """Names one sample. It holds the epoch, which `set_epoch` cannot tell a persistent worker."""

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

    def __post_init__(self) -> None:
        normalise(
            self,
            spec=instance_of(ClipSpec),
            seed=whole(0),
            text_dropout=lambda value: float(number(0, 1)(value)),
            max_replacements=whole(0),
            threads=optional(whole(1)),
        )
        self.start, self.timeout = checked_start(self.start), ReadOptions(self.timeout).timeout

    @abstractmethod
    def read(
        self, index: int, bucket: Bucket, draws: Sequence[Draw], options: ReadOptions
    ) -> list[S]:
        """One sample of record `index` for each draw, or a `RecordError`."""

    @abstractmethod
    def collate(self, samples: Sequence[S], memory: BatchMemory) -> B: ...

    def identity(self) -> dict[str, Any]:
        """All that decides the samples. A saved state or a feature store has to match it."""
        return {
            "manifest": f"{len(self.manifest)} records, {self.manifest.fingerprint}",
            "spec": json.loads(self.spec.to_json()),
            "seed": self.seed,
            "start": str(self.start),
            "text_dropout": self.text_dropout,
        }

    def upgraded(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        return migrated(saved, self.identity())

    def buckets(self, sizes: Sequence[Size] | None, frame_counts: Sequence[int] | None) -> Buckets:
        return buckets.sort_into_buckets(
            self.manifest, self.spec, sizes, frame_counts, self.timeout
        )

    def tokens(self, bucket: Bucket, budget: TokenBudget) -> int:
        """The most tokens that a sample in `bucket` takes."""
        return budget.count(*buckets.fixed_shape(buckets.bucket_spec(self.spec, bucket)))

    def name(self, index: int) -> str:
        """Even making a record can fail: with several roots, it asks a server for the file."""
        try:
            return self.manifest[index].name
        except RecordError:
            return f"record {index}"
