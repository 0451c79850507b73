"""Images with tokenised captions."""

from __future__ import annotations

from typing import Any

import torch

from avsync.compat.adapter import Adapter, Sample, read_rows
from avsync.compat.meissonic.prompts import Prompts
from avsync.manifests import ManifestSource
from avsync.spec import ClipSpec
from avsync.tensors.clip import Clip

_AESTHETIC_SCORE = 6.0  # the same for every image


class HuggingFaceDataset(Adapter):
    """Upright RGB images, scaled to cover a square and cropped at random."""

    def __init__(
        self,
        hf_dataset: ManifestSource,
        tokenizer: Any,
        image_key: str,
        prompt_key: str,
        prompt_prefix: str | None = None,
        size: int = 512,
        text_encoder_architecture: str = "CLIP",
    ) -> None:
        self._prompts = Prompts(tokenizer, text_encoder_architecture, prompt_prefix)
        spec = ClipSpec(num_frames=1, size=(size, size), crop="random", sample_rate=None)
        super().__init__(
            read_rows(hf_dataset, [], {}, {"video": image_key, "text": prompt_key}), spec
        )

    def _sample(self, clip: Clip, index: int) -> Sample:
        geometry = clip.plan.geometry
        height, width = geometry.source_size
        scale = geometry.size[0] / geometry.crop.height  # the crop is given in resized pixels
        top, left = round(geometry.crop.top * scale), round(geometry.crop.left * scale)
        return {
            "image": clip.as_float(range=(0, 1))[0],
            "prompt_input_ids": self._prompts(clip.text),
            "micro_conds": torch.tensor([width, height, top, left, _AESTHETIC_SCORE]),
        }


class MyParquetDataset(HuggingFaceDataset):
    """The same from a folder, glob or URL of Parquet shards with embedded bytes."""

    def __init__(
        self,
        root_dir: ManifestSource,
        tokenizer: Any,
        image_key: str = "image",
        prompt_key: str = "caption",
        prompt_prefix: str | None = None,
        size: int = 512,
        text_encoder_architecture: str = "CLIP",
    ) -> None:
        super().__init__(
            root_dir,
            tokenizer,
            image_key,
            prompt_key,
            prompt_prefix,
            size,
            text_encoder_architecture,
        )
