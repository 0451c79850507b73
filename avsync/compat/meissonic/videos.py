"""Videos with tokenised captions."""

from __future__ import annotations

import random
from typing import Any

from avsync.compat.adapter import Adapter, Sample, read_rows
from avsync.compat.meissonic.prompts import Prompts
from avsync.fields import checked, whole
from avsync.manifests import ManifestSource
from avsync.manifests.read import Place
from avsync.spec import ClipSpec
from avsync.tensors.clip import Clip

_COLUMNS = {"video": "video", "text": "caption"}


class OpenVid1MDataset(Adapter):
    """Rows of `video` and `caption`. Frames are consecutive, and a short video's last is held."""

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
        spec = ClipSpec(
            num_frames=num_frames,
            short_clip="hold",
            size=(height, width),
            crop="random" if use_random_crop else "center",
            sample_rate=None,
        )
        start = "random" if use_random_temporal_crop else "first"
        super().__init__(read_rows(csv_path, [video_root_dir], _COLUMNS), spec, start=start)

    def _sample(self, clip: Clip, index: int) -> Sample:
        video = clip.as_float(range=(0, 1), layout="CTHW")
        return {"video": video, "prompt_input_ids": self._prompts(clip.text)}


class TinyOpenVid1MDataset(OpenVid1MDataset):
    """The same on `max_samples` rows chosen by `seed`. No global generator is touched."""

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
            rows = rows[random.Random(seed).sample(range(len(rows)), max_samples)]
        super().__init__(rows, None, tokenizer, *arguments, **options)


class VideoDataset(OpenVid1MDataset):
    """The same from rows that hold a path, bytes, a tensor or a list of PIL frames."""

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
            read_rows(hf_dataset, [], {}, {"video": video_key, "text": prompt_key}),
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
