"""Plan the parts of a clip whose window is known: its crop, its sound and its tracks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from fractions import Fraction

import numpy as np

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.clips.follow import FaceTarget
from avsync.clips.inputs import PlanInputs
from avsync.clips.plan import AudioPlan, ClipPlan, Retimed, SegmentPlan
from avsync.clips.planning import pack_limits
from avsync.clips.planning.cropping import Cropper
from avsync.clips.randomness import UNSEEDED, Randomness
from avsync.clips.sound import Soundtrack
from avsync.clips.tracks.planning import TrackPlanner
from avsync.errors import InvalidRecordError, blaming
from avsync.record import Record
from avsync.spec.clip import ClipSpec, audio_gap_limit, clip_length, clip_rate
from avsync.timeline import coverage
from avsync.timeline.exact import decimal, exact
from avsync.timeline.frames import FrameTimes, Segment
from avsync.timeline.looping import shown_ticks
from avsync.timeline.selection import ticks_with_frames
from avsync.timeline.windows import StartRange, Window, Windows, frames_before, spread_rate

_ANY_GAP = Fraction(1 << 40)  # seconds
# An end may be rounded up, or be that of the sound. One later than both of these is a mistake.
_LATE_END, _LATE_SHARE = Fraction(2), Fraction(1, 10)  # seconds, and a share of the segment


def record_segment(record: Record, times: FrameTimes, *, may_end_later: bool = False) -> Segment:
    """Return the frames from the record's start to its end.

    Args:
        may_end_later: Whether something else, such as the sound, sets the record's length.
    """
    start, end = (None if edge is None else exact(edge) for edge in (record.start, record.end))
    segment = times.segment(start, end)
    if end is None or may_end_later or len(times) == 1:
        return segment
    if end - times.end > max(_LATE_END, _LATE_SHARE * (segment.end - segment.start)):
        raise InvalidRecordError(
            f"the record ends at {decimal(end)} s, but the file lasts {decimal(times.end)} s. "
            "Give `start` and `end` in seconds on this file's own clock, or leave `end` out."
        )
    return segment


class Parts:
    """The part of planning that follows the choice of a window.

    Attributes:
        segment: Where windows may lie. With the audio clock, its frames are ticks through the
            sound, and the picture is fitted to those.
    """

    def __init__(self, record: Record, spec: ClipSpec, inputs: PlanInputs) -> None:
        self._record, self._spec, self._inputs, self._pictured = record, spec, inputs, inputs.shot
        video, soundtrack, original = inputs.video, inputs.soundtrack, inputs.original
        if video.is_still:  # it has no rate of its own to gate or to stride
            self.fps = video.times.rate if spec.fps is None else exact(spec.fps)
            self._pictured = FrameTimes.constant(1, self.fps).segment()
        elif original:
            self.fps = pack_limits.rate_from_pack(spec, video.times.rate, original)
        else:
            self.fps = clip_rate(spec, video.times.rate)
        shot = self._pictured
        if spec.clock == "audio" and soundtrack:
            # A last sample that spills into the next tick is rounding, not a frame more.
            end = soundtrack.times.end - Fraction(1, soundtrack.times.rate)
            ticks = FrameTimes.constant(max(1, math.ceil(end * self.fps)), self.fps)
            shot = record_segment(record, ticks)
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
        # With the audio clock, tracks are fitted to the sound and never limit it.
        tracks = inputs.sounds.items() if spec.clock == "video" else ()
        self._needed_sounds = [soundtrack] if soundtrack else []
        self._needed_sounds += [sound for name, sound in tracks if name in record.tracks]
        self._tracks = {name: TrackPlanner(p, spec, inputs) for name, p in inputs.pairings.items()}
        self.cropper = Cropper(spec, record.crop, inputs, self._pictured, self._tracks)
        if original:
            pack_limits.check_sound(spec, inputs, original)
            # Only the spec's size counts: not a following window's, nor a crop after packing.
            whole = Cropper(spec, None, inputs, self._pictured, self._tracks)
            pack_limits.check_resolution(whole.fixed(UNSEEDED), inputs, original)

    def with_all_sound(self) -> Parts:
        """Return a copy whose clips also hear the sound beyond the record's edges."""
        parts = copy(self)
        parts._sound_from = parts._sound_until = None  # noqa: SLF001
        return parts

    @cached_property
    def covered(self) -> Segment:
        """The part of the segment that has picture, sound and tracks."""
        segment, limits = self.segment, (self._gap_limit, self._optional_sound)
        if self.fills:
            return segment
        ranges = [
            coverage.sound_range(segment, soundtrack.times, self.fps, *limits)
            for soundtrack in self._needed_sounds
        ]
        if self._spec.clock == "audio":  # it ends with the sound already, and all else is fitted
            return coverage.covered(segment, [(start, segment.end) for start, _ in ranges])
        ranges += [track.tick_range for track in self._tracks.values()]
        ranges.append(coverage.picture_range(segment, self.fps, self.max_error))
        return coverage.covered(segment, ranges)

    def without_sound(self, windows: Windows) -> Iterator[StartRange]:
        """Yield the starts of windows that lack sound."""
        duration = windows.real / self.fps - self._optional_sound
        for sound in self._needed_sounds:
            yield from sound.times.uncovered_starts(duration, self._gap_limit, self._sound_until)

    def without_tracks(self, windows: Windows) -> Iterator[StartRange]:
        """Yield the starts of windows that reach beyond a track."""
        for track in self._tracks.values() if self._spec.clock == "video" else ():
            first, end = track.tick_range
            if first > self.segment.start:
                yield None, first
            if end < self.segment.end:
                yield end - (windows.real - 1) / self.fps, None

    @property
    def may_refuse_any_window(self) -> bool:
        """Whether only planning a window shows that it loads: a track stalls, a target is lost."""
        return bool(self._tracks or self.cropper.follows)

    def plan(
        self,
        window: Window,
        randomness: Randomness,
        reference: Window | None,
        mismatch: Fraction | None,
        before: Ints | None = None,
    ) -> ClipPlan:
        """Plan a clip, given its reference window and the start of its mismatched audio.

        `before` replaces the motion frames that precede the window.
        """
        spec, soundtrack = self._spec, self._inputs.soundtrack
        audio = self._checked_audio(soundtrack, window) if soundtrack else None
        if soundtrack and audio and mismatch is not None:
            mismatched = self._audio(soundtrack, mismatch, window.count, window.real)
            audio = replace(audio, mismatched=mismatched)
        if before is None and spec.motion_frames:
            before = frames_before(self.segment, window, spec.motion_frames, self.max_error)
        before = np.zeros(0, np.int64) if before is None else before
        shown, reference = self._shown(window), reference and self._shown(reference)
        motion = self._shown(Window(window.start, self.fps, before, len(before))).indices
        geometry = self.cropper.geometry(
            randomness, shown.indices, motion, reference.indices if reference else None
        )
        frames, fills_tracks = self._pictured.frames, self.fills or spec.clock == "audio"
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
            tracks={n: t.plan(shown, geometry, fill=fills_tracks) for n, t in self._tracks.items()},
            sounds={n: self._checked_audio(s, window) for n, s in self._inputs.sounds.items()},
            tone_mapped=self._inputs.video.picture.hdr,
            randomness=randomness,
            file=None if isinstance(self._record.video, bytes) else self._inputs.video.name,
        )

    def plan_segment(self, face: FaceTarget | None) -> SegmentPlan:
        """Plan every tick of the segment, however long it is, and the `face` in each."""
        start, fps, inputs = self.segment.start, self.fps, self._inputs
        ticks, indices = ticks_with_frames(self.segment, fps, self.max_error)
        geometry = self.cropper.geometry(UNSEEDED, indices)
        if not self._spec.follow and (baked := inputs.baked()):
            geometry = baked.geometry(geometry, indices)
        video, end = Retimed(ticks, indices, geometry), self._end_of_sound()
        tracks = {
            name: track.retime(video, start, end, fps) for name, track in self._tracks.items()
        }

        def whole(soundtrack: Soundtrack) -> AudioPlan:
            count = max(self.segment.ticks_from(start, fps), math.ceil((end - start) * fps))
            return self._audio(soundtrack, start, count, count)

        sounds = {
            name: whole(s) for name, s in inputs.sounds.items() if name in self._record.tracks
        }
        audio, packed_face = whole(inputs.soundtrack) if inputs.soundtrack else None, None
        if face:
            seen = face.at(self._pictured.frames.seconds(indices), self._pictured)
            packed_face = replace(seen.mapped(geometry), times=ticks / float(fps))
        return SegmentPlan(fps, video, audio, tracks, sounds, packed_face)

    def _end_of_sound(self) -> Fraction:
        """Return the segment's end. If the record names none, its sound may run on."""
        soundtrack = self._inputs.soundtrack
        if soundtrack is None or self._record.end is not None:
            return self.segment.end
        return max(self.segment.end, soundtrack.times.end)

    @cached_property
    def _whole_picture(self) -> Window:
        """For the audio clock: every tick that the picture has."""
        count = self._pictured.ticks_from(self._pictured.start, self.fps)
        windows = Windows(self._pictured, self.fps, count, count, self.max_error, fill=True)
        return windows.at(self._pictured.first)

    def _shown(self, window: Window) -> Window:
        """Return the window in the video's own frames. The audio clock holds or loops them."""
        if self._spec.clock == "video":
            return window
        whole = self._whole_picture
        origin = 0 if self._sound_from is None else round(self._sound_from * self.fps)
        ticks = np.maximum(window.indices - origin, 0)
        shown = shown_ticks(ticks, whole.count, self._spec.short_video)
        filled = np.isin(shown, whole.stalled)
        filled |= (ticks >= whole.count) & (whole.count > 1)  # a still is real at every tick
        indices = np.where(window.indices < 0, -1, whole.indices[shown])
        return replace(window, indices=indices, stalled=tuple(np.flatnonzero(filled).tolist()))

    def _audio(self, soundtrack: Soundtrack, start: Fraction, count: int, real: int) -> AudioPlan:
        times, end = soundtrack.times, start + real / self.fps
        end = end if self._sound_until is None else min(end, self._sound_until)
        until = end if real < count else self._sound_until  # held frames have no sound of their own
        low, high = (None if t is None else times.sample_at(t) for t in (self._sound_from, until))
        fills = self.fills or not any(soundtrack is needed for needed in self._needed_sounds)
        return AudioPlan(
            **vars(times.span(start, count, self.fps, self._sample_rate)),
            required=(start, end),
            max_gap=_ANY_GAP if fills else self._gap_limit + self._optional_sound,
            audible=(low, high),
        )

    @property
    def _sample_rate(self) -> int:
        rate, soundtrack = self._spec.sample_rate, self._inputs.soundtrack
        assert rate and soundtrack
        return soundtrack.times.rate if rate == "native" else rate

    def _checked_audio(self, soundtrack: Soundtrack, window: Window) -> AudioPlan:
        plan = self._audio(soundtrack, window.start, window.count, window.real)
        if plan.max_gap != _ANY_GAP:
            end = min(window.real_end - self._optional_sound, plan.required[1])
            with blaming(soundtrack.name):
                soundtrack.times.check_covers(window.start, end, self._gap_limit)
        return plan


def _filled(window: Window) -> tuple[int, ...]:
    return tuple(dict.fromkeys([*window.stalled, *range(window.real, window.count)]))
