"""Load the images, videos and latents of one row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from avsync.clips.opened import OpenedRecord
from avsync.clips.plan import ClipPlan, Start
from avsync.clips.randomness import Randomness
from avsync.errors import InvalidRecordError, LimitError
from avsync.interleaved.tasks import Cell
from avsync.record import Record, Source
from avsync.spec import ClipSpec
from avsync.tensors.clip import as_tensors


class RowMedia:
    """Each method gives the fields of an `Element`."""

    def __init__(self, opened: OpenedRecord, start: Start) -> None:
        self._opened, self._start = opened, start
        self._leader: ClipPlan | None = None

    def clip(
        self, cell: Cell, source: Source, randomness: Randomness, *, main: bool, aligned: bool
    ) -> Mapping[str, Any]:
        """The record's sidecar, tracks and segment belong to its `main` video alone."""
        record, spec, start = self._opened.record, self._opened.spec, self._start
        if not main:
            record = Record(source, id=record.id, crop=record.crop if aligned else None)
            spec = replace(spec, tracks={}, references=None)
        is_still = self._opened.files.video(record.video).is_still
        if is_still or cell.kind == "image":
            record, spec, start = replace(record, start=None, end=None), _for_still(spec), "first"
        elif aligned and self._leader:
            spec, start = _following(spec, self._leader), self._leader.start
        own = self._opened.beside(record, spec)
        (arrays,) = own.read([own.plan(start, randomness)])
        kind = "image" if is_still else cell.kind
        if kind == "video":
            self._leader = self._leader or arrays.plan
        shape = len(arrays.video), *arrays.plan.geometry.size
        return {"kind": kind, "clip": as_tensors(arrays), "shape": shape}

    def latents(self, cell: Cell, source: Source, stride: tuple[int, ...]) -> Mapping[str, Any]:
        file, spec = self._opened.files.array(source), self._opened.spec
        if len(file.shape) not in (3, 4):
            raise InvalidRecordError(
                f"latents of shape {list(file.shape)} are neither [C, T, H, W] nor [C, H, W]. "
                "Save them without a batch axis.",
                file.name,
            )
        steps, rows, columns = (1, *file.shape[1:])[-3:]
        frames, height, width = (steps - 1) * stride[0] + 1, rows * stride[1], columns * stride[2]
        most_frames = 1 if cell.kind == "image" else spec.num_frames or frames
        most = spec.size if isinstance(spec.size, tuple) else (height, width)
        if frames > most_frames or height * width > most[0] * most[1]:
            raise LimitError(
                f"the latents stand for {frames} frames of {height}x{width}, more than the spec's "
                f"{most_frames} of {most[0]}x{most[1]}. Check latent_stride, or widen the spec.",
                file.name,
            )
        array = file.rows(np.arange(file.shape[0])).reshape(-1, steps, rows, columns)
        return {
            "kind": cell.kind,
            "latents": torch.from_numpy(array),
            "shape": (frames, height, width),
        }


def _for_still(spec: ClipSpec) -> ClipSpec:
    picture = ("size", "portrait_size", "crop", "upscale", "flip")
    return ClipSpec(num_frames=1, sample_rate=None, **{key: getattr(spec, key) for key in picture})


def _following(spec: ClipSpec, leader: ClipPlan) -> ClipSpec:
    """The spec that gives another video the ticks of `leader`, whatever its own rate."""
    return replace(
        spec,
        num_frames=len(leader.frame_indices),
        min_frames=leader.real_frames,
        short_clip="hold",
        fps=leader.fps,
        stride=1,
        max_fps=None,
        fps_tolerance=None,
        trim_head=0,
        trim_tail=0,
    )
