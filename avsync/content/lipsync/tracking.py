"""Follow every face from frame to frame, and break the tracks at shot cuts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from avsync.content.lipsync.faces import FaceFinder, Region
from avsync.content.lipsync.footage import LazyFrame
from avsync.content.lipsync.scorer import FaceWindow, Floats
from avsync.media.picture import Pixels

MAX_FACES = 6  # the largest are followed; each costs as much as the first
_SMALLEST_SIDE = 48  # pixels of a crop; below this the lips are a pixel or two thick
_SAME_FACE = 0.35  # regions closer than this, in sides, hold the same face
_SEARCH_SECONDS = 2.0
# The wait between searches while a face is missing. It grows with each search that finds none.
_EAGER_SEARCH_SECONDS = 0.4, 0.4, 0.4, 0.6, 1.0
_MESH_SECONDS = 0.07  # between runs of the landmark network; pixels carry the quicker motion
_CROWDED_MESH_SECONDS = 0.095
_SLACK = 0.03  # a region moves only when it is this far off, so that its crops stay steady
_THUMBNAIL = 32
_CUT_LEVELS = 12.0  # mean change of a thumbnail, of 255, beyond twice its recent changes


@dataclass(eq=False)
class _FaceTrack:
    region: Region
    lost: bool = False
    crops: list[tuple[float, Region, Pixels]] = field(default_factory=list)
    meshes: dict[float, Floats] = field(default_factory=dict)  # by time, in the picture

    @property
    def last_mesh_time(self) -> float:
        return next(reversed(self.meshes), -math.inf)

    def lose(self) -> None:
        self.lost = True
        self.crops = [entry for entry in self.crops if entry[0] <= self.last_mesh_time]

    def window(self) -> FaceWindow:
        """With landmarks interpolated for the frames that the network did not see."""
        times, regions, crops = zip(*self.crops, strict=True)
        meshes = list(self.meshes.values())
        positions = np.interp(times, list(self.meshes), range(len(meshes)))
        landmarks = []
        for region, position in zip(regions, positions.tolist(), strict=True):
            before, after = meshes[math.floor(position)], meshes[math.ceil(position)]
            landmarks.append(region.to_crop(before + (after - before) * (position % 1)))
        return FaceWindow(np.array(times), np.stack(crops), np.array(landmarks, np.float32))


class CutDetector:
    """Flags a picture that differs from the last by far more than recent motion explains."""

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
    """Keeps its tracks from one window to the next, but only one window's crops."""

    def __init__(self, finder: FaceFinder) -> None:
        self._finder, self._cuts = finder, CutDetector()
        self._tracks: list[_FaceTrack] = []
        self._last_search = self._last_zoom = -math.inf
        self._empty_searches = 0

    def shots(self, frames: Iterable[LazyFrame]) -> Iterator[list[FaceWindow]]:
        """The faces of each shot among `frames`."""
        for time, render in frames:
            if not self._tracks and not self._is_search_due(time):
                continue
            picture = render()
            if self._cuts.is_cut(picture) and self._tracks:
                yield self._flush()
                self._tracks, self._last_search, self._last_zoom = [], -math.inf, -math.inf
            for track in self._active():
                self._follow(track, time, picture)
            if self._is_search_due(time):
                self._search(time, picture)
        yield self._flush()

    def _active(self) -> list[_FaceTrack]:
        return [track for track in self._tracks if not track.lost]

    def _is_search_due(self, time: float) -> bool:
        if self._tracks and not any(track.lost for track in self._tracks):
            return time - self._last_search >= _SEARCH_SECONDS
        wait = _EAGER_SEARCH_SECONDS[min(self._empty_searches, len(_EAGER_SEARCH_SECONDS) - 1)]
        return time - self._last_search >= wait

    def _follow(self, track: _FaceTrack, time: float, picture: Pixels) -> None:
        old, crop = track.region, track.region.crop(picture)
        track.crops.append((time, old, crop))
        wait = _CROWDED_MESH_SECONDS if len(self._active()) > 1 else _MESH_SECONDS
        if not track.lost and time - track.last_mesh_time < wait:
            return
        landmarks = self._finder.landmarks(crop)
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
        if max(errors) > _SLACK:
            track.region = new

    def _is_followed(self, region: Region, excluding: _FaceTrack | None = None) -> bool:
        others = (track for track in self._active() if track is not excluding)
        return any(region.distance(track.region) < _SAME_FACE for track in others)

    def _search(self, time: float, picture: Pixels) -> None:
        self._last_search = time
        found = self._finder.detect(picture)
        if not found and time - self._last_zoom >= _SEARCH_SECONDS:
            self._last_zoom, found = time, list(self._detect_in_halves(picture))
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
            landmarks = self._finder.landmarks(region.crop(picture))
            if landmarks is not None and _is_usable(fitted := region.refitted(landmarks), picture):
                self._follow(self._track_at(fitted), time, picture)

    def _detect_in_halves(self, picture: Pixels) -> Iterator[Region]:
        """Detectors see a square, so they find smaller faces in each end of an oblong picture."""
        height, width = picture.shape[1:]
        side = max(min(height, width), round(0.55 * max(height, width)))
        if side < 0.8 * max(height, width):
            for top, left in (0, 0), (max(height - side, 0), max(width - side, 0)):
                for region in self._finder.detect(picture[:, top : top + side, left : left + side]):
                    yield replace(region, x=region.x + left, y=region.y + top)

    def _track_at(self, region: Region) -> _FaceTrack:
        """The track that was lost there, or else a new one."""
        for track in self._tracks:
            if track.lost and region.distance(track.region) < 2 * _SAME_FACE:
                track.region = region
                return track
        self._tracks.append(_FaceTrack(region))
        return self._tracks[-1]

    def _flush(self) -> list[FaceWindow]:
        """Return the faces collected so far, and drop their crops from the tracks."""
        faces = [track.window() for track in self._tracks if track.crops]
        self._tracks = [_FaceTrack(track.region) for track in self._active()]
        return faces


def _is_usable(region: Region, picture: Pixels) -> bool:
    height, width = picture.shape[1:]
    inside = 0 <= region.x <= width and 0 <= region.y <= height
    return inside and _SMALLEST_SIDE <= region.side <= 3 * max(height, width)
