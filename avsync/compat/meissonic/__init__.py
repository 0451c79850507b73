"""The datasets of Meissonic, their helpers, and its codebook check."""

from avsync.compat.meissonic.codes import (
    PrecomputedFeatureDataset,
    check_codebook,
    get_hierarchical_path,
)
from avsync.compat.meissonic.images import HuggingFaceDataset, MyParquetDataset, process_image
from avsync.compat.meissonic.prompts import encode_prompt, tokenize_prompt
from avsync.compat.meissonic.videos import (
    OpenVid1MDataset,
    TinyOpenVid1MDataset,
    VideoDataset,
    process_video,
)

__all__ = [
    "HuggingFaceDataset",
    "MyParquetDataset",
    "OpenVid1MDataset",
    "PrecomputedFeatureDataset",
    "TinyOpenVid1MDataset",
    "VideoDataset",
    "check_codebook",
    "encode_prompt",
    "get_hierarchical_path",
    "process_image",
    "process_video",
    "tokenize_prompt",
]
