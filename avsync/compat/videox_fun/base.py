"""The rows, sizes and picture layouts that all VideoX-Fun datasets share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.random import Generator

from avsync.arrays import Flags
from avsync.clips.opened import OpenedRecord
from avsync.compat.adapter import Adapter, SampleDict, rows_attribute
from avsync.compat.rows import PICTURES_ONLY, Row, RowDicts, read_rows
from avsync.errors import SpecError
from avsync.fields import Size, checked, height_and_width, number, picture_size, whole
from avsync.manifests import Manifest, ManifestSource
from avsync.manifests.read import Place
from avsync.record import source_name
from avsync.spec import ClipSpec
from avsync.storage import tables
from avsync.tensors.clip import Clip
from avsync.tensors.inpainting import Inpaint
from avsync.timeline.exact import exact

SampleSize: TypeAlias = int | Sequence[int]

_COLUMNS = {"video": "file_path", "text": "text", "audio": "audio_path"}
_MID_GREY = 127.5  # no uint8 picture holds it, so Wan-S2V can tell a fill from a frame


class SamplerRows(RowDicts):
    """Rows with the `type` and `file_path` that the bucket sampler needs."""

    def _row(self, index: int) -> Row:
        row = super()._row(index)
        row["type"] = row.get("type") or "video"
        row["file_path"] = row.get("file_path") or source_name(self.manifest[index].video)
        return row


def _require_the_videos_length(opened: OpenedRecord) -> None:
    """Raise if a clip was shortened to its sound or a track. Only a short video may shorten it."""
    record, spec = opened.record, opened.spec
    pictures = opened.beside(record, replace(spec, sample_rate=None, tracks={})).plan()
    fixed = replace(spec, num_frames=len(pictures.frame_indices), short_clip="error")
    opened.beside(record, fixed).plan()


class VideoXAdapter(Adapter):
    dataset: Sequence[Row] = rows_attribute(SamplerRows)

    def __init__(
        self,
        manifest: Manifest,
        spec: ClipSpec,
        *,
        enable_bucket: bool,
        text_drop_ratio: float = 0.0,
        inpaint: Inpaint | None = None,
        inpaint_fill: float = 0,
        return_file_name: bool = False,
    ) -> None:
        # With buckets the script's collate function crops, and so it draws the masks too.
        inpaint = None if enable_bucket else inpaint
        # The originals compare a draw with the ratio, so scripts switch it off with -1.
        super().__init__(
            manifest,
            spec,
            text_dropout=max(0, text_drop_ratio),
            inpaint=inpaint,
            transform=self._finish,
        )
        self.length = len(manifest)
        self.enable_bucket = bool(enable_bucket)
        self._inpaint_fill, self._return_file_name = inpaint_fill, return_file_name

    def _finish(self, clip: Clip, rng: Generator) -> Clip:
        """Check and complete a clip. This is part of the load, so a row that fails is replaced."""
        assert clip.index is not None
        if len(clip.video) != self.spec.num_frames and (self.spec.sample_rate or self.spec.tracks):
            with OpenedRecord(self.manifest[clip.index], self.spec) as opened:
                opened.run(_require_the_videos_length)
        return clip

    def _sample(self, clip: Clip, index: int) -> SampleDict:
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
        """Return `part` as floats from -1 to 1, or with buckets as a channels-last uint8 view."""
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
    ann_path: ManifestSource, data_root: Place | None, ignored: Mapping[str, None] = PICTURES_ONLY
) -> Manifest:
    return read_rows(ann_path, [data_root], _COLUMNS, ignored)


def video_rows(manifest: Manifest, *, untyped: bool) -> Flags:
    """Return which rows have the `type` "video". Rows without a type get `untyped`."""
    selection = manifest.selection
    if "type" not in manifest.columns:
        return np.full(len(manifest), untyped)
    cells = tables.take_cells(selection.contents.cells["type"], selection.rows).cast(pa.string())
    types = pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return np.asarray(pc.is_in(types, pa.array(["video", ""] if untyped else ["video"])))


def with_videos_repeated(manifest: Manifest, video_repeat: int, *, untyped: bool) -> Manifest:
    """Return the other rows, then the videos `video_repeat` times. 0 keeps the file's order."""
    if not checked("video_repeat", video_repeat, whole(0)):
        return manifest
    is_video = video_rows(manifest, untyped=untyped)
    videos, others = np.flatnonzero(is_video), np.flatnonzero(~is_video)
    return manifest[np.concatenate([others, np.tile(videos, video_repeat)])]


def checked_size(sample_size: SampleSize) -> Size:
    return height_and_width(checked("sample size", sample_size, picture_size))


def size_fields(
    sample_size: SampleSize, enable_bucket: bool, short_side: Callable[[Size], int]
) -> dict[str, Any]:
    """Return the spec's fields for a size. With buckets, `short_side` picks one of its sides."""
    size = checked_size(sample_size)
    return {"size": short_side(size), "upscale": False} if enable_bucket else {"size": size}


def trim_fields(drop_start: float, drop_end: float) -> dict[str, Any]:
    """Return the spec's trims for the originals' two shares, which both count from the start."""
    start = exact(checked("video_length_drop_start", drop_start, number(0, 1)))
    end = exact(checked("video_length_drop_end", drop_end, number(0, 1)))
    if start >= end:
        raise SpecError(
            f"video_length_drop_start={drop_start} is not below video_length_drop_end={drop_end}. "
            "Both are shares of the video from its start."
        )
    return {"trim_head": start, "trim_tail": 1 - end}
