"""What a file's first bytes say about its kind and its size."""

from __future__ import annotations

import re
import struct

from avsync.media.containers import mp4

HEAD_BYTES = 256

_STILL = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*", re.DOTALL)
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_PNG_PALETTE = 3  # the colour type
# Writers that cannot seek back leave a size of 2 GiB or more, or a large round one.
_STREAMED_RIFF, _ROUND_SIZES, _HEADER_BYTES = 0x7FFF0000, (100_000_000, 1 << 27), 4096


def is_still(head: bytes) -> bool:
    """Return whether Pillow reads the file. FFmpeg reads animated PNG, but for its palettes."""
    animated_png = head.startswith(b"\x89PNG") and b"acTL" in head and head[25] != _PNG_PALETTE
    return (bool(_STILL.match(head)) and not animated_png) or _is_avif_still(head)


def _is_avif_still(head: bytes) -> bool:
    """Return whether it is AVIF by any of its brands. An animated one is read as MP4."""
    brands = head[8 : int.from_bytes(head[:4])] if head[4:8] == b"ftyp" else b""
    return brands.startswith((b"avif", b"mif1")) and b"avif" in brands


def is_mp4(head: bytes) -> bool:
    return head[4:8] in mp4.FIRST_BOXES


def is_sound_file(head: bytes) -> bool:
    """Return whether it is WAV, FLAC or NIST SPHERE."""
    is_wav = head[:4] in (b"RIFF", b"RF64") and head[8:12] == b"WAVE"
    return is_wav or head.startswith((b"fLaC", b"NIST_1A"))


def _is_placeholder(size: int) -> bool:
    near = size + _HEADER_BYTES
    is_round = any(near >= unit and near % unit < 2 * _HEADER_BYTES for unit in _ROUND_SIZES)
    return is_round or not 0 < size < _STREAMED_RIFF


def declared_size(head: bytes) -> int | None:
    """Return the size in bytes that a Matroska, AVI or WAV header promises, if any."""
    if head.startswith(b"RIFF") and len(head) >= 8:
        size: int = struct.unpack_from("<I", head, 4)[0]
        # Some writers count the 8-byte header too, so it is not held against a file.
        return None if _is_placeholder(size) else size
    if head.startswith(_EBML) and 0 < (at := head.find(_SEGMENT) + 4) < len(head) - 8:
        width = 9 - head[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(head[at : at + width], "big") & unknown
        return None if size == unknown else at + width + size
    return None
