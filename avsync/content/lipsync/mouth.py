"""Mouth features: shape from landmarks, and appearance and motion from pixels.

Positions are those of `pose`: x + iy in face widths, here from the middle of the lips.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from avsync.arrays import Floats
from avsync.content.faces.window import FaceWindow
from avsync.content.lipsync.pose import (
    BLUE,
    GREEN,
    LONGEST_STEP,
    RED,
    Points,
    Pose,
    differences,
    gaussian,
    slow_part,
)
from avsync.content.signals import RATE, Features, power, syllabic, with_slopes

_Area: TypeAlias = tuple[complex, float, float]  # the centre, width and height of a Gaussian

STILL_LIPS = 0.003  # deviation of their opening in face widths; a photograph jitters by less

# Indices into MediaPipe's face mesh.
_UPPER_INNER, _LOWER_INNER = [13, 82, 312], [14, 87, 317]
_UPPER_OUTER, _LOWER_OUTER = [0, 37, 267], [17, 84, 314]
_LEFT_CORNER, _RIGHT_CORNER = [61, 78], [291, 308]
_CHIN = [152, 148, 377, 175, 199]
_LIPS = [*_UPPER_INNER, *_LOWER_INNER, 0, 17, 61, 291]

_CENTRE_SECONDS = 0.3  # the patches follow the lips slowly, so that they move within them
_LIP_GRID = np.linspace(-0.28, 0.28, 20) + 1j * np.linspace(-0.145, 0.145, 12)[:, None]
_LIP_WEIGHTS = gaussian(_LIP_GRID, 0, 0.16, 0.07)
_LUMA = np.array([0.3, 0.59, 0.11], np.float32)
_JAW_STEP = 0.028
_JAW_GRID: Points = _JAW_STEP * np.add.outer(1j * (np.arange(30) - 13), np.arange(30) - 14.5)


class _FlowScale(NamedTuple):
    """A blur in steps of `_JAW_GRID`, and weights [pixels, areas] for two directions of motion."""

    blur: float
    downwards: Floats
    outwards: Floats

    @classmethod
    def of(cls, blur: float, downwards: list[_Area], outwards: list[_Area]) -> _FlowScale:
        def weights(areas: list[_Area]) -> Floats:
            return np.column_stack([gaussian(_JAW_GRID, *area).ravel() for area in areas])

        return cls(blur, weights(downwards), weights(outwards))


# Fine flow resolves the edges of lips and teeth. Coarse flow keeps up with quick motion.
_FINE = _FlowScale.of(
    0.55,
    [
        *((y, 0.1, 0.035) for y in (-0.12j, -0.04j, 0.04j, 0.12j, 0.22j)),
        *((0.18 + y, 0.06, 0.05) for y in (-0.06j, 0.08j)),
    ],
    [(centre, 0.06, 0.06) for centre in (0.1, 0.2, 0.2 - 0.12j, 0.2 + 0.14j)],
)
_COARSE = _FlowScale.of(  # the nose, the upper lip, the lower lip, the chin and the cheeks
    1.2,
    [
        (-0.32j, 0.2, 0.06),
        (-0.09j, 0.15, 0.05),
        (0.12j, 0.15, 0.07),
        (0.35j, 0.25, 0.12),
        (0.3, 0.08, 0.1),
    ],
    [(0.3, 0.1, 0.1)],
)
_UPPER_LIP_TRAVEL, _LOWER_LIP_TRAVEL = -5, -4  # columns of `mouth_measures`


def opening(face: FaceWindow) -> Floats:
    """Return the gap between the lips in each frame, in face widths."""
    return _lip_gap(Pose(face))


def lip_speed(frame_times: Floats, measures: Floats) -> Floats:
    """Return how fast the lips part or close from frame to frame, in face widths a second."""
    parting = np.diff(measures[:, _LOWER_LIP_TRAVEL] - measures[:, _UPPER_LIP_TRAVEL])
    return np.asarray(np.abs(parting) / np.diff(frame_times))


def mouth_features(face: FaceWindow) -> Features:
    return mouth_motion(face.times, mouth_measures(face))


def mouth_measures(face: FaceWindow) -> Floats:
    """Return [T, measures], which is all that scoring needs. The first measure is `opening`."""
    pose = Pose(face)
    centres = slow_part(face.times, pose.at(_LIPS), _CENTRE_SECONDS) + pose.shake()
    return np.column_stack(
        [*_shape(pose), *_appearance(pose, centres), *_travel(face.times, pose, centres)]
    )


def mouth_motion(frame_times: Floats, measures: Floats) -> Features:
    """Return the syllable-paced motion of each measure at equal strength, and its slope."""
    times = frame_times[0] + np.arange(int((frame_times[-1] - frame_times[0]) * RATE) + 1) / RATE
    following = np.clip(np.searchsorted(frame_times, times), 1, len(frame_times) - 1)
    valid = np.diff(frame_times)[following - 1] <= LONGEST_STEP
    values = np.column_stack([np.interp(times, frame_times, column) for column in measures.T])
    motion = syllabic(values, valid)
    return with_slopes(float(times[0]), motion / np.sqrt(power(motion, valid)), valid)


def _lip_gap(pose: Pose) -> Floats:
    return (pose.at(_LOWER_INNER) - pose.at(_UPPER_INNER)).imag


def _shape(pose: Pose) -> list[Floats]:
    gap = _lip_gap(pose)
    return [
        gap,
        np.log(np.maximum(gap, 0) + 0.02),  # the last millimetres of a closure change sound most
        (pose.at(_LOWER_OUTER) - pose.at(_UPPER_OUTER)).imag,
        (pose.at(_RIGHT_CORNER) - pose.at(_LEFT_CORNER)).real,
        pose.at(_UPPER_OUTER).imag,
        pose.at(_CHIN).imag,
    ]


def _appearance(pose: Pose, centres: Points) -> list[Floats]:
    """Return the brightness, contrast, cavity, lip colour, teeth and edges between the lips."""
    red, green, blue = pose.patches(centres, _LIP_GRID, RED, GREEN, BLUE)
    luma = _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue
    luma /= luma.mean() + 1
    redness = (red - green) / (red + green + 20)
    redness = (redness - redness.mean()) / (redness.std() + 1e-3)

    def mean(maps: Floats) -> Floats:
        return np.asarray(maps.reshape(len(maps), -1) @ _LIP_WEIGHTS.ravel() / _LIP_WEIGHTS.sum())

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


def _travel(times: Floats, pose: Pose, centres: Points) -> list[Floats]:
    """Return how far each part of the lips and jaw has moved since the first frame.

    Lucas-Kanade flow resolves fractions of a pixel in every frame, where landmarks jitter.
    """
    (patches,) = pose.patches(centres, _JAW_GRID, GREEN)
    patches /= patches.mean() + 1
    sides = np.sign(_JAW_GRID.real).ravel().astype(np.float32)

    def along(slopes: Floats, change: Floats, weights: Floats) -> Floats:
        texture = slopes**2 @ weights
        steps = -(slopes * change) @ weights / (texture + 0.1 * texture.mean(0) + 1e-4)
        return np.asarray(_JAW_STEP * np.pad(steps.cumsum(0), ((1, 0), (0, 0))))

    def at(scale: _FlowScale) -> tuple[Floats, Floats]:
        change, down, right = differences(times, patches, scale.blur)
        return along(down, change, scale.downwards), along(right * sides, change, scale.outwards)

    downwards, outwards = at(_COARSE)
    # A nod moves the nose and the mouth by other amounts than the cheeks.
    return [*at(_FINE), downwards[:, 1:] - downwards[:, :1], outwards]
