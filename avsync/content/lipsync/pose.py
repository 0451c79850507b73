"""Where a face is in each of its crops, and patches of the crops that move with it.

Positions are complex numbers in the face's own frame: x + iy from the nose, in face widths.
"""

from __future__ import annotations

from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Floats
from avsync.content.faces.window import CROP_SIZE, FaceWindow
from avsync.content.signals import TINY

Points: TypeAlias = NDArray[np.complex128]

LONGEST_STEP = 0.2  # seconds between two frames, beyond which the face's motion is unknown
RED, GREEN, BLUE = range(3)

# Indices into MediaPipe's face mesh.
_LEFT, _RIGHT = [33, 133, 234, 98], [263, 362, 454, 327]
_NOSE = [1, 2, 4, 5, 98, 327]
_RIGID = [*_LEFT, *_RIGHT, 168, 6, 197, 195, 5, 4, 1]
_WIDTHS_PER_SPREAD = 2.6  # a face's width over the RMS radius of its rigid points

_CHEEK_STEP = 0.04
_CHEEK_GRID = _CHEEK_STEP * (np.arange(22) - 10.5 + 1j * (np.arange(16) - 12.75)[:, None])
_REGISTRATION_BLURS = 2.5, 1.4, 0.8  # of each pass, in steps of the grid
_LANDMARK_SECONDS = 0.3  # landmarks place the face over longer times, and pixels over shorter


class Pose:
    """The place, size and roll of the rigid part of a face, from its landmarks."""

    def __init__(self, face: FaceWindow) -> None:
        self._face, self._mesh = face, face.landmarks[..., 0] + 1j * face.landmarks[..., 1]
        across = self._mesh[:, _RIGHT].mean(1) - self._mesh[:, _LEFT].mean(1)
        width = self._mesh[:, _RIGID].std(1) * _WIDTHS_PER_SPREAD + TINY
        self._unit = width * np.exp(1j * np.angle(across))
        self._nose = self._mesh[:, _NOSE].mean(1)

    def at(self, indices: list[int]) -> Points:
        """Return the mean position of these landmarks in each frame."""
        return np.asarray((self._mesh[:, indices].mean(1) - self._nose) / self._unit)

    def shake(self) -> Points:
        """Return how far the head really is, in each frame, from where its landmarks put it.

        Landmarks jitter, and are interpolated for most frames, so they miss the quick motion of
        a head or a hand-held camera. Aligning the nose and cheeks from frame to frame finds it.
        """
        times = self._face.times
        weights = gaussian(_CHEEK_GRID - _CHEEK_GRID.mean(), 0, 0.3, 0.25).ravel()
        shake = np.zeros(len(times), complex)
        for width in _REGISTRATION_BLURS:
            (patches,) = self.patches(shake, _CHEEK_GRID, GREEN)
            patches -= patches.mean((1, 2), keepdims=True)
            change, down, right = differences(times, patches, width)
            slopes = np.stack([right, down], 1) / _CHEEK_STEP
            texture = (slopes * weights) @ slopes.transpose(0, 2, 1)
            texture += np.eye(2) * (1e-3 * texture[:, 0, 0].mean() + 1)
            steps = -np.linalg.solve(texture, (slopes * weights) @ change[..., None])[..., 0]
            path = np.append(0, np.cumsum(steps @ (1, 1j)))
            shake += path - slow_part(times, path, _LANDMARK_SECONDS)
        return shake

    def patches(self, centres: Points, grid: Points, *channels: int) -> list[Floats]:
        """Return bilinear samples [T, *grid.shape] of each channel, around each frame's centre."""
        origins, units = (
            values.astype(np.complex64)[:, None, None]
            for values in (self._nose + centres * self._unit - (0.5 + 0.5j), self._unit)
        )
        points = origins + units * grid.astype(np.complex64)
        x, y = (np.clip(axis, 0, CROP_SIZE - 1.001) for axis in (points.real, points.imag))
        left, top = np.floor(x), np.floor(y)
        frames = np.arange(len(points))[:, None, None]
        first = (frames * CROP_SIZE**2 + (top * CROP_SIZE + left).astype(np.int64)) * 3
        flat, row = self._face.crops.reshape(-1), 3 * CROP_SIZE
        x -= left
        y -= top

        def sample(channel: int) -> Floats:
            corners = (flat[channel + step :].take(first) for step in (0, 3, row, row + 3))
            a, b, c, d = (corner.astype(np.float32) for corner in corners)
            upper, lower = a + (b - a) * x, c + (d - c) * x
            return np.asarray(upper + (lower - upper) * y)

        return list(map(sample, channels))


def slow_part(times: Floats, positions: Points, seconds: float) -> Points:
    """Return a Gaussian mean of `positions` over about `seconds`."""
    weights = np.exp(-0.5 * ((times[:, None] - times) / seconds) ** 2)
    return np.asarray(weights @ positions / weights.sum(1))


def differences(times: Floats, patches: Floats, blur: float) -> tuple[Floats, Floats, Floats]:
    """Return what Lucas-Kanade flow needs of each pair of frames, each as [T - 1, pixels].

    These are the change of the blurred patch, and its slopes downwards and to the right.
    """
    (rows, row_slopes), (columns, column_slopes) = (_blur(n, blur) for n in patches.shape[1:])
    change = np.diff(patches, axis=0) * (np.diff(times) <= LONGEST_STEP)[:, None, None]
    mean = (patches[1:] + patches[:-1]) / 2
    maps = rows @ change @ columns.T, row_slopes @ mean @ columns.T, rows @ mean @ column_slopes.T
    change, down, right = (values.reshape(len(mean), patches[0].size) for values in maps)
    return change, down, right


@cache
def _blur(size: int, width: float) -> tuple[Floats, Floats]:
    """Return the matrix that blurs `size` values, and the one that gives the slope of the blur."""
    steps = np.arange(size)
    blur = np.exp(-0.5 * ((steps[:, None] - steps) / width) ** 2)
    blur[blur < 1e-6] = 0  # denormal numbers are slow
    blur = (blur / blur.sum(1, keepdims=True)).astype(np.float32)
    return blur, np.gradient(blur, axis=0)


def gaussian(grid: Points, centre: complex, width: float, height: float) -> Floats:
    """Return Gaussian weights on `grid`, around `centre` and around its mirror image."""
    across, down = (np.abs(grid.real) - centre.real) / width, (grid.imag - centre.imag) / height
    weights = np.exp(-0.5 * (across**2 + down**2))
    return np.asarray(weights * (weights > 1e-6), np.float32)
