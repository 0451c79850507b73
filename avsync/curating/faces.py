"""What is kept of a face once its crops are gone: where it was, and how its mouth moved."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from avsync.arrays import Flags, Floats
from avsync.content.faces.tracking import TrackedFace
from avsync.content.lipsync.mouth import mouth_measures
from avsync.content.lipsync.pose import LONGEST_STEP
from avsync.framing.face_track import KEY_POINTS
from avsync.framing.geometry import Geometry

LONGEST_ABSENCE = 0.6  # seconds for which a face may be lost without ending its segment
_NEXT_FRAME = 0.03  # at high frame rates, the tracker skips the frames this close to one it saw
_SAME_PLACE = 0.6  # in box sides
_SAME_SIZE = 1.5


@dataclass(frozen=True, eq=False)
class Face:
    """One face through part of a record. Positions are pixels of the whole displayed picture.

    Attributes:
        times, mouth: The frames in which it was followed, and [T, measures] of its mouth.
            There are no measures unless speakers are sought.
        mesh_times: Those of the frames on which the landmark network ran.
        boxes, points: [M, 4] and [M, key points, 2] at `mesh_times`.
    """

    times: Floats
    mouth: Floats
    mesh_times: Floats
    boxes: Floats
    points: Floats

    @classmethod
    def of(cls, tracked: TrackedFace, geometry: Geometry) -> Face:
        """Reduce a face that was tracked in pictures of `geometry` to its measures."""
        crop, times = geometry.crop, np.array(tracked.times)
        mouth = mouth_measures(tracked.window()) if tracked.crops[1:] else np.zeros((len(times), 0))
        scale = np.divide(crop.size, geometry.size)[::-1]
        meshes = np.array(list(tracked.meshes.values())) * scale + (crop.left, crop.top)
        boxes = np.hstack([meshes.min(1), meshes.max(1)])
        points = meshes[:, list(KEY_POINTS.values())]
        return cls(times, mouth, np.array([*tracked.meshes]), boxes, points)

    def between(self, start: float, end: float) -> Face | None:
        """Return the part from `start` to `end`, or None if no landmarks lie there."""
        frames, meshes = (
            slice(*t.searchsorted([start, end])) for t in (self.times, self.mesh_times)
        )
        if meshes.start == meshes.stop:
            return None
        positions = self.mesh_times[meshes], self.boxes[meshes], self.points[meshes]
        return Face(self.times[frames], self.mouth[frames], *positions)

    def found_at(self, times: Floats) -> Flags:
        """Return whether the tracker had the face at each of `times`."""
        return self._followed_at(times, LONGEST_STEP)

    def in_view_at(self, times: Floats) -> Flags:
        """Return `found_at`, but true also while the face is lost for a moment."""
        return self._followed_at(times, LONGEST_ABSENCE)

    def _followed_at(self, times: Floats, longest_gap: float) -> Flags:
        padded = np.r_[-np.inf, self.times, np.inf]
        following = padded.searchsorted(times)
        since, until = times - padded[following - 1], padded[following] - times
        return np.asarray((since + until <= longest_gap) | (np.minimum(since, until) < _NEXT_FRAME))

    def boxes_at(self, times: Floats) -> Floats:
        return self._interpolated(self.boxes, times)

    def points_at(self, times: Floats) -> Floats:
        return self._interpolated(self.points, times)

    def _interpolated(self, values: Floats, times: Floats) -> Floats:
        columns = values.reshape(len(values), -1).T
        rows = np.column_stack([np.interp(times, self.mesh_times, column) for column in columns])
        return rows.reshape(len(times), *values.shape[1:])


def sides(boxes: Floats) -> Floats:
    """Return the longer side of each box."""
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).max(-1))


def centres(boxes: Floats) -> Floats:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def faces_in_shot(sightings: Iterable[Face], start: float, end: float) -> list[Face]:
    """Join the sightings of each face, which the tracker gives a few seconds at a time."""
    near = (face for face in sightings if face.times[0] < end and face.times[-1] >= start)
    inside = filter(None, (face.between(start, end) for face in near))
    chains: list[list[Face]] = []
    for sighting in sorted(inside, key=lambda face: face.times[0]):
        distances = [_distance(chain[-1], sighting) for chain in chains]
        if min(distances, default=np.inf) < _SAME_PLACE:
            chains[int(np.argmin(distances))].append(sighting)
        else:
            chains.append([sighting])
    return list(map(_joined, chains))


def _distance(first: Face, second: Face) -> float:
    """Return how far the second sighting begins from the end of the first, in box sides."""
    boxes = np.array([first.boxes[-1], second.boxes[0]])
    small, large = sorted(sides(boxes).tolist())
    if first.times[-1] >= second.times[0] or large > _SAME_SIZE * small:
        return np.inf
    return float(np.linalg.norm(np.diff(centres(boxes), axis=0)) / large)


def _joined(chain: list[Face]) -> Face:
    # Each sighting's mouth measures have a zero of their own. A step between two would look
    # like a syllable, so each begins where the last one ended.
    mouths = [chain[0].mouth]
    for sighting in chain[1:]:
        mouths.append(sighting.mouth - sighting.mouth[0] + mouths[-1][-1])
    return Face(
        np.concatenate([face.times for face in chain]),
        np.concatenate(mouths),
        np.concatenate([face.mesh_times for face in chain]),
        np.concatenate([face.boxes for face in chain]),
        np.concatenate([face.points for face in chain]),
    )
