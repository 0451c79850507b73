"""Plan a window that moves with a face, or with the user's boxes or points."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from avsync.arrays import Flags, Floats
from avsync.errors import TrackError
from avsync.fields import Size
from avsync.framing.face_track import FaceTrack
from avsync.framing.geometry import Geometry
from avsync.framing.moving import MovingGeometry
from avsync.spec import Follow
from avsync.timeline.exact import decimal
from avsync.timeline.frames import Segment

_REACH = 4  # standard deviations, beyond which the Gaussian is nothing
_LONGEST_LOSS = 2.0  # seconds to look either way for a target that is lost
_STEP = 0.005  # seconds, of the grid on which motion is smoothed


@dataclass(frozen=True, eq=False)
class Sightings:
    """Where a target is at rising `times`, in the displayed picture's pixels."""

    times: Floats
    boxes: Floats  # (x0, y0, x1, y1)
    roll: Floats  # radians, clockwise
    found: Flags
    points: Floats | None = None  # a curated face's key points

    @classmethod
    def of_rows(cls, times: Floats, rows: Floats, holds: str) -> Sightings:
        """A row that is not finite, or has no extent, says that the target was lost."""
        points = rows[..., :4].reshape(len(rows), -1, 4) if holds == "boxes" else rows[..., :2]
        points = points.reshape(len(rows), -1, 2)
        boxes = np.hstack([np.fmin.reduce(points, 1), np.fmax.reduce(points, 1)])
        across, down = (points[:, min(1, points.shape[1] - 1)] - points[:, 0]).T
        found = np.isfinite(boxes).all(1) & (boxes[:, 2:] > boxes[:, :2]).any(1)
        return cls(times, boxes, np.arctan2(down, across), found)


class Target(Protocol):
    """A curated face, or a track of the user's."""

    @property
    def name(self) -> str: ...

    def sightings(self, start: float, end: float, size: Size) -> Sightings: ...


@dataclass(frozen=True)
class FaceTarget:
    name: str
    track: FaceTrack

    def sightings(self, start: float, end: float, size: Size) -> Sightings:
        track = self.track
        rows = slice(*np.searchsorted(track.times, [start, end]))
        return Sightings(**{name: column[rows] for name, column in vars(track).items()})


class Follower:
    """A frame's window is the same in every clip that holds the frame."""

    def __init__(self, how: Follow, target: Target, shot: Segment) -> None:
        self._how, self._target, self._shot = how, target, shot

    def geometry(self, still: Geometry, frame_times: Floats) -> MovingGeometry:
        """`still` has the size, the flip, and as its crop the part that may be shown."""
        seen = self._sightings(frame_times, still.source_size)
        usable = seen.found & (np.isfinite(seen.roll) | (not self._how.level))
        if not usable.any():
            raise TrackError(
                f"the target is not seen within {_LONGEST_LOSS:g} s of the frames from "
                f"{decimal(frame_times.min())} to {decimal(frame_times.max())} s. Start "
                "elsewhere, or set the record's `start` and `end` to where it is in view.",
                self._target.name,
            )
        low, high = seen.boxes[usable, :2], seen.boxes[usable, 2:]
        roll = np.unwrap(seen.roll[usable]) if self._how.level else np.zeros(len(low))
        measures = *((low + high) / 2).T, (high - low).max(1), roll
        x, y, side, roll = (self._smoothed(seen.times[usable], m, frame_times) for m in measures)

        height, width = still.size
        zoom = self._how.scale * np.maximum(side, 1) / min(height, width)
        cos, sin, flip = zoom * np.cos(roll), zoom * np.sin(roll), -1 if still.flipped else 1
        linear = np.stack([cos * flip, -sin, sin * flip, cos], 1).reshape(-1, 2, 2)
        shift = np.stack([x, y], 1) - linear @ (width / 2, height / 2)

        # A row speaks for the frames that are nearest to it, if they are within its period.
        rows = np.rint(np.interp(frame_times, seen.times, range(len(seen.times)))).astype(int)
        period = max(np.median(np.diff(seen.times)) if len(seen.times) > 1 else 0, 0.02)
        found = usable[rows] & (np.abs(seen.times[rows] - frame_times) <= period)
        points = None
        if seen.points is not None:
            columns = seen.points[usable].reshape(len(low), -1).T
            points = np.stack([np.interp(frame_times, seen.times[usable], c) for c in columns], 1)
        return MovingGeometry.of(still, np.dstack([linear, shift]), found, points)

    def _sightings(self, frame_times: Floats, size: Size) -> Sightings:
        """Never from beyond the shot, where a cut may have moved the target."""
        margin, slack = _REACH * self._how.smoothing + _LONGEST_LOSS, Fraction(1, 1000)
        start = max(frame_times.min() - margin, float(self._shot.start - slack))
        end = min(frame_times.max() + margin, float(self._shot.end - slack))
        return self._target.sightings(start, end, size)

    def _smoothed(self, times: Floats, values: Floats, wanted: Floats) -> Floats:
        """A Gaussian mean. The ends are continued by their trend, so motion does not lag there."""
        if self._how.smoothing < _STEP or len(times) < 2:
            return np.asarray(np.interp(wanted, times, values))
        grid = np.arange(round(times[0] / _STEP), round(times[-1] / _STEP) + 1) * _STEP
        width = self._how.smoothing / _STEP
        reach = int(_REACH * width)
        kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
        padded = np.pad(np.interp(grid, times, values), reach, "reflect", reflect_type="odd")
        return np.asarray(
            np.interp(wanted, grid, np.convolve(padded, kernel / kernel.sum(), "valid"))
        )
