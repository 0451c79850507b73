"""Note what the report would show of a stretch, while its faces are still at hand."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from avsync.arrays import Floats
from avsync.curating.criteria import DropCause
from avsync.curating.faces import Face, sides
from avsync.curating.selection import Stretch
from avsync.curating.watching import Observations
from avsync.jobs import Row

SHOWN = pa.schema(
    [
        ("shown_frames", pa.list_(pa.int64())),
        ("shown_times", pa.list_(pa.float64())),  # the first and the last that are played
        # For each boxed face, rows of (seconds since the first, left, top, right, bottom).
        ("shown_faces", pa.list_(pa.list_(pa.float32()))),
    ]
)

_PLAYED_SECONDS = 3.0
_BOX_SECONDS = 0.25


def shown(seen: Observations, stretch: Stretch) -> Row:
    """Return the fields of `SHOWN`. Boxes are in shares of the whole picture."""
    frames, (start, end) = stretch.frames, seen.span(stretch.frames)
    spare = max(0.0, end - start - _PLAYED_SECONDS)
    # What matters of a stall is where it begins, and of anything else its middle.
    if stretch.cause != DropCause.STALL:
        start = float(seen.edges[seen.edges.searchsorted(start + spare / 2, "right") - 1])
    end = min(end, start + _PLAYED_SECONDS)
    stills = [frames[len(frames) // 2]]
    if stretch.cause == DropCause.TRANSITION:
        stills = [max(frames.start - 1, 0), *stills, min(frames.stop, len(seen.edges) - 2)]

    times = np.linspace(start, end, 2 + int((end - start) / _BOX_SECONDS))
    size = np.tile(seen.geometry.source_size[::-1], 2)
    boxes = [
        np.column_stack([times - start, face.boxes_at(times) / size])[face.in_view_at(times)]
        for face in _boxed(stretch, times)
    ]
    return {
        "shown_frames": stills,
        "shown_times": [start, end],
        "shown_faces": [rows.ravel().tolist() for rows in boxes],
    }


def _boxed(stretch: Stretch, times: Floats) -> list[Face]:
    """Return the stretch's own face and any rival, or else the largest face in view."""
    if stretch.cause == DropCause.OVERLAPPING_SPEECH and stretch.turn and stretch.turn.rival:
        return [stretch.turn.face, stretch.turn.rival]
    if stretch.face:
        return [stretch.face]
    in_view = (face for face in stretch.faces if face.in_view_at(times).any())
    return sorted(in_view, key=lambda face: sides(face.boxes).mean())[-1:]
