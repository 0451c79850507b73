"""The datasets that mix stills with videos, with or without a control for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from torch.utils.data import Dataset

from avsync.arrays import Ints
from avsync.compat.adapter import SampleDict
from avsync.compat.rows import Row, with_rows
from avsync.compat.videox_fun.base import (
    SamplerRows,
    SampleSize,
    VideoXAdapter,
    checked_size,
    read_annotations,
    trim_fields,
    video_rows,
    with_videos_repeated,
)
from avsync.compat.videox_fun.conditions import Conditions, control_tracks
from avsync.errors import InvalidRecordError, ManifestError
from avsync.manifests import Manifest, ManifestSource
from avsync.manifests.read import Place
from avsync.record import source_name
from avsync.spec import ClipSpec
from avsync.storage import places
from avsync.tensors.clip import Clip

_NEVER_STILLS = places.VIDEO_SUFFIXES - {".gif"}
_ONE_FRAME_MASKS = {"everything": 0.7, "box": 0.2, "ellipse": 0.05, "circle": 0.05}


class _ImageVideoRows(SamplerRows):
    """Rows whose `type` is "video" or "image", so that both samplers agree with the dataset."""

    def _row(self, index: int) -> Row:
        is_video = video_rows(self.manifest[index : index + 1 or None], untyped=False)[0]
        return super()._row(index) | {"type": "video" if is_video else "image"}


class _OneType(VideoXAdapter):
    """The videos or the stills of a dataset, so that a row is replaced only by its own type."""

    def __init__(
        self,
        manifest: Manifest,
        rows: Ints,
        data_type: str,
        spec: ClipSpec,
        conditions: Conditions | None,
        enable_inpaint: bool,
        **options: Any,
    ) -> None:
        masks = _ONE_FRAME_MASKS if spec.num_frames == 1 else "mixed"
        super().__init__(manifest[rows], spec, inpaint=masks if enable_inpaint else None, **options)
        self.rows, self._data_type, self._conditions = rows, data_type, conditions

    def _row_number(self, index: int) -> int:
        return int(self.rows[index])

    def _finish(self, clip: Clip, rng: Generator) -> Clip:
        assert clip.index is not None
        record, is_video = self.manifest[clip.index], self._data_type == "video"
        # One still among videos would make the collate function cut their batch to one frame.
        if is_video and len(clip.video) == 1 and self.spec.num_frames != 1:
            raise InvalidRecordError(
                'its `type` is "video", but it gives one frame. Make that "image", or lower '
                "video_sample_stride.",
                source_name(record.video),
            )
        if not is_video and places.suffix(source_name(record.video)) in _NEVER_STILLS:
            raise InvalidRecordError(
                'it is a video, but its row is a still. Give the row the `type` "video".',
                source_name(record.video),
            )
        clip = super()._finish(clip, rng)
        if self._conditions:
            clip.extra = self._conditions.load(record, clip, is_video, rng)
        return clip

    def _sample(self, clip: Clip, index: int) -> SampleDict:
        sample = super()._sample(clip, index)
        sample |= {"idx": self._row_number(index), "data_type": self._data_type}
        if self._conditions:
            if "control" not in clip.tracks:
                clip.tracks["control"] = clip.video.new_zeros(clip.video.shape)
            sample |= {"control_pixel_values": self._pictures(clip, "control"), **clip.extra}
        return sample


class ImageVideoDataset(Dataset[SampleDict]):
    """Rows of `file_path`, `text` and `type`. A row is a still unless its type is "video".

    Attributes:
        manifest: The rows, in the order of `dataset`.
        spec, image_spec: How its videos and its stills are loaded.
        max_failure_rate: The share of broken rows of one type beyond which loading stops. None is
            a tenth.
    """

    max_failure_rate: float | None = None
    _conditions: Conditions | None = None

    def __init__(
        self,
        ann_path: ManifestSource,
        data_root: Place | None = None,
        video_sample_size: SampleSize = 512,
        video_sample_stride: int = 4,
        video_sample_n_frames: int = 16,
        image_sample_size: SampleSize = 512,
        video_repeat: int = 0,
        text_drop_ratio: float = 0.1,
        enable_bucket: bool = False,
        video_length_drop_start: float = 0.0,
        video_length_drop_end: float = 1.0,
        enable_inpaint: bool = False,
        inpaint_mask_fill_value: float = 0,
        return_file_name: bool = False,
    ) -> None:
        video_size, image_size = checked_size(video_sample_size), checked_size(image_sample_size)
        self.spec = ClipSpec(
            num_frames=video_sample_n_frames,
            stride=video_sample_stride,
            short_clip="shorten",
            size=max(min(video_size), min(image_size)) if enable_bucket else video_size,
            upscale=not enable_bucket,
            sample_rate=None,
            **trim_fields(video_length_drop_start, video_length_drop_end),
        )
        self.image_spec = ClipSpec(
            num_frames=1, size=None if enable_bucket else image_size, sample_rate=None
        )
        if self._conditions:
            self.spec = replace(self.spec, tracks=control_tracks(not self._conditions.camera))
            self.image_spec = replace(self.image_spec, tracks=control_tracks(True))
        self.enable_bucket = bool(enable_bucket)
        self._one_type = partial(
            _OneType,
            conditions=self._conditions,
            enable_inpaint=enable_inpaint,
            enable_bucket=enable_bucket,
            text_drop_ratio=text_drop_ratio,
            inpaint_fill=inpaint_mask_fill_value,
            return_file_name=return_file_name,
        )
        manifest = read_annotations(ann_path, data_root)
        self._use(with_videos_repeated(manifest, video_repeat, untyped=False))

    def _use(self, manifest: Manifest) -> None:
        self.manifest, self.length = manifest, len(manifest)
        self._is_video = video_rows(manifest, untyped=False)
        videos, stills = np.flatnonzero(self._is_video), np.flatnonzero(~self._is_video)
        self._videos = self._one_type(manifest, videos, "video", self.spec)
        self._stills = self._one_type(manifest, stills, "image", self.image_spec)

    @property
    def dataset(self) -> Sequence[Row]:
        """The rows as dicts. A script may assign a slice of them, or a list of its own."""
        return _ImageVideoRows(self.manifest)

    @dataset.setter
    def dataset(self, rows: Iterable[Row]) -> None:
        self._use(with_rows(self.manifest, rows))

    @property
    def failures(self) -> Counter[str]:
        """Replaced rows so far, in this process and its workers, by error code."""
        return self._videos.failures + self._stills.failures

    def __len__(self) -> int:
        return len(self.manifest)

    def __getitem__(self, index: int) -> SampleDict:
        index %= len(self)
        part = self._videos if self._is_video[index] else self._stills
        part.max_failure_rate = self.max_failure_rate
        return part[int(np.searchsorted(part.rows, index))]


class ImageVideoControlDataset(ImageVideoDataset):
    """`ImageVideoDataset` with each row's `control_file_path`, on the same clock and crop.

    Args:
        enable_camera_info: A video's control is a camera file, for `control_camera_values`.
        enable_subject_info: Load up to four of `object_file_path`, as `subject_image`.
        padding_subject_info: Fit each subject on a white canvas of the sample's size.
    """

    def __init__(
        self,
        ann_path: ManifestSource,
        data_root: Place | None = None,
        video_sample_size: SampleSize = 512,
        video_sample_stride: int = 4,
        video_sample_n_frames: int = 16,
        image_sample_size: SampleSize = 512,
        video_repeat: int = 0,
        text_drop_ratio: float = 0.1,
        enable_bucket: bool = False,
        video_length_drop_start: float = 0.0,
        video_length_drop_end: float = 1.0,
        enable_inpaint: bool = False,
        inpaint_mask_fill_value: float = 0,
        enable_camera_info: bool = False,
        enable_subject_info: bool = False,
        padding_subject_info: bool = True,
        return_file_name: bool = False,
    ) -> None:
        self._conditions = Conditions(
            camera=bool(enable_camera_info),
            subjects=bool(enable_subject_info),
            pad_subjects=bool(padding_subject_info),
            allows_none=bool(enable_bucket),
            root=data_root,
        )
        super().__init__(
            ann_path,
            data_root,
            video_sample_size,
            video_sample_stride,
            video_sample_n_frames,
            image_sample_size,
            video_repeat,
            text_drop_ratio,
            enable_bucket,
            video_length_drop_start,
            video_length_drop_end,
            enable_inpaint,
            inpaint_mask_fill_value,
            return_file_name,
        )
        has_controls = "tracks.control" in self.manifest.selection.contents.fields
        if not has_controls and "control_file_path" not in self.manifest.columns:
            raise ManifestError(
                "it has no column `control_file_path`. Add it, with null in rows that have no "
                "control, or use ImageVideoDataset.",
                self.manifest.name,
            )
