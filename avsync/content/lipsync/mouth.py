"""Mouth features: shape from landmarks, and appearance and motion from pixels.

Positions are complex numbers in the face's own frame: x + iy from the nose, in face widths.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Floats, Pixels
from avsync.content.faces.window import CROP_SIZE, FaceWindow
from avsync.content.signals import RATE, TINY, Features, levelled, power, syllabic

Points: TypeAlias = NDArray[np.complex128]

LONGEST_STEP = 0.2  # seconds between two frames, beyond which the mouth's motion is unknown

# Indices into MediaPipe's face mesh.
_LEFT, _RIGHT = [33, 133, 234, 98], [263, 362, 454, 327]
_NOSE = [1, 2, 4, 5, 98, 327]
_RIGID = [*_LEFT, *_RIGHT, 168, 6, 197, 195, 5, 4, 1]
_UPPER_INNER, _LOWER_INNER = [13, 82, 312], [14, 87, 317]
_UPPER_OUTER, _LOWER_OUTER = [0, 37, 267], [17, 84, 314]
_LEFT_CORNER, _RIGHT_CORNER = [61, 78], [291, 308]
_CHIN = [152, 148, 377, 175, 199]
_LIPS = [*_UPPER_INNER, *_LOWER_INNER, 0, 17, 61, 291]
_WIDTHS_PER_SPREAD = 2.6  # a face's width over the RMS radius of its rigid points

_LIP_GRID = np.linspace(-0.35, 0.35, 24) + 1j * np.linspace(-0.17, 0.17, 14)[:, None]
_JAW_GRID = np.linspace(-0.5, 0.5, 36) + 1j * np.linspace(-0.45, 0.55, 36)[:, None]
_LUMA = np.array([0.3, 0.59, 0.11], np.float32)
_UPPER_LIP_TRAVEL, _LOWER_LIP_TRAVEL = -5, -4  # columns of `mouth_measures`, in steps of _JAW_GRID


class _Pose:
    """Where the rigid part of a face is in each of its crops."""

    def __init__(self, face: FaceWindow) -> None:
        mesh = face.landmarks[..., 0] + 1j * face.landmarks[..., 1]
        across = mesh[:, _RIGHT].mean(1) - mesh[:, _LEFT].mean(1)
        width = mesh[:, _RIGID].std(1) * _WIDTHS_PER_SPREAD + TINY
        self._unit, self._nose = width * np.exp(1j * np.angle(across)), mesh[:, _NOSE].mean(1)
        self._mesh = mesh

    def at(self, indices: list[int]) -> Points:
        """The mean of these landmarks in each frame."""
        return np.asarray((self._mesh[:, indices].mean(1) - self._nose) / self._unit)

    def lip_gap(self) -> Floats:
        return (self.at(_LOWER_INNER) - self.at(_UPPER_INNER)).imag

    def in_crops(self, centres: Points, grid: Points) -> Points:
        """[T, *grid.shape]: `grid` laid around each of `centres`."""
        unit, origin = self._unit[:, None, None], self._nose + centres * self._unit
        offsets = unit.astype(np.complex64) * grid.astype(np.complex64)
        return np.asarray(origin.astype(np.complex64)[:, None, None] + offsets)


def opening(face: FaceWindow) -> Floats:
    """The gap between the lips in each frame, in face widths."""
    return _Pose(face).lip_gap()


def lip_speed(frame_times: Floats, measures: Floats) -> Floats:
    """How fast the lips part or close from each frame to the next, in face widths a second."""
    parting = np.diff(measures[:, _LOWER_LIP_TRAVEL] - measures[:, _UPPER_LIP_TRAVEL])
    return np.asarray(np.abs(parting) / np.diff(frame_times) / (len(_JAW_GRID) - 1))


def mouth_features(face: FaceWindow) -> Features:
    return mouth_motion(face.times, mouth_measures(face))


def mouth_measures(face: FaceWindow) -> Floats:
    """[T, measures]: all that scoring needs of the crops. The first measure is `opening`."""
    pose = _Pose(face)
    return np.column_stack([*_shape(pose), *_appearance(face, pose), *_flow(face, pose)])


def mouth_motion(frame_times: Floats, measures: Floats) -> Features:
    """The syllable-paced motion of each measure of the mouth, at equal strength."""
    times = frame_times[0] + np.arange(int((frame_times[-1] - frame_times[0]) * RATE) + 1) / RATE
    following = np.clip(np.searchsorted(frame_times, times), 1, len(frame_times) - 1)
    valid = np.diff(frame_times)[following - 1] <= LONGEST_STEP
    values = np.column_stack([np.interp(times, frame_times, column) for column in measures.T])
    motion = syllabic(values, valid)
    return Features(float(times[0]), levelled(motion / np.sqrt(power(motion, valid)), valid), valid)


def _shape(pose: _Pose) -> list[Floats]:
    gap = pose.lip_gap()
    return [
        gap,
        np.log(np.maximum(gap, 0) + 0.02),  # the last millimetres of a closure change sound most
        (pose.at(_LOWER_OUTER) - pose.at(_UPPER_OUTER)).imag,
        (pose.at(_RIGHT_CORNER) - pose.at(_LEFT_CORNER)).real,
        pose.at(_UPPER_OUTER).imag,
        pose.at(_CHIN).imag,
    ]


def _appearance(face: FaceWindow, pose: _Pose) -> list[Floats]:
    """Brightness, contrast, cavity, lip colour, teeth and edges between the lips."""
    points = pose.in_crops(pose.at(_LIPS), _LIP_GRID)
    red, green, blue = (_sample(face.crops, channel, points) for channel in range(3))
    luma = _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue
    luma /= luma.mean() + 1
    redness = (red - green) / (red + green + 20)
    redness = (redness - redness.mean()) / (redness.std() + 1e-3)
    weights = _gaussian(_LIP_GRID, 0, 0.16, 0.07)

    def mean(maps: Floats) -> Floats:
        return np.asarray((maps * weights).sum((1, 2)) / weights.sum())

    brightness = mean(luma)
    return [
        brightness,
        np.sqrt(mean((luma - brightness[:, None, None]) ** 2)),
        np.sqrt(mean(np.maximum(0.7 - luma, 0)) + 0.003),
        mean(np.maximum(luma - 1, 0)),
        mean(redness),
        mean(np.maximum(-redness, 0) * luma),
        mean(np.abs(np.gradient(luma, axis=1))),
        mean(np.abs(np.gradient(luma, axis=2))),
    ]


def _flow(face: FaceWindow, pose: _Pose) -> list[Floats]:
    """How far the lips, corners and chin have travelled, by Lucas-Kanade flow.

    It resolves fractions of a pixel in every frame, where landmarks jitter.
    """
    centre = np.full(len(face.times), pose.at(_LIPS).mean())
    patches = _sample(face.crops, 1, pose.in_crops(centre, _JAW_GRID))
    steps = np.arange(len(_JAW_GRID))
    blur = np.exp(-0.5 * ((steps[:, None] - steps) / 1.1) ** 2, dtype=np.float32)
    blur /= blur.sum(1, keepdims=True)
    patches = blur @ patches @ blur.T
    change = np.diff(patches, axis=0) * (np.diff(face.times) <= LONGEST_STEP)[:, None, None]
    down, right = np.gradient((patches[1:] + patches[:-1]) / 2, axis=(1, 2))

    def travel(slope: Floats, centre: complex, width: float, height: float) -> Floats:
        weights = _gaussian(_JAW_GRID, centre, width, height).ravel()
        texture = (slope**2).reshape(len(slope), -1) @ weights
        moved = -(slope * change).reshape(len(slope), -1) @ weights
        return np.append(0, np.cumsum(moved / (texture + 0.1 * texture.mean() + 1)))

    nose = travel(down, -0.35j, 0.2, 0.07)  # head motion that the pose has missed
    return [
        travel(down, -0.09j, 0.15, 0.05) - nose,
        travel(down, 0.12j, 0.15, 0.07) - nose,
        travel(down, 0.35j, 0.25, 0.12) - nose,
        travel(down, 0.3, 0.08, 0.1) - nose,
        travel(right * np.sign(_JAW_GRID.real), 0.3, 0.1, 0.1),
    ]


def _gaussian(grid: Points, centre: complex, width: float, height: float) -> Floats:
    """Gaussian weights around `centre` and its mirror image."""
    across, down = (np.abs(grid.real) - centre.real) / width, (grid.imag - centre.imag) / height
    return np.asarray(np.exp(-0.5 * (across**2 + down**2)), np.float32)


def _sample(crops: Pixels, channel: int, points: Points) -> Floats:
    """Bilinear samples of each crop at its own `points`."""
    x, y = (
        np.clip(axis.astype(np.float32) - 0.5, 0, CROP_SIZE - 1.001)
        for axis in (points.real, points.imag)
    )
    left, top = np.floor(x), np.floor(y)
    frames = np.arange(len(crops))[:, None, None]
    first = (frames * CROP_SIZE**2 + (top * CROP_SIZE + left).astype(np.int64)) * 3 + channel
    flat, row = crops.reshape(-1), 3 * CROP_SIZE
    a, b, c, d = (flat[step:].take(first).astype(np.float32) for step in (0, 3, row, row + 3))
    upper, lower = a + (b - a) * (x - left), c + (d - c) * (x - left)
    return np.asarray(upper + (lower - upper) * (y - top))
