"""Consecutive thumbnails, and the measures that cuts, dissolves and fades are judged by."""

from __future__ import annotations

from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avsync.arrays import Floats, Pixels

Span: TypeAlias = tuple[int, int]  # the first frame, and the one after the last

THUMBNAIL = (36, 64)  # height and width; the picture is stretched to it
TINY = 1e-6
BLACK = 24  # levels up to here count as black
_SHIFTS = (0, 0), (2, 2), (3, 3)  # up and down, and sideways


def halved(thumbnail: Pixels) -> Pixels:
    """Return the thumbnail at [3, 18, 32]. Averaging removes aliasing and coding noise."""
    rows = np.add(thumbnail[:, ::2], thumbnail[:, 1::2], dtype=np.uint16)
    return np.asarray((rows[:, :, ::2] + rows[:, :, 1::2] + 2) >> 2, np.uint8)


class Thumbnails:
    """Some seconds of a video. Levels run from 0 to 255.

    Attributes:
        pixels: [T, 3, 18, 32].
        brightness, contrast: [T], the mean and the deviation of the grey levels.
        edges: [T, N], the differences between neighbouring pixels. Two shots may be lit alike,
            but their edges are unrelated.
        energy: [T], the sum of the squared edges.
    """

    def __init__(self, pixels: Pixels, rate: Fraction) -> None:
        self.pixels, self._rate = pixels, rate
        self._grey = grey = pixels.sum(1, dtype=np.uint16) / np.float32(3)
        self.brightness: Floats = grey.mean((1, 2))
        self.contrast: Floats = grey.std((1, 2))
        self.edges = _edges(grey)
        self.energy: Floats = np.einsum("tn,tn->t", self.edges, self.edges)

    def __len__(self) -> int:
        return len(self.pixels)

    def frames_in(self, seconds: float) -> int:
        return max(1, round(seconds * self._rate))

    def difference(self, old: int, new: int) -> NDArray[np.int16]:
        return np.asarray(np.subtract(self.pixels[new], self.pixels[old], dtype=np.int16))

    def likeness(self, one: int, other: int) -> float:
        """Return the correlation of two frames' edges: 1 for one picture, 0 for unrelated ones."""
        pair = _edges(_without_bars(self._grey[[one, other]]))
        # The root keeps a few strong edges that both share, such as a logo's, from deciding.
        a, b = np.sign(pair) * np.sqrt(np.abs(pair))
        return float(a @ b / np.sqrt((a @ a) * (b @ b) + TINY))

    def moved_likeness(self, one: int, other: int) -> float:
        """Return the best `likeness` of two frames when one is shifted by up to a few pixels."""
        grey = _without_bars(self._grey[[one, other]])
        if min(grey.shape[1:]) < 2:
            return 0.0
        edges = np.stack([np.diff(grey, axis=1)[:, :, 1:], np.diff(grey, axis=2)[:, 1:]], 1)
        a, b = np.sign(edges) * np.sqrt(np.abs(edges))
        shifted = sliding_window_view(np.pad(b, _SHIFTS), a.shape[1:], (1, 2))
        best = np.einsum("cijhw,chw->ij", shifted, a).max()
        return float(best / np.sqrt((a**2).sum() * (b**2).sum() + TINY))

    def histograms(self, frames: slice) -> NDArray[np.int16]:
        """Return each channel's sorted levels, which motion changes far less than a cut does."""
        pixels = self.pixels[frames]
        levels = np.sort(pixels.reshape(len(pixels), 3, -1), kind="stable")
        return levels[:, :, 4::8].reshape(len(pixels), -1).astype(np.int16)


def _edges(grey: Floats) -> Floats:
    return np.concatenate([np.diff(grey, axis=axis).reshape(len(grey), -1) for axis in (1, 2)], 1)


def _without_bars(grey: Floats) -> Floats:
    """Return [T, H, W] without the rows and columns that are wholly or partly bar."""
    lit = grey.max(0) > BLACK
    if not lit.any():
        return grey
    rows, columns = np.flatnonzero(lit.any(1)), np.flatnonzero(lit.any(0))
    return grey[:, rows[0] + 1 : rows[-1], columns[0] + 1 : columns[-1]]
