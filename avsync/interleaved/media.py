"""Load the images and videos of one row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from avsync.clips.opened import OpenedRecord
from avsync.clips.plan import ClipPlan, Start
from avsync.clips.randomness import Randomness
from avsync.fields import Size
from avsync.framing.geometry import Box
from avsync.interleaved.tasks import Cell, Kind, Task
from avsync.loading.buckets import TokenBudget
from avsync.record import Record, Source
from avsync.spec import ClipSpec
from avsync.spec.clip import clip_length
from avsync.tensors.clip import as_tensor, as_tensors
from avsync.timeline.exact import exact


@dataclass(frozen=True)
class ViT:
    """The size at which a vision encoder sees conditions, and the pixels that make its token."""

    size: Size
    patch: tuple[int, int, int]

    def tokens(self, frames: int) -> int:
        # A clip shorter than the patch is still one step in time.
        frames = max(frames, self.patch[0])
        return TokenBudget(1, self.patch, causal=False).count(frames, *self.size)

    def plan(self, plan: ClipPlan, spec: ClipSpec) -> ClipPlan:
        """Return the frames, crop and flip of `plan`, fitted to this size in the spec's way."""
        crop, content = plan.geometry.crop, Box(0, 0, *self.size)
        if spec.crop == "pad":
            content = content.covering(crop.size)
        elif spec.crop != "stretch":
            crop = crop.covering(self.size)
        geometry = replace(plan.geometry, crop=crop, size=self.size, content=content)
        return replace(plan, geometry=geometry, audio=None, motion_indices=(), reference_indices=())


class RowMedia:
    """Loads the cells of one sample. The first video leads those that are aligned with it."""

    def __init__(self, opened: OpenedRecord, task: Task, start: Start) -> None:
        self._opened, self._task, self._start = opened, task, start
        self._leader: ClipPlan | None = None

    def read(
        self, cell: Cell, source: Source, randomness: Randomness, *, main: bool, vit: ViT | None
    ) -> dict[str, Any]:
        """Return the fields of an `Element`."""
        own, plan, kind = self._plan(cell, source, randomness, main=main)
        arrays, *for_vit = own.read([plan, vit.plan(plan, own.spec)] if vit else [plan])
        shape = len(arrays.video), *plan.geometry.size
        fields: dict[str, Any] = {"kind": kind, "clip": as_tensors(arrays), "shape": shape}
        if vit:
            fields |= {"vit_video": as_tensor(for_vit[0].video), "vit_tokens": vit.tokens(shape[0])}
        return fields

    def expect(self, cell: Cell, source: Source, randomness: Randomness, *, main: bool) -> None:
        """Request the remote bytes that `read` will need."""
        own, plan, _ = self._plan(cell, source, randomness, main=main)
        own.expect([plan])

    def _plan(
        self, cell: Cell, source: Source, randomness: Randomness, *, main: bool
    ) -> tuple[OpenedRecord, ClipPlan, Kind]:
        """Plan a cell's clip. Only the `main` one has the record's sidecar, tracks and segment."""
        record, spec, start = self._opened.record, self._opened.spec, self._start
        task = self._task
        if not main:
            record = Record(source, id=record.id, crop=record.crop if task.aligned else None)
            spec = replace(spec, tracks={}, references=None)
        if task.spread_fps:  # the last frame is the video's own last, so no sound follows it
            spec = replace(spec, silent_last_frame=True)
        is_still = self._opened.files.video(record.video).is_still
        if is_still or cell.kind == "image":
            record, spec, start = replace(record, start=None, end=None), _for_still(spec), "first"
        elif task.aligned and self._leader:
            spec, start = _following(spec, self._leader), self._leader.start
        elif task.spread_fps:
            spec, start = (
                _spread(self._opened.beside(record, spec), exact(task.spread_fps)),
                "first",
            )
        own = self._opened.beside(record, spec)
        plan, kind = own.plan(start, randomness), "image" if is_still else cell.kind
        if kind == "video":
            self._leader = self._leader or plan
        return own, plan, kind


def _for_still(spec: ClipSpec) -> ClipSpec:
    picture = ("size", "portrait_size", "crop", "upscale", "flip")
    return ClipSpec(num_frames=1, sample_rate=None, **{key: getattr(spec, key) for key in picture})


def _at_rate(spec: ClipSpec, fps: Fraction, **changes: Any) -> ClipSpec:
    return replace(spec, fps=fps, stride=1, max_fps=None, fps_tolerance=None, **changes)


def _following(spec: ClipSpec, leader: ClipPlan) -> ClipSpec:
    """Return the spec that gives another video the ticks of `leader`, whatever its own rate."""
    return _at_rate(
        spec,
        leader.fps,
        num_frames=len(leader.frame_indices),
        min_frames=leader.real_frames,
        short_clip="hold",
        trim_head=0,
        trim_tail=0,
    )


def _spread(opened: OpenedRecord, fps: Fraction) -> ClipSpec:
    """Return the spec whose ticks run from the first frame to the last, at about `fps`."""
    spec, length = opened.spec, clip_length(opened.spec)
    segment = opened.segment.trimmed(exact(spec.trim_head), exact(spec.trim_tail))
    count = min(round((segment.end - segment.start) * fps), segment.stop - segment.first)
    count = length.rule.floor(min(count, spec.num_frames or count))
    count = max(count, length.rule.ceil(spec.min_frames))
    span = segment.frames.time(segment.stop - 1) - segment.start
    rate = (count - 1) / span if span and count > 1 else count / (segment.end - segment.start)
    return _at_rate(spec, rate, num_frames=count, short_clip="error")
