"""A crop that differs from frame to frame.

FFmpeg crops and scales the one box that holds every frame's window: the canvas. Each window is
then cut from that, at a fraction of a pixel, so that it glides instead of stepping.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avsync.arrays import Flags, Floats
from avsync.caching import cached_property
from avsync.fields import Size
from avsync.framing.geometry import Box, Geometry
from avsync.framing.warping import warp

PerFrame: TypeAlias = tuple[tuple[float, ...], ...]  # tuples, so that plans compare and hash

_MARGIN = 2  # pixels around the windows, for the filters
_WORTH_SHRINKING = 1.4  # source pixels to a clip pixel, up to which the warp alone does not alias


def _as_tuples(array: Floats) -> PerFrame:
    return tuple(map(tuple, array.reshape(len(array), -1).tolist()))


class Marks(NamedTuple):
    """The clip's `follow_transforms`, `follow_found`, `follow_inside` and `face_points`."""

    transforms: NDArray[np.float32]
    found: Flags
    inside: Flags
    points: NDArray[np.float32] | None


@dataclass(frozen=True)
class FollowedGeometry(Geometry, ABC):
    """The crop of a clip whose spec has `follow`."""

    @abstractmethod
    def marks(self) -> Marks: ...


@dataclass(frozen=True)
class CentredGeometry(FollowedGeometry):
    """The centre crop of `frames` frames, for a record that has nothing to follow."""

    frames: int = 0

    def marks(self) -> Marks:
        transforms, found = self.to_source(self.frames), np.zeros(self.frames, bool)
        return Marks(transforms.astype(np.float32), found, ~found, None)


@dataclass(frozen=True)
class MovingGeometry(FollowedGeometry):
    """A window for each frame. `crop` is the part that they may show; beyond it they are black.

    Attributes:
        transforms: For each frame, a 2x3 matrix by rows from (x, y, 1) in the clip's pixels to
            the source's displayed ones.
        found: Whether the target was seen in each frame.
        points: A curated face's key points in each frame, in the source's pixels.
        motion, reference: The windows of the clip's motion frames and its reference window.
    """

    transforms: PerFrame = ()
    found: tuple[bool, ...] = ()
    points: PerFrame | None = field(default=None, repr=False)
    motion: MovingGeometry | None = field(default=None, repr=False)
    reference: MovingGeometry | None = field(default=None, repr=False)

    @classmethod
    def of(cls, fixed: Geometry, matrices: Floats, found: Flags) -> MovingGeometry:
        return cls(**vars(fixed), transforms=_as_tuples(matrices), found=tuple(found.tolist()))

    def with_points(self, points: Floats) -> MovingGeometry:
        return replace(self, points=_as_tuples(points))

    def __repr__(self) -> str:
        return (
            f"MovingGeometry({len(self.transforms)} windows of {self.source_size} to {self.size})"
        )

    @cached_property
    def matrices(self) -> Floats:
        """[T, 2, 3]."""
        return np.array(self.transforms).reshape(-1, 2, 3)

    @cached_property
    def _corners(self) -> Floats:
        """[T, 2, 4]: the x and the y of each window's corners in the source."""
        height, width = self.size
        corners = [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        return np.asarray(self.matrices @ corners)

    @cached_property
    def inside(self) -> Flags:
        """Whether each window lies wholly in the picture."""
        top, left, height, width = self.crop
        x, y = self._corners.swapaxes(0, 1)
        within = (np.abs(x - left - width / 2) <= width / 2 + 1e-6).all(1)
        return np.asarray(within & (np.abs(y - top - height / 2) <= height / 2 + 1e-6).all(1))

    def to_source(self, frames: int) -> NDArray[np.float64]:
        return self.matrices[:frames].astype(np.float64)

    def marks(self) -> Marks:
        points = None
        if self.points:
            points = self.map_points(np.reshape(self.points, (len(self.points), -1, 2)))
        transforms, found = self.matrices.astype(np.float32), np.array(self.found)
        return Marks(transforms, found, self.inside.copy(), points)

    def for_picture(self, size: Size, whole: Box, frames: int) -> MovingGeometry:
        """Return the first windows on another picture, whose box `whole` shows the source."""
        zoom = np.array([[whole.width / self.source_size[1]], [whole.height / self.source_size[0]]])
        matrices = self.matrices[:frames] * zoom
        matrices[:, :, 2] += whole.left, whole.top
        crop = self.crop.rescaled(self.source_size, whole)
        fixed = Geometry(size, crop, self.size, self.content, self.flipped)
        return self.of(fixed, matrices, np.array(self.found[:frames]))

    def map_points(self, points: ArrayLike) -> NDArray[np.float32]:
        """Move points into the clip's pixels. Their first axis is the clip's frames."""
        moved = np.array(points, np.float64)
        flat = moved[..., :2].reshape(len(self.matrices), -1, 2) - self.matrices[:, None, :, 2]
        inverse = np.linalg.inv(self.matrices[:, :, :2])
        moved[..., :2] = (flat @ inverse.swapaxes(1, 2)).reshape(*moved.shape[:-1], 2)
        return moved.astype(np.float32)

    def map_boxes(self, boxes: ArrayLike) -> NDArray[np.float32]:
        """Move boxes into the clip's pixels. A turned box becomes the upright box around it."""
        moved = np.array(boxes, np.float32)
        corners = self.map_points(moved[..., [[0, 1], [2, 1], [0, 3], [2, 3]]])
        moved[..., :2], moved[..., 2:4] = corners.min(-2), corners.max(-2)
        return moved

    @cached_property
    def canvas(self) -> Geometry:
        """The box around all windows, shrunk as far as the smallest allows and never enlarged."""
        top, left, height, width = self.crop
        x, y = self._corners.swapaxes(0, 1)

        def extent(places: Floats, first: int, length: int) -> tuple[int, int]:
            low = min(max(math.floor(places.min() / 2) * 2 - _MARGIN, first), first + length - 1)
            return low, max(1, min(math.ceil(places.max() / 2) * 2 + _MARGIN, first + length) - low)

        (top, height), (left, width) = extent(y, top, height), extent(x, left, width)
        shrink = float(np.sqrt(np.abs(np.linalg.det(self.matrices[:, :, :2]))).min())
        shrink = shrink if shrink > _WORTH_SHRINKING else 1
        size = max(1, round(height / shrink)), max(1, round(width / shrink))
        return Geometry(self.source_size, Box(top, left, height, width), size, Box(0, 0, *size))

    def cut(self, frame: int, canvas: NDArray[Any], out: NDArray[Any]) -> None:
        """Fill `out` with a frame's window from its `canvas`. Both are [channels, H, W]."""
        warp(canvas, self._canvas_matrices[frame], out, is_inside=bool(self.inside[frame]))

    @cached_property
    def _canvas_matrices(self) -> Floats:
        """[T, 2, 3], from the clip's pixels to the canvas's."""
        crop, size = self.canvas.crop, self.canvas.size
        matrices = self.matrices - [[0, 0, crop.left], [0, 0, crop.top]]
        return np.asarray(matrices * [[size[1] / crop.width], [size[0] / crop.height]])
