"""Cut a window from a picture at a fraction of a pixel, with numpy.

Pillow takes three times as long for this, and FFmpeg crops only at whole pixels. Places and
weights are counted in 128ths of a pixel, so that the mixing fits 16-bit integers.
"""

from __future__ import annotations

import math
import threading
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avsync.arrays import Floats, Pixels

Levels: TypeAlias = NDArray[np.int16]
Places: TypeAlias = NDArray[np.int32]

_FRACTION_BITS = 7
_ONE, _HALF = 1 << _FRACTION_BITS, 1 << (_FRACTION_BITS - 1)
_PIXELS_AT_ONCE = 1 << 16  # so that the intermediate arrays stay in the processor's cache
_FAR = 2**21  # pixels; the sum of two such places still fits 32 bits
_LARGEST_KEPT = 4 << 20  # bytes of one intermediate array

_kept = threading.local()


def _scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return this thread's memory of that name. Fresh pages would cost more than the warp."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = getattr(_kept, name, None)
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
        if size <= _LARGEST_KEPT:
            setattr(_kept, name, memory)
    return np.ndarray(shape, dtype, memory)


def warp(picture: NDArray[Any], matrix: Floats, out: NDArray[Any], *, is_inside: bool) -> None:
    """Fill `out` with a window of `picture`. Both are [channels, height, width].

    Colour is interpolated bilinearly. One channel holds labels or depths, which must not be mixed,
    so it takes the nearest pixel.

    Args:
        matrix: [2, 3], from (x, y, 1) in the window to the picture. Pixel n spans n to n + 1.
        is_inside: False if the window may reach past the picture. That part becomes zero.
    """
    (channels, height, width), is_upright = picture.shape, not (matrix[0, 1] or matrix[1, 0])
    # A pixel centre's place in the picture is the sum of its column's part and its row's.
    column_x, column_y = _places(matrix[:, :1] * np.arange(0.5, out.shape[2]) + matrix[:, 2:])
    row_x, row_y = _places(matrix[:, 1:2] * np.arange(0.5, out.shape[1]))[:, :, None]
    quads = None if is_upright or channels == 1 else _with_neighbours(picture)
    rows = out.shape[1] if is_upright else max(1, _PIXELS_AT_ONCE // out.shape[2])
    for top in range(0, out.shape[1], rows):
        strip = out[:, top : top + rows]
        if is_upright:
            x, y = column_x.copy(), row_y + column_y[0]
        else:
            x, y = (_scratch(name, strip.shape[1:], np.int32) for name in "xy")
            np.add(column_x, row_x[top : top + rows], x)
            np.add(column_y, row_y[top : top + rows], y)
        shown = is_inside or ((x >= 0) & (x < width * _ONE)) & ((y >= 0) & (y < height * _ONE))
        if channels == 1:
            row, column = (y >> _FRACTION_BITS).clip(0, height - 1), x >> _FRACTION_BITS
            strip[0] = picture[0][row, column.clip(0, width - 1)]
        elif quads is None:
            strip[:] = _scaled(picture, x, y.ravel())
        else:
            strip[:] = _turned(quads, x, y)
        if not is_inside:
            np.copyto(strip, 0, where=np.logical_not(shown))


def _places(pixels: Floats) -> Places:
    return np.asarray(np.rint(np.maximum(np.minimum(pixels, _FAR), -_FAR) * _ONE), np.int32)


def _split(places: Places, length: int, name: str) -> Levels:
    """Turn each place into the pixel whose centre precedes it. Return the next pixel's weight."""
    if places.min() < _HALF or places.max() > length * _ONE - _HALF:  # testing is faster
        places.clip(_HALF, length * _ONE - _HALF, places)
    places -= _HALF
    weight: Levels = _scratch(name, places.shape, np.int16)
    np.copyto(weight, places, "unsafe")
    weight &= _ONE - 1
    places >>= _FRACTION_BITS
    return weight


def _mixed(first: Levels, second: Levels, weight: Levels, *, rounds_up: bool) -> Levels:
    """Return the weighted mean in `first`, and overwrite `second`.

    One axis rounds down and the other up, which has no bias and is cheaper than rounding both.
    """
    step = np.subtract(first, second, second) if rounds_up else np.subtract(second, first, second)
    step *= weight
    step >>= _FRACTION_BITS
    return np.subtract(first, step, first) if rounds_up else np.add(first, step, first)


def _scaled(picture: Pixels, x: Places, y: Places) -> Levels:
    """Return an upright window. Each pass transposes, since whole rows are gathered fastest."""
    right, below = _split(x, picture.shape[2], "right"), _split(y, picture.shape[1], "below")
    left, top = x.min(), y.min()
    levels: NDArray[Any] = picture[:, top : y.max() + 2, left : x.max() + 2]
    for before, weight in ((x - left, right), (y - top, below)):
        channels, width, length = levels.shape
        rows = _scratch("rows", (channels, length, width), np.int16)
        rows[:] = levels.swapaxes(1, 2)
        shape = channels, len(before), width
        first = rows.take(before, 1, _scratch("upper", shape, np.int16), "clip")
        second = rows.take(before + 1, 1, _scratch("lower", shape, np.int16), "clip")
        levels = _mixed(first, second, weight[:, None], rounds_up=weight is below)
    return levels


def _with_neighbours(picture: Pixels) -> NDArray[np.uint32]:
    """Return each pixel in one word with those to its right, below it, and below to its right."""
    width, flat = picture.shape[2], picture.reshape(-1)
    quads, shifted = (_scratch(name, flat.shape, np.uint32) for name in ("quads", "rows"))
    quads[:] = flat
    for step, bits in ((1, 8), (width, 16)):
        np.left_shift(quads, bits, shifted)
        quads[:-step] |= shifted[step:]
    return quads.reshape(picture.shape)


def _turned(quads: NDArray[np.uint32], x: Places, y: Places) -> Levels:
    """Return a window at any angle. One lookup fetches a pixel's four neighbours."""
    channels, height, width = quads.shape
    right, below, shape = (
        _split(x, width, "right"),
        _split(y, height, "below"),
        (channels, *x.shape),
    )
    y *= width
    index = np.add(x, y, _scratch("index", x.shape, np.intp))
    found = quads.reshape(channels, -1).take(index, 1, _scratch("rows", shape, np.uint32), "clip")
    upper, lower, beside = (_scratch(n, shape, np.int16) for n in ("upper", "lower", "beside"))
    for pairs in (upper, lower):
        np.copyto(pairs, found, "unsafe")
        np.right_shift(pairs.view(np.uint16), 8, beside.view(np.uint16))
        pairs &= 0xFF
        _mixed(pairs, beside, right, rounds_up=False)
        if pairs is upper:
            found >>= 16
    return _mixed(upper, lower, below, rounds_up=True)
