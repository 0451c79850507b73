"""Decide which frames and samples make a clip. Nothing here reads a file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from avsync.clips.plan import AudioPlan, ClipPlan, SegmentPlan, Start, checked_start
from avsync.clips.randomness import Randomness
from avsync.clips.sound import Soundtrack
from avsync.clips.tracks import TrackAligner, retime
from avsync.errors import (
    WINDOW_ERRORS,
    RecordError,
    ShortClipError,
    TrackError,
    blaming,
)
from avsync.limits import check_clip_bytes, check_frame_size
from avsync.media.array import ArrayFile
from avsync.media.geometry import Geometry, plan_geometry
from avsync.media.video import Video
from avsync.record import Record
from avsync.spec.clip import ClipSpec, audio_gap_limit, clip_length, clip_rate
from avsync.timeline.exact import Ints, decimal, exact
from avsync.timeline.frames import FrameTimes, Segment
from avsync.timeline.windows import StartRange, Window, Windows, first_frame_at, spread_rate

_UNSEEDED = Randomness((0,))  # for what no random choice affects


def record_segment(record: Record, times: FrameTimes) -> Segment:
    start, end = (None if edge is None else exact(edge) for edge in (record.start, record.end))
    return times.segment(start, end)


class Planner:
    """Plans any number of clips of one record."""

    def __init__(
        self,
        record: Record,
        spec: ClipSpec,
        video: Video,
        soundtrack: Soundtrack | None,
        tracks: Mapping[str, Video | ArrayFile],
    ) -> None:
        self.record, self.spec, self._video, self._soundtrack = record, spec, video, soundtrack
        if video.is_still:  # it has no rate of its own to gate or to stride
            self.fps = video.times.rate if spec.fps is None else exact(spec.fps)
            self.frames = FrameTimes.constant(1, self.fps)
        else:
            self.fps, self.frames = clip_rate(spec, video.times.rate), video.times
        shot = record_segment(record, self.frames)
        trims = exact(spec.trim_head), exact(spec.trim_tail)
        self.segment = shot if video.is_still else shot.trimmed(*trims)
        if spec.short_clip == "spread":
            self.fps = spread_rate(self.segment, self.fps, clip_length(spec))
        # A record's own edges are shot cuts: the sound beyond them belongs to other pictures.
        self._sound_from = None if record.start is None else shot.start
        self._sound_until = None if record.end is None else shot.end
        self._gap_limit = audio_gap_limit(spec, self.fps)
        self._optional_sound = int(spec.silent_last_frame) / self.fps  # at the end of a window
        self._aligners = {
            name: TrackAligner(name, spec, source, video) for name, source in tracks.items()
        }

    def _fit(self, first: int | None) -> Windows:
        length, max_error = clip_length(self.spec), exact(self.spec.max_frame_error)
        windows = Windows.fit(self.segment, self.fps, length, max_error, first)
        # Checked before the frames are even listed. The reader counts the tracks as well.
        height, width = self._geometry(_UNSEEDED).size
        check_clip_bytes((windows.count + self.spec.motion_frames) * 3 * height * width)
        return windows

    @cached_property
    def windows(self) -> Windows:
        """The longest windows that the segment holds."""
        return self._fit(None)

    def plan(self, start: Start, randomness: Randomness) -> ClipPlan:
        start = checked_start(start)
        if isinstance(start, Fraction):
            first = first_frame_at(self.segment, start)
            return self._plan_at(self._fit(first), first, randomness)
        if start in ("random", "keyframe"):
            return self._plan_random(randomness, on_keyframe=start == "keyframe")
        first = self.windows.starts[0] if start == "first" else self.windows.center
        return self._plan_at(self.windows, first, randomness)

    def plan_segment(self) -> SegmentPlan:
        """Every tick of the segment, however long it is."""
        start, fps = self.segment.start, self.fps
        count, max_error = self.segment.ticks_from(start, fps), exact(self.spec.max_frame_error)
        video = retime(self.segment, start, fps, count, max_error, self._geometry(_UNSEEDED))
        tracks = {name: a.retime(video, start, fps, count) for name, a in self._aligners.items()}
        return SegmentPlan(fps, video, self._audio_plan(start, count, count), tracks)

    def _plan_random(self, randomness: Randomness, *, on_keyframe: bool) -> ClipPlan:
        """Uniform among the windows that load. Most files never need them listed."""
        rng, starts = randomness.for_("start"), self.windows.starts
        if on_keyframe and len(self.loadable):
            # A segment may hold no keyframe to start on. Its first window then decodes least.
            keyframes = np.intersect1d(self.loadable, self._video.keyframes)
            first = int(rng.choice(keyframes) if len(keyframes) else self.loadable[0])
        else:
            first = starts[int(rng.integers(len(starts)))]
        try:
            return self._plan_at(self.windows, first, randomness)
        except (*WINDOW_ERRORS, TrackError) as error:
            failure: RecordError = error
        for first in rng.permutation(self.loadable).tolist():
            try:
                return self._plan_at(self.windows, first, randomness)
            except (*WINDOW_ERRORS, TrackError):
                continue
        raise type(failure)(f"no window loads. For one, {failure.message}", failure.source)

    @cached_property
    def loadable(self) -> Ints:
        """The first frames of the windows that have their frames, their sound and their tracks."""
        windows, spec = self.windows, self.spec
        avoiding = list(self._without_sound(windows))
        for aligner in self._aligners.values():
            avoiding += aligner.uncovered_starts(windows)
        starts = windows.loadable(avoiding)
        if spec.reference_window:
            starts = self._with_partner(starts, windows.loadable(), windows.count / self.fps)
        if spec.mismatch_gap is not None:
            starts = self._with_partner(starts, self._with_sound(windows), exact(spec.mismatch_gap))
        return starts

    def sweep(self) -> list[Fraction]:
        """The starts of windows that follow each other. The last moves back so that it is whole."""
        windows, frames = self.windows, self.frames
        firsts, length = [windows.starts[0]], windows.count / self.fps
        while firsts[-1] < windows.starts[-1]:
            end = frames.time(firsts[-1]) + length
            if not self.segment.ticks_from(end, self.fps):
                break
            firsts.append(min(max(frames.showing_at(end), firsts[-1] + 1), windows.starts[-1]))
        return list(map(frames.time, firsts))

    @property
    def usable_seconds(self) -> float:
        """How much of the segment lies in a window that loads."""
        starts = self.frames.stamps[self.loadable] * float(self.frames.time_base)
        ends = np.minimum(starts + float(self.windows.real / self.fps), float(self.segment.end))
        return float((np.minimum(ends, np.r_[starts[1:], np.inf]) - starts).sum())

    def _without_sound(self, windows: Windows) -> Iterator[StartRange]:
        if self._soundtrack:
            times, duration = self._soundtrack.times, windows.real / self.fps - self._optional_sound
            yield from times.uncovered_starts(duration, self._gap_limit, self._sound_until)

    def _with_sound(self, windows: Windows) -> Ints:
        return windows.loadable(self._without_sound(windows))

    def _stamps_apart(self, seconds: Fraction) -> int:
        return int((seconds - self.frames.rounding) // self.frames.time_base) + 1

    def _with_partner(self, starts: Ints, partners: Ints, apart: Fraction) -> Ints:
        """The `starts` that are `apart` or more from one of `partners`."""
        if not len(partners):
            return partners
        stamps, distance = self.frames.stamps, self._stamps_apart(apart)
        own, (earliest, latest) = stamps[starts], stamps[partners[[0, -1]]]
        return np.asarray(starts[(own - earliest >= distance) | (latest - own >= distance)])

    def _draw_partner(
        self, first: int, partners: Ints, apart: Fraction, what: str, randomness: Randomness
    ) -> int:
        stamps = self.frames.stamps
        partners = partners[np.abs(stamps[partners] - stamps[first]) >= self._stamps_apart(apart)]
        if not len(partners):
            raise ShortClipError(
                f"{decimal(self.segment.start)}-{decimal(self.segment.end)} s has no room for "
                f"{what} {decimal(apart)} s or more from the clip at "
                f"{decimal(self.frames.time(first))} s. Use shorter clips or a longer video."
            )
        return int(randomness.for_(what).choice(partners))

    def _plan_at(self, windows: Windows, first: int, randomness: Randomness) -> ClipPlan:
        spec, window = self.spec, windows.at(first)
        audio = self._checked_audio_plan(window)
        geometry = self._geometry(randomness)
        motion = windows.before(window, spec.motion_frames).tolist() if spec.motion_frames else []
        reference, mismatch = [], None
        if spec.reference_window:
            apart, what = window.count / self.fps, "a reference window"
            other = self._draw_partner(first, windows.loadable(), apart, what, randomness)
            reference = windows.at(other).indices.tolist()
        if spec.mismatch_gap is not None and audio:
            apart, what = exact(spec.mismatch_gap), "mismatched audio"
            other = self._draw_partner(first, self._with_sound(windows), apart, what, randomness)
            mismatch = self.frames.time(other)
            audio = replace(audio, mismatched=self._audio_plan(mismatch, window.count, window.real))
        return ClipPlan(
            start=window.start,
            fps=self.fps,
            source_fps=self.frames.rate,
            frame_indices=tuple(window.indices.tolist()),
            frame_times=tuple(map(self.frames.time, window.indices)),
            real_frames=window.real,
            geometry=geometry,
            audio=audio,
            motion_indices=tuple(motion),
            reference_indices=tuple(reference),
            mismatch_start=mismatch,
            tone_mapped=self._video.picture.hdr,
            tracks={name: a.plan(window, geometry) for name, a in self._aligners.items()},
        )

    def _audio_plan(self, start: Fraction, count: int, real: int) -> AudioPlan | None:
        if self._soundtrack is None or self.spec.sample_rate is None:
            return None
        times, end = self._soundtrack.times, start + real / self.fps
        end = end if self._sound_until is None else min(end, self._sound_until)
        until = end if real < count else self._sound_until  # held frames have no sound of their own
        low, high = (None if t is None else times.sample_at(t) for t in (self._sound_from, until))
        return AudioPlan(
            **vars(times.span(start, count, self.fps, self.spec.sample_rate)),
            required=(start, end),
            max_gap=self._gap_limit + self._optional_sound,
            audible=(low, high),
        )

    def _checked_audio_plan(self, window: Window) -> AudioPlan | None:
        plan = self._audio_plan(window.start, window.count, window.real)
        if plan and self._soundtrack:
            end = min(window.real_end - self._optional_sound, plan.required[1])
            with blaming(self._soundtrack.name):
                self._soundtrack.times.check_covers(window.start, end, self._gap_limit)
        return plan

    def _geometry(self, randomness: Randomness) -> Geometry:
        spec, shown, box = self.spec, self._video.picture.display_size, self.record.crop
        size, position = spec.size, None
        if spec.portrait_size:
            height, width = plan_geometry(shown, None, box=box).size
            size = size if width > height else spec.portrait_size
        if spec.crop == "random":
            down, across = randomness.for_("crop").random(2)
            position = float(down), float(across)
        geometry = plan_geometry(
            shown,
            size,
            spec.crop,
            box=box,
            position=position,
            flipped=bool(spec.flip and randomness.for_("flip").random() < spec.flip),
            upscale=spec.upscale,
        )
        check_frame_size(*geometry.size)
        return geometry
