"""A crop that differs from frame to frame.

FFmpeg crops and scales the one box that holds every frame's window: the canvas. Each window is
then cut from that, at a fraction of a pixel, so that it glides instead of stepping.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from avsync.fields import Size
from avsync.media.geometry import Box, Geometry
from avsync.timeline.exact import Flags

Floats: TypeAlias = NDArray[np.floating[Any]]
PerFrame: TypeAlias = tuple[tuple[float, ...], ...]  # tuples, so that plans compare and hash

_MARGIN = 2  # pixels around the windows, for the filters


def _as_tuples(array: Floats) -> PerFrame:
    return tuple(map(tuple, array.reshape(len(array), -1).tolist()))


@dataclass(frozen=True)
class MovingGeometry(Geometry):
    """`crop` is the part of the picture that windows may show. Beyond it they are black.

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
    def of(
        cls, still: Geometry, matrices: Floats, found: Flags, points: Floats | None
    ) -> MovingGeometry:
        rows = None if points is None else _as_tuples(points)
        return cls(
            **vars(still), transforms=_as_tuples(matrices), found=tuple(found.tolist()), points=rows
        )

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

    @property
    def inside(self) -> Flags:
        """Whether each window lies wholly in the picture."""
        top, left, height, width = self.crop
        x, y = self._corners.swapaxes(0, 1)
        within = (np.abs(x - left - width / 2) <= width / 2 + 1e-6).all(1)
        return np.asarray(within & (np.abs(y - top - height / 2) <= height / 2 + 1e-6).all(1))

    def for_picture(self, size: Size, whole: Box, frames: int) -> MovingGeometry:
        """The first `frames` windows, on another picture whose box `whole` shows the source."""
        zoom = np.array([[whole.width / self.source_size[1]], [whole.height / self.source_size[0]]])
        matrices = self.matrices[:frames] * zoom
        matrices[:, :, 2] += whole.left, whole.top
        crop = self.crop.rescaled(self.source_size, whole)
        still = Geometry(size, crop, self.size, self.content, self.flipped)
        return self.of(still, matrices, np.array(self.found[:frames]), None)

    def map_points(self, points: ArrayLike) -> NDArray[np.float32]:
        """As for any geometry, but the first axis is the clip's frames."""
        moved = np.array(points, np.float64)
        flat = moved[..., :2].reshape(len(self.matrices), -1, 2) - self.matrices[:, None, :, 2]
        inverse = np.linalg.inv(self.matrices[:, :, :2])
        moved[..., :2] = (flat @ inverse.swapaxes(1, 2)).reshape(*moved.shape[:-1], 2)
        return moved.astype(np.float32)

    def map_boxes(self, boxes: ArrayLike) -> NDArray[np.float32]:
        """A box that is turned becomes the upright box around it."""
        moved = np.array(boxes, np.float32)
        corners = self.map_points(moved[..., [[0, 1], [2, 1], [0, 3], [2, 3]]])
        moved[..., :2], moved[..., 2:4] = corners.min(-2), corners.max(-2)
        return moved

    @cached_property
    def canvas(self) -> Geometry:
        """It is shrunk as far as the smallest window allows, and never enlarged."""
        top, left, height, width = self.crop
        x, y = self._corners.swapaxes(0, 1)

        def extent(places: Floats, first: int, length: int) -> tuple[int, int]:
            low = min(max(math.floor(places.min() / 2) * 2 - _MARGIN, first), first + length - 1)
            return low, max(1, min(math.ceil(places.max() / 2) * 2 + _MARGIN, first + length) - low)

        (top, height), (left, width) = extent(y, top, height), extent(x, left, width)
        shrink = max(1.0, float(np.sqrt(np.abs(np.linalg.det(self.matrices[:, :, :2]))).min()))
        size = max(1, round(height / shrink)), max(1, round(width / shrink))
        return Geometry(self.source_size, Box(top, left, height, width), size, Box(0, 0, *size))

    def cut(self, frame: int, canvas: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        """Fill `out` with a frame's window from its `canvas`. Both are [channels, H, W]."""
        crop, (height, width) = self.canvas.crop, self.size
        matrix = self.matrices[frame] - [[0, 0, crop.left], [0, 0, crop.top]]
        matrix *= [[canvas.shape[2] / crop.width], [canvas.shape[1] / crop.height]]
        (across, shear, left), (turn, down, top) = matrix.tolist()
        x0, x1 = sorted((left, left + across * width))
        box = x0, top, x1, top + down * height
        upright = not shear and not turn and min(box) >= 0
        upright = upright and box[2] <= canvas.shape[2] and box[3] <= canvas.shape[1]
        how = Image.Resampling.NEAREST if len(canvas) == 1 else Image.Resampling.BILINEAR
        for plane, target in zip(canvas, out, strict=True):
            picture = Image.fromarray(plane)
            if upright:  # a resize is several times as fast as a general warp
                window = np.asarray(picture.resize((width, height), how, box))
                target[:] = window[:, ::-1] if across < 0 else window
            else:
                affine = Image.Transform.AFFINE, matrix.ravel().tolist()
                target[:] = picture.transform((width, height), *affine, how)
