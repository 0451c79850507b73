"""Which part of the displayed picture goes where in the clip's frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avsync.arrays import Floats
from avsync.fields import Size
from avsync.record import CropBox
from avsync.spec.clip import Crop

_SAME_SHAPE = 0.02  # aspect ratios this close differ only by rounding to even sizes
_LARGEST_BLOCK = 64  # pixels
_MOST_ROUNDING = 0.12  # 512x320 for 16:9 is just under it, and 3:2 for 4:3 just over


class Box(NamedTuple):
    """A rectangle in pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def size(self) -> Size:
        return self.height, self.width

    def rescaled(self, old: Size, new: Box) -> Box:
        """Return the same share of `new` that this box is of a picture of size `old`."""

        def along(start: int, length: int, before: int, after: int) -> tuple[int, int]:
            first = min(round(start * after / before), after - 1)
            return first, max(1, round((start + length) * after / before) - first)

        top, height = along(self.top, self.height, old[0], new.height)
        left, width = along(self.left, self.width, old[1], new.width)
        return Box(new.top + top, new.left + left, height, width)

    def within(self, other: Box) -> Box:
        """Return the part of this box that lies in `other`. It keeps at least one pixel."""

        def along(start: int, length: int, low: int, room: int) -> tuple[int, int]:
            first = min(max(start, low), low + room - 1)
            return first, max(1, min(start + length, low + room) - first)

        top, height = along(self.top, self.height, other.top, other.height)
        left, width = along(self.left, self.width, other.left, other.width)
        return Box(top, left, height, width)

    def covering(self, shape: Size, position: tuple[float, float] | None = None) -> Box:
        """Return the largest part shaped like `shape`: central, or at `position` (0-1)."""
        height = max(1, min(self.height, round(self.width * shape[0] / shape[1])))
        width = max(1, min(self.width, round(self.height * shape[1] / shape[0])))
        top, left = (
            spare // 2 if position is None else int(position[axis] * (spare + 1))
            for axis, spare in enumerate((self.height - height, self.width - width))
        )
        return Box(self.top + top, self.left + left, height, width)


def _stretch(one: Size, other: Size) -> float:
    """Return the share by which one picture is stretched if it is given the other's shape."""
    return abs(one[1] * other[0] / (one[0] * other[1]) - 1)


def same_shape(one: Size, other: Size) -> bool:
    return _stretch(one, other) <= _SAME_SHAPE


def is_resized_copy(copy: Size, original: Size) -> bool:
    """Return whether the shapes differ only as far as rounding to a tool's block size explains.

    imageio rounds sizes to multiples of 16, and ControlNet's annotators to multiples of 64.
    """
    block = math.gcd(*copy, _LARGEST_BLOCK)
    rounding = min(block / min(copy), _MOST_ROUNDING)
    return _stretch(copy, original) <= max(_SAME_SHAPE, rounding)


def compose(second: Floats, first: Floats) -> Floats:
    """Return the 2x3 matrices [T, 2, 3] that apply `first` and then `second`."""
    matrices = second[:, :, :2] @ first
    matrices[:, :, 2] += second[:, :, 2]
    return matrices


def swap_pairs(
    points: NDArray[np.float32], pairs: Sequence[tuple[int, int]]
) -> NDArray[np.float32]:
    """Return points or boxes [..., N, D] in which the two of each pair have changed places."""
    if not pairs:
        return points
    order, (left, right) = np.arange(points.shape[-2]), np.transpose(pairs)
    order[left], order[right] = right, left
    return np.take(points, order, -2)


@dataclass(frozen=True)
class Geometry:
    """`crop` of the displayed picture is flipped or not, then scaled into `content`.

    Sizes are (height, width). Outside `content`, a frame is black padding.
    """

    source_size: Size
    crop: Box
    size: Size
    content: Box
    flipped: bool = False

    def to_source(self, frames: int) -> NDArray[np.float64]:
        """Return a matrix for each frame, [frames, 2, 3], from (x, y, 1) in the clip to the source.

        The source is the displayed picture of the file that is read, even if that is a pack.
        """
        crop, content = self.crop, self.content
        across, down = crop.width / content.width, crop.height / content.height
        left = crop.left + crop.width if self.flipped else crop.left
        across = -across if self.flipped else across
        matrix = [
            [across, 0, left - across * content.left],
            [0, down, crop.top - down * content.top],
        ]
        return np.tile(np.array(matrix, np.float64), (frames, 1, 1))

    def map_points(self, points: ArrayLike) -> NDArray[np.float32]:
        """Move (x, y, ...) from the source's displayed pixels to the clip's.

        The picture's top left corner is (0, 0). Columns after the first two are kept.
        """
        moved: NDArray[Any] = np.array(points, np.float64)
        x = (moved[..., 0] - self.crop.left) / self.crop.width
        y = (moved[..., 1] - self.crop.top) / self.crop.height
        moved[..., 0] = self.content.left + (1 - x if self.flipped else x) * self.content.width
        moved[..., 1] = self.content.top + y * self.content.height
        return moved.astype(np.float32)

    def map_boxes(self, boxes: ArrayLike) -> NDArray[np.float32]:
        """Move boxes (x0, y0, x1, y1, ...) like points, keeping x0 on the left."""
        moved = np.array(boxes, np.float32)
        moved[..., :2] = self.map_points(moved[..., :2])
        moved[..., 2:4] = self.map_points(moved[..., 2:4])
        if self.flipped:
            moved[..., [0, 2]] = moved[..., [2, 0]]
        return moved


def plan_geometry(
    source_size: Size,
    size: int | Size | None,
    mode: Crop = "center",
    *,
    box: CropBox | None = None,
    position: tuple[float, float] | None = None,
    flipped: bool = False,
    upscale: bool = True,
) -> Geometry:
    """Fit the record's `box`, or else the whole picture, to `size`."""
    crop = Box(0, 0, *source_size)
    if box:
        fine = 1 << 24
        left, top, right, bottom = (round(edge * fine) for edge in box)
        crop = Box(top, left, bottom - top, right - left).rescaled((fine, fine), crop)

    if size is None:
        size = crop.size
    elif isinstance(size, int):
        short = min(crop.size)
        side = size if upscale else min(size, short)
        size = crop.height * side // short, crop.width * side // short
    elif mode == "pad":
        return Geometry(source_size, crop, size, Box(0, 0, *size).covering(crop.size), flipped)
    elif mode != "stretch":
        crop = crop.covering(size, position)
    return Geometry(source_size, crop, size, Box(0, 0, *size), flipped)
