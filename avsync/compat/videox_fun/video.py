"""The datasets of pictures and text alone."""

from __future__ import annotations

from avsync.compat.adapter import SampleDict
from avsync.compat.rows import PICTURES_ONLY
from avsync.compat.videox_fun.base import (
    SampleSize,
    VideoXAdapter,
    checked_size,
    read_annotations,
    trim_fields,
)
from avsync.manifests import Manifest, ManifestSource
from avsync.manifests.read import Place, read_preferring
from avsync.spec import ClipSpec
from avsync.tensors.clip import Clip


class WebVid10M(VideoXAdapter):
    """Rows of `videoid` and `name`. A short video has the clip's frames spread over it."""

    def __init__(
        self,
        csv_path: ManifestSource,
        video_folder: Place,
        sample_size: SampleSize = 256,
        sample_stride: int = 4,
        sample_n_frames: int = 16,
        enable_bucket: bool = False,
        enable_inpaint: bool = False,
        is_image: bool = False,
    ) -> None:
        spec = ClipSpec(
            num_frames=1 if is_image else sample_n_frames,
            stride=sample_stride,
            short_clip="spread",
            size=None if enable_bucket else checked_size(sample_size),
            sample_rate=None,
        )
        if not isinstance(csv_path, Manifest):
            roots = [video_folder] if video_folder else []
            csv_path = read_preferring(csv_path, roots, {}, PICTURES_ONLY, layout="webvid")
        inpaint = "mixed" if enable_inpaint else None
        super().__init__(
            csv_path, spec, enable_bucket=enable_bucket, inpaint=inpaint, inpaint_fill=-1
        )
        self.is_image = is_image

    def _sample(self, clip: Clip, index: int) -> SampleDict:
        full = super()._sample(clip, index)
        pictures = (key for key in ("pixel_values", "mask", "mask_pixel_values") if key in full)
        sample = {key: full[key][0] if self.is_image else full[key] for key in pictures}
        return sample | {"text": full["text"]}


class VideoDataset(VideoXAdapter):
    """Rows of `file_path` and `text`. A short video gives fewer frames."""

    def __init__(
        self,
        ann_path: ManifestSource,
        data_root: Place | None = None,
        sample_size: SampleSize = 256,
        sample_stride: int = 4,
        sample_n_frames: int = 16,
        enable_bucket: bool = False,
        enable_inpaint: bool = False,
        inpaint_mask_fill_value: float = 0,
        video_length_drop_start: float = 0.0,
        video_length_drop_end: float = 1.0,
        text_drop_ratio: float = 0.1,
    ) -> None:
        spec = ClipSpec(
            num_frames=sample_n_frames,
            stride=sample_stride,
            short_clip="shorten",
            size=None if enable_bucket else checked_size(sample_size),
            sample_rate=None,
            **trim_fields(video_length_drop_start, video_length_drop_end),
        )
        super().__init__(
            read_annotations(ann_path, data_root),
            spec,
            enable_bucket=enable_bucket,
            text_drop_ratio=text_drop_ratio,
            inpaint="mixed" if enable_inpaint else None,
            inpaint_fill=inpaint_mask_fill_value,
        )
