"""`ClipDataset`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from avsync.clips.frames import Allocate
from avsync.clips.plan import Start, checked_start
from avsync.clips.randomness import Randomness
from avsync.clips.read import ReadOptions, read_clips
from avsync.errors import SpecError
from avsync.fields import checked, number, optional
from avsync.loading.keys import SampleKey, bucket_spec
from avsync.loading.replacing import ReplacingDataset
from avsync.manifests import ManifestSource, Mixture
from avsync.spec import ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT
from avsync.tensors import inpainting
from avsync.tensors.batch import Batch, BatchMemory, collate_in
from avsync.tensors.clip import Clip


class ClipDataset(ReplacingDataset[Clip, Batch]):
    """One clip per record, under a `ClipLoader` or any DataLoader.

    A record that fails is replaced by another, and listed in that clip's `failures`.

    Args:
        manifest: Anything that `read_manifest` takes, its result, or a `mix` of several.
        start: Where clips begin, as for `load_clip`.
        text_dropout: The chance that a clip's text becomes "".
        inpaint: The kind of `clip.inpaint_mask`: "mixed", one kind, or weights by kind.
        transform: `transform(clip, rng)` runs last, in the worker, and returns the clip.
        max_replacements: Other records to try. With 0, a failure is raised as it is.
        timeout, threads: As for `load_clip`.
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
        transform: Callable[[Clip, np.random.Generator], Clip] | None = None,
        max_replacements: int = 16,
        timeout: float | None = DEFAULT_TIMEOUT,
        threads: int | None = None,
    ) -> None:
        self._start = checked_start(start)
        self._text_dropout = float(checked("text_dropout", text_dropout, number(0, 1)))
        self._inpaint = checked("inpaint", inpaint, optional(inpainting.chances))
        self._transform = transform
        super().__init__(manifest, spec, seed, max_replacements, timeout, threads)

    def __repr__(self) -> str:
        return f"ClipDataset({len(self):,} records, {self.spec})"

    def _settings(self) -> dict[str, Any]:
        return {
            "start": str(self._start),
            "text_dropout": self._text_dropout,
            "inpaint": self._inpaint,
        }

    def _collate(self, memory: BatchMemory, samples: Sequence[Clip]) -> Batch:
        return collate_in(memory, samples)

    def _read(
        self,
        index: int,
        draws: Sequence[tuple[SampleKey, Randomness]],
        options: ReadOptions,
        allocate: Allocate,
    ) -> list[Clip]:
        spec = bucket_spec(self.spec, draws[0][0].bucket)
        starts = [(self._start if key.start is None else key.start, r) for key, r in draws]
        loaded = read_clips(self.manifest[index], spec, starts, options, allocate)
        return [
            self._augmented(Clip._wrap(arrays), index, randomness)
            for arrays, (_, randomness) in zip(loaded, draws, strict=True)
        ]

    def _augmented(self, clip: Clip, index: int, randomness: Randomness) -> Clip:
        clip.index = index
        if self._text_dropout and randomness.for_("text").random() < self._text_dropout:
            clip.text = ""
        if self._inpaint:
            shape = len(clip.video), *clip.plan.geometry.size
            mask = inpainting.draw_mask(self._inpaint, shape, randomness.for_("inpaint"))
            clip.inpaint_mask = torch.from_numpy(mask)
        if self._transform:
            clip = self._transform(clip, randomness.for_("transform"))
            if not isinstance(clip, Clip):
                raise SpecError(f"`transform` returned {type(clip).__name__}. Return the clip.")
        return clip
