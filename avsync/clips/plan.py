"""Decide which frames and samples make a clip. Nothing here reads a file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from avsync.clips.probe import Probe, record_segment
from avsync.clips.randomness import Randomness
from avsync.clips.tracks import TrackAligner, TrackPlan
from avsync.errors import (
    AudioGapError,
    FrameGapError,
    RecordError,
    ShortAudioError,
    ShortClipError,
    SpecError,
    TrackError,
    blaming,
)
from avsync.fields import Size
from avsync.limits import check_clip_bytes, check_frame_size
from avsync.media.geometry import Geometry, plan_geometry
from avsync.record import Record
from avsync.spec.clip import ClipSpec, audio_gap_limit, clip_length, clip_rate
from avsync.timeline.audio import AudioSpan
from avsync.timeline.exact import Ints, Number, decimal, exact
from avsync.timeline.frames import FrameTimes
from avsync.timeline.windows import StartRange, Window, Windows, first_frame_at, spread_rate

Start: TypeAlias = Number | Literal["first", "center", "random", "keyframe"]

_NAMED_STARTS = ("first", "center", "random", "keyframe")
_PLACE_ERRORS = (AudioGapError, FrameGapError, ShortAudioError, ShortClipError, TrackError)


@dataclass(frozen=True, repr=False)
class ClipPlan:
    """Where a clip comes from. Times are exact seconds from the source's first frame.

    Attributes:
        start: The time of the clip's first frame, and of its audio's sample 0.
        frame_indices, frame_times: The source frame of each clip frame.
        real_frames: Frames from here on repeat the last real one.
        audio: The audio's span at the native and at the output rate.
        geometry: The crop, scale and flip.
        motion_indices: The source frame of each motion frame; -1 where there is none.
        reference_indices: The source frames of the reference window.
        mismatch_start: The time that the mismatched audio is from.
    """

    start: Fraction
    fps: Fraction
    source_fps: Fraction
    frame_indices: tuple[int, ...]
    frame_times: tuple[Fraction, ...]
    real_frames: int
    geometry: Geometry
    audio: AudioSpan | None = None
    motion_indices: tuple[int, ...] = ()
    reference_indices: tuple[int, ...] = ()
    mismatch_start: Fraction | None = None
    tracks: Mapping[str, TrackPlan] = field(default_factory=dict)

    @property
    def end(self) -> Fraction:
        return self.start + len(self.frame_indices) / self.fps

    def __repr__(self) -> str:
        return (
            f"ClipPlan({decimal(self.start)}-{decimal(self.end)} s, source frames "
            f"{self.frame_indices[0]}-{self.frame_indices[-1]} at {decimal(self.source_fps)} fps, "
            f"audio={self.audio}, geometry={self.geometry})"
        )


def checked_start(start: Start) -> Start:
    if isinstance(start, str) and start in _NAMED_STARTS:
        return start
    try:
        return exact(start)
    except ValueError:
        names = ", ".join(map(repr, _NAMED_STARTS))
        raise SpecError(f"start={start!r} is neither seconds nor one of {names}.") from None


class Planner:
    """Plans any number of clips of one record."""

    def __init__(self, record: Record, spec: ClipSpec, probe: Probe) -> None:
        self.record, self.spec, self.probe = record, spec, probe
        video = probe.video
        with blaming(video.name):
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
        self.sound_from = None if record.start is None else shot.start
        self.sound_until = None if record.end is None else shot.end
        self._gap_limit = audio_gap_limit(spec, self.fps)
        self._optional_sound = int(spec.silent_last_frame) / self.fps  # at the end of a window
        self.max_gap = self._gap_limit + self._optional_sound  # the longest silence in any clip
        self._aligners = {
            name: TrackAligner(name, spec, source, video) for name, source in probe.tracks.items()
        }

    def _fit(self, first: int | None) -> Windows:
        length, max_error = clip_length(self.spec), exact(self.spec.max_frame_error)
        with blaming(self.probe.video.name):
            windows = Windows.fit(self.segment, self.fps, length, max_error, first)
            # Checked before the frames are even listed; tracks are added to the bill later.
            size = self._geometry(Randomness((0,))).size
            check_frame_size(*size)
            check_clip_bytes((windows.count + self.spec.motion_frames) * 3 * size[0] * size[1])
        return windows

    @cached_property
    def windows(self) -> Windows:
        """The longest windows that the segment holds."""
        return self._fit(None)

    def plan(self, start: Start, randomness: Randomness) -> ClipPlan:
        start = checked_start(start)
        with blaming(self.probe.video.name):
            if isinstance(start, Fraction):
                first = first_frame_at(self.segment, start)
                return self._plan_at(self._fit(first), first, randomness)
            if start in ("random", "keyframe"):
                return self._plan_random(randomness, on_keyframe=start == "keyframe")
            first = self.windows.starts[0] if start == "first" else self.windows.center
            return self._plan_at(self.windows, first, randomness)

    def _plan_random(self, randomness: Randomness, *, on_keyframe: bool) -> ClipPlan:
        """Uniform among the windows that load. Most files never need them listed."""
        rng, starts = randomness.for_("start"), self.windows.starts
        if on_keyframe and len(self.loadable):
            # A segment may hold no keyframe to start on. Its first window then decodes least.
            keyframes = np.intersect1d(self.loadable, self.probe.video.keyframes)
            first = int(rng.choice(keyframes) if len(keyframes) else self.loadable[0])
        else:
            first = starts[int(rng.integers(len(starts)))]
        try:
            return self._plan_at(self.windows, first, randomness)
        except _PLACE_ERRORS as error:
            failure: RecordError = error
        for first in rng.permutation(self.loadable).tolist():
            try:
                return self._plan_at(self.windows, first, randomness)
            except _PLACE_ERRORS:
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
            starts = self._with_partner(starts, self._heard(windows), exact(spec.mismatch_gap))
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

    def _without_sound(self, windows: Windows) -> Iterator[StartRange]:
        if self.probe.audio:
            times, duration = self.probe.audio.times, windows.real / self.fps - self._optional_sound
            yield from times.uncovered_starts(duration, self._gap_limit, self.sound_until)

    def _heard(self, windows: Windows) -> Ints:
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
        audio = self._audio_span(window)
        geometry = self._geometry(randomness)
        motion = windows.before(window, spec.motion_frames).tolist() if spec.motion_frames else []
        reference, mismatch = [], None
        if spec.reference_window:
            apart, what = window.count / self.fps, "a reference window"
            other = self._draw_partner(first, windows.loadable(), apart, what, randomness)
            reference = windows.at(other).indices.tolist()
        if spec.mismatch_gap is not None:
            apart, what = exact(spec.mismatch_gap), "mismatched audio"
            other = self._draw_partner(first, self._heard(windows), apart, what, randomness)
            mismatch = self.frames.time(other)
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
            tracks={name: a.plan(window, geometry) for name, a in self._aligners.items()},
        )

    def _audio_span(self, window: Window) -> AudioSpan | None:
        placed, sample_rate = self.probe.audio, self.spec.sample_rate
        if placed is None or sample_rate is None:
            return None
        end = window.real_end - self._optional_sound
        end = end if self.sound_until is None else min(end, self.sound_until)
        with blaming(placed.sound.name):
            placed.times.check_covers(window.start, end, self._gap_limit)
        return placed.times.span(window.start, window.count, self.fps, sample_rate)

    def _geometry(self, randomness: Randomness) -> Geometry:
        spec, position = self.spec, None
        if spec.crop == "random":
            down, across = randomness.for_("crop").random(2)
            position = float(down), float(across)
        flipped = bool(spec.flip and randomness.for_("flip").random() < spec.flip)
        shown = self.probe.video.picture.display_size
        return clip_geometry(self.record, spec, shown, position, flipped=flipped)


def clip_geometry(
    record: Record,
    spec: ClipSpec,
    shown: Size,
    position: tuple[float, float] | None = None,
    *,
    flipped: bool = False,
) -> Geometry:
    """How a picture of size `shown` becomes the spec's, with the crop at `position`."""
    size = spec.size
    if spec.portrait_size:
        height, width = plan_geometry(shown, None, box=record.crop).size
        size = size if width > height else spec.portrait_size
    return plan_geometry(
        shown,
        size,
        spec.crop,
        box=record.crop,
        position=position,
        flipped=flipped,
        upscale=spec.upscale,
    )
