"""Keep a video's decoder running from one read to the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from avsync.arrays import Ints
from avsync.media.video.reader import DecodedFrame, Video

_WORTH_A_SEEK = 2  # seconds; a shorter way ahead is decoded through


class InOrder(Video):
    """For reads that follow each other through `video`, which then decodes each frame once.

    Args:
        overlap: How many of one read's last frames the next may want again.
    """

    def __init__(self, video: Video, overlap: int) -> None:
        self.name, self.picture, self.times = video.name, video.picture, video.times
        self.origin, self.is_still, self._video = video.origin, video.is_still, video
        self.has_clock = video.has_clock
        self._recent: deque[DecodedFrame] = deque(maxlen=overlap)
        self._running: Iterator[DecodedFrame] | None = None
        self._next = 0  # the index of the frame that `_running` gives next

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        for index in wanted.tolist():
            frame = next((one for one in self._recent if one.index == index), None)
            if frame is None:
                self._recent.append(frame := self._advance_to(index))
            yield frame

    def _advance_to(self, index: int) -> DecodedFrame:
        # Taken out while it runs, so that a decode which fails is not resumed.
        running, self._running = self._running, None
        if running is None or not 0 <= index - self._next <= _WORTH_A_SEEK * self.times.rate:
            running = self._video.decode(np.arange(index, len(self.times)))
        frame = next(one for one in running if one.index == index)
        self._running, self._next = running, index + 1
        return frame
