"""Turn decoded frames into upright, cropped, scaled depth maps."""

from __future__ import annotations

from fractions import Fraction
from time import perf_counter
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.framing.geometry import Geometry
from avsync.media.pictures import channels
from avsync.media.pictures.colour_tags import ColourTags
from avsync.media.pictures.converter import inside_padding
from avsync.media.pictures.picture_format import PictureFormat
from avsync.storage import timing


class DepthConverter:
    """Gives each pixel the nearest stored value. A blend across an edge would be a false depth."""

    converts_gamut = False
    dtype = np.float32

    def __init__(self, geometry: Geometry, picture: PictureFormat) -> None:
        self.shape = (1, *geometry.size)
        self._geometry, self._picture = geometry, picture

    def write(self, frame: av.VideoFrame, pixel_aspect: Fraction, out: NDArray[Any]) -> None:
        """Fill `out`, which is [1, height, width]."""
        began, geometry, orientation = perf_counter(), self._geometry, self._picture.orientation
        ColourTags.of(frame).for_swscale().put_on(frame)
        box = self._picture.stored_box(geometry, (frame.height, frame.width), pixel_aspect)
        size = geometry.content.size[:: -1 if orientation.transposed else 1]
        rows = channels.depths(frame)[_nearest(box.top, box.height, size[0])]
        values = orientation.shown(rows.take(_nearest(box.left, box.width, size[1]), axis=1))
        inside_padding(out, geometry)[0] = values[:, ::-1] if geometry.flipped else values
        timing.charge("convert", began)


def _nearest(first: int, count: int, wanted: int) -> Ints:
    """Return which of `count` pixels from `first` lies under the centre of each of `wanted`."""
    return first + (2 * np.arange(wanted) + 1) * count // (2 * wanted)
