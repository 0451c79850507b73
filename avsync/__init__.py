"""Load video clips with exactly the audio that belongs to them."""

from importlib import import_module
from typing import TYPE_CHECKING

from avsync.errors import (
    AudioGapError,
    AVSyncError,
    CorruptMediaError,
    EmptyFileError,
    FrameGapError,
    FrameRateError,
    InvalidRecordError,
    LimitError,
    MissingDependencyError,
    MissingFileError,
    NoAudioError,
    NotMediaError,
    NoVideoError,
    OutputError,
    ReadTimeoutError,
    RecordError,
    ShortAudioError,
    ShortClipError,
    SpecError,
    SyncError,
    TrackError,
    TruncatedMediaError,
    UnreadableFileError,
    UnsupportedMediaError,
)

if TYPE_CHECKING:
    from avsync.reading.plan import ClipPlan
    from avsync.record import Record, Reference
    from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, MaskTrack, Mel, References, VideoTrack
    from avsync.training.clip import Clip, load_clip

__version__ = "0.1.0"

__all__ = [
    "AVSyncError",
    "ArrayTrack",
    "AudioGapError",
    "Clip",
    "ClipPlan",
    "ClipSpec",
    "CorruptMediaError",
    "EmptyFileError",
    "FrameGapError",
    "FrameRateError",
    "ImageTrack",
    "InvalidRecordError",
    "LimitError",
    "MaskTrack",
    "Mel",
    "MissingDependencyError",
    "MissingFileError",
    "NoAudioError",
    "NoVideoError",
    "NotMediaError",
    "OutputError",
    "ReadTimeoutError",
    "Record",
    "RecordError",
    "Reference",
    "References",
    "ShortAudioError",
    "ShortClipError",
    "SpecError",
    "SyncError",
    "TrackError",
    "TruncatedMediaError",
    "UnreadableFileError",
    "UnsupportedMediaError",
    "VideoTrack",
    "load_clip",
]

# Imported on first use, so that commands and audits start without torch.
_HOMES = {
    "ClipPlan": "reading.plan",
    "Record": "record",
    "Reference": "record",
    "ArrayTrack": "spec",
    "ClipSpec": "spec",
    "ImageTrack": "spec",
    "MaskTrack": "spec",
    "Mel": "spec",
    "References": "spec",
    "VideoTrack": "spec",
    "Clip": "training.clip",
    "load_clip": "training.clip",
}

if not TYPE_CHECKING:  # type checkers should still flag a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'avsync' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"avsync.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
