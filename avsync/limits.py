"""Sizes that are refused before any memory is allocated for them."""

from __future__ import annotations

from avsync.errors import LimitError

MAX_FRAME_PIXELS = 8192 * 8192
MAX_CLIP_BYTES = 4 << 30
MAX_CHANNELS = 16


def check_frame_size(height: int, width: int) -> None:
    if height * width > MAX_FRAME_PIXELS:
        raise LimitError(
            f"a frame of {width}x{height} is over the limit of {MAX_FRAME_PIXELS:,} pixels "
            "(8192x8192). Scale the file down."
        )


def check_clip_bytes(size: int) -> None:
    if size > MAX_CLIP_BYTES:
        raise LimitError(
            f"the clip would take {size / 2**30:.1f} GiB, over the limit of "
            f"{MAX_CLIP_BYTES >> 30} GiB. Lower num_frames or size."
        )


def check_channels(count: int) -> None:
    if count > MAX_CHANNELS:
        raise LimitError(
            f"{count} audio channels are over the limit of {MAX_CHANNELS}. "
            "Mix the sound down, and give it as the record's `audio`."
        )
