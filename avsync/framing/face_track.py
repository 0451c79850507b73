"""The face tracks that `curate` writes: a `.npy` table with one row for each frame.

A row takes 80 bytes. Coordinates are pixels of the whole displayed picture, stored in quarters.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from avsync.arrays import Flags, Floats
from avsync.framing.geometry import Geometry
from avsync.framing.npy_tables import as_npy, read_table

FORMAT_VERSION = 1
TRACK_NAME = "face_track"
MOST_ROWS_A_SECOND = 60  # which keeps a track under 5 KB a second

# Left and right are the picture's. Each name has its index in MediaPipe's face mesh.
KEY_POINTS = {
    "left_eye_outer": 33,
    "left_eye_inner": 133,
    "right_eye_inner": 362,
    "right_eye_outer": 263,
    "nose_tip": 1,
    "mouth_left": 61,
    "mouth_right": 291,
    "upper_lip_outer": 0,
    "upper_lip_inner": 13,
    "lower_lip_inner": 14,
    "lower_lip_outer": 17,
    "jaw_far_left": 234,
    "jaw_left": 172,
    "chin": 152,
    "jaw_right": 397,
    "jaw_far_right": 454,
}
# The points that change places in a flip, so that each name still describes its point.
MIRRORED_POINTS = tuple(
    (number, list(KEY_POINTS).index(name.replace("left", "right")))
    for number, name in enumerate(KEY_POINTS)
    if "left" in name
)
_ROW = np.dtype(
    [
        ("version", "u1"),
        ("found", "?"),
        ("milliseconds", "<i4"),
        ("box", "<i2", 4),
        ("roll", "<f2"),
        ("points", "<i2", (len(KEY_POINTS), 2)),
    ]
)
_STEPS_A_PIXEL = 4


@dataclass(frozen=True, eq=False)
class FaceTrack:
    """Where one face is in each of N frames.

    Attributes:
        times: [N] rising seconds on the video's clock.
        boxes: [N, 4] as (x0, y0, x1, y1).
        roll: [N] radians by which the line through the eyes is turned clockwise.
        points: [N, 16, 2] as (x, y), in the order of `KEY_POINTS`.
        found: [N]. Where it is False, the rest of the row is not used.
    """

    times: Floats
    boxes: Floats
    roll: Floats
    points: Floats
    found: Flags

    def mapped(self, geometry: Geometry) -> FaceTrack:
        """Return the face in the pixels of a clip, whose frames are this track's rows."""
        boxes, points = geometry.map_boxes(self.boxes), geometry.map_points(self.points)
        return replace(self, boxes=boxes, points=points)


def encode_face_track(
    times: ArrayLike, boxes: ArrayLike, roll: ArrayLike, points: ArrayLike, found: ArrayLike
) -> bytes:
    """Return the file of a `FaceTrack` with these fields. Not every frame needs a row."""
    rows = np.zeros(np.shape(times), _ROW)
    rows["version"], rows["found"], rows["roll"] = FORMAT_VERSION, found, np.nan_to_num(roll)
    rows["milliseconds"] = np.rint(np.multiply(times, 1000))
    for name, pixels in (("box", boxes), ("points", points)):
        steps = np.rint(np.nan_to_num(pixels) * _STEPS_A_PIXEL)
        rows[name] = np.clip(steps, -(2**15), 2**15 - 1)
    return as_npy(rows)


def decode_face_track(content: bytes) -> FaceTrack:
    rows = read_table(content, _ROW, FORMAT_VERSION, "face track", "curate")
    return FaceTrack(
        times=rows["milliseconds"] / 1000,
        boxes=rows["box"] / _STEPS_A_PIXEL,
        roll=rows["roll"].astype(np.float64),
        points=rows["points"] / _STEPS_A_PIXEL,
        found=rows["found"].copy(),
    )
