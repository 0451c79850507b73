"""Which part of the displayed picture goes where in the clip's frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avsync.fields import Size
from avsync.record import CropBox
from avsync.spec.clip import Crop

_SAME_SHAPE = 0.02  # aspect ratios this close differ only by rounding to even sizes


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
        """The same share of `new` that this box is of a picture of size `old`."""

        def along(start: int, length: int, before: int, after: int) -> tuple[int, int]:
            first = min(round(start * after / before), after - 1)
            return first, max(1, round((start + length) * after / before) - first)

        top, height = along(self.top, self.height, old[0], new.height)
        left, width = along(self.left, self.width, old[1], new.width)
        return Box(new.top + top, new.left + left, height, width)

    def covering(self, shape: Size, position: tuple[float, float] | None = None) -> Box:
        """The largest part with the proportions of `shape`: central, or at `position` (0-1)."""
        height = max(1, min(self.height, round(self.width * shape[0] / shape[1])))
        width = max(1, min(self.width, round(self.height * shape[1] / shape[0])))
        top, left = (
            spare // 2 if position is None else int(position[axis] * (spare + 1))
            for axis, spare in enumerate((self.height - height, self.width - width))
        )
        return Box(self.top + top, self.left + left, height, width)


def same_shape(one: Size, other: Size) -> bool:
    return abs(one[1] * other[0] / (one[0] * other[1]) - 1) <= _SAME_SHAPE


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
        """Like `map_points` for (x0, y0, x1, y1, ...), keeping x0 on the left."""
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
