"""The datasets of Meissonic, and its codebook check."""

from avsync.compat.meissonic.codes import PrecomputedFeatureDataset, check_codebook
from avsync.compat.meissonic.images import HuggingFaceDataset, MyParquetDataset
from avsync.compat.meissonic.prompts import tokenize_prompt
from avsync.compat.meissonic.videos import OpenVid1MDataset, TinyOpenVid1MDataset, VideoDataset

__all__ = [
    "HuggingFaceDataset",
    "MyParquetDataset",
    "OpenVid1MDataset",
    "PrecomputedFeatureDataset",
    "TinyOpenVid1MDataset",
    "VideoDataset",
    "check_codebook",
    "tokenize_prompt",
]
