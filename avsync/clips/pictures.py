"""Allocate the pictures and tracks of planned clips, and list the frames to decode."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Flags, Ints, Pixels
from avsync.clips.plan import ClipPlan
from avsync.clips.tracks.kinds import channel_count, filled_shape, sample_type
from avsync.clips.tracks.rows import read_row_windows, read_rows
from avsync.framing.geometry import Geometry
from avsync.framing.moving import MovingGeometry
from avsync.limits import check_clip_bytes
from avsync.media.array import ArrayFile
from avsync.media.video.reader import FrameRequest, Video
from avsync.spec import ArrayTrack, AudioTrack, ClipSpec, DepthTrack, ImageTrack
from avsync.spec.parts import PictureTrack
from avsync.storage import buffers

# Gives the memory for a named part of one clip, such as its place in a batch.
Allocate: TypeAlias = Callable[[str, tuple[int, ...]], Pixels]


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
        self._video, self._sources = video, sources
        self._kinds = {
            n: kind for n, kind in spec.tracks.items() if not isinstance(kind, AudioTrack)
        }
        self.by_video: dict[Video, list[FrameRequest]] = {}
        self._canvases: list[tuple[MovingGeometry, Ints, NDArray[Any], NDArray[Any]]] = []

    def add(self, plan: ClipPlan, allocate: Allocate) -> dict[str, Any]:
        """Return the clip's picture and track fields by name. Their pixels are not yet read."""
        check_clip_bytes(self._bytes(plan))
        count, geometry = len(plan.frame_indices), plan.geometry
        moving = geometry if isinstance(geometry, MovingGeometry) else None
        arrays: dict[str, Any] = {}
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
        loaded = {
            name: self._track(name, kind, plan, allocate) for name, kind in self._kinds.items()
        }
        arrays["tracks"] = {name: array for name, (array, _) in loaded.items()}
        arrays["tracks_valid"] = {name: valid for name, (_, valid) in loaded.items()}
        return arrays

    def cut_windows(self) -> None:
        """Once the videos are read, cut each following window from its canvas."""
        for geometry, indices, canvases, out in self._canvases:
            for frame in np.flatnonzero(indices >= 0).tolist():
                geometry.cut(frame, canvases[frame], out[frame])

    def _track(
        self, name: str, kind: PictureTrack | ArrayTrack, plan: ClipPlan, allocate: Allocate
    ) -> tuple[NDArray[Any], Flags]:
        source, count = self._sources.get(name), len(plan.frame_indices)
        single = isinstance(kind, ImageTrack)
        if source is None:
            shape = filled_shape(kind, count, plan.fps, plan.geometry.size)
            has_windows = isinstance(kind, ArrayTrack) and kind.context is not None
            axes = 0 if single else 1 + has_windows
            return np.full(shape, kind.fill, sample_type(kind)), np.zeros(shape[:axes], bool)
        own = plan.tracks[name]
        valid = np.ones((), bool) if single else _valid(count, plan.real_frames, own.filled)
        if isinstance(source, ArrayFile):
            assert isinstance(kind, ArrayTrack)
            if own.window is None:
                return read_rows(source, kind, own), valid
            windows, real = read_row_windows(source, own)
            return windows, real & valid[:, None]
        shape = *(() if single else (count,)), channel_count(kind), *own.geometry.size
        is_depth = isinstance(kind, DepthTrack)
        array = np.empty(shape, np.float32) if is_depth else allocate(f"tracks.{name}", shape)
        self._request(source, own.indices, own.geometry, array[None] if single else array)
        return array, valid

    def _request(
        self, video: Video, wanted: Sequence[int], geometry: Geometry, out: NDArray[Any]
    ) -> None:
        indices = np.array(wanted, np.int64)
        out[indices < 0] = 0
        if isinstance(geometry, MovingGeometry):
            shape = *out.shape[:2], *geometry.canvas.size
            check_clip_bytes(size := math.prod(shape) * out.itemsize)
            canvases = buffers.empty((size,)).view(out.dtype).reshape(shape)
            self._canvases.append((geometry, indices, canvases, out))
            geometry, out = geometry.canvas, canvases
        if out.size:  # sound alone has frames of no size
            self.by_video.setdefault(video, []).append(FrameRequest(indices, geometry, out))

    def _bytes(self, plan: ClipPlan) -> int:
        frames = len(plan.frame_indices)
        main = frames + len(plan.motion_indices) + len(plan.reference_indices)
        total = main * 3 * math.prod(plan.geometry.size)
        for name, kind in self._kinds.items():
            if isinstance(kind, ArrayTrack):
                continue
            if own := plan.tracks.get(name):
                shape = len(own.indices), channel_count(kind), *own.geometry.size
                samples = math.prod(shape)
            else:
                samples = math.prod(filled_shape(kind, frames, plan.fps, plan.geometry.size))
            total += samples * np.dtype(sample_type(kind)).itemsize
        return total


def _valid(count: int, real: int, filled: Sequence[int]) -> Flags:
    valid = np.arange(count) < real
    valid[list(filled)] = False
    return valid
