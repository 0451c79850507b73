"""Follow every face from frame to frame, and break the tracks at shot cuts."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from avsync.arrays import Floats, Pixels
from avsync.content.faces.networks import FaceFinder, Region
from avsync.content.faces.pictures import ConvertedPicture, LazyFrame, Picture
from avsync.content.faces.window import FaceWindow

MAX_FACES = 6  # the largest are followed; each costs as much as the first
_SMALLEST_SIDE = 48  # pixels of a crop; below this the lips are a pixel or two thick
_SAME_FACE = 0.35  # regions closer than this, in sides, hold the same face
_ZOOM_SECONDS = 2.0  # between searches of a picture's halves
# The wait between searches while a face is missing. It grows with each search that finds none.
_EAGER_SEARCH_SECONDS = 0.4, 0.4, 0.4, 0.6, 1.0
_SLACK = 0.03  # a region moves only when it is this far off, so that its crops stay steady
_FAR = 0.045  # further off than this, the network finds only part of the motion
_THUMBNAIL = 32
_CUT_LEVELS = 12.0  # mean change of a thumbnail, of 255, beyond twice its recent changes


@dataclass(frozen=True)
class Pace:
    """Seconds between runs of the networks. Pixels carry the motion in between.

    Attributes:
        search: For new faces, while none is missing.
        mesh, crowded_mesh: For the landmarks of a lone face, and of one among several.
        moving_mesh: For the landmarks of a face that has just moved far, so that they catch up.
    """

    search: float = 2.0
    mesh: float = 0.07
    crowded_mesh: float = 0.095
    moving_mesh: float = math.inf


@dataclass(eq=False)
class TrackedFace:
    """One face's crops and landmarks, since the tracker was last flushed.

    Attributes:
        times: Those of the frames in which it was followed.
        crops: One for each of `times`, with its region, if the tracker keeps crops.
    """

    region: Region
    lost: bool = False
    moving: bool = False
    times: list[float] = field(default_factory=list)
    crops: list[tuple[Region, Pixels]] = field(default_factory=list)
    meshes: dict[float, Floats] = field(default_factory=dict)  # by time, in the picture

    @property
    def last_mesh_time(self) -> float:
        return next(reversed(self.meshes), -math.inf)

    def lose(self) -> None:
        """Mark the face as lost, and forget the frames since its landmarks were last found."""
        self.lost, confirmed = True, bisect_right(self.times, self.last_mesh_time)
        del self.times[confirmed:], self.crops[confirmed:]

    def window(self) -> FaceWindow:
        """Return the crops, with landmarks interpolated for frames that the network skipped."""
        times, (regions, crops) = self.times, zip(*self.crops, strict=True)
        meshes = np.array(list(self.meshes.values()), np.float32)
        positions = np.interp(times, list(self.meshes), range(len(meshes)))
        before, after = (meshes[near(positions).astype(int)] for near in (np.floor, np.ceil))
        landmarks = before + (after - before) * (positions % 1).astype(np.float32)[:, None, None]
        first = 0
        for region, frames in groupby(regions):
            own = slice(first, first := first + len(list(frames)))
            landmarks[own] = region.to_crop(landmarks[own])
        return FaceWindow(np.array(times), np.stack(crops), landmarks)


class CutDetector:
    """Flags a picture that differs from the last by far more than recent motion explains.

    Unlike `ShotDetector`, it answers at once and needs no unbroken run of frames, so the tracker
    can leave out the pictures that have no speech or no face.
    """

    def __init__(self) -> None:
        self._previous: Floats | None = None
        self._motion = 0.0

    def is_cut(self, picture: Pixels) -> bool:
        rows, columns = (max(1, side // _THUMBNAIL) for side in picture.shape[1:])
        thumbnail = picture[:, ::rows, ::columns].astype(np.float32)
        previous, self._previous = self._previous, thumbnail
        change = 0.0 if previous is None else float(np.abs(thumbnail - previous).mean())
        cut = change > _CUT_LEVELS + 2 * self._motion
        self._motion += (change - self._motion) / 4
        return cut


class Tracker:
    """Follows faces through consecutive frames. `flush` hands over what it has collected."""

    def __init__(self, finder: FaceFinder, pace: Pace = Pace(), *, crops: bool = True) -> None:
        """Without `crops` only landmarks are collected, and most frames are not looked at."""
        self._finder, self._pace, self._cuts = finder, pace, CutDetector()
        self._keeps_crops = crops
        self._tracks: list[TrackedFace] = []
        self._last_search = self._last_zoom = -math.inf
        self._empty_searches = 0

    def shots(self, frames: Iterable[LazyFrame]) -> Iterator[list[FaceWindow]]:
        """Yield the faces of each shot among `frames`."""
        for time, render in frames:
            if not self._tracks and not self._is_search_due(time):
                continue
            picture = render()
            if self._cuts.is_cut(picture) and self._tracks:
                yield [face.window() for face in self.restart()]
            self.add(time, ConvertedPicture(picture))
        yield [face.window() for face in self.flush()]

    def add(self, time: float, picture: Picture) -> None:
        for track in self._active():
            self._follow(track, time, picture)
        if self._is_search_due(time):
            self._search(time, picture)

    def flush(self) -> list[TrackedFace]:
        """Return the faces collected so far, and go on following them without their crops."""
        faces = [track for track in self._tracks if track.times]
        self._tracks = [TrackedFace(track.region) for track in self._active()]
        return faces

    def restart(self) -> list[TrackedFace]:
        """Return the faces collected so far, and search the next picture afresh, as after a cut."""
        faces = self.flush()
        self._tracks, self._last_search, self._last_zoom = [], -math.inf, -math.inf
        return faces

    def _active(self) -> list[TrackedFace]:
        return [track for track in self._tracks if not track.lost]

    def _is_search_due(self, time: float) -> bool:
        if self._tracks and not any(track.lost for track in self._tracks):
            return time - self._last_search >= self._pace.search
        wait = _EAGER_SEARCH_SECONDS[min(self._empty_searches, len(_EAGER_SEARCH_SECONDS) - 1)]
        return time - self._last_search >= wait

    def _follow(self, track: TrackedFace, time: float, picture: Picture) -> None:
        old, crop = track.region, None
        track.times.append(time)
        if self._keeps_crops:
            track.crops.append((old, crop := picture.crop(old)))
        wait = self._pace.crowded_mesh if len(self._active()) > 1 else self._pace.mesh
        wait = min(wait, self._pace.moving_mesh) if track.moving else wait
        if not track.lost and time - track.last_mesh_time < wait:
            return
        landmarks = self._finder.landmarks(picture.crop(old) if crop is None else crop)
        if landmarks is None:
            track.lose()
            return
        new = old.refitted(landmarks)
        # A track that slid onto a neighbour's face would count that face twice.
        if self._is_followed(new, excluding=track) or not _is_usable(new, picture):
            track.lose()
            return
        track.lost, track.meshes[time] = False, old.to_picture(landmarks)
        errors = old.distance(new), abs(new.side / old.side - 1) / 2, abs(new.tilt - old.tilt) / 8
        track.moving = max(errors) > _FAR
        if max(errors) > _SLACK:
            track.region = picture.nearest_exact(new)

    def _is_followed(self, region: Region, excluding: TrackedFace | None = None) -> bool:
        others = (track for track in self._active() if track is not excluding)
        return any(region.distance(track.region) < _SAME_FACE for track in others)

    def _search(self, time: float, picture: Picture) -> None:
        self._last_search = time
        found = self._finder.detect(picture.whole)
        if not found and time - self._last_zoom >= _ZOOM_SECONDS:
            self._last_zoom, found = time, list(self._detect_in_halves(picture.whole))
        self._empty_searches = 0 if found else self._empty_searches + 1
        distinct: list[Region] = []
        for region in found:
            if all(region.distance(other) >= _SAME_FACE for other in distinct):
                distinct.append(region)
        for region in sorted(distinct, key=lambda region: -region.side):
            if self._is_followed(region) or not _is_usable(region, picture):
                continue
            if len(self._active()) >= MAX_FACES:
                return
            # A detector's box is rough, and landmarks from it would begin the track with a jump.
            landmarks = self._finder.landmarks(picture.crop(region))
            if landmarks is not None and _is_usable(fitted := region.refitted(landmarks), picture):
                self._follow(self._track_at(picture.nearest_exact(fitted)), time, picture)

    def _detect_in_halves(self, picture: Pixels) -> Iterator[Region]:
        """Search each end of an oblong picture, in which the detectors find smaller faces."""
        height, width = picture.shape[1:]
        side = max(min(height, width), round(0.55 * max(height, width)))
        if side < 0.8 * max(height, width):
            for top, left in (0, 0), (max(height - side, 0), max(width - side, 0)):
                for region in self._finder.detect(picture[:, top : top + side, left : left + side]):
                    yield replace(region, x=region.x + left, y=region.y + top)

    def _track_at(self, region: Region) -> TrackedFace:
        """Return the track that was lost at `region`, or else a new one."""
        for track in self._tracks:
            if track.lost and region.distance(track.region) < 2 * _SAME_FACE:
                track.region = region
                return track
        self._tracks.append(TrackedFace(region))
        return self._tracks[-1]


def _is_usable(region: Region, picture: Picture) -> bool:
    height, width = picture.size
    inside = 0 <= region.x <= width and 0 <= region.y <= height
    return inside and _SMALLEST_SIDE <= region.side <= 3 * max(height, width)
