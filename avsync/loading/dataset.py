"""`ClipDataset`, and what it shares with every dataset that `ClipLoader` can drive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

import torch
from torch.utils.data import Dataset

from avsync.caching import cached_property
from avsync.clips.opened import ReadOptions, expect_clips, read_clips
from avsync.clips.plan import Start
from avsync.clips.randomness import Randomness
from avsync.errors import SpecError
from avsync.fields import checked, optional
from avsync.loading.buckets import Bucket, bucket_spec
from avsync.loading.failures import BrokenRecords
from avsync.loading.fetcher import Fetcher
from avsync.loading.source import B, Draw, S, SampleSource
from avsync.loading.transforms import ClipTransform, Transforms, WaveTransform
from avsync.manifests import Manifest, ManifestSource, Mixture, as_manifest
from avsync.spec import ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT
from avsync.storage.urls import StorageOptions, is_remote
from avsync.tensors import inpainting
from avsync.tensors.batch import Batch, BatchMemory, collate_in
from avsync.tensors.clip import Clip, as_tensors


def _of_the_source(name: str) -> Any:
    return property(
        lambda self: getattr(self.source, name), lambda self, to: setattr(self.source, name, to)
    )


class SourceDataset(Dataset[S], Generic[S, B]):
    """A sample source as a torch dataset. `ClipLoader` reads the source itself."""

    source: SampleSource[S, B]  # for avsync's own use, and free to change
    manifest: Manifest | Mixture = _of_the_source("manifest")
    spec: ClipSpec = _of_the_source("spec")
    seed: int = _of_the_source("seed")

    def __len__(self) -> int:
        return len(self.manifest)

    def __getitem__(self, index: int) -> S:
        """Return a sample drawn with torch's generator, which differs by worker and by epoch."""
        sample = Fetcher(self.source).sample(index, int(torch.randint(1 << 62, ())))
        if sample.failures:
            self._broken.charge_sample(sample)
        return sample

    @cached_property
    def _broken(self) -> BrokenRecords:
        return BrokenRecords(len(self), self.source.max_failure_rate)


def source_of(dataset: SourceDataset[S, B]) -> SampleSource[S, B]:
    """Return the dataset's source. Raise if a subclass's `__getitem__` would be passed over."""
    if type(dataset).__getitem__ is not SourceDataset.__getitem__:
        raise SpecError(
            f"{type(dataset).__name__}.__getitem__ would not be called here, because samples are "
            "read by key. Move that code into ClipDataset's `transform(clip, rng)`, or use a plain "
            "DataLoader."
        )
    return dataset.source


def as_records(
    manifest: ManifestSource | Mixture, storage_options: StorageOptions | None = None
) -> Manifest | Mixture:
    """Return the manifest that a source gives, or a mixture with the storage options applied."""
    if not isinstance(manifest, Mixture):
        return as_manifest(manifest, storage_options)
    parts = tuple(as_manifest(part, storage_options) for part in manifest.parts)
    return replace(manifest, parts=parts) if storage_options else manifest


class ClipDataset(SourceDataset[Clip, Batch]):
    """One clip per record, under a `ClipLoader` or any DataLoader.

    A record that fails is replaced by another, and listed in that clip's `failures`.

    Args:
        manifest: Anything that `read_manifest` takes, its result, or a `mix` of several.
        seed: Fixes the order of the records and every random choice.
        start: Where clips begin, as for `load_clip`.
        text_dropout: The chance that a clip's text becomes "".
        inpaint: The kind of `clip.inpaint_mask`: "mixed", one kind, or weights by kind.
        transform: `transform(clip, rng)` runs last, in the worker, and returns the clip.
            The global generators of torch, `random` and numpy are seeded for each call.
        audio_transform: `audio_transform(wave, rng)` returns the sound changed, in the same shape
            [C, S]. It runs before mel and context are derived, and is seeded like `transform`.
        max_replacements: Other records to try. With 0, a failure is raised as it is.
        max_failure_rate: Raise once clearly more than this share of the records are broken, or by
            default more than a tenth. It is also the default of a `ClipLoader`'s.
        timeout, threads: As for `load_clip`.
        storage_options: As for `read_manifest`.
    """

    def __init__(
        self,
        manifest: ManifestSource | Mixture,
        spec: ClipSpec,
        *,
        seed: int = 0,
        start: Start = "random",
        text_dropout: float = 0.0,
        inpaint: inpainting.Inpaint | None = None,
        transform: ClipTransform | None = None,
        audio_transform: WaveTransform | None = None,
        max_replacements: int = 16,
        max_failure_rate: float | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        threads: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        self.source = ClipSource(
            manifest=as_records(manifest, storage_options),
            spec=spec,
            seed=seed,
            start=start,
            text_dropout=text_dropout,
            inpaint=checked("inpaint", inpaint, optional(inpainting.chances)),
            transform=transform,
            audio_transform=audio_transform,
            max_replacements=max_replacements,
            max_failure_rate=max_failure_rate,
            timeout=timeout,
            threads=threads,
        )

    def __repr__(self) -> str:
        return f"ClipDataset({len(self):,} records, {self.spec})"


@dataclass(kw_only=True, eq=False)
class ClipSource(SampleSource[Clip, Batch]):
    """Reads one clip for each draw, and augments it."""

    inpaint: dict[str, float] | None
    transform: ClipTransform | None
    audio_transform: WaveTransform | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.audio_transform and self.spec.sample_rate is None:
            raise SpecError("`audio_transform` needs audio, but the spec's sample_rate is None.")

    @cached_property
    def _transforms(self) -> Transforms:
        return Transforms()

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"inpaint": self.inpaint}

    def collate(self, samples: Sequence[Clip], memory: BatchMemory) -> Batch:
        return collate_in(samples, memory)

    def read(
        self, index: int, bucket: Bucket, draws: Sequence[Draw], options: ReadOptions
    ) -> list[Clip]:
        record, spec = self.manifest[index], bucket_spec(self.spec, bucket)
        starts = [(draw.start, draw.randomness) for draw in draws]
        on_waves = self._transforms.on_waves(self.audio_transform) if self.audio_transform else None
        allocators = [draw.allocate for draw in draws]
        loaded = read_clips(record, spec, starts, options, allocators, on_waves)
        return [
            self._augmented(as_tensors(arrays), index, draw.randomness)
            for arrays, draw in zip(loaded, draws, strict=True)
        ]

    def expect(self, index: int, bucket: Bucket, draws: Sequence[Draw]) -> None:
        if is_remote(record := self.manifest[index]):
            starts = [(draw.start, draw.randomness) for draw in draws]
            expect_clips(record, bucket_spec(self.spec, bucket), starts)

    def _augmented(self, clip: Clip, index: int, randomness: Randomness) -> Clip:
        clip.index = index
        if self.text_dropout and randomness.for_("text").random() < self.text_dropout:
            clip.text = ""
        if self.inpaint:
            shape = len(clip.video), *clip.plan.geometry.size
            mask = inpainting.draw_mask(self.inpaint, shape, randomness.for_("inpaint"))
            clip.inpaint_mask = torch.from_numpy(mask)
        return (
            self._transforms.on_clip(self.transform, clip, randomness) if self.transform else clip
        )
