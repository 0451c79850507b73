"""`InterleavedDataset`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from avsync.clips.plan import Start
from avsync.errors import SpecError
from avsync.fields import (
    Size,
    checked,
    height_and_width,
    instance_of,
    optional,
    picture_size,
    whole,
)
from avsync.interleaved.media import ViT
from avsync.interleaved.samples import InterleavedBatch, InterleavedSample
from avsync.interleaved.source import RowSource
from avsync.interleaved.stored import Latents, axis_order
from avsync.interleaved.tasks import parse_tasks
from avsync.loading.buckets import three_sizes
from avsync.loading.dataset import SourceDataset, as_records
from avsync.manifests import ManifestSource, Mixture
from avsync.spec import ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT
from avsync.storage.urls import StorageOptions


def _height_and_width(value: Any) -> Size:
    return height_and_width(picture_size(value))


class InterleavedDataset(SourceDataset[InterleavedSample, InterleavedBatch]):
    """One sample per row, under a task drawn from those that the row has the cells for.

    Args:
        manifest: As for `ClipDataset`. A `mix` weights the sources.
        spec: For the videos. Images take only its size, crop and flip.
        tasks: By name, the weight of a built-in task ("generate", "describe", "edit", "answer"),
            or a mapping with `elements` and any of weight, target, targets, end, aligned and
            spread_fps. "edit" also takes `instruction_first`, which puts the instruction before
            the input. By default, "generate", "edit" and "answer" have equal weights.
        tokenizer: A Hugging Face tokenizer, for each text's `input_ids`.
        latent_stride: The (frames, height, width) of pixels behind one latent. With it, a column
            of stored latents is loaded in place of pixels.
        latent_layout: The order of the stored latents' axes, such as "CTHW" or "THWC". An image's
            may lack the T. Without it they are read as "CTHW", and an array that could also be
            "THWC" is an error.
        vit_size: A (height, width) or a square's side at which conditions are loaded too, for
            their `vit_video`.
        vit_patch: The (frames, height, width) of pixels that make one of that ViT's tokens.
        max_feature_tokens: The most rows of stored ViT features. With it, "describe" and "answer"
            load a column of those in place of pixels.
        text_dropout: The chance that the texts among a sample's conditions become "".
        seed, start, max_replacements, max_failure_rate: As for `ClipDataset`.
        timeout, threads, storage_options: Likewise.
    """

    def __init__(
        self,
        manifest: ManifestSource | Mixture,
        spec: ClipSpec,
        *,
        tasks: Mapping[str, float | Mapping[str, Any]] | None = None,
        tokenizer: Any = None,
        max_text_tokens: int = 512,
        latent_stride: tuple[int, int, int] | None = None,
        latent_layout: str | None = None,
        vit_size: int | Size | None = None,
        vit_patch: tuple[int, int, int] = (2, 14, 14),
        max_feature_tokens: int | None = None,
        text_dropout: float = 0.0,
        seed: int = 0,
        start: Start = "random",
        max_replacements: int = 16,
        max_failure_rate: float | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        threads: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        latent_stride = checked("latent_stride", latent_stride, optional(three_sizes))
        latent_layout = checked("latent_layout", latent_layout, optional(axis_order))
        if latent_layout and not latent_stride:
            raise SpecError("latent_layout needs latent_stride, without which no latents are read.")
        vit_size = checked("vit_size", vit_size, optional(_height_and_width))
        if vit_size and checked("spec", spec, instance_of(ClipSpec)).follow:
            raise SpecError("vit_size needs a fixed crop, and `follow` moves it. Drop one of them.")
        vit_patch = checked("vit_patch", vit_patch, three_sizes)
        checked("max_feature_tokens", max_feature_tokens, optional(whole(1)))
        self._tasks = parse_tasks(tasks, features=max_feature_tokens is not None)
        self.source = RowSource(
            manifest=as_records(manifest, storage_options),
            spec=spec,
            tasks=self._tasks,
            tokenizer=tokenizer,
            max_text_tokens=checked("max_text_tokens", max_text_tokens, whole(1)),
            latents=Latents(latent_stride, latent_layout) if latent_stride else None,
            vit=ViT(vit_size, vit_patch) if vit_size else None,
            max_feature_tokens=max_feature_tokens,
            text_dropout=text_dropout,
            seed=seed,
            start=start,
            max_replacements=max_replacements,
            max_failure_rate=max_failure_rate,
            timeout=timeout,
            threads=threads,
        )

    def __repr__(self) -> str:
        return f"InterleavedDataset({len(self):,} rows, tasks {list(self._tasks)}, {self.spec})"
