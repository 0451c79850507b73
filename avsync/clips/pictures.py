"""Make room for the pictures and tracks of planned clips, and list the frames to decode."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from avsync.clips import tracks
from avsync.clips.plan import ClipPlan
from avsync.limits import check_clip_bytes
from avsync.media.array import ArrayFile
from avsync.media.geometry import Geometry
from avsync.media.picture import Pixels
from avsync.media.video import FrameRequest, Video
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack

# Gives the memory for a named part of one clip, such as its place in a batch.
Allocate: TypeAlias = Callable[[str, tuple[int, ...]], Pixels]


def allocate_private(part: str, shape: tuple[int, ...]) -> Pixels:
    return np.empty(shape, np.uint8)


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

    def add(self, plan: ClipPlan, allocate: Allocate) -> dict[str, Any]:
        """The picture and track fields of the clip, by name."""
        check_clip_bytes(self._bytes(plan))
        count = len(plan.frame_indices)
        real = np.arange(count) < plan.real_frames
        arrays: dict[str, Any] = {"frames_valid": real, "tracks": {}, "tracks_valid": {}}
        for part, indices in (
            ("video", plan.frame_indices),
            ("motion", plan.motion_indices),
            ("reference_window", plan.reference_indices),
        ):
            if indices:
                arrays[part] = allocate(part, (len(indices), 3, *plan.geometry.size))
                self._request(self._video, indices, plan.geometry, arrays[part])
        if plan.motion_indices:
            arrays["motion_valid"] = np.array(plan.motion_indices) >= 0

        for name, kind in self._spec.tracks.items():
            source, single = self._sources.get(name), isinstance(kind, ImageTrack)
            valid = np.ones((), bool) if single else real.copy()
            if source is None:
                dtype = np.float32 if isinstance(kind, ArrayTrack) else np.uint8
                array = np.full(tracks.filled_shape(kind, count, plan.geometry), kind.fill, dtype)
                valid = np.zeros_like(valid)
            elif isinstance(source, ArrayFile):
                assert isinstance(kind, ArrayTrack)
                array = tracks.read_rows(source, kind, plan.tracks[name])
            else:
                own = plan.tracks[name]
                picture = tracks.channel_count(kind), *own.geometry.size
                array = allocate(f"tracks.{name}", picture if single else (count, *picture))
                self._request(source, own.indices, own.geometry, array[None] if single else array)
            arrays["tracks"][name], arrays["tracks_valid"][name] = array, valid
        return arrays

    def _request(
        self, video: Video, indices: Sequence[int], geometry: Geometry, out: Pixels
    ) -> None:
        request = FrameRequest(np.array(indices, np.int64), geometry, out)
        out[request.indices < 0] = 0
        self.by_video.setdefault(video, []).append(request)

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
                total += math.prod(tracks.filled_shape(kind, frames, plan.geometry))
        return total
