"""What is wanted: the clip, its tracks and its features."""

from avsync.spec.clip import ClipSpec
from avsync.spec.parts import (
    ArrayTrack,
    Follow,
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
    "Follow",
    "ImageTrack",
    "MaskTrack",
    "Mel",
    "References",
    "Track",
    "VideoTrack",
]
