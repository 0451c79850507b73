"""Collect the frames that clips need, decode each video once, and check what came."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from avsync.errors import SyncError
from avsync.media.geometry import Geometry
from avsync.media.picture import Pixels
from avsync.media.video import FrameRequest, Video
from avsync.timeline.exact import Ints, decimal

# Gives the memory for one part of the nth clip of a read, such as its place in a batch.
Allocate: TypeAlias = Callable[[int, str, tuple[int, ...]], Pixels]


def allocate_private(clip: int, part: str, shape: tuple[int, ...]) -> Pixels:
    return np.empty(shape, np.uint8)


class FrameOrders:
    def __init__(self) -> None:
        self._requests: dict[Video, list[FrameRequest]] = {}

    def order(
        self, video: Video, indices: Sequence[int], geometry: Geometry, out: Pixels
    ) -> Pixels:
        """Return `out`, which `fulfil` will fill. Slots whose index is -1 are black."""
        request = FrameRequest(np.array(indices, np.int64), geometry, out)
        out[request.indices < 0] = 0
        self._requests.setdefault(video, []).append(request)
        return out

    def fulfil(self) -> None:
        for video, requests in self._requests.items():
            for request, stamps in zip(requests, video.read(requests), strict=True):
                _validate(video, request.indices, stamps)


def _validate(video: Video, indices: Ints, decoded: Ints) -> None:
    """The stamps that came out of the demuxer have to be those that the plan was made from."""
    times = video.times
    wrong = (indices >= 0) & (decoded != times.stamps[indices])
    if wrong.any():
        index, stamp = int(indices[wrong][0]), int(decoded[wrong][0])
        raise SyncError(
            f"frame {index} was planned at {decimal(times.time(index))} s but decoded at "
            f"{decimal(stamp * times.time_base)} s. Remux the file, which rebuilds its index.",
            video.name,
        )
