"""Plan the parts of a clip whose window is known: its crop, its sound and its tracks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.clips.follow import FaceTarget, Follower
from avsync.clips.plan import AudioPlan, ClipPlan, SegmentPlan, TrackPlan
from avsync.clips.randomness import UNSEEDED, Randomness
from avsync.clips.sound import Soundtrack
from avsync.clips.tracks import TrackAligner, retime
from avsync.errors import blaming
from avsync.fields import height_and_width
from avsync.framing.baked import BakedWindows
from avsync.framing.geometry import Box, Geometry, plan_geometry
from avsync.framing.moving import MovingGeometry
from avsync.limits import check_frame_size
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.record import Record
from avsync.spec.clip import ClipSpec, audio_gap_limit, clip_length, clip_rate
from avsync.timeline import coverage
from avsync.timeline.exact import exact
from avsync.timeline.frames import FrameTimes, Segment
from avsync.timeline.looping import shown_ticks
from avsync.timeline.windows import StartRange, Window, Windows, frames_before, spread_rate

_ANY_GAP = Fraction(1 << 40)  # seconds


@dataclass(frozen=True)
class Media:
    """What an opened record has, of all that its spec asks for."""

    video: Video
    soundtrack: Soundtrack | None
    tracks: Mapping[str, Video | ArrayFile]
    face: FaceTarget | None = None
    baked: BakedWindows | None = None


def record_segment(record: Record, times: FrameTimes) -> Segment:
    start, end = (None if edge is None else exact(edge) for edge in (record.start, record.end))
    return times.segment(start, end)


class Parts:
    """The part of planning that follows the choice of a window.

    Attributes:
        segment: Where windows may lie. With the audio clock, its frames are ticks through the
            sound, and the picture is fitted to those.
    """

    def __init__(self, record: Record, spec: ClipSpec, media: Media) -> None:
        self._record, self._spec, self._media = record, spec, media
        video, soundtrack = media.video, media.soundtrack
        if video.is_still:  # it has no rate of its own to gate or to stride
            self.fps = video.times.rate if spec.fps is None else exact(spec.fps)
            frames = FrameTimes.constant(1, self.fps)
        else:
            self.fps, frames = clip_rate(spec, video.times.rate), video.times
        if spec.clock == "audio" and soundtrack:
            # A last sample that spills into the next tick is rounding, not a frame more.
            end = soundtrack.times.end - Fraction(1, soundtrack.times.rate)
            shot = record_segment(
                record, FrameTimes.constant(max(1, math.ceil(end * self.fps)), self.fps)
            )
            overlaps = not video.is_still and frames.count_before(shot.start) < len(frames)
            self._pictured = record_segment(record, frames) if overlaps else frames.segment()
        else:
            shot = self._pictured = record_segment(record, frames)
        trims = exact(spec.trim_head), exact(spec.trim_tail)
        self.segment = shot if len(shot.frames) == 1 else shot.trimmed(*trims)
        if spec.short_clip == "spread":
            self.fps = spread_rate(self.segment, self.fps, clip_length(spec))

        self.max_error, self.fills = exact(spec.max_frame_error), spec.gaps == "fill"
        # A record's own edges are shot cuts: the sound beyond them belongs to other pictures.
        self._sound_from = None if record.start is None else shot.start
        self._sound_until = None if record.end is None else shot.end
        self._gap_limit = audio_gap_limit(spec, self.fps)
        # Sound may be missing for this long at the end of a window.
        self._optional_sound = int(spec.silent_last_frame) / self.fps
        origin = soundtrack.times.origin if soundtrack else Fraction(0)
        self._aligners = {
            name: TrackAligner(name, spec, source, self._pictured, origin)
            for name, source in media.tracks.items()
        }
        self._follower: Follower | None = None
        if spec.follow and not media.baked:
            target = media.face or self._aligners[spec.follow.track]
            self._follower = Follower(spec.follow, target, self._pictured)

    @cached_property
    def covered(self) -> Segment:
        """The stretch of the segment that has picture, sound and tracks."""
        segment, soundtrack = self.segment, self._media.soundtrack
        if self.fills:
            return segment
        ranges = []
        if soundtrack:
            limits = self._gap_limit, self._optional_sound
            ranges.append(coverage.sound_range(segment, soundtrack.times, self.fps, *limits))
        if self._spec.clock == "audio":  # it ends with the sound already, and all else is fitted
            return coverage.covered(segment, [(start, segment.end) for start, _ in ranges])
        ranges += [aligner.tick_range for aligner in self._aligners.values()]
        ranges.append(coverage.picture_range(segment, self.fps, self.max_error))
        return coverage.covered(segment, ranges)

    def without_sound(self, windows: Windows) -> Iterator[StartRange]:
        if soundtrack := self._media.soundtrack:
            duration = windows.real / self.fps - self._optional_sound
            yield from soundtrack.times.uncovered_starts(
                duration, self._gap_limit, self._sound_until
            )

    def without_tracks(self, windows: Windows) -> Iterator[StartRange]:
        for aligner in self._aligners.values() if self._spec.clock == "video" else ():
            first, end = aligner.tick_range
            if first > self.segment.start:
                yield None, first
            if end < self.segment.end:
                yield end - (windows.real - 1) / self.fps, None

    @property
    def may_refuse_any_window(self) -> bool:
        """Whether only planning a window shows that it loads: a track stalls, a target is lost."""
        return bool(self._aligners or self._follower)

    def plan(
        self,
        window: Window,
        randomness: Randomness,
        reference: Window | None,
        mismatch: Fraction | None,
    ) -> ClipPlan:
        """`reference` is the reference window, and `mismatch` the mismatched audio's start."""
        spec, audio = self._spec, self._checked_audio(window)
        if audio and mismatch is not None:
            audio = replace(audio, mismatched=self._audio(mismatch, window.count, window.real))
        before = np.zeros(0, np.int64)
        if spec.motion_frames:
            before = frames_before(self.segment, window, spec.motion_frames, self.max_error)
        shown, reference = self._shown(window), reference and self._shown(reference)
        motion = self._shown(Window(window.start, self.fps, before, len(before))).indices
        geometry = self.geometry(randomness)
        if self._follower:
            own = self._following(geometry, shown.indices)
            if len(motion):  # a frame that is absent borrows a window, and stays black
                present = np.where(motion < 0, shown.indices[0], motion)
                own = replace(own, motion=self._following(geometry, present))
            if reference:
                own = replace(own, reference=self._following(geometry, reference.indices))
            geometry = own
        elif self._media.baked:
            geometry = self._media.baked.geometry(geometry, shown.indices)
        frames = self._pictured.frames
        return ClipPlan(
            start=window.start,
            fps=self.fps,
            source_fps=frames.rate,
            frame_indices=tuple(shown.indices.tolist()),
            frame_times=tuple(map(frames.time, shown.indices)),
            real_frames=window.real,
            filled_frames=shown.stalled,
            geometry=geometry,
            audio=audio,
            motion_indices=tuple(motion.tolist()),
            reference_indices=tuple(reference.indices.tolist()) if reference else (),
            filled_reference_frames=_filled(reference) if reference else (),
            mismatch_start=mismatch,
            tracks={name: self._track(a, window, geometry) for name, a in self._aligners.items()},
            tone_mapped=self._media.video.picture.hdr,
        )

    def plan_segment(self) -> SegmentPlan:
        """Every tick of the segment, however long it is."""
        start, fps = self.segment.start, self.fps
        count, geometry = self.segment.ticks_from(start, fps), self.geometry(UNSEEDED)
        video = retime(self.segment, start, fps, count, self.max_error, geometry)
        if self._follower:
            video = replace(video, geometry=self._following(geometry, video.indices))
        elif self._media.baked:
            video = replace(video, geometry=self._media.baked.geometry(geometry, video.indices))
        tracks = {name: a.retime(video, start, fps, count) for name, a in self._aligners.items()}
        return SegmentPlan(fps, video, self._audio(start, count, count), tracks)

    @cached_property
    def _whole_picture(self) -> Window:
        """For the audio clock: every tick that the picture has."""
        count = self._pictured.ticks_from(self._pictured.start, self.fps)
        windows = Windows(self._pictured, self.fps, count, count, self.max_error, fill=True)
        return windows.at(self._pictured.first)

    def _picture_ticks(self, window: Window) -> Ints:
        """For the audio clock: where the window's ticks are, counted from the picture's start."""
        origin = 0 if self._sound_from is None else round(self._sound_from * self.fps)
        return np.maximum(window.indices - origin, 0)

    def _repeated(self, whole: Window | TrackPlan, window: Window) -> tuple[Ints, tuple[int, ...]]:
        """For the audio clock: the indices of `whole` at the window's ticks, and those filled."""
        ticks, count = self._picture_ticks(window), len(whole.indices)
        shown = shown_ticks(ticks, count, self._spec.short_video)
        filled = np.isin(shown, whole.stalled if isinstance(whole, Window) else whole.filled)
        filled |= (ticks >= count) & (count > 1)  # a still is as real at one tick as at another
        return np.asarray(whole.indices)[shown], tuple(np.flatnonzero(filled).tolist())

    def _shown(self, window: Window) -> Window:
        """The window in the video's own frames."""
        if self._spec.clock == "video":
            return window
        indices, filled = self._repeated(self._whole_picture, window)
        return replace(window, indices=np.where(window.indices < 0, -1, indices), stalled=filled)

    def _track(self, aligner: TrackAligner, window: Window, geometry: Geometry) -> TrackPlan:
        if self._spec.clock == "video":
            return aligner.plan(window, geometry, fill=self.fills)
        if not aligner.goes_with_the_picture or (self._media.video.is_still and aligner.is_timed):
            return aligner.plan(window, geometry, fill=True)
        whole = aligner.plan(self._whole_picture, geometry, fill=True)
        indices, filled = self._repeated(whole, window)
        return TrackPlan(tuple(indices.tolist()), aligner.geometry(geometry, window.count), filled)

    def _audio(self, start: Fraction, count: int, real: int) -> AudioPlan | None:
        soundtrack, rate = self._media.soundtrack, self._spec.sample_rate
        if soundtrack is None or rate is None:
            return None
        times, end = soundtrack.times, start + real / self.fps
        end = end if self._sound_until is None else min(end, self._sound_until)
        until = end if real < count else self._sound_until  # held frames have no sound of their own
        low, high = (None if t is None else times.sample_at(t) for t in (self._sound_from, until))
        return AudioPlan(
            **vars(times.span(start, count, self.fps, times.rate if rate == "native" else rate)),
            required=(start, end),
            max_gap=_ANY_GAP if self.fills else self._gap_limit + self._optional_sound,
            audible=(low, high),
        )

    def _checked_audio(self, window: Window) -> AudioPlan | None:
        plan, soundtrack = (
            self._audio(window.start, window.count, window.real),
            self._media.soundtrack,
        )
        if plan and soundtrack and not self.fills:
            end = min(window.real_end - self._optional_sound, plan.required[1])
            with blaming(soundtrack.name):
                soundtrack.times.check_covers(window.start, end, self._gap_limit)
        return plan

    def geometry(self, randomness: Randomness) -> Geometry:
        """For a following window, its size and the part of the picture that it may show."""
        spec, shown, box = self._spec, self._media.video.picture.display_size, self._record.crop
        if not all(shown):  # sound alone
            return Geometry(shown, Box(0, 0, 0, 0), (0, 0), Box(0, 0, 0, 0))
        size, position = spec.size, None
        if spec.portrait_size:
            height, width = plan_geometry(shown, None, box=box).size
            size = size if width > height else spec.portrait_size
        if spec.crop == "random":
            down, across = randomness.for_("crop").random(2)
            position = float(down), float(across)
        geometry = plan_geometry(
            shown,
            height_and_width(size) if spec.follow and size else size,
            "stretch" if self._follower else spec.crop,
            box=box,
            position=position,
            flipped=bool(spec.flip and randomness.for_("flip").random() < spec.flip),
            upscale=spec.upscale,
        )
        check_frame_size(*geometry.size)
        return geometry

    def _following(self, still: Geometry, indices: Ints) -> MovingGeometry:
        assert self._follower
        frames = self._pictured.frames
        return self._follower.geometry(still, frames.stamps[indices] * float(frames.time_base))


def _filled(window: Window) -> tuple[int, ...]:
    return tuple(dict.fromkeys([*window.stalled, *range(window.real, window.count)]))
