"""A small barcode that moves over the picture, so it states a frame's number and a place.

It is a white square with 4x4 cells inside: 9 bits of number, and 7 of a checksum that fails in a
mirror. Nothing else in the picture is white, so it is found under any crop or scale.
"""

import zlib
from functools import cache
from typing import NamedTuple

import numpy as np

SIDE, BORDER, CELL = 40, 4, 8
STILL = 500  # the number on stills
BETWEEN = 501  # the number on a track's frames that go with no frame of the video


def _cells(number, salt):
    word = number << 7 | zlib.crc32(f"{number}/{salt}".encode()) & 127
    return np.unpackbits(np.array([word], ">u2").view(np.uint8)).reshape(4, 4)


@cache
def _codes():
    """Each number's cells. A salt is raised until they and their mirror image are unique."""
    codes, meanings = [], {}
    for number in range(512):
        for salt in range(1000):
            cells = _cells(number, salt)
            both = {cells.tobytes(): (number, False), cells[:, ::-1].tobytes(): (number, True)}
            if len(both) == 2 and not both.keys() & meanings.keys():
                break
        codes.append(cells)
        meanings |= both
    return codes, meanings


def corner(number, size):
    """The marker's (left, top) in a picture of `size`. It moves with every frame."""
    across = 0 if number >= STILL else round(4 * np.sin(number / 6)) + 2 * (number % 3 - 1)
    down = 0 if number >= STILL else round(4 * np.cos(number / 9))
    return (size[1] - SIDE) // 2 + across, (size[0] - SIDE) // 2 + down


def box(number, size):
    left, top = corner(number, size)
    return np.array([left, top, left + SIDE, top + SIDE], float)


def draw(picture, number, white=255):
    """A copy of `picture`, [H, W] or [H, W, 3], with the marker on it."""
    square = np.ones((SIDE, SIDE), picture.dtype)
    square[BORDER:-BORDER, BORDER:-BORDER] = _codes()[0][number].repeat(CELL, 0).repeat(CELL, 1)
    (left, top), marked = corner(number, picture.shape), picture.copy()
    marked[top : top + SIDE, left : left + SIDE].T[:] = (square * white).T
    return marked


class Reading(NamedTuple):
    number: int | None
    mirrored: bool
    box: np.ndarray  # (x0, y0, x1, y1)
    at_edge: bool  # a crop may have cut it


def read(frame, white=255):
    """What a frame, [C, H, W], shows. None if it has no marker."""
    level = np.asarray(frame, np.float32).mean(0) / white
    bright = level > 0.7
    rows, columns = (np.flatnonzero(bright.sum(axis) >= 8) for axis in (1, 0))
    if not (len(rows) and len(columns)):
        return None
    found = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], float)
    shares = (BORDER + CELL * (np.arange(4) + 0.5)) / SIDE
    x, y = (found[axis] + shares * (found[axis + 2] - found[axis]) for axis in (0, 1))
    cells = (level[np.ix_(y.astype(int), x.astype(int))] > 0.5).astype(np.uint8)
    number, mirrored = _codes()[1].get(cells.tobytes(), (None, False))
    at_edge = found[:2].min() <= 1 or (found[2:] >= np.array(level.shape[::-1]) - 1).any()
    return Reading(number, mirrored, found, bool(at_edge))
