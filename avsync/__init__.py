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
    from avsync.auditing.audit import Audit
    from avsync.auditing.lipsync import LipSyncScorer
    from avsync.auditing.run import check
    from avsync.auditing.thresholds import Thresholds
    from avsync.corpus.manifests import Manifest, mix, read_manifest
    from avsync.corpus.packing import Pack, pack
    from avsync.reading.plan import ClipPlan
    from avsync.record import Record, Reference
    from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, MaskTrack, Mel, References, VideoTrack
    from avsync.training.batch import Batch, collate
    from avsync.training.buckets import TokenBudget
    from avsync.training.clip import Clip, load_clip
    from avsync.training.dataset import ClipDataset
    from avsync.training.features import FeatureDataset, write_features
    from avsync.training.interleaved import InterleavedDataset
    from avsync.training.loader import ClipLoader

__version__ = "0.1.0"

__all__ = [
    "AVSyncError",
    "ArrayTrack",
    "AudioGapError",
    "Audit",
    "Batch",
    "Clip",
    "ClipDataset",
    "ClipLoader",
    "ClipPlan",
    "ClipSpec",
    "CorruptMediaError",
    "EmptyFileError",
    "FailureBudgetError",
    "FeatureDataset",
    "FrameGapError",
    "FrameRateError",
    "ImageTrack",
    "InterleavedDataset",
    "InvalidRecordError",
    "LimitError",
    "LipSyncScorer",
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
    "Pack",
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
    "Thresholds",
    "TokenBudget",
    "TrackError",
    "TruncatedMediaError",
    "UnreadableFileError",
    "UnsupportedMediaError",
    "VideoTrack",
    "check",
    "collate",
    "load_clip",
    "mix",
    "pack",
    "read_manifest",
    "write_features",
]

# Imported on first use, so that commands and audits start without torch.
_HOMES = {
    "Audit": "auditing.audit",
    "LipSyncScorer": "auditing.lipsync",
    "check": "auditing.run",
    "Thresholds": "auditing.thresholds",
    "Manifest": "corpus.manifests",
    "mix": "corpus.manifests",
    "read_manifest": "corpus.manifests",
    "Pack": "corpus.packing",
    "pack": "corpus.packing",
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
    "FeatureDataset": "training.features",
    "write_features": "training.features",
    "InterleavedDataset": "training.interleaved",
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
