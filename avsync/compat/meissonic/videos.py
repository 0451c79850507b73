"""Videos with tokenised captions."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from avsync.compat.adapter import Adapter, SampleDict, draw_clip, rows_attribute
from avsync.compat.meissonic.prompts import Prompts
from avsync.compat.rows import PICTURES_ONLY, Row, read_rows
from avsync.errors import SpecError
from avsync.fields import checked, whole
from avsync.manifests import ManifestSource
from avsync.manifests.read import Place
from avsync.manifests.shards.decoded import Decoded
from avsync.spec import ClipSpec
from avsync.tensors.clip import Clip

_COLUMNS = {"video": "video", "text": "caption"}
_CHANNEL_COUNTS = (1, 3)


def _spec(num_frames: int, height: int, width: int, use_random_crop: bool) -> ClipSpec:
    return ClipSpec(
        num_frames=num_frames,
        short_clip="hold",
        size=(height, width),
        crop="random" if use_random_crop else "center",
        sample_rate=None,
    )


def as_video(clip: Clip) -> torch.Tensor:
    return clip.as_float(range=(0, 1), layout="CTHW")


def process_video(
    video_tensor: torch.Tensor,
    num_frames: int,
    height: int,
    width: int,
    use_random_crop: bool = True,
) -> torch.Tensor:
    """Return a sample's `video`, from [C, T, H, W] or [T, H, W, C] with 1 or 3 channels."""
    tensor = torch.as_tensor(video_tensor)
    frames = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    axes = [axis for axis in (3, 0) if frames.ndim == 4 and frames.shape[axis] in _CHANNEL_COUNTS]
    if not axes:
        raise SpecError(
            f"video_tensor has the shape {list(frames.shape)}. Give [C, T, H, W] or [T, H, W, C], "
            "with 1 or 3 channels."
        )
    frames = np.moveaxis(frames, axes[0], 3)
    source = Decoded("video_tensor", np.broadcast_to(frames, (*frames.shape[:3], 3)))
    return as_video(draw_clip(source, _spec(num_frames, height, width, use_random_crop)))


class OpenVid1MDataset(Adapter):
    """Rows of `video` and `caption`. Frames are consecutive, and a short video's last is held."""

    data: Sequence[Row] = rows_attribute()

    def __init__(
        self,
        csv_path: ManifestSource,
        video_root_dir: Place | None,
        tokenizer: Any,
        num_frames: int = 16,
        height: int = 480,
        width: int = 848,
        text_encoder_architecture: str = "umt5-base",
        prompt_prefix: str | None = None,
        use_random_temporal_crop: bool = True,
        use_random_crop: bool = True,
    ) -> None:
        self._prompts = Prompts(tokenizer, text_encoder_architecture, prompt_prefix)
        spec = _spec(num_frames, height, width, use_random_crop)
        start = "random" if use_random_temporal_crop else "first"
        super().__init__(read_rows(csv_path, [video_root_dir], _COLUMNS), spec, start=start)

    def _sample(self, clip: Clip, index: int) -> SampleDict:
        return {"video": as_video(clip), "prompt_input_ids": self._prompts(clip.text)}


class TinyOpenVid1MDataset(OpenVid1MDataset):
    """`OpenVid1MDataset` on `max_samples` rows, chosen by `seed` with a generator of its own."""

    def __init__(
        self,
        csv_path: ManifestSource,
        video_root_dir: Place | None,
        tokenizer: Any,
        *arguments: Any,
        max_samples: int = 256,
        seed: int = 42,
        **options: Any,
    ) -> None:
        rows = read_rows(csv_path, [video_root_dir], _COLUMNS)
        if checked("max_samples", max_samples, whole(1)) < len(rows):
            order = list(range(len(rows)))
            random.Random(seed).shuffle(order)  # `sample` would pick other rows than the original
            rows = rows[order[:max_samples]]
        super().__init__(rows, None, tokenizer, *arguments, **options)


class VideoDataset(OpenVid1MDataset):
    """`OpenVid1MDataset` for rows that hold a path, bytes, a tensor or a list of PIL frames."""

    def __init__(
        self,
        hf_dataset: ManifestSource,
        tokenizer: Any,
        video_key: str = "video",
        prompt_key: str = "caption",
        prompt_prefix: str | None = None,
        num_frames: int = 16,
        height: int = 480,
        width: int = 848,
        text_encoder_architecture: str = "umt5-base",
        use_random_crop: bool = True,
        use_random_temporal_crop: bool = True,
    ) -> None:
        super().__init__(
            read_rows(
                hf_dataset, [], {}, {**PICTURES_ONLY, "video": video_key, "text": prompt_key}
            ),
            None,
            tokenizer,
            num_frames,
            height,
            width,
            text_encoder_architecture,
            prompt_prefix,
            use_random_temporal_crop,
            use_random_crop,
        )
