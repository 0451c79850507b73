"""Allocate the pictures and tracks of planned clips, and list the frames to decode."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Flags, Ints, Pixels
from avsync.clips import tracks
from avsync.clips.plan import ClipPlan
from avsync.framing.geometry import Geometry
from avsync.framing.moving import FollowedGeometry, MovingGeometry
from avsync.limits import check_clip_bytes
from avsync.media.array import ArrayFile
from avsync.media.video.reader import FrameRequest, Video
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack
from avsync.storage import buffers

# Gives the memory for a named part of one clip, such as its place in a batch.
Allocate: TypeAlias = Callable[[str, tuple[int, ...]], Pixels]

_FOLLOW_FIELDS = ("follow_transforms", "follow_found", "follow_inside", "face_points")


def allocate_private(part: str, shape: tuple[int, ...]) -> Pixels:
    return buffers.empty(shape)


class PictureRequests:
    """Collects what several clips need from each video, so that it is decoded once.

    Attributes:
        by_video: Reading these fills the arrays that `add` gave.
    """

    def __init__(
        self, spec: ClipSpec, video: Video, sources: Mapping[str, Video | ArrayFile]
    ) -> None:
        self._spec, self._video, self._sources = spec, video, sources
        self.by_video: dict[Video, list[FrameRequest]] = {}
        self._canvases: list[tuple[MovingGeometry, Ints, Pixels, Pixels]] = []

    def add(self, plan: ClipPlan, allocate: Allocate) -> dict[str, Any]:
        """The picture and track fields of the clip, by name."""
        check_clip_bytes(self._bytes(plan))
        count, geometry = len(plan.frame_indices), plan.geometry
        moving = geometry if isinstance(geometry, MovingGeometry) else None
        arrays: dict[str, Any] = {}
        if isinstance(geometry, FollowedGeometry):
            arrays |= zip(_FOLLOW_FIELDS, geometry.marks(), strict=True)
        for part, indices, own in (
            ("video", plan.frame_indices, geometry),
            ("motion", plan.motion_indices, moving and moving.motion),
            ("reference_window", plan.reference_indices, moving and moving.reference),
        ):
            if indices:
                arrays[part] = allocate(part, (len(indices), 3, *geometry.size))
                self._request(self._video, indices, own or geometry, arrays[part])
        arrays["frames_valid"] = _valid(count, plan.real_frames, plan.filled_frames)
        if plan.motion_indices:
            arrays["motion_valid"] = np.array(plan.motion_indices) >= 0
        if length := len(plan.reference_indices):
            arrays["reference_window_valid"] = _valid(length, length, plan.filled_reference_frames)
        loaded = {name: self._track(name, plan, allocate) for name in self._spec.tracks}
        arrays["tracks"] = {name: array for name, (array, _) in loaded.items()}
        arrays["tracks_valid"] = {name: valid for name, (_, valid) in loaded.items()}
        return arrays

    def cut_windows(self) -> None:
        """Once the videos are read, cut each following window from its canvas."""
        for geometry, indices, canvases, out in self._canvases:
            for frame in np.flatnonzero(indices >= 0).tolist():
                geometry.cut(frame, canvases[frame], out[frame])

    def _track(self, name: str, plan: ClipPlan, allocate: Allocate) -> tuple[NDArray[Any], Flags]:
        kind, source, count = (
            self._spec.tracks[name],
            self._sources.get(name),
            len(plan.frame_indices),
        )
        single = isinstance(kind, ImageTrack)
        if source is None:
            shape = tracks.filled_shape(kind, count, plan.fps, plan.geometry)
            if not isinstance(kind, ArrayTrack):
                return np.full(shape, kind.fill, np.uint8), np.zeros(
                    shape[: 0 if single else 1], bool
                )
            axes = 1 if kind.context is None else 2
            return np.full(shape, kind.fill, np.float32), np.zeros(shape[:axes], bool)
        own = plan.tracks[name]
        valid = np.ones((), bool) if single else _valid(count, plan.real_frames, own.filled)
        if isinstance(source, ArrayFile):
            assert isinstance(kind, ArrayTrack)
            if own.window is None:
                return tracks.read_rows(source, kind, own), valid
            windows, real = tracks.read_row_windows(source, own)
            return windows, real & valid[:, None]
        picture = tracks.channel_count(kind), *own.geometry.size
        array = allocate(f"tracks.{name}", picture if single else (count, *picture))
        self._request(source, own.indices, own.geometry, array[None] if single else array)
        return array, valid

    def _request(
        self, video: Video, wanted: Sequence[int], geometry: Geometry, out: Pixels
    ) -> None:
        indices = np.array(wanted, np.int64)
        out[indices < 0] = 0
        if isinstance(geometry, MovingGeometry):
            shape = *out.shape[:2], *geometry.canvas.size
            check_clip_bytes(math.prod(shape))
            canvases = buffers.empty(shape)
            self._canvases.append((geometry, indices, canvases, out))
            geometry, out = geometry.canvas, canvases
        if out.size:  # sound alone has frames of no size
            self.by_video.setdefault(video, []).append(FrameRequest(indices, geometry, out))

    def _bytes(self, plan: ClipPlan) -> int:
        frames = len(plan.frame_indices)
        main = frames + len(plan.motion_indices) + len(plan.reference_indices)
        total = main * 3 * math.prod(plan.geometry.size)
        for name, kind in self._spec.tracks.items():
            if isinstance(kind, ArrayTrack):
                continue
            if own := plan.tracks.get(name):
                pixels = len(own.indices) * math.prod(own.geometry.size)
                total += pixels * tracks.channel_count(kind)
            else:
                total += math.prod(tracks.filled_shape(kind, frames, plan.fps, plan.geometry))
        return total


def _valid(count: int, real: int, filled: Sequence[int]) -> Flags:
    valid = np.arange(count) < real
    valid[list(filled)] = False
    return valid
