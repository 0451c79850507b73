"""A frame as the tracker sees it: now and then the whole picture, and else only its faces."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol, TypeAlias

import numpy as np

from avsync.arrays import Pixels
from avsync.caching import cached_property
from avsync.clips.opened import OpenedRecord
from avsync.content.faces.networks import Region
from avsync.content.faces.window import CROP_SIZE
from avsync.fields import Size
from avsync.framing.geometry import Box, Geometry, plan_geometry
from avsync.media.video.reader import Frame

# A time, and a call that gives the picture [3, H, W]. Each call overwrites the last picture.
LazyFrame: TypeAlias = tuple[float, Callable[[], Pixels]]

_MAX_PIXELS = 1280 * 720


def analysis_geometry(opened: OpenedRecord) -> Geometry:
    """Return the record's crop, with no more pixels than finding faces needs."""
    shown, box = opened.video.picture.display_size, opened.record.crop
    size = plan_geometry(shown, None, box=box).size
    if (shrink := math.sqrt(_MAX_PIXELS / math.prod(size))) < 1:
        size = max(2, round(size[0] * shrink / 2) * 2), max(2, round(size[1] * shrink / 2) * 2)
    return plan_geometry(shown, size, "stretch", box=box)


class Picture(Protocol):
    """What the tracker needs of a frame."""

    @property
    def size(self) -> Size: ...

    @property
    def whole(self) -> Pixels:
        """The picture as [3, H, W]."""

    def crop(self, region: Region) -> Pixels:
        """Return the region as [CROP_SIZE, CROP_SIZE, 3], black outside the picture."""

    def nearest_exact(self, region: Region) -> Region:
        """Return the region nearest to `region` that `crop` can cut exactly."""


class ConvertedPicture:
    """A frame that is already RGB."""

    def __init__(self, pixels: Pixels) -> None:
        self.whole, self.size = pixels, (pixels.shape[1], pixels.shape[2])

    def crop(self, region: Region) -> Pixels:
        return region.crop(self.whole)

    def nearest_exact(self, region: Region) -> Region:
        return region


class DecodedPicture:
    """A decoded frame. Cropping a face before converting it costs a third of converting all."""

    def __init__(self, frame: Frame, geometry: Geometry, buffer: Pixels) -> None:
        """`geometry` gives the whole picture, which is written into `buffer` if it is asked for."""
        self._frame, self._geometry, self._buffer = frame, geometry, buffer
        self.size = geometry.size

    @cached_property
    def whole(self) -> Pixels:
        return self._frame.pixels(self._buffer, self._geometry)

    def crop(self, region: Region) -> Pixels:
        if region.tilt or not (geometry := _geometry_of(region, self._geometry)):
            return region.crop(self.whole)
        crop = np.empty((CROP_SIZE, CROP_SIZE, 3), np.uint8)
        self._frame.pixels(crop.transpose(2, 0, 1), geometry, rough=True)
        return crop

    def nearest_exact(self, region: Region) -> Region:
        return region.snapped()


@lru_cache(maxsize=32)
def _geometry_of(region: Region, whole: Geometry) -> Geometry | None:
    """Return the geometry that cuts `region`, or None if nearly all of it is outside."""
    size, half = np.array(whole.size), region.side / 2
    corner = np.array([region.y, region.x]) - half
    scale = np.array(whole.crop.size) / size
    inside = np.clip([corner, corner + region.side], 0, size)
    source = np.rint(inside * scale).astype(int)
    target = np.clip(np.rint((source / scale - corner) * CROP_SIZE / region.side), 0, CROP_SIZE)
    if (target[1] - target[0]).min() < 8:
        return None
    (top, left), (height, width) = source[0].tolist(), (source[1] - source[0]).tolist()
    crop = Box(whole.crop.top + top, whole.crop.left + left, height, width)
    content = Box(*map(int, target[0]), *map(int, target[1] - target[0]))
    return Geometry(whole.source_size, crop, (CROP_SIZE, CROP_SIZE), content)
