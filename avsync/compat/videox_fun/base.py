"""The rows, sizes and picture layouts that all VideoX-Fun datasets share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import torch

from avsync.compat.adapter import Adapter, Sample, read_rows
from avsync.errors import SpecError
from avsync.fields import Size, checked, number, picture_size
from avsync.manifests import Manifest, ManifestSource
from avsync.manifests.read import Place
from avsync.record import source_name
from avsync.spec import ClipSpec
from avsync.tensors.clip import Clip
from avsync.timeline.exact import exact

SampleSize: TypeAlias = int | Sequence[int]

_COLUMNS = {"video": "file_path", "text": "text", "audio": "audio_path"}
_MID_GREY = 127.5  # which no uint8 picture holds, so that Wan-S2V can tell a fill from a frame


class RowDicts(Sequence[dict[str, Any]]):
    """A manifest's rows as dicts, made on demand, with what the bucket sampler needs."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def __len__(self) -> int:
        return len(self._manifest)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> RowDicts: ...
    def __getitem__(self, index: int | slice) -> dict[str, Any] | RowDicts:
        if isinstance(index, slice):
            return RowDicts(self._manifest[index])
        row = self._manifest.row(index)
        row["type"] = row.get("type") or "video"
        row["file_path"] = row.get("file_path") or source_name(self._manifest[index].video)
        return row


class VideoXAdapter(Adapter):
    def __init__(
        self,
        manifest: Manifest,
        spec: ClipSpec,
        *,
        enable_bucket: bool,
        text_drop_ratio: float = 0.0,
        inpaint: str | None = None,
        inpaint_fill: float = 0,
        return_file_name: bool = False,
    ) -> None:
        # With buckets the script's collate function crops, and so it draws the masks too.
        inpaint = None if enable_bucket else inpaint
        # The originals compare a draw with the ratio, so scripts switch it off with -1.
        super().__init__(manifest, spec, text_dropout=max(0, text_drop_ratio), inpaint=inpaint)
        self.dataset, self.length = RowDicts(manifest), len(manifest)
        self.enable_bucket = bool(enable_bucket)
        self._inpaint_fill, self._return_file_name = inpaint_fill, return_file_name

    def _sample(self, clip: Clip, index: int) -> Sample:
        pixels = self._pictures(clip, "video")
        sample = {"pixel_values": pixels, "text": clip.text or "", "idx": index}
        if clip.inpaint_mask is not None:
            sample["mask"] = clip.inpaint_mask.to(torch.uint8)
            sample["mask_pixel_values"] = pixels.masked_fill(clip.inpaint_mask, self._inpaint_fill)
            sample["clip_pixel_values"] = clip.video[0].permute(1, 2, 0).contiguous().float()
        if self._return_file_name:
            sample["file_name"] = source_name(self.manifest[index].video).rpartition("/")[2]
        return sample

    def _pictures(self, clip: Clip, part: str) -> Any:
        """With buckets, a channels-last view: the scripts permute it straight back."""
        if not self.enable_bucket:
            return clip.as_float(part)
        pixels = clip.tracks[part] if part in clip.tracks else getattr(clip, part)
        return pixels.movedim(-3, -1).numpy()

    def _grey_where_filled(self, clip: Clip, part: str, valid: torch.Tensor) -> Any:
        pictures = self._pictures(clip, part)
        if self.enable_bucket:
            pictures = pictures.astype("float32")
        pictures[(~valid).numpy()] = _MID_GREY if self.enable_bucket else 0
        return pictures


def read_annotations(
    ann_path: ManifestSource, data_root: Place | None, *, references: bool = False
) -> Manifest:
    return read_rows(ann_path, [data_root], _COLUMNS, None if references else {"references": None})


def height_and_width(sample_size: SampleSize) -> Size:
    size = checked("sample size", sample_size, picture_size)
    return (size, size) if isinstance(size, int) else size


def shrunk_or_cropped(sample_size: SampleSize, enable_bucket: bool) -> dict[str, Any]:
    """The spec's fields for a size."""
    size = height_and_width(sample_size)
    return {"size": min(size), "upscale": False} if enable_bucket else {"size": size}


def trims(drop_start: float, drop_end: float) -> dict[str, Any]:
    """The spec's fields for the originals' two positions, which both count from the start."""
    start = exact(checked("video_length_drop_start", drop_start, number(0, 1)))
    end = exact(checked("video_length_drop_end", drop_end, number(0, 1)))
    if start >= end:
        raise SpecError(
            f"video_length_drop_start={drop_start} is not below video_length_drop_end={drop_end}. "
            "Both are shares of the video from its start."
        )
    return {"trim_head": start, "trim_tail": 1 - end}
