"""Load video clips with exactly the audio that belongs to them."""

from importlib import import_module
from typing import TYPE_CHECKING

from avsync.errors import (
    AudioGapError,
    AVSyncError,
    CorruptMediaError,
    EmptyFileError,
    FailureBudgetError,
    FrameGapError,
    FrameRateError,
    InvalidRecordError,
    LimitError,
    ManifestError,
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
    StateError,
    SyncError,
    TrackError,
    TruncatedMediaError,
    UnreadableFileError,
    UnsupportedMediaError,
)

if TYPE_CHECKING:
    from avsync.corpus.manifests import Manifest, mix, read_manifest
    from avsync.reading.plan import ClipPlan
    from avsync.record import Record, Reference
    from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, MaskTrack, Mel, References, VideoTrack
    from avsync.training.batch import Batch, collate
    from avsync.training.buckets import TokenBudget
    from avsync.training.clip import Clip, load_clip
    from avsync.training.dataset import ClipDataset
    from avsync.training.loader import ClipLoader

__version__ = "0.1.0"

__all__ = [
    "AVSyncError",
    "ArrayTrack",
    "AudioGapError",
    "Batch",
    "Clip",
    "ClipDataset",
    "ClipLoader",
    "ClipPlan",
    "ClipSpec",
    "CorruptMediaError",
    "EmptyFileError",
    "FailureBudgetError",
    "FrameGapError",
    "FrameRateError",
    "ImageTrack",
    "InvalidRecordError",
    "LimitError",
    "Manifest",
    "ManifestError",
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
    "StateError",
    "SyncError",
    "TokenBudget",
    "TrackError",
    "TruncatedMediaError",
    "UnreadableFileError",
    "UnsupportedMediaError",
    "VideoTrack",
    "collate",
    "load_clip",
    "mix",
    "read_manifest",
]

# Imported on first use, so that commands and audits start without torch.
_HOMES = {
    "Manifest": "corpus.manifests",
    "mix": "corpus.manifests",
    "read_manifest": "corpus.manifests",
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
    "Batch": "training.batch",
    "collate": "training.batch",
    "TokenBudget": "training.buckets",
    "Clip": "training.clip",
    "load_clip": "training.clip",
    "ClipDataset": "training.dataset",
    "ClipLoader": "training.loader",
}

if not TYPE_CHECKING:  # type checkers should still flag a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'avsync' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"avsync.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
