"""Images with tokenised captions."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch
from PIL.Image import Image

from avsync.compat.adapter import Adapter, SampleDict, draw_clip
from avsync.compat.meissonic.prompts import Prompts
from avsync.compat.rows import PICTURES_ONLY, read_rows
from avsync.errors import ManifestError
from avsync.manifests import Manifest, ManifestSource
from avsync.manifests.shards.decoded import Decoded
from avsync.spec import ClipSpec
from avsync.tensors.clip import Clip

_AESTHETIC_SCORE = 6.0  # the same for every image


class _Default(str):
    """A default that `is` tells apart from the same word passed by the caller."""


_CAPTION, _ORIGINAL_CAPTION = _Default("caption"), "task2"


def process_image(
    image: Image, size: int, Norm: bool = False, hps_score: float = _AESTHETIC_SCORE
) -> SampleDict:
    """Return a sample's `image` and `micro_conds`. `Norm` gives [-1, 1] in place of [0, 1]."""
    return _as_sample(draw_clip(Decoded("image", image), _spec(size)), Norm, hps_score)


def _spec(size: int) -> ClipSpec:
    return ClipSpec(num_frames=1, size=(size, size), crop="random", sample_rate=None)


def _as_sample(clip: Clip, norm: bool, score: float) -> SampleDict:
    geometry = clip.plan.geometry
    height, width = geometry.source_size
    scale = geometry.size[0] / geometry.crop.height  # the crop is given in resized pixels
    top, left = round(geometry.crop.top * scale), round(geometry.crop.left * scale)
    return {
        "image": clip.as_float(range=(-1 if norm else 0, 1))[0],
        "micro_conds": torch.tensor([width, height, top, left, score]),
    }


class HuggingFaceDataset(Adapter):
    """Upright RGB images, scaled to cover a square and cropped at random."""

    _norm = False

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
        super().__init__(_read(hf_dataset, image_key, prompt_key), _spec(size))

    def _sample(self, clip: Clip, index: int) -> SampleDict:
        sample = _as_sample(clip, self._norm, _AESTHETIC_SCORE)
        return sample | {"prompt_input_ids": self._prompts(clip.text)}


class MyParquetDataset(HuggingFaceDataset):
    """`HuggingFaceDataset` for a folder, glob or URL of Parquet shards with embedded bytes.

    The original's order of arguments works too: `size`, `text_encoder_architecture` and `norm`
    after `tokenizer`.

    Args:
        prompt_key: By default `caption` or `task2`. Shards that have both need it.
        norm: Give images in [-1, 1].
    """

    def __init__(
        self,
        root_dir: ManifestSource,
        tokenizer: Any,
        image_key: str | int = "image",
        prompt_key: str = _CAPTION,
        prompt_prefix: str | None = None,
        size: int = 512,
        text_encoder_architecture: str = "CLIP",
        norm: bool = False,
    ) -> None:
        if not isinstance(image_key, str):  # the original's order
            size = image_key
            image_key = "image"
            if prompt_key is not _CAPTION:
                prompt_key, text_encoder_architecture = _CAPTION, prompt_key
            if isinstance(prompt_prefix, bool):
                prompt_prefix, norm = None, prompt_prefix
        if prompt_key is _CAPTION and not isinstance(root_dir, Manifest):
            root_dir = _read_with_either_caption(root_dir, image_key)
        super().__init__(
            root_dir,
            tokenizer,
            image_key,
            prompt_key,
            prompt_prefix,
            size,
            text_encoder_architecture,
        )
        self._norm = bool(norm)


def _read(source: ManifestSource, image_key: str, prompt_key: str) -> Manifest:
    return read_rows(source, [], {}, {**PICTURES_ONLY, "video": image_key, "text": prompt_key})


def _read_with_either_caption(source: ManifestSource, image_key: str) -> Manifest:
    try:
        rows = _read(source, image_key, str(_CAPTION))
    except ManifestError:
        with suppress(ManifestError):
            return _read(source, image_key, _ORIGINAL_CAPTION)
        raise
    if _ORIGINAL_CAPTION in rows.columns:
        raise ManifestError(
            "it has both `caption` and `task2`, which Meissonic's own loader reads. Choose with "
            "prompt_key='task2' or prompt_key='caption'.",
            rows.name,
        )
    return rows
