"""Plan a window that moves with a face, or with the user's boxes or points."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from avsync.arrays import Flags, Floats
from avsync.clips.plan import ClipPlan
from avsync.errors import TrackError
from avsync.fields import Size
from avsync.framing.face_track import KEY_POINTS, MIRRORED_POINTS, FaceTrack
from avsync.framing.geometry import Geometry, swap_pairs
from avsync.framing.moving import FollowedGeometry, MovingGeometry
from avsync.spec import ClipSpec, Follow
from avsync.timeline.exact import decimal
from avsync.timeline.frames import Segment

_REACH = 4  # standard deviations, beyond which the Gaussian is nothing
_LONGEST_LOSS = 2.0  # seconds to look either way for a target that is lost
_STEP = 0.005  # seconds, of the grid on which motion is smoothed
_ROUNDING = 0.001  # seconds
_SHORTEST_PERIOD = 0.02  # seconds


class TargetLostError(TrackError):
    """What the window follows is not seen anywhere near the clip."""


@dataclass(frozen=True, eq=False)
class Sightings:
    """Where a target is at rising `times`, in the displayed picture's pixels."""

    times: Floats
    boxes: Floats  # (x0, y0, x1, y1)
    roll: Floats  # radians, clockwise
    found: Flags

    @classmethod
    def of_rows(cls, times: Floats, rows: Floats, holds: str) -> Sightings:
        """Return the sightings in a track. A row that is not finite, or has no extent, is none."""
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
    """The face that `curate` tracked."""

    name: str
    track: FaceTrack

    def sightings(self, start: float, end: float, size: Size) -> Sightings:
        track = self.track
        rows = slice(*np.searchsorted(track.times, [start, end]))
        return Sightings(track.times[rows], track.boxes[rows], track.roll[rows], track.found[rows])

    def at(self, times: Floats, shot: Segment) -> FaceTrack:
        """Return the face at `times`. Where it was lost, it glides between the shot's sightings."""
        track = self.track
        rows = slice(*np.searchsorted(track.times, _edges(shot)))
        seen = rows.start + np.flatnonzero(track.found[rows])
        if not len(seen):
            blank = (np.zeros((len(times), *v.shape[1:]), v.dtype) for v in vars(track).values())
            return replace(FaceTrack(*blank), times=times)
        place = np.interp(times, track.times[seen], np.arange(len(seen)))
        before, after = seen[np.floor(place).astype(int)], seen[np.ceil(place).astype(int)]

        def between(values: Floats) -> Floats:
            return np.asarray(
                (values[before].T + (values[after] - values[before]).T * (place % 1)).T
            )

        found = _found_at(times, track.times[rows], track.found[rows])
        boxes, roll, points = map(between, (track.boxes, track.roll, track.points))
        return FaceTrack(times, boxes, roll, points, found)


def face_arrays(
    face: FaceTarget | None, shot: Segment, plan: ClipPlan, spec: ClipSpec
) -> dict[str, Any]:
    """Return the clip's fields that describe its following window and its face, by name."""
    geometry, arrays, points = plan.geometry, {}, None
    if isinstance(geometry, FollowedGeometry):
        transforms, found, inside, points = geometry.marks()
        arrays = {"follow_transforms": transforms, "follow_found": found, "follow_inside": inside}
        if points is None and spec.follows_face and not found.any():  # so that clips still batch
            points = np.zeros((len(found), len(KEY_POINTS), 2), np.float32)
    if spec.face and face:
        track = face.at(np.array(plan.frame_times, np.float64), shot).mapped(geometry)
        arrays |= {"face_boxes": track.boxes, "face_found": track.found}
        points = np.asarray(track.points, np.float32)
    if points is not None:
        arrays["face_points"] = swap_pairs(points, MIRRORED_POINTS if geometry.flipped else ())
    return arrays


def _edges(shot: Segment) -> tuple[float, float]:
    """Return the times between which a shot's rows lie, though rounded to the millisecond."""
    return float(shot.start) - _ROUNDING, float(shot.end) - _ROUNDING


def _found_at(wanted: Floats, times: Floats, found: Flags) -> Flags:
    """Return what the nearest row says of each time. A row speaks for one period at most."""
    rows = np.rint(np.interp(wanted, times, np.arange(len(times)))).astype(int)
    period = max(np.median(np.diff(times)) if len(times) > 1 else 0, _SHORTEST_PERIOD)
    return np.asarray(found[rows] & (np.abs(times[rows] - wanted) <= period))


class Follower:
    """Plans following windows. A frame's window is the same in every clip that holds the frame."""

    def __init__(self, how: Follow, target: Target, shot: Segment) -> None:
        self._how, self._target, self._shot = how, target, shot

    def geometry(self, fixed: Geometry, frame_times: Floats) -> MovingGeometry:
        """Return the frames' windows, at the size and flip of `fixed` and within its crop."""
        seen = self._sightings(frame_times, fixed.source_size)
        usable = seen.found & (np.isfinite(seen.roll) | (not self._how.level))
        if not usable.any():
            raise TargetLostError(
                f"the target is not seen within {_LONGEST_LOSS:g} s of the frames from "
                f"{decimal(frame_times.min())} to {decimal(frame_times.max())} s. Start "
                "elsewhere, or set the record's `start` and `end` to where it is in view.",
                self._target.name,
            )
        low, high = seen.boxes[usable, :2], seen.boxes[usable, 2:]
        roll = np.unwrap(seen.roll[usable]) if self._how.level else np.zeros(len(low))
        measures = *((low + high) / 2).T, (high - low).max(1), roll
        x, y, side, roll = (self._smoothed(seen.times[usable], m, frame_times) for m in measures)

        (height, width), side = fixed.size, np.maximum(side, 1)
        turn = np.stack([np.cos(roll), -np.sin(roll), np.sin(roll), np.cos(roll)], 1)
        turn = turn.reshape(-1, 2, 2)
        centres = np.stack([x, y], 1) + turn @ self._how.shift * side[:, None]
        linear = turn * (self._how.scale * side / min(height, width))[:, None, None]
        if self._how.inside:
            linear, centres = _moved_inside(linear, centres, fixed)
        linear = linear * (-1 if fixed.flipped else 1, 1)
        matrices = np.dstack([linear, centres - linear @ (width / 2, height / 2)])
        return MovingGeometry.of(fixed, matrices, _found_at(frame_times, seen.times, usable))

    def _sightings(self, frame_times: Floats, size: Size) -> Sightings:
        """Return those around the frames, but none beyond the shot, where a cut may move it."""
        margin, (first, last) = _REACH * self._how.smoothing + _LONGEST_LOSS, _edges(self._shot)
        start, end = max(frame_times.min() - margin, first), min(frame_times.max() + margin, last)
        return self._target.sightings(start, end, size)

    def _smoothed(self, times: Floats, values: Floats, wanted: Floats) -> Floats:
        """Return a Gaussian mean. The ends continue their trend, so that motion does not lag."""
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


def _moved_inside(linear: Floats, centres: Floats, fixed: Geometry) -> tuple[Floats, Floats]:
    """Return the windows moved into the crop of `fixed`, and shrunk where they do not fit."""
    (top, left, height, width), half = fixed.crop, np.array(fixed.size[::-1]) / 2
    reach = np.abs(linear) @ half  # from each centre to the sides of the window's upright box
    shrink = np.minimum(((width / 2, height / 2) / reach).min(1), 1)[:, None]
    reach = reach * shrink
    low, high = np.add((left, top), reach), np.subtract((left + width, top + height), reach)
    return linear * shrink[:, :, None], np.minimum(np.maximum(centres, low), high)
