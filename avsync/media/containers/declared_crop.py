"""The part of the decoded picture that a container says to show.

FFmpeg reads it, but leaves the cropping to the player, and PyAV does not pass it on.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from fractions import Fraction

from avsync.fields import Size
from avsync.framing.geometry import Box
from avsync.media.containers import boxes
from avsync.storage.sources import Input

_VISUAL_ENTRY_BYTES = 78  # the fixed fields, after which a sample description holds boxes

# Matroska's element ids.
_SEGMENT, _TRACKS, _TRACK, _VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0xE0
_WIDTH, _HEIGHT, _BOTTOM, _TOP, _LEFT, _RIGHT = 0xB0, 0xBA, 0x54AA, 0x54BB, 0x54CC, 0x54DD


def clean_aperture(description: memoryview, stored: Size) -> Box | None:
    """Return the crop in an MP4's `clap` box, which is relative to the picture's centre."""
    clap = dict(boxes.children(description[_VISUAL_ENTRY_BYTES:])).get(b"clap")
    if clap is None or len(clap) < 32:
        return None
    ratios = list(struct.iter_unpack(">iI", clap[:32]))
    if not all(denominator for _, denominator in ratios):
        return None
    width, height, right, down = (Fraction(*ratio) for ratio in ratios)
    top, left = (stored[0] - height) / 2 + down, (stored[1] - width) / 2 + right
    return _within(Box(int(top), int(left), round(height), round(width)), stored)


def pixel_crop(data: Input, video: int, stored: Size) -> Box | None:
    """Return the crop in the PixelCrop elements of Matroska's video track number `video`."""
    spans = [(0, data.size)]
    for parent in (_SEGMENT, _TRACKS):
        found = (span for kind, span in _elements(data, *spans[0]) if kind == parent)
        spans = [next(found, (0, 0))]
    for parent in (_TRACK, _VIDEO):
        spans = [inner for span in spans for k, inner in _elements(data, *span) if k == parent]
    if video >= len(spans):
        return None
    values = {
        kind: int.from_bytes(data.read_at(start, min(stop - start, 8)))
        for kind, (start, stop) in _elements(data, *spans[video])
    }
    top, bottom, left, right = (values.get(side, 0) for side in (_TOP, _BOTTOM, _LEFT, _RIGHT))
    if not (top or bottom or left or right):
        return None
    height, width = values.get(_HEIGHT, stored[0]), values.get(_WIDTH, stored[1])
    return _within(Box(top, left, height - top - bottom, width - left - right), stored)


def _within(box: Box, stored: Size) -> Box | None:
    """Return `box` moved into the picture, or None if it crops nothing.

    Some writers repeat the crop of the bitstream, which the decoder has already applied.
    """
    height, width = min(box.height, stored[0]), min(box.width, stored[1])
    if min(height, width) < 1 or (height, width) == stored:
        return None
    top = max(0, min(box.top, stored[0] - height))
    left = max(0, min(box.left, stored[1] - width))
    return Box(top, left, height, width)


def _elements(data: Input, at: int, end: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yield each EBML element's id, and where its body starts and stops.

    An id and a size each state their own length in bytes, by their leading zero bits.
    """
    while at < end and len(header := data.read_at(at, 12)) >= 2:
        id_bytes = 9 - header[0].bit_length()
        if id_bytes >= min(5, len(header)) or not header[id_bytes]:
            return
        size_bytes = 9 - header[id_bytes].bit_length()
        size = int.from_bytes(header[id_bytes:][:size_bytes]) & ((1 << 7 * size_bytes) - 1)
        start = at + id_bytes + size_bytes
        at = min(start + size, end)
        yield int.from_bytes(header[:id_bytes]), (start, at)
