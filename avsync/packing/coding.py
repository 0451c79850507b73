"""How a pack's pictures and sound are encoded."""

from __future__ import annotations

import math
from dataclasses import dataclass

from avsync.media.writing.writer import Encoding

DEFAULT_CRF = 12
LONGEST_KEYFRAME_INTERVAL = 12

# The step sizes of MPEG-2's non-linear quantiser, by their code from 1. FFmpeg has no coarser ones.
_STEPS = (*range(1, 8), *range(8, 24, 2), *range(24, 56, 4), *range(56, 89, 8))
_DEFAULT_STEP = 3
_CRF_PER_DOUBLING = 6  # as in x264


def keyframe_interval_for(num_frames: int | None) -> int:
    """Return the keyframe spacing at which clips of `num_frames` from random starts load fastest.

    A load first decodes half an interval of unwanted frames, on average. Against that, a keyframe
    costs more to decode than another frame. The sum is least near the root of the frame count.
    """
    if num_frames is None:
        return LONGEST_KEYFRAME_INTERVAL
    return min(math.ceil(math.sqrt(3 * num_frames)), LONGEST_KEYFRAME_INTERVAL)


@dataclass(frozen=True)
class Coding:
    crf: float
    keyframe_interval: int

    def encoding(self, channels: int) -> Encoding:
        """Return the encoder's settings for colour pictures, or for a mask's one channel."""
        if channels == 1:
            return Encoding({"qp": "0", "bf": "0", "g": "32"}, pixel_format="gray")
        # MPEG-2 decodes in half the time of H.264. With 4:2:2, strong colours keep their edges.
        options = {
            "g": str(self.keyframe_interval),
            "bf": "0",
            "flags": "+low_delay",
            "strict": "experimental",  # any frame rate and any width
            "non_linear_quant": "1",
            "qmin": str(self._quantiser),
            "qmax": str(self._quantiser),
            "b": "0",
            "dc": "9",
            "intra_vlc": "1",
            "cmp": "satd",  # better motion vectors, which leave less to decode
            "subcmp": "satd",
        }
        return Encoding(options, "flac", "yuv422p", video_codec="mpeg2video")

    @property
    def _quantiser(self) -> int:
        wanted = _DEFAULT_STEP * 2 ** ((self.crf - DEFAULT_CRF) / _CRF_PER_DOUBLING)
        return 1 + _STEPS.index(min(_STEPS, key=lambda step: abs(math.log(step / wanted))))
