"""The dataset of Wan-Animate."""

from __future__ import annotations

import numpy as np
import torch

from avsync.compat.adapter import SampleDict
from avsync.compat.videox_fun.base import (
    SampleSize,
    VideoXAdapter,
    read_annotations,
    size_fields,
    trim_fields,
    with_videos_repeated,
)
from avsync.manifests import ManifestSource
from avsync.manifests.read import Place
from avsync.spec import ClipSpec, ImageTrack, VideoTrack
from avsync.tensors.clip import Clip


class VideoAnimateDataset(VideoXAdapter):
    """Rows of `file_path`, `text` and `ref_file_path`, and of any of the side videos.

    Those are `control_file_path`, `face_file_path`, `background_file_path` and `mask_file_path`.
    """

    def __init__(
        self,
        ann_path: ManifestSource,
        data_root: Place | None = None,
        video_sample_size: SampleSize = 512,
        video_sample_stride: int = 4,
        video_sample_n_frames: int = 16,
        video_repeat: int = 0,
        text_drop_ratio: float = 0.1,
        enable_bucket: bool = False,
        video_length_drop_start: float = 0.1,
        video_length_drop_end: float = 0.9,
        return_file_name: bool = False,
    ) -> None:
        sizing = size_fields(video_sample_size, enable_bucket, short_side=min)
        spec = ClipSpec(
            num_frames=video_sample_n_frames,
            stride=video_sample_stride,
            short_clip="shorten",
            sample_rate=None,
            tracks={
                "control": VideoTrack(fill=0),
                "face": VideoTrack(size=sizing["size"], fill=0),
                "background": VideoTrack(fill=0),
                # The original takes its first channel, where a MaskTrack takes the brightness.
                "mask": VideoTrack(fill=255),
                "ref": ImageTrack(size="native" if enable_bucket else sizing["size"]),
            },
            **sizing,
            **trim_fields(video_length_drop_start, video_length_drop_end),
        )
        super().__init__(
            with_videos_repeated(read_annotations(ann_path, data_root), video_repeat, untyped=True),
            spec,
            enable_bucket=enable_bucket,
            text_drop_ratio=text_drop_ratio,
            return_file_name=return_file_name,
        )

    def _sample(self, clip: Clip, index: int) -> SampleDict:
        sample, valid = super()._sample(clip, index), clip.tracks_valid
        zeros_like = np.zeros_like if self.enable_bucket else torch.zeros_like
        for name in ("control", "face"):
            sample[f"{name}_pixel_values"] = (
                self._pictures(clip, name)
                if valid[name].any()
                else zeros_like(sample["pixel_values"])
            )
        sample["background_pixel_values"] = (
            self._pictures(clip, "background")
            if valid["background"].any()
            else self._grey_where_filled(clip, "background", valid["background"])
        )
        sample["mask"] = (
            self._pictures(clip, "mask")[..., :1].copy()
            if self.enable_bucket
            else clip.as_float("mask", range=(0, 1))[:, :1].clone()
        )
        sample["ref_pixel_values"] = sample["clip_pixel_values"] = self._pictures(clip, "ref")
        return sample | {"data_type": "video"}
