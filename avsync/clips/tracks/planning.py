"""Plan a track for a window: its frames or rows, and its crop."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from avsync.arrays import Flags, Ints
from avsync.clips.follow import Sightings
from avsync.clips.inputs import PlanInputs
from avsync.clips.plan import Retimed, TrackPlan
from avsync.clips.tracks.kinds import rows_in_window
from avsync.clips.tracks.pairing import Pairing
from avsync.clips.tracks.rows import check_rows, in_pixels
from avsync.errors import FrameGapError, RecordError
from avsync.fields import Size
from avsync.framing.geometry import Box, Geometry, is_resized_copy, plan_geometry, same_shape
from avsync.framing.moving import MovingGeometry
from avsync.framing.original import in_original
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack, VideoTrack
from avsync.timeline.coverage import TickRange
from avsync.timeline.exact import decimal, round_half_up
from avsync.timeline.windows import Window

_UNBOUNDED = Fraction(1 << 40)  # seconds


def _check_shape(pairing: Pairing, video: Video) -> None:
    """Raise if the track has to share the video's crop, but sharing it would stretch the track."""
    kind, track, picture = pairing.kind, pairing.source, video.picture
    if isinstance(kind, ArrayTrack) or isinstance(track, ArrayFile) or kind.size is not None:
        return
    if _is_another_picture(pairing) or pairing.is_whole_in_pack or not all(picture.display_size):
        return
    # Tools that ignore the pixel aspect ratio write their tracks in the stored shape.
    shapes = (
        picture.display_size,
        picture.orientation.display_size(picture.stored_size, Fraction(1)),
    )
    _check_resized(pairing, track.picture.display_size, *shapes)


def _check_resized(pairing: Pairing, own: Size, *shapes: Size) -> None:
    if not any(is_resized_copy(own, shape) for shape in shapes):
        raise pairing.error(
            f"is {own[1]} wide and {own[0]} high, and the video {shapes[0][1]} and {shapes[0][0]}, "
            "so they cannot share a crop. Make the track again, or give it a `size` of its own."
        )


def _is_another_picture(pairing: Pairing) -> bool:
    """Return whether the track is a photograph, which need not be a resized copy of the video.

    A still that stands beside a video may be one, such as a background. The control of a still is
    made from that still, as a control video is from its video.
    """
    if isinstance(pairing.kind, VideoTrack):
        return pairing.is_still and len(pairing.shot.frames) > 1
    return isinstance(pairing.kind, ImageTrack)


class TrackPlanner:
    """Plans one track of pictures or rows."""

    def __init__(self, pairing: Pairing, spec: ClipSpec, inputs: PlanInputs) -> None:
        self.pairing, self.name = pairing, pairing.source.name
        self._spec, self._inputs, self._kind = spec, inputs, pairing.kind
        if isinstance(pairing.source, ArrayFile) and isinstance(pairing.kind, ArrayTrack):
            check_rows(pairing.name, pairing.source, pairing.kind)
        _check_shape(pairing, inputs.video)
        # A still has no frames to go with, so a track that drives it goes by the tick.
        self.by_tick = pairing.follows_sound or bool(inputs.video.is_still and pairing.times)

    @property
    def tick_range(self) -> TickRange:
        """The ticks that the track covers."""
        if self.by_tick:
            return self.pairing.time_range
        shot, (first, stop) = self.pairing.shot, self.pairing.frame_range
        if stop <= shot.first or first >= shot.stop:
            return _UNBOUNDED, -_UNBOUNDED
        time = shot.frames.time
        return (
            time(first) if first > shot.first else -_UNBOUNDED,
            (time(stop - 1) + time(stop)) / 2 if stop < shot.stop else _UNBOUNDED,
        )

    def plan(self, window: Window, main: Geometry, *, fill: bool) -> TrackPlan:
        """Plan the track for a window of the video's frames, which `main` crops.

        With `fill`, frames that the track does not cover are marked instead of refused.
        """
        pairing = self.pairing
        frames = window.indices[:1] if isinstance(self._kind, ImageTrack) else window.indices
        geometry = self.geometry(main, frames)
        if self.by_tick:
            ticks = np.minimum(np.arange(window.count), window.real - 1)
            indices, covered = pairing.at(float(window.start) + ticks / float(window.fps))
        else:
            indices, covered = pairing.of(frames)
        if not (fill or covered.all()):
            raise self._refusal(window, int(covered.argmin()))
        if isinstance(self._kind, ArrayTrack) and self._kind.context is not None:
            return self._row_windows(window, geometry, self._kind.context)
        if pairing.follows_picture and not self.by_tick:
            covered[list(window.stalled)] = False
        return TrackPlan(tuple(indices.tolist()), geometry, _false_at(covered))

    def _refusal(self, window: Window, tick: int) -> RecordError:
        pairing, video = self.pairing, self.pairing.shot.frames
        if self.by_tick:
            time, (begins, ends) = window.start + tick / window.fps, pairing.time_range
        else:
            time = video.time(window.indices[tick])
            edges = (max(edge, 0) for edge in pairing.frame_range)
            begins, ends = (video.time(n) if n < len(video) else video.end for n in edges)
        if begins <= time < ends:
            return FrameGapError(
                f"track {pairing.name!r} has no frame within max_frame_error="
                f"{decimal(float(self._spec.max_frame_error))} s of {decimal(time)} s. Raise it, "
                "or set gaps='fill'.",
                self.name,
            )
        edge, at = ("begins", begins) if time < begins else ("ends", ends)
        return pairing.error(
            f"{edge} at {decimal(at)} s but the clip needs {decimal(window.start)}-"
            f"{decimal(window.real_end)} s. Make the track again, set the record's `start` "
            "and `end`, or set gaps='fill'."
        )

    def _row_windows(self, window: Window, geometry: Geometry, context: int) -> TrackPlan:
        """Plan a window of rows for each tick. Each starts at its own time, so none drifts."""
        times, start = self.pairing.times, window.start - self.pairing.start
        assert times is not None
        ticks = range(-context, window.count - context)
        firsts = tuple(round_half_up((start + tick / window.fps) * times.rate) for tick in ticks)
        return TrackPlan(firsts, geometry, window=rows_in_window(context, window.fps, times.rate))

    def retime(self, video: Retimed, start: Fraction, end: Fraction, fps: Fraction) -> Retimed:
        """Plan the track for a pack, whose video and sound run from `start` to `end`.

        A still stays whole, since each spec crops it in its own way. Any other track of the
        picture gets one frame or row for each of the video's.
        """
        pairing, source = self.pairing, self.pairing.source
        if pairing.is_still and isinstance(source, Video):
            if not pairing.is_whole_in_pack and (self._inputs.original or self._inputs.baked()):
                raise pairing.error("is a still in a pack's crop. Pack the original record again.")
            first = np.zeros(1, np.int64)
            return Retimed(first, first, plan_geometry(source.picture.display_size, None))
        if self.by_tick:
            return self._around(video.geometry, start, end, fps)
        indices, covered = pairing.of(video.indices)
        if not covered.any():
            raise pairing.error("has nothing within the record's segment. Make it again.")
        geometry = self.geometry(video.geometry, video.indices)
        return Retimed(video.ticks, indices, geometry, _false_at(covered))

    def _around(self, main: Geometry, start: Fraction, end: Fraction, fps: Fraction) -> Retimed:
        """Keep the track's own rows from `start` to `end`, with the context that lies around."""
        pairing, times = self.pairing, self.pairing.times
        assert times is not None
        if not pairing.follows_sound:
            raise pairing.error("moves while the video is a still, so load it without packing.")
        context = self._kind.context if isinstance(self._kind, ArrayTrack) else None
        margin = ((context or 0) + 1) / fps
        first = max(0, math.floor((start - margin - pairing.start) * times.rate))
        stop = min(len(times), math.ceil((end + margin - pairing.start) * times.rate) + 1)
        if first >= stop:
            raise pairing.error("has nothing within the record's segment. Make it again.")
        offset = pairing.start + times.time(first) - start
        return Retimed(np.arange(stop - first), np.arange(first, stop), main, offset=offset)

    def geometry(self, main: Geometry, frames: Ints) -> Geometry:
        """Return the track's crop for the video's `frames`, which `main` crops."""
        pairing, kind, source = self.pairing, self._kind, self.pairing.source
        if isinstance(kind, ArrayTrack) or isinstance(source, ArrayFile):
            return main
        own = source.picture.display_size
        if kind.size is not None:
            size = None if kind.size == "native" else kind.size
            return plan_geometry(own, size, flipped=main.flipped, upscale=self._spec.upscale)
        if pairing.is_whole_in_pack and self._inputs.original:
            main = in_original(main, self._inputs.original, self._inputs.baked(), frames)
            if not _is_another_picture(pairing):
                _check_resized(pairing, own, main.source_size)
        whole = Box(0, 0, *own)
        if _is_another_picture(pairing) and not same_shape(own, main.source_size):
            whole = whole.covering(main.source_size)
        if isinstance(main, MovingGeometry):
            return main.for_picture(own, whole, len(frames))
        crop = main.crop.rescaled(main.source_size, whole)
        return Geometry(own, crop, main.size, main.content, main.flipped)

    def sightings(self, start: float, end: float, size: Size) -> Sightings:
        """Return the boxes or points between two times, on a picture of `size`."""
        pairing, source, kind = self.pairing, self.pairing.source, self._kind
        assert isinstance(source, ArrayFile) and isinstance(kind, ArrayTrack)
        frames = pairing.shot.frames
        first, stop = (frames.count_before(Fraction(time)) for time in (start, end))
        first = min(first, len(frames) - 1)
        numbers = np.arange(first, max(stop, first + 1))
        times = frames.seconds(numbers)
        indices, covered = pairing.of(numbers)
        if pairing.times and pairing.times.rate < frames.rate:  # glide from row to row
            indices = np.unique(indices)
            times = indices / float(pairing.times.rate) + float(pairing.start)
            covered = np.ones(len(times), bool)
        seen = Sightings.of_rows(times, in_pixels(source.rows(indices), kind, size), kind.holds)
        return replace(seen, found=seen.found & covered)


def _false_at(flags: Flags) -> tuple[int, ...]:
    return tuple(np.flatnonzero(~flags).tolist())
