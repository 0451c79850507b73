"""Put a track on a clip's clock and crop."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Flags, Ints
from avsync.clips.follow import Sightings
from avsync.clips.plan import Retimed, TrackPlan
from avsync.errors import FrameGapError, TrackError
from avsync.fields import height_and_width
from avsync.framing.geometry import Box, Geometry, plan_geometry, same_shape
from avsync.framing.moving import MovingGeometry
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, MaskTrack, Track, VideoTrack
from avsync.timeline.coverage import TickRange
from avsync.timeline.exact import decimal, exact, round_half_up
from avsync.timeline.frames import FrameTimes, Segment
from avsync.timeline.selection import choose_frames
from avsync.timeline.windows import Window

_COORDINATES = {"values": 0, "points": 2, "boxes": 4}
_ENCODER_ROWS = 2  # convolutional encoders give a row or two less than their input spans
_UNBOUNDED = Fraction(1 << 40)  # seconds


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
    """Chooses a track's frames or rows for the ticks of a window.

    Args:
        shot: The record's segment of the main video.
        sound_origin: When the record's first audio sample plays.
    """

    def __init__(
        self,
        name: str,
        spec: ClipSpec,
        source: Video | ArrayFile,
        shot: Segment,
        sound_origin: Fraction,
    ) -> None:
        self.name, self._track, self._source, self._shot = source.name, name, source, shot
        self._spec, kind = spec, spec.tracks[name]
        self._kind, self._max_error = kind, exact(spec.max_frame_error)
        self._times: FrameTimes | None = None  # None unless it is aligned by time
        self._origin, self._first_frame = Fraction(0), 0
        self._timeless = isinstance(source, Video) and (
            source.is_still or isinstance(kind, ImageTrack)
        )
        if isinstance(source, ArrayFile):
            self._check_rows(source)
        if isinstance(kind, ImageTrack) or self._timeless:
            return
        frames = len(shot.frames)
        if kind.origin == "segment":
            self._origin, self._first_frame, frames = shot.start, shot.first, shot.stop - shot.first
        elif kind.origin == "audio":
            self._origin = sound_origin
        count = source.shape[0] if isinstance(source, ArrayFile) else len(source.times)
        if kind.align == "frame" and count != frames:
            raise self._error(
                f"has {count} frames and the {kind.origin} {frames}, but align='frame' needs "
                "equal counts. Make the track again, or align it by time."
            )
        if kind.align != "time" and count == frames and self.goes_with_the_picture:
            return
        if isinstance(source, Video):
            self._times = source.times
        elif isinstance(kind, ArrayTrack) and kind.rate is not None:
            self._times = FrameTimes.constant(count, exact(kind.rate))
            self._max_error = max(self._max_error, self._times.time_base)  # rows cannot stall

    def _error(self, problem: str) -> TrackError:
        return TrackError(f"track {self._track!r} {problem}", self.name)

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

    @property
    def is_timed(self) -> bool:
        return self._times is not None

    @property
    def goes_with_the_picture(self) -> bool:
        """Whether it is held or looped with the video. Stills and the sound's features are not."""
        kind = self._kind
        of_sound = isinstance(kind, ArrayTrack) and (
            kind.origin == "audio" or kind.context is not None
        )
        return not (self._timeless or of_sound)

    @property
    def tick_range(self) -> TickRange:
        """The ticks that the track covers."""
        if (times := self._times) is None:
            return -_UNBOUNDED, _UNBOUNDED
        rounding = max(times.rounding, self._shot.frames.rounding)
        if not self.goes_with_the_picture:  # it may be as ragged as the sound itself
            slack = max(_ENCODER_ROWS / times.rate, Fraction(1, 20))
            return self._origin - slack, self._origin + times.end + slack
        return self._origin - rounding, self._origin + times.end - rounding

    def plan(self, window: Window, main: Geometry, *, fill: bool) -> TrackPlan:
        """With `fill`, ticks that the track does not cover are marked instead of refused."""
        count = 1 if isinstance(self._kind, ImageTrack) else window.count
        geometry = self.geometry(main, count)
        if self._timeless:
            return TrackPlan((0,) * count, geometry)
        if self._times is None:
            indices = window.indices - self._first_frame
            return TrackPlan(tuple(indices.tolist()), geometry, window.stalled)
        first, end = self.tick_range
        if not fill and (window.start < first or window.real_end - 1 / window.fps > end):
            edge, at = ("begins", first) if window.start < first else ("ends", end)
            raise self._error(
                f"{edge} at {decimal(at)} s but the clip needs {decimal(window.start)}-"
                f"{decimal(window.real_end)} s. Make the track again, set the record's `start` "
                "and `end`, or set gaps='fill'."
            )
        if isinstance(self._kind, ArrayTrack) and self._kind.context is not None:
            return self._row_windows(window, geometry, self._times, self._kind.context)
        indices, close = self._by_time(self._times, window, fill)
        indices = np.pad(indices, (0, window.count - window.real), "edge")
        return TrackPlan(tuple(indices.tolist()), geometry, tuple(np.flatnonzero(~close).tolist()))

    def _by_time(self, times: FrameTimes, window: Window, fill: bool) -> tuple[Ints, Flags]:
        start, rounding = window.start - self._origin, self._shot.frames.rounding
        indices, close = choose_frames(
            times.segment(), start, window.fps, window.real, self._max_error, rounding
        )
        if not (fill or close.all()):
            raise FrameGapError(
                f"track {self._track!r} has no frame within max_frame_error="
                f"{decimal(self._max_error)} s of "
                f"{decimal(window.start + int(close.argmin()) / window.fps)} s. Raise it, or set "
                "gaps='fill'.",
                self.name,
            )
        covered = math.floor((self.tick_range[1] - window.start) * window.fps) + 1
        return indices, close & (np.arange(window.real) < covered)

    def _row_windows(
        self, window: Window, geometry: Geometry, times: FrameTimes, context: int
    ) -> TrackPlan:
        """Each starts at its own frame's time, so rates that do not divide cause no drift."""

        def row_at(time: Fraction) -> int:
            return round_half_up((time - self._origin) * times.rate)

        ticks = range(-context, window.count - context)
        firsts = tuple(row_at(window.start + tick / window.fps) for tick in ticks)
        width = rows_in_window(context, window.fps, times.rate)
        return TrackPlan(firsts, geometry, window=width)

    def retime(self, main: Retimed, start: Fraction, fps: Fraction, count: int) -> Retimed:
        """The track beside `count` ticks of the video. An array keeps its own rate."""
        times, own_fps = self._times, fps
        if self._timeless:
            own = Retimed(np.zeros(1, np.int64), np.zeros(1, np.int64), main.geometry)
        elif times is None:
            own = replace(main, indices=main.indices - self._first_frame)
        else:
            # What goes with the sound begins, in the pack too, with its first sample.
            start = (
                start - self._origin
                if self.goes_with_the_picture
                else max(start - self._origin, Fraction(0))
            )
            max_error, rounding = self._max_error, self._shot.frames.rounding
            if isinstance(self._source, ArrayFile):
                own_fps, count, max_error = (
                    times.rate,
                    int(count / fps * times.rate) + 1,
                    _UNBOUNDED,
                )
            if not times.segment().ticks_from(start, own_fps):
                raise self._error("ends before the record's segment. Make it again.")
            own = retime(times.segment(), start, own_fps, count, max_error, main.geometry, rounding)
        geometry = main.geometry
        if isinstance(geometry, MovingGeometry):
            ticks = np.rint(own.ticks * float(fps / own_fps))
            geometry = geometry.at(np.searchsorted(main.ticks, ticks, "right") - 1)
        return replace(own, geometry=self.geometry(geometry, len(own.ticks)))

    def geometry(self, main: Geometry, frames: int) -> Geometry:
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
        if isinstance(main, MovingGeometry):
            return main.for_picture(own, whole, frames)
        return replace(main, source_size=own, crop=main.crop.rescaled(main.source_size, whole))

    def sightings(self, start: float, end: float, size: tuple[int, int]) -> Sightings:
        """The boxes or points between two times, for a window to follow on a picture of `size`."""
        source, kind, frames = self._source, self._kind, self._times or self._shot.frames
        assert isinstance(source, ArrayFile) and isinstance(kind, ArrayTrack)
        origin = float(self._origin) if self._times else 0.0
        first, stop = (frames.count_before(Fraction(time - origin)) for time in (start, end))
        numbers = np.arange(min(first, len(frames) - 1), max(stop, min(first + 1, len(frames))))
        rows = source.rows(numbers - (0 if self._times else self._first_frame))
        times = frames.stamps[numbers] * float(frames.time_base) + origin
        return Sightings.of_rows(times, _in_pixels(rows, kind, size), kind.holds)


def channel_count(kind: Track) -> int:
    return 1 if isinstance(kind, MaskTrack) else 3


def rows_in_window(context: int, fps: Fraction, rate: Fraction) -> int:
    return max(1, round_half_up((2 * context + 1) / fps * rate))


def filled_shape(kind: Track, frames: int, fps: Fraction, main: Geometry) -> tuple[int, ...]:
    """The shape of a track that the record does not have."""
    if isinstance(kind, ArrayTrack):
        if kind.context is None or kind.rate is None:
            return frames, *(kind.shape or ())
        return frames, rows_in_window(kind.context, fps, exact(kind.rate)), *(kind.shape or ())
    size = main.size if kind.size in (None, "native") else kind.size
    height, width = height_and_width(size)
    picture = channel_count(kind), int(height), int(width)
    return picture if isinstance(kind, ImageTrack) else (frames, *picture)


def read_rows(source: ArrayFile, kind: ArrayTrack, plan: TrackPlan | Retimed) -> NDArray[Any]:
    rows = source.rows(np.asarray(plan.indices))
    if kind.holds == "values":
        return rows
    geometry, rows = plan.geometry, _in_pixels(rows, kind, plan.geometry.source_size)
    return geometry.map_points(rows) if kind.holds == "points" else geometry.map_boxes(rows)


def read_row_windows(source: ArrayFile, plan: TrackPlan) -> tuple[NDArray[Any], Flags]:
    """[T, W, ...], and which rows are real. The others repeat the nearest one."""
    wanted = np.array(plan.indices)[:, None] + np.arange(plan.window or 1)
    present = np.clip(wanted, 0, source.shape[0] - 1)
    rows = source.rows(present.ravel())
    return rows.reshape(*wanted.shape, *rows.shape[1:]), wanted == present


def _in_pixels(rows: NDArray[Any], kind: ArrayTrack, size: tuple[int, int]) -> NDArray[np.float64]:
    rows, count = rows.astype(np.float64), _COORDINATES[kind.holds]
    if kind.normalized:
        rows[..., :count] *= size[::-1] * (count // 2)
    return rows
