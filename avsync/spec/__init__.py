"""What is wanted: the clip, its tracks and its features."""

from avsync.spec.clip import ClipSpec
from avsync.spec.parts import (
    ArrayTrack,
    AudioTrack,
    DepthTrack,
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
    "AudioTrack",
    "ClipSpec",
    "DepthTrack",
    "Follow",
    "ImageTrack",
    "MaskTrack",
    "Mel",
    "References",
    "Track",
    "VideoTrack",
]
