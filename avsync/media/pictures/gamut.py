"""Convert wide-gamut SDR video to BT.709 without leaving YUV.

FFmpeg's interpolating colour table takes longer than decoding 8-bit video does. Here the same
mapping is tabulated for each exact colour, in YUV.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints, Pixels
from avsync.media.pictures.colour_tags import FULL_RANGE, ColourTags
from avsync.media.pictures.filters import plane_arrays
from avsync.media.pictures.tone_mapping import ToneMap

# The weights of red and blue in luma, by the matrix's code. Any other is taken as BT.601.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_BT601_WEIGHTS = (0.299, 0.114)
_STRIP_SAMPLES = 65_536  # few enough to stay in the processor's cache


class _Changes:
    """For each U, V and Y, four bytes: twice a signed one to add to Y, and the new U and V.

    A video has few of all possible colours, so they are worked out as they appear. The others are
    zero, and take no memory.
    """

    def __init__(self, tone_map: ToneMap, matrix: int, is_full: bool) -> None:
        red, blue = _LUMA_WEIGHTS.get(matrix, _BT601_WEIGHTS)
        luma = np.array([red, 1 - red - blue, blue])
        rows = luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)
        scale = np.array([[255]] * 3 if is_full else [[219], [224], [224]])
        self._to_yuv = (np.stack(rows) * scale).astype(np.float32)
        self._black = np.array([[0 if is_full else 16], [128], [128]], np.float32)
        self._tone_map, self._table = tone_map, np.zeros(1 << 24, "<u4")

    def look_up(self, colours: Ints, out: NDArray[np.uint32]) -> None:
        if not self._table.take(colours, out=out, mode="wrap").min():
            self._work_out(np.unique(colours[out == 0] >> 8))
            self._table.take(colours, out=out, mode="wrap")

    def _work_out(self, chromas: Ints) -> None:
        for part in np.array_split(chromas, -(-len(chromas) * 256 // _STRIP_SAMPLES)):
            colours = (part[:, None] << 8 | np.arange(256)).ravel()
            yuv = np.stack([colours & 0xFF, colours >> 16, colours >> 8 & 0xFF]).astype(np.float32)
            rgb = np.einsum("ij,jn->in", np.linalg.inv(self._to_yuv), yuv - self._black).clip(0, 1)
            change = np.rint(np.einsum("ij,jn->in", self._to_yuv, self._tone_map.apply(rgb) - rgb))
            entries = np.empty((len(colours), 4), np.uint8)
            entries[:, :2] = change[0, :, None].clip(-127, 127) % 256
            entries[:, 2:] = (yuv[1:] + change[1:]).clip(1, 255).T  # so that no entry is zero
            self._table[colours] = entries.view("<u4")[:, 0]


_changes = lru_cache(maxsize=2)(_Changes)


class GamutMapper:
    """Maps 8-bit YUV, 4:4:4 or 4:2:0 of an even size, to the same format with BT.709's gamut."""

    def __init__(self, tone_map: ToneMap, result: av.VideoFrame) -> None:
        """Take a frame of the right size and format as `result`, which each call fills."""
        self._tone_map, self._result, self._planes = tone_map, result, plane_arrays(result)
        width = self._planes[1].shape[1]
        strip = max(1, _STRIP_SAMPLES // width), width
        self._colours, self._changes = np.empty(strip, np.int64), np.empty(strip, np.uint32)

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        table = _changes(self._tone_map, frame.colorspace, frame.color_range == FULL_RANGE)
        ColourTags.of(frame).put_on(self._result)
        (y, u, v), (new_y, new_u, new_v) = plane_arrays(frame), self._planes
        block, step = len(y) // len(u), len(self._colours)
        for top in range(0, len(u), step):
            rows, luma_rows = slice(top, top + step), slice(block * top, block * (top + step))
            colours, changes = self._colours[: len(u) - top], self._changes[: len(u) - top]
            # numpy multiplies twice as fast as it shifts to the left.
            changes[:] = u[rows]
            changes *= 1 << 16
            changes |= v[rows] * np.uint16(1 << 8) | _block_luma(y[luma_rows], block)
            colours[:] = changes
            table.look_up(colours, changes)
            for_luma = changes.astype(np.uint16 if block == 2 else np.uint8).view(np.uint8)
            changes >>= 16
            chroma = changes.astype(np.uint16)
            new_u[rows], new_v[rows] = chroma, chroma >> 8
            _add_to_luma(y[luma_rows], for_luma, new_y[luma_rows])
        return self._result


def _block_luma(luma: Pixels, block: int) -> NDArray[Any]:
    """Return the luma of each block's first pixel. The changes depend little on it."""
    return luma if block == 1 else luma.view("<u2")[::2] & 0xFF


def _add_to_luma(luma: Pixels, changes: Pixels, out: Pixels) -> None:
    """Add each row of signed `changes` to its one or two rows of pixels, without overflow."""
    block = len(luma) // len(changes)
    signed, blocks = changes.view(np.int8), luma.reshape(len(changes), block, -1)
    if int(luma.min()) + int(signed.min()) < 0 or int(luma.max()) + int(signed.max()) > 255:
        falls = (changes & (signed >> 7).view(np.uint8))[:, None]
        blocks = np.minimum(np.maximum(blocks, -falls), ~(changes[:, None] - falls))
    np.add(blocks, changes[:, None], out=out.reshape(blocks.shape))
