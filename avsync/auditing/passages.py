"""Keep the thumbnails of some passages of a video, to compare its tracks and frames with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints, Pixels
from avsync.content.shots import THUMBNAIL
from avsync.timeline.frames import Segment

_WHOLE = 320  # frames up to which a segment is one passage
_LENGTH, _MOST = 160, 16


def grey_levels(thumbnails: NDArray[Any]) -> NDArray[np.float32]:
    """Return the mean over the channels of [T, C, H, W]."""
    grey = thumbnails[:, 0].astype(np.float32)
    for channel in range(1, thumbnails.shape[1]):
        grey += thumbnails[:, channel]
    return np.asarray(grey * np.float32(1 / thumbnails.shape[1]))


class Passages:
    """Runs of consecutive frames, spread from the start of a segment to its end.

    A short segment is kept whole. However long one is, memory and cost stay bounded.
    """

    def __init__(self, segment: Segment) -> None:
        count = segment.stop - segment.first
        length = count if count <= _WHOLE else _LENGTH
        number = 1 if count <= _WHOLE else min(_MOST, 1 + count // _WHOLE)
        firsts = np.linspace(segment.first, segment.stop - length, number).astype(np.int64)
        self._frames = firsts[:, None] + np.arange(length)
        self._thumbnails = np.empty((number * length, 3, *THUMBNAIL), np.uint8)
        self._places = {frame: at for at, frame in enumerate(self._frames.ravel().tolist())}
        self._next = segment.first

    def see(self, thumbnail: Pixels) -> None:
        """Take the thumbnail of the segment's next frame."""
        if (place := self._places.get(self._next)) is not None:
            self._thumbnails[place] = thumbnail
        self._next += 1

    def __iter__(self) -> Iterator[tuple[Ints, Pixels]]:
        """Yield the frame numbers and the thumbnails of each passage."""
        return zip(self._frames, np.split(self._thumbnails, len(self._frames)), strict=True)
