"""The following windows that `pack` has baked into a video, with one row for each frame.

A spec that follows then moves nothing, and its clips still say where each window came from.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.errors import TrackError
from avsync.framing.face_track import KEY_POINTS
from avsync.framing.geometry import Geometry
from avsync.framing.moving import FollowedGeometry, Marks
from avsync.framing.npy_tables import read_table
from avsync.spec import Follow

FORMAT_VERSION = 2
TRACK_NAME = "baked_windows"

_TRACK_BYTES = 16
# A row of version 1. Plans hold these, so those that users have pickled do too.
_SHORT_ROW = np.dtype(
    [
        ("version", "u1"),
        ("settings", "<f4", 3),  # the scale, the smoothing and the levelling
        ("found", "?"),
        ("inside", "?"),
        ("transforms", "<f4", (2, 3)),  # into the video that was packed
        ("points", "<f2", (len(KEY_POINTS), 2)),  # in the packed picture; NaN without a face track
    ]
)
_ROW = np.dtype(
    [*_SHORT_ROW.descr, ("shift", "<f4", 2), ("kept_inside", "?"), ("track", f"S{_TRACK_BYTES}")]
)


def window_rows(marks: Marks, follow: Follow) -> NDArray[Any]:
    """Return the table that a pack stores for the windows `marks`."""
    rows = np.repeat(_settings_row(follow), len(marks.found))
    rows["found"], rows["inside"], rows["transforms"] = marks.found, marks.inside, marks.transforms
    rows["points"] = np.nan if marks.points is None else marks.points
    return rows


def _settings_row(follow: Follow) -> NDArray[Any]:
    row = np.zeros(1, _ROW)
    row["version"], row["settings"] = FORMAT_VERSION, (follow.scale, follow.smoothing, follow.level)
    row["shift"], row["kept_inside"] = follow.shift, follow.inside
    row["track"] = follow.track.encode()[:_TRACK_BYTES].decode(errors="ignore").encode()
    return row


def _follow_of(row: Any) -> Follow:
    def decimals(values: NDArray[np.float32]) -> list[Any]:
        return [float(str(value)) for value in values]  # 1.6, and not 1.600000023841858

    scale, smoothing, level = decimals(row["settings"])
    follow = Follow(scale=scale, smoothing=smoothing, level=bool(level))
    if row.dtype == _SHORT_ROW:
        return follow
    right, down = decimals(row["shift"])
    track, inside = row["track"].decode(errors="replace"), bool(row["kept_inside"])
    return replace(follow, track=track, shift=(right, down), inside=inside)


@dataclass(frozen=True, eq=False)
class BakedWindows:
    rows: NDArray[Any]

    @classmethod
    def decode(cls, content: bytes, follow: Follow | None, frames: int) -> BakedWindows:
        """Return the windows of a pack of `frames` frames. Raise if `follow` asks for others."""
        row = _ROW if b"'kept_inside'" in content[: content.find(b"\n")] else _SHORT_ROW
        windows = cls(read_table(content, row, FORMAT_VERSION, "list of baked windows", "pack"))
        if len(windows.rows) != frames:
            raise TrackError(
                f"it has {len(windows.rows)} windows for {frames} frames. Pack the record again."
            )
        if follow:
            windows._check_serves(follow)
        return windows

    @property
    def follow(self) -> Follow:
        """The settings that the windows were made with."""
        return _follow_of(self.rows[0])

    def _check_serves(self, follow: Follow) -> None:
        if self.rows.dtype == _SHORT_ROW:  # it does not say which track was followed
            follow = replace(follow, track=Follow.track)
        made, asked = self.follow, _follow_of(_settings_row(follow)[0])
        if made != asked:
            raise TrackError(
                f"the pack was made with Follow(scale={made.scale:g}, "
                f"smoothing={made.smoothing:g}, level={made.level}, shift={made.shift}, "
                f"inside={made.inside}, track={made.track!r}), and its window cannot change. "
                "Use that, or pack again."
            )

    def geometry(self, still: Geometry, indices: Ints) -> BakedGeometry:
        """Return the crop `still` of the pack's frames `indices`, with their windows."""
        rows = self.rows[indices][list(_SHORT_ROW.names or ())].astype(_SHORT_ROW)
        return BakedGeometry(**vars(still), rows=rows.tobytes())


@dataclass(frozen=True, repr=False)
class BakedGeometry(FollowedGeometry):
    """An ordinary crop of a pack whose frames are following windows."""

    rows: bytes = field(default=b"", repr=False)

    def marks(self) -> Marks:
        rows = np.frombuffer(self.rows, _SHORT_ROW)
        # Three points give the matrix from the packed picture to the clip's.
        origin, across, down = self.map_points([[0, 0], [1024, 0], [0, 1024]]).astype(np.float64)
        forward = np.eye(3)
        forward[:2] = np.column_stack([(across - origin) / 1024, (down - origin) / 1024, origin])
        points = None if np.isnan(rows["points"]).all() else self.map_points(rows["points"])
        transforms = (rows["transforms"] @ np.linalg.inv(forward)).astype(np.float32)
        return Marks(transforms, rows["found"].copy(), rows["inside"].copy(), points)
