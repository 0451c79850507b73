"""A dense array, such as depths or labels, as a video."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from avsync.arrays import Ints
from avsync.errors import TrackError
from avsync.limits import check_frame_size
from avsync.media.array import ArrayFile
from avsync.media.pictures.picture_format import PictureFormat
from avsync.media.video.image import ASSUMED_RATE, grey_frame
from avsync.media.video.reader import DecodedFrame, Video
from avsync.timeline.frames import FrameTimes


class DenseArray(Video):
    """One value for each pixel: [T, H, W] or a still of [H, W], with or without a channel axis."""

    has_clock = False

    def __init__(self, array: ArrayFile) -> None:
        self.name, self._array, shape = array.name, array, array.shape
        if len(shape) > 2 and shape[-1] == 1:
            shape = shape[:-1]
        elif len(shape) == 4 and shape[1] == 1:
            shape = (shape[0], *shape[2:])
        if len(shape) not in (2, 3):
            raise TrackError(
                f"it has shape {array.shape}, which is not one value for each pixel. Save it as "
                "[T, H, W], or as [H, W] for a single picture."
            )
        height, width = shape[-2:]
        check_frame_size(height, width)
        self._rows_are_frames = len(shape) == 3
        count = shape[0] if self._rows_are_frames else 1
        self.picture = PictureFormat("npy", array.dtype.name, (height, width))
        self.times, self.is_still = FrameTimes.constant(count, ASSUMED_RATE), count == 1

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        size = self.picture.stored_size
        for index in wanted.tolist():
            rows = np.array([index]) if self._rows_are_frames else np.arange(size[0])
            yield DecodedFrame(index, grey_frame(self._array.rows(rows).reshape(size)))
