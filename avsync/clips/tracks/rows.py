"""Read the planned rows of an array track, and move its coordinates into the clip's pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Flags
from avsync.clips.plan import Retimed, TrackPlan
from avsync.errors import TrackError
from avsync.fields import Size
from avsync.framing.geometry import swap_pairs
from avsync.media.array import ArrayFile
from avsync.spec import ArrayTrack

_COORDINATES = {"values": 0, "points": 2, "boxes": 4}


def check_rows(name: str, source: ArrayFile, kind: ArrayTrack) -> None:
    """Raise unless the array's rows have the shape that `kind` needs."""
    row, needed = source.shape[1:], _COORDINATES[kind.holds]
    last_mirrored = max(map(max, kind.mirror), default=None)
    if kind.shape is not None and row != kind.shape:
        problem = f"not {kind.shape}. Make it again."
    elif needed and (not row or row[-1] < needed):
        problem = (
            f"but {kind.holds} need {needed} coordinates on the last axis. Reshape it, or use "
            "holds='values'."
        )
    elif last_mirrored is not None and (len(row) < 2 or row[-2] <= last_mirrored):
        problem = f"but `mirror` names number {last_mirrored} of its {kind.holds}. Count from 0."
    else:
        return
    raise TrackError(f"track {name!r} has rows of shape {row}, {problem}", source.name)


def read_rows(source: ArrayFile, kind: ArrayTrack, plan: TrackPlan | Retimed) -> NDArray[Any]:
    """Return the plan's rows, [T, ...]."""
    rows = source.rows(np.asarray(plan.indices))
    if kind.holds == "values":
        return rows
    geometry, rows = plan.geometry, in_pixels(rows, kind, plan.geometry.source_size)
    moved = geometry.map_points(rows) if kind.holds == "points" else geometry.map_boxes(rows)
    return swap_pairs(moved, kind.mirror) if geometry.flipped else moved


def read_row_windows(source: ArrayFile, plan: TrackPlan) -> tuple[NDArray[Any], Flags]:
    """Return windows of rows, [T, W, ...], and which are real. The others repeat the nearest."""
    wanted = np.array(plan.indices)[:, None] + np.arange(plan.window or 1)
    present = np.clip(wanted, 0, source.shape[0] - 1)
    rows = source.rows(present.ravel())
    return rows.reshape(*wanted.shape, *rows.shape[1:]), wanted == present


def in_pixels(rows: NDArray[Any], kind: ArrayTrack, size: Size) -> NDArray[np.float64]:
    """Return stored points or boxes in the pixels of a picture of `size`."""
    rows, count = rows.astype(np.float64), _COORDINATES[kind.holds]
    if kind.normalized:
        rows[..., :count] *= size[::-1] * (count // 2)
    return rows
