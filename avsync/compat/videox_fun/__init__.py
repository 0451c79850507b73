"""The datasets of VideoX-Fun."""

from avsync.compat.videox_fun.animate import VideoAnimateDataset
from avsync.compat.videox_fun.image_video import ImageVideoControlDataset, ImageVideoDataset
from avsync.compat.videox_fun.speech import VideoSpeechControlDataset, VideoSpeechDataset
from avsync.compat.videox_fun.video import VideoDataset, WebVid10M

__all__ = [
    "ImageVideoControlDataset",
    "ImageVideoDataset",
    "VideoAnimateDataset",
    "VideoDataset",
    "VideoSpeechControlDataset",
    "VideoSpeechDataset",
    "WebVid10M",
]
