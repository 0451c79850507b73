"""Decide which frame or row of a track goes with each frame of the video.

A track of the picture goes with the frame that a clip chose, never with the clip's tick. So it
cannot cross a cut that the video stays out of, and retiming again and again does not part the two.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Literal

import numpy as np

from avsync.arrays import Flags, Floats, Ints
from avsync.caching import cached_property
from avsync.errors import ShortClipError, TrackError
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.record import Record, track_history, uncorrected
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack
from avsync.spec.parts import PictureTrack
from avsync.timeline.exact import exact, round_half_up
from avsync.timeline.frames import FrameTimes, Segment

_ENCODER_ROWS = 2  # convolutional encoders give a row or two less than their input spans
_RAGGED_SOUND = Fraction(1, 20)  # seconds
_SAME_LENGTH = Fraction(1, 4)  # seconds; tools that cut a segment miss it by a few frames
_SAME_RATE = 0.002  # which takes 29.97 for 30
# Tools lose a video's last frames, or add some to fill a batch, and optical flow has one less.
_SPARE_FRAMES, _SPARE_SHARE = 2, Fraction(1, 50)


def segment_of_track(record: Record, name: str, frames: FrameTimes) -> Segment:
    """Return the segment that the record had when it got the track, before any step split it."""
    edges = track_history(record, name).segment or (record.start, record.end)
    try:
        return frames.segment(*(None if edge is None else exact(edge) for edge in edges))
    except ShortClipError:  # with the audio clock, a segment may lie beyond the picture
        return frames.segment()


def lasts_as_long_as(segment: Segment, seconds: Fraction) -> bool:
    """Return whether `seconds` are plainly the length of `segment`, and not of its whole video."""
    off_segment = abs(seconds - (segment.end - segment.start))
    off_video = abs(seconds - segment.frames.end)
    return off_segment <= _SAME_LENGTH and off_video > max(2 * off_segment, 2 / segment.frames.rate)


def start_of_segment_track(segment: Segment, users_delay: Fraction) -> Fraction:
    """Return where a track of the segment's length begins, before its offsets are added.

    That is the segment's start, unless the user's own offset already takes the track there.
    """
    is_placed = abs(users_delay - segment.start) <= min(_SAME_LENGTH, segment.start / 4)
    return Fraction(0) if is_placed else segment.start


class Pairing:
    """How one track lies against its video, under the record's offsets and history.

    Args:
        shot: The record's segment of the video.
        sound_origin: Gives the time at which the record's first audio sample plays.

    Attributes:
        count: The track's frames or rows.
        is_still: Whether one picture serves every frame.
        is_whole_in_pack: Whether it is a still that a pack has kept as it was for the original.
        follows_picture: False for a still, and for features of the sound, which go by the tick.
        origin: What the track begins with.
        made_for: The frames of the video that the track should span.
        by_frame: Whether its frames are paired by number.
        times: The track's own clock. It is None unless the track is paired by time.
        start: The time of its first frame or row, on the video's clock.
    """

    def __init__(
        self,
        name: str,
        kind: PictureTrack | ArrayTrack,
        source: Video | ArrayFile,
        record: Record,
        spec: ClipSpec,
        shot: Segment,
        sound_origin: Callable[[], Fraction],
    ) -> None:
        self.name, self.kind, self.source, self.shot = name, kind, source, shot
        self.count = source.shape[0] if isinstance(source, ArrayFile) else len(source.times)
        self.is_still = isinstance(source, Video) and (
            source.is_still or isinstance(kind, ImageTrack)
        )
        self.follows_sound = isinstance(kind, ArrayTrack) and kind.follows_sound
        self.follows_picture = not (self.is_still or self.follows_sound)
        self.origin: Literal["video", "segment", "audio"] = "video"
        self.made_for, self.by_frame = shot.frames.segment(), False
        self.times: FrameTimes | None = None
        self.start = exact(record.track_offsets.get(name, 0))
        self._spec, self._history = spec, track_history(record, name)
        self.is_whole_in_pack = self._history.uncropped
        if self.is_still or isinstance(kind, ImageTrack):
            return
        if self._history.packed_as:  # the pack has paired it, and its clock starts with the video's
            self.by_frame = self.follows_picture
            self._check_counts()
            if kind.origin == "audio":
                self.origin, self.start = "audio", self.start + exact(record.audio_offset)
        elif kind.origin == "audio":
            self.origin, self.start = "audio", self.start + sound_origin()
        else:
            self._place(kind.origin, kind.align, segment_of_track(record, name, shot.frames))
        self.times = None if self.by_frame else self._own_times

    def _place(self, origin: str, align: str, segment: Segment) -> None:
        if origin == "segment" or (origin == "auto" and self._spans(segment, align)):
            self.origin, self.made_for = "segment", segment
        if self.follows_picture and (align == "frame" or self._own_times is None):
            self.by_frame = True
            self._check_counts()
        elif self.follows_picture and align == "auto":
            self.by_frame = self._has_the_count_of(self.made_for)
        if origin == "auto":
            users_delay = exact(uncorrected(self.start, self._history))
            self.start += start_of_segment_track(self.made_for, users_delay)
        else:
            self.start += self.made_for.start

    def _has_the_count_of(self, span: Segment) -> bool:
        """Return whether the track was made frame by frame from `span`, whatever rate it states.

        A video may miss the count by a few frames, if it misses the duration by more than that.
        """
        frames, times = span.stop - span.first, self._own_times
        spare = abs(self.count - frames)
        if times is None or not isinstance(self.source, Video):
            return not spare
        if spare > max(min(_SPARE_FRAMES, frames // 10), int(_SPARE_SHARE * frames)):
            return False
        return not spare or abs(times.end - (span.end - span.start)) * times.rate > spare + 1

    def _spans(self, segment: Segment, align: str) -> bool:
        """Return whether the track was made from `segment`, and not from the whole video."""
        frames, times = segment.frames, self._own_times
        if len(frames) == 1 or segment.stop - segment.first == len(frames):
            return False
        if self.follows_picture and (align != "time" or times is None):
            if self.count == len(frames):
                return times is not None and lasts_as_long_as(segment, times.end)
            if self._has_the_count_of(segment) and not self._is_nearer_the_whole(segment):
                # A track at a lower rate that lasts as long as the video may have that count too.
                return times is None or align == "frame" or not self._spans_video(times, segment)
        return times is not None and lasts_as_long_as(segment, times.end)

    def _is_nearer_the_whole(self, segment: Segment) -> bool:
        off_segment = abs(self.count - (segment.stop - segment.first))
        return abs(self.count - len(segment.frames)) <= off_segment

    @staticmethod
    def _spans_video(times: FrameTimes, segment: Segment) -> bool:
        off_video = abs(times.end - segment.frames.end)
        off_segment = abs(times.end - (segment.end - segment.start))
        slack = max(_SPARE_FRAMES / times.rate, _SPARE_SHARE * segment.frames.end)
        return off_video <= min(slack, off_segment / 2)

    @cached_property
    def _own_times(self) -> FrameTimes | None:
        source, kind = self.source, self.kind
        if isinstance(source, Video) and source.has_clock:
            return source.times
        rate = kind.rate if isinstance(kind, ArrayTrack) else None
        if rate is None and len(self.shot.frames) == 1 < self.count:  # it drives a still
            rate = self._spec.fps
        return None if rate is None else FrameTimes.constant(self.count, exact(rate))

    def _check_counts(self) -> None:
        frames = self.made_for.stop - self.made_for.first
        if not self.by_frame or self.count == frames:
            return
        if self._history.packed_as:
            need = "a pack has equal counts. Pack the record again"
        elif self._own_times:
            need = "align='frame' needs equal counts. Make the track again, or align it by time"
        else:
            remedy = ", or give its `rate`" * isinstance(self.kind, ArrayTrack)
            need = f"a track without a rate needs equal counts. Make the track again{remedy}"
        raise self.error(f"has {self.count} frames and the {self.origin} {frames}, but {need}.")

    def error(self, problem: str) -> TrackError:
        return TrackError(f"track {self.name!r} {problem}", self.source.name)

    @cached_property
    def first_frame(self) -> int:
        """For a track that is paired by frame, the video frame that its first one goes with."""
        delay = self.start - self.made_for.start
        return self.made_for.first + round_half_up(delay * self.shot.frames.rate)

    def of(self, frames: Ints) -> tuple[Ints, Flags]:
        """Return the track's frame or row for each video frame, and whether it really has one.

        Where it has none, its nearest one stands in.
        """
        frames = np.asarray(frames, np.int64)
        if self.is_still:
            return np.zeros_like(frames), np.ones(frames.shape, bool)
        if not self.by_frame:
            return self.at(self.shot.frames.seconds(frames), self._within_shot)
        wanted = frames - self.first_frame
        indices = np.clip(wanted, 0, self.count - 1)
        covered = indices == wanted
        for first, stop in self._history.missing:
            covered &= (indices < first) | (stop <= indices)
        return indices, covered

    def at(self, seconds: Floats, among: slice = slice(0, None)) -> tuple[Ints, Flags]:
        """Return the same as `of`, for times on the video's clock. A tie takes the earlier one."""
        times, (begins, ends) = self.times, self.time_range
        assert times is not None
        stamps, unit = times.stamps[among], float(times.time_base)
        own, rounding = seconds - float(self.start), float(self._rounding)
        later = np.minimum(
            np.searchsorted(stamps, np.ceil(own / unit).astype(int)), len(stamps) - 1
        )
        earlier = np.maximum(later - 1, 0)
        behind, ahead = own - stamps[earlier] * unit, stamps[later] * unit - own
        take_later = (ahead + 2 * rounding <= behind) | (
            np.abs(ahead) < np.minimum(rounding, behind)
        )
        error = np.abs(np.where(take_later, ahead, behind))
        covered = (float(begins) <= seconds) & (seconds < float(ends))
        # Rows cannot stall, so a low rate is no gap.
        if isinstance(self.source, Video):
            covered &= error < float(exact(self._spec.max_frame_error)) + rounding
        return among.start + np.where(take_later, later, earlier), covered

    @cached_property
    def _rounding(self) -> Fraction:
        return max(times.rounding for times in (self.times, self.shot.frames) if times)

    @cached_property
    def time_range(self) -> tuple[Fraction, Fraction]:
        """For a track that is paired by time, the times on the video's clock that it covers."""
        times = self.times
        assert times is not None
        if self.follows_sound:  # it may be as ragged as the sound itself
            slack = max(_ENCODER_ROWS / times.rate, _RAGGED_SOUND)
            return self.start - slack, self.start + times.end + slack
        lead = 1 / (2 * max(times.rate, self.shot.frames.rate))
        return self.start - lead, self.start + times.end - self._rounding

    @cached_property
    def frame_range(self) -> tuple[int, int]:
        """The video's frames from the first that the track covers up to the last, half-open."""
        video = self.shot.frames
        if self.times:
            begins, ends = (edge + video.rounding for edge in self.time_range)
            return video.count_before(begins), video.count_before(ends)
        if self.is_still:
            return 0, len(video)
        missing = dict(self._history.missing)
        stop = next((first for first, stop in missing.items() if stop == self.count), self.count)
        return self.first_frame + missing.get(0, 0), self.first_frame + stop

    @cached_property
    def _within_shot(self) -> slice:
        """The track's frames that show the shot. At another rate, the nearest may show the next."""
        times, shot, video = self.times, self.shot, self.shot.frames
        assert times is not None
        if self.follows_sound or abs(times.rate / video.rate - 1) < _SAME_RATE:
            return slice(0, None)
        first = times.count_before(shot.start - self.start - self._rounding) if shot.first else 0
        stop = len(times)
        if shot.stop < len(video):
            cut = (video.time(shot.stop - 1) + video.time(shot.stop)) / 2
            stop = times.count_before(cut - self.start)
        return slice(first, stop) if first < stop else slice(0, None)
