"""Put a track on a clip's clock and crop."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.clips.plan import Retimed, TrackPlan
from avsync.errors import FrameGapError, TrackError
from avsync.media.array import ArrayFile
from avsync.media.geometry import Box, Geometry, plan_geometry, same_shape
from avsync.media.video import Video
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, MaskTrack, Track, VideoTrack
from avsync.timeline.exact import Ints, decimal, exact
from avsync.timeline.frames import FrameTimes, Segment
from avsync.timeline.selection import choose_frames
from avsync.timeline.windows import StartRange, Window, Windows

_COORDINATES = {"values": 0, "points": 2, "boxes": 4}


def usual_kind(name: str) -> Track:
    """The kind of a picture track that the spec does not describe."""
    if name == "ref":
        return ImageTrack(size="native")
    return MaskTrack() if name == "mask" else VideoTrack(size="native" if name == "face" else None)


def retime(
    source: Segment,
    start: Fraction,
    fps: Fraction,
    count: int,
    max_error: Fraction,
    geometry: Geometry,
    rounding: Fraction = Fraction(0),
) -> Retimed:
    """Up to `count` ticks from `start`. A stalled frame is not repeated, so it stays a stall."""
    count = min(count, source.ticks_from(start, fps))
    indices, close = choose_frames(source, start, fps, count, max_error, rounding)
    repeats = np.diff(indices, prepend=-1) == 0
    ticks = np.flatnonzero(~(repeats & np.isin(indices, indices[~close])))
    return Retimed(ticks, indices[ticks], geometry)


class TrackAligner:
    """A track's first frame or row goes with the video's first frame."""

    def __init__(self, name: str, spec: ClipSpec, source: Video | ArrayFile, main: Video) -> None:
        self._name, self._source, self._main = name, source, main
        self._spec, self._kind = spec, spec.tracks[name]
        self._max_error = exact(spec.max_frame_error)
        self._times: FrameTimes | None = None  # None unless it is aligned by time
        self._timeless = isinstance(self._kind, ImageTrack) or (
            isinstance(source, Video) and source.is_still
        )
        if isinstance(source, ArrayFile):
            self._check_rows(source)
        if isinstance(self._kind, ImageTrack) or self._timeless:
            return
        count = source.shape[0] if isinstance(source, ArrayFile) else len(source.times)
        if self._kind.align == "frame":
            if count != len(main.times):
                raise self._error(
                    f"has {count} frames and the video {len(main.times)}, but align='frame' needs "
                    "equal counts. Make the track again, or align it by time."
                )
        elif isinstance(source, Video):
            self._times = source.times
        elif isinstance(self._kind, ArrayTrack) and self._kind.rate is not None:
            self._times = FrameTimes.constant(count, exact(self._kind.rate))
            self._max_error = max(self._max_error, self._times.time_base)  # rows cannot stall

    def _error(self, problem: str) -> TrackError:
        return TrackError(f"track {self._name!r} {problem}", self._source.name)

    def _check_rows(self, source: ArrayFile) -> None:
        kind, row = self._kind, source.shape[1:]
        assert isinstance(kind, ArrayTrack)
        if kind.shape is not None and row != kind.shape:
            raise self._error(f"has rows of shape {row}, not {kind.shape}. Make it again.")
        needed = _COORDINATES[kind.holds]
        if needed and (not row or row[-1] < needed):
            raise self._error(
                f"has rows of shape {row}, but {kind.holds} need {needed} coordinates on the last "
                "axis. Reshape it, or use holds='values'."
            )

    def _last_start(self, times: FrameTimes, real: int, fps: Fraction) -> Fraction:
        return times.end - max(times.rounding, self._main.times.rounding) - (real - 1) / fps

    def uncovered_starts(self, windows: Windows) -> list[StartRange]:
        if self._times is None:
            return []
        return [(self._last_start(self._times, windows.real, windows.fps), None)]

    def plan(self, window: Window, main: Geometry) -> TrackPlan:
        if self._timeless:
            indices = np.zeros(1 if isinstance(self._kind, ImageTrack) else window.count, np.int64)
        elif self._times is None:
            indices = window.indices
        else:
            indices = self._by_time(self._times, window)
        return TrackPlan(tuple(indices.tolist()), self._geometry(main))

    def retime(self, main: Retimed, start: Fraction, fps: Fraction, count: int) -> Retimed:
        """The track beside `count` ticks of the video. An array keeps its own rate."""
        times, geometry = self._times, self._geometry(main.geometry)
        if self._timeless:
            return Retimed(np.zeros(1, np.int64), np.zeros(1, np.int64), geometry)
        if times is None:
            return replace(main, geometry=geometry)
        if isinstance(self._source, ArrayFile):
            fps, count = times.rate, int(count / fps * times.rate) + 1
        if not times.segment().ticks_from(start, fps):
            raise self._error("ends before the record's segment. Make it again.")
        rounding = self._main.times.rounding
        return retime(times.segment(), start, fps, count, self._max_error, geometry, rounding)

    def _by_time(self, times: FrameTimes, window: Window) -> Ints:
        if window.start > self._last_start(times, window.real, window.fps):
            raise self._error(
                f"ends at {decimal(times.end)} s but the clip needs {decimal(window.start)}-"
                f"{decimal(window.real_end)} s. Make the track again, or set the record's `end`."
            )
        rounding = self._main.times.rounding
        indices, close = choose_frames(
            times.segment(), window.start, window.fps, window.real, self._max_error, rounding
        )
        if not close.all():
            raise FrameGapError(
                f"track {self._name!r} has no frame within max_frame_error="
                f"{decimal(self._max_error)} s of "
                f"{decimal(window.start + int(close.argmin()) / window.fps)} s. Raise it.",
                self._source.name,
            )
        return np.pad(indices, (0, window.count - window.real), "edge")

    def _geometry(self, main: Geometry) -> Geometry:
        if isinstance(self._kind, ArrayTrack) or isinstance(self._source, ArrayFile):
            return main
        own = self._source.picture.display_size
        if self._kind.size is not None:
            size = None if self._kind.size == "native" else self._kind.size
            return plan_geometry(own, size, flipped=main.flipped, upscale=self._spec.upscale)
        whole = Box(0, 0, *own)
        separate = self._timeless and not isinstance(self._kind, MaskTrack)
        if separate and not same_shape(own, main.source_size):
            whole = whole.covering(main.source_size)  # it is another picture, not a resized copy
        return replace(main, source_size=own, crop=main.crop.rescaled(main.source_size, whole))


def channel_count(kind: Track) -> int:
    return 1 if isinstance(kind, MaskTrack) else 3


def filled_shape(kind: Track, frames: int, main: Geometry) -> tuple[int, ...]:
    """The shape of a track that the record does not have."""
    if isinstance(kind, ArrayTrack):
        return frames, *(kind.shape or ())
    size = main.size if kind.size in (None, "native") else kind.size
    height, width = (size, size) if isinstance(size, int) else size
    picture = channel_count(kind), int(height), int(width)
    return picture if isinstance(kind, ImageTrack) else (frames, *picture)


def read_rows(source: ArrayFile, kind: ArrayTrack, plan: TrackPlan | Retimed) -> NDArray[Any]:
    rows = source.rows(np.asarray(plan.indices))
    if kind.holds == "values":
        return rows
    geometry, count = plan.geometry, _COORDINATES[kind.holds]
    rows = rows.astype(np.float64)
    if kind.normalized:
        rows[..., :count] *= geometry.source_size[::-1] * (count // 2)
    return geometry.map_points(rows) if kind.holds == "points" else geometry.map_boxes(rows)
