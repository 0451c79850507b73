"""The following windows that `pack` has baked into a video, with one row for each frame.

A spec that follows then moves nothing, and its clips still say where each window came from.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.errors import TrackError
from avsync.framing.face_track import KEY_POINTS
from avsync.framing.geometry import Geometry
from avsync.framing.moving import FollowedGeometry, Marks
from avsync.framing.npy_tables import as_npy, read_table
from avsync.spec import Follow

FORMAT_VERSION = 1
TRACK_NAME = "baked_windows"

_ROW = np.dtype(
    [
        ("version", "u1"),
        ("settings", "<f4", 3),  # the scale, the smoothing and the levelling
        ("found", "?"),
        ("inside", "?"),
        ("transforms", "<f4", (2, 3)),  # into the video that was packed
        ("points", "<f2", (len(KEY_POINTS), 2)),  # in the packed picture; NaN without a face track
    ]
)


def _settings(follow: Follow) -> NDArray[np.float32]:
    return np.array([follow.scale, follow.smoothing, follow.level], np.float32)


def encode_windows(marks: Marks, follow: Follow) -> bytes:
    rows = np.zeros(len(marks.found), _ROW)
    rows["version"], rows["settings"] = FORMAT_VERSION, _settings(follow)
    rows["found"], rows["inside"], rows["transforms"] = marks.found, marks.inside, marks.transforms
    rows["points"] = np.nan if marks.points is None else marks.points
    return as_npy(rows)


@dataclass(frozen=True, eq=False)
class BakedWindows:
    rows: NDArray[Any]

    @classmethod
    def decode(cls, content: bytes, follow: Follow, frames: int) -> BakedWindows:
        rows = read_table(content, _ROW, FORMAT_VERSION, "list of baked windows", "pack")
        if len(rows) != frames:
            raise TrackError(
                f"it has {len(rows)} windows for {frames} frames. Pack the record again."
            )
        if (rows["settings"][0] != _settings(follow)).any():
            scale, smoothing, level = rows["settings"][0]
            raise TrackError(
                f"the pack was made with Follow(scale={scale:g}, smoothing={smoothing:g}, "
                f"level={bool(level)}), and its window cannot change. Use that, or pack again."
            )
        return cls(rows)

    def geometry(self, still: Geometry, indices: Ints) -> BakedGeometry:
        return BakedGeometry(**vars(still), rows=self.rows[indices].tobytes())


@dataclass(frozen=True, repr=False)
class BakedGeometry(FollowedGeometry):
    """An ordinary crop of a pack whose frames are following windows."""

    rows: bytes = field(default=b"", repr=False)

    def marks(self) -> Marks:
        rows = np.frombuffer(self.rows, _ROW)
        # Three points give the matrix from the packed picture to the clip's.
        origin, across, down = self.map_points([[0, 0], [1024, 0], [0, 1024]]).astype(np.float64)
        forward = np.eye(3)
        forward[:2] = np.column_stack([(across - origin) / 1024, (down - origin) / 1024, origin])
        points = None if np.isnan(rows["points"]).all() else self.map_points(rows["points"])
        transforms = (rows["transforms"] @ np.linalg.inv(forward)).astype(np.float32)
        return Marks(transforms, rows["found"].copy(), rows["inside"].copy(), points)
