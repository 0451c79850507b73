"""What is wanted: the clip, its tracks and its features."""

from avsync.spec.clip import ClipSpec
from avsync.spec.parts import (
    ArrayTrack,
    ImageTrack,
    MaskTrack,
    Mel,
    References,
    Track,
    VideoTrack,
)

__all__ = [
    "ArrayTrack",
    "ClipSpec",
    "ImageTrack",
    "MaskTrack",
    "Mel",
    "References",
    "Track",
    "VideoTrack",
]
