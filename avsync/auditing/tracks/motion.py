"""Describe what moves in thumbnails or among points, in terms that do not depend on their look.

An edge map, a depth map and a mask look nothing like their video, but they move in the same
places, at the same moments and in the same direction.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.caching import cached_property
from avsync.content.shots import THUMBNAIL

Values: TypeAlias = NDArray[np.float32]

_CELL = 4  # thumbnail pixels a side
GRID = THUMBNAIL[0] // _CELL, THUMBNAIL[1] // _CELL
# Matrices that average the rows, and the columns, of each cell.
_ROWS, _COLUMNS = (np.repeat(np.eye(n, dtype=np.float32), _CELL, 1) / _CELL for n in GRID)
_AMOUNT_WINDOW, _FLOW_WINDOW = 7, 15  # steps over which the steady part of each is averaged
_BATCH = 24  # steps whose arrays fit in the processor's cache
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class Motion:
    """What moves in each cell of a 16x9 grid, from one frame to the next.

    Attributes:
        amount: [steps, cells], the mean change in grey levels.
        flow: [steps, N], the horizontal and vertical components of the movement.
        grey: [steps + 1, 36, 64], the thumbnails. It is empty for points.
    """

    amount: Values
    flow: Values
    grey: Values

    @classmethod
    def of_pictures(cls, grey: Values) -> Motion:
        """Measure it in [T, 36, 64] grey levels."""
        batches = [_measure(grey[at : at + _BATCH + 1]) for at in range(0, len(grey) - 1, _BATCH)]
        amount, flow = map(np.concatenate, zip(*batches, strict=True))
        return cls(amount, flow, grey)

    @classmethod
    def of_points(cls, points: NDArray[np.floating]) -> Motion:
        """Measure it in [T, N, 2] points, as (x, y) in shares of the picture. NaN is unseen."""
        # Many tools write (0, 0) for a point that they did not find.
        inside = np.asarray(((points >= 0) & (points < 1)).all(2) & points.any(2))
        step, point = np.nonzero(inside[1:] & inside[:-1])
        after, before = (points[step + n, point] * GRID[::-1] for n in (1, 0))
        column, row = after.astype(np.int64).T
        shape = len(points) - 1, GRID[0] * GRID[1]
        cells = step * shape[1] + row * GRID[1] + column

        def total(weights: NDArray[np.floating] | None) -> Values:
            sums = np.bincount(cells, weights, shape[0] * shape[1])
            return sums.reshape(shape).astype(np.float32)

        moves, count = after - before, np.maximum(total(None), 1)
        flow = [total(axis) / count for axis in moves.T]
        amount = np.asarray(total(np.hypot(*moves.T)) / count, np.float32)
        return cls(amount, np.hstack(flow * 2), np.zeros(0, np.float32))

    @cached_property
    def signature(self) -> list[Values]:
        """Three parts of [steps, N]: the amount, the flow, and the flow without flicker.

        The product of two rows is near 1 if they move alike, and near 0 if they are unrelated.
        Steady motion is taken out, since it would match at any shift.
        """
        amount = _without_trend(np.sqrt(self.amount), _AMOUNT_WINDOW)
        amount -= amount.mean(1, keepdims=True)  # a keyframe changes every cell at once
        flow = _without_trend(np.sign(self.flow) * np.sqrt(np.abs(self.flow)), _FLOW_WINDOW)
        return list(map(_normalised, [amount, *np.hsplit(flow, 2)]))


class Pair(NamedTuple):
    """The motion of consecutive frames of a video, and of the track's frames that go with them."""

    video: Motion
    track: Motion


def per_cell(values: Values) -> Values:
    """Return the mean of [T, 36, 64] in each cell of the grid, as [T, 9, 16]."""
    columns = values.reshape(-1, THUMBNAIL[1]) @ _COLUMNS.T
    return np.asarray(_ROWS @ columns.reshape(len(values), THUMBNAIL[0], -1))


def gradients(grey: Values) -> tuple[Values, Values]:
    """Return the horizontal and the vertical differences across each pixel of [T, H, W]."""
    # One long row is much faster than many short ones. What wraps around an edge is cleared.
    flat, width = grey.ravel(), grey.shape[2]
    across, down = np.empty((2, *grey.shape), np.float32)
    np.subtract(flat[2:], flat[:-2], across.ravel()[1:-1])
    np.subtract(flat[2 * width :], flat[: -2 * width], down.ravel()[width:-width])
    across[:, :, :: width - 1] = down[:, :: grey.shape[1] - 1] = 0
    return across, down


def _measure(grey: Values) -> tuple[Values, Values]:
    """Return the amount and the flow. A change times its gradient says which way an edge went.

    The flow is given twice: as it is, and without the change that is common to the whole cell,
    which is how a depth model's flicker shows.
    """
    change, slopes = grey[1:] - grey[:-1], gradients(grey[1:] + grey[:-1])
    contrast = np.sqrt(per_cell(slopes[0] ** 2 + slopes[1] ** 2) + 16)
    common = per_cell(change)
    plain = [-per_cell(change * slope) for slope in slopes]
    steady = [own + common * per_cell(slope) for own, slope in zip(plain, slopes, strict=True)]
    flow = np.stack([*plain, *steady], 1) / contrast[:, None]
    return per_cell(np.abs(change)).reshape(len(change), -1), flow.reshape(len(change), -1)


@lru_cache(maxsize=16)
def moving_mean(length: int, window: int) -> Values:
    """Return the matrix that replaces each of `length` values by the mean of those around it."""
    near = np.abs(np.subtract.outer(np.arange(length), np.arange(length))) <= window // 2
    return np.asarray(near / near.sum(1, keepdims=True), np.float32)


def _without_trend(values: Values, window: int) -> Values:
    return np.asarray(values - moving_mean(len(values), window) @ values)


def _normalised(rows: Values) -> Values:
    """Scale each row to nearly unit length, but leave the faintest short: they are noise."""
    lengths = np.sqrt(np.einsum("tn,tn->t", rows, rows))[:, None]
    return np.asarray(rows / (lengths + np.float32(0.2) * lengths.mean() + np.float32(_TINY)))
