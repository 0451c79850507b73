"""A few seconds of one tracked face."""

from __future__ import annotations

from dataclasses import dataclass

from avsync.arrays import Floats, Pixels

CROP_SIZE = 192


@dataclass(frozen=True, eq=False)
class FaceWindow:
    """One face for a few seconds of one shot.

    Attributes:
        times: [T] seconds on the video's clock. They skip frames in which the face was lost.
        crops: uint8 [T, 192, 192, 3], RGB, roughly upright, 1.5 times as wide as the face.
        landmarks: [T, 468, 2], MediaPipe's face mesh as (x, y) in the crop.
    """

    times: Floats
    crops: Pixels
    landmarks: Floats
