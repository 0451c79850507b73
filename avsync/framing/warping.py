"""Cut a window from a picture at a fraction of a pixel, with numpy.

Pillow takes three to six times as long for this, and FFmpeg crops only at whole pixels. Weights
have 8 bits, so that all arithmetic fits 16-bit integers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Floats, Pixels

_WEIGHT_BITS = 8
_ONE, _HALF = 1 << _WEIGHT_BITS, 1 << (_WEIGHT_BITS - 1)
_PIXELS_AT_ONCE = 1 << 15  # so that the intermediate arrays stay in the processor's cache

Levels = NDArray[np.uint16]


def warp(picture: NDArray[Any], matrix: Floats, out: NDArray[Any], *, is_inside: bool) -> None:
    """Fill `out` with a window of `picture`. Both are [channels, height, width].

    Colour is interpolated bilinearly. One channel holds labels or depths, which must not be mixed,
    so it takes the nearest pixel.

    Args:
        matrix: [2, 3], from (x, y, 1) in the window to the picture. Pixel n spans n to n + 1.
        is_inside: False if the window may reach past the picture. That part becomes zero.
    """
    is_upright = not (matrix[0, 1] or matrix[1, 0])
    height, width = out.shape[1:]
    rows = height if is_upright else max(1, _PIXELS_AT_ONCE // width)
    quads = None if is_upright or len(picture) == 1 else _with_neighbours(picture)
    for top in range(0, height, rows):
        strip = out[:, top : top + rows]
        x, y = _centres(matrix, top, strip.shape[1], width, is_upright=is_upright)
        if len(picture) == 1:
            strip[0] = picture[0][_nearest(y, picture.shape[1]), _nearest(x, picture.shape[2])]
        elif quads is None:
            strip[:] = _scaled(picture, x.ravel(), y.ravel())
        else:
            _turned(quads, picture.shape, x, y, strip)
        if not is_inside:
            strip *= (x >= 0) & (x < picture.shape[2]) & (y >= 0) & (y < picture.shape[1])


def _centres(
    matrix: Floats, top: int, height: int, width: int, *, is_upright: bool
) -> tuple[Floats, Floats]:
    """Return where a strip's pixel centres lie in the picture: x and y, which broadcast."""
    across, down = np.arange(width) + 0.5, np.arange(top, top + height)[:, None] + 0.5
    if is_upright:
        return matrix[0, 0] * across + matrix[0, 2], matrix[1, 1] * down + matrix[1, 2]
    x, y = (
        (per_column * across + shift).astype(np.float32) + (per_row * down).astype(np.float32)
        for per_column, per_row, shift in matrix
    )
    return x, y


def _nearest(places: Floats, length: int) -> NDArray[np.intp]:
    return np.clip(places, 0, length - 1).astype(np.intp)


def _between(places: Floats, length: int) -> tuple[NDArray[np.int32], Levels]:
    """Return the pixel whose centre is before each place, and the weight of the next one."""
    fixed = np.clip(places * _ONE - (_HALF - 0.5), 0, (length - 1) * _ONE).astype(np.int32)
    return fixed >> _WEIGHT_BITS, fixed.astype(np.uint16) & (_ONE - 1)


def _mixed(first: Levels, second: Levels, weight: Levels) -> Levels:
    """Return the weighted mean. It overwrites both arrays."""
    first *= _ONE - weight
    second *= weight
    first += second
    first += _HALF
    first >>= _WEIGHT_BITS
    return first


def _scaled(picture: Pixels, x: Floats, y: Floats) -> Levels:
    """Return an upright window. Each pass transposes, since whole rows are gathered fastest."""
    levels: NDArray[Any] = picture
    for places in (x, y):
        levels = np.ascontiguousarray(levels.swapaxes(1, 2), np.uint16)
        before, weight = _between(places, levels.shape[1])
        after = np.minimum(before + 1, levels.shape[1] - 1)
        levels = _mixed(levels.take(before, 1), levels.take(after, 1), weight[:, None])
    return levels


def _with_neighbours(picture: Pixels) -> NDArray[np.uint32]:
    """Return each pixel in one word with those to its right, below it, and below to its right."""
    quads, width = picture.reshape(len(picture), -1).astype(np.uint32), picture.shape[2]
    quads[:, :-1] |= quads[:, 1:] << 8
    quads[:, :-width] |= quads[:, width:] << 16
    return quads


def _turned(
    quads: NDArray[np.uint32], shape: tuple[int, ...], x: Floats, y: Floats, out: Pixels
) -> None:
    """Fill `out` with a window at any angle. One lookup fetches a pixel's four neighbours."""
    (column, right), (row, below) = _between(x, shape[2]), _between(y, shape[1])
    found = quads.take((row * shape[2] + column).astype(np.intp), 1, mode="clip")
    upper, lower = (
        _mixed(pair & 0xFF, pair >> 8, right)
        for pair in (found.astype(np.uint16), (found >> 16).astype(np.uint16))
    )
    out[:] = _mixed(upper, lower, below)
