"""Decide where a clip lies in its record. Nothing here decodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain

import numpy as np

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.clips.inputs import PlanInputs
from avsync.clips.plan import ClipPlan, Start, checked_start
from avsync.clips.planning.parts import Parts
from avsync.clips.randomness import UNSEEDED, Randomness
from avsync.errors import WINDOW_ERRORS, RecordError, ShortClipError, SpecError, TrackError
from avsync.limits import check_clip_bytes
from avsync.record import Record
from avsync.spec.clip import ClipSpec, clip_length
from avsync.timeline.exact import decimal, exact
from avsync.timeline.frames import Segment
from avsync.timeline.windows import StartRange, TimeRange, Window, Windows, first_frame_at

_REFUSALS = (*WINDOW_ERRORS, TrackError)


class Planner:
    """Plans any number of clips of one record. A window is known by its first frame."""

    def __init__(self, record: Record, spec: ClipSpec, inputs: PlanInputs) -> None:
        self._spec, self._video, self._length = spec, inputs.video, clip_length(spec)
        self.parts = Parts(record, spec, inputs)
        self.fps, self._segment = self.parts.fps, self.parts.segment
        self._frames = self._segment.frames
        self._damaged: set[TimeRange] = set()

    def plan(self, start: Start, randomness: Randomness) -> ClipPlan:
        start = checked_start(start)
        if isinstance(start, Fraction):
            return self._plan_from(first_frame_at(self._segment, start), randomness)
        if start in ("random", "keyframe"):
            return self._plan_random(randomness, on_keyframe=start == "keyframe")
        if start == "first":
            return self._first_that_loads(
                self._windows.starts[0], self._from_the_start(), randomness
            )
        return self._first_that_loads(self._windows.center, self._from_the_middle(), randomness)

    def avoid(self, damaged: Iterable[TimeRange]) -> bool:
        """Keep named starts away from these times. Return whether any of them was new."""
        new = set(damaged) - self._damaged
        self._damaged |= new
        vars(self).pop("loadable", None)
        return bool(new)

    def window_starts(self) -> list[Fraction]:
        """Return the starts of windows that follow each other, each on a frame.

        Before the end, a stall or a gap, the last window moves back so that it is whole.
        """
        frames, length = self._frames, self._windows.count / self.fps
        firsts = [frames.showing_at(self.plan("first", UNSEEDED).start)]
        while self._segment.ticks_from(end := frames.time(firsts[-1]) + length, self.fps):
            later = self.loadable[np.searchsorted(self.loadable, firsts[-1], "right") :]
            reach = np.searchsorted(later, max(frames.showing_at(end), firsts[-1] + 1), "right")
            candidates = map(int, chain(later[:reach][::-1], later[reach:]))
            if (first := next(filter(self._loads, candidates), None)) is None:
                break
            firsts.append(first)
        return list(map(frames.time, firsts))

    def grid(self, overlap: int) -> Iterator[Window]:
        """Return windows on one grid of ticks through the covered part. The last one is padded."""
        covered = self.parts.covered
        ticks = covered.ticks_from(covered.start, self.fps)
        count = self._spec.num_frames or self._length.rule.ceil(ticks)
        if overlap >= count:
            raise SpecError(f"overlap={overlap} leaves nothing of {count} frames. Lower it.")
        self._check_size(count)
        windows = Windows(covered, self.fps, count, count, self.parts.max_error, self.parts.fills)
        firsts = range(0, max(1, ticks - overlap), count - overlap)
        return (windows.from_time(covered.start + tick / self.fps) for tick in firsts)

    @cached_property
    def loadable(self) -> Ints:
        """The windows that have their frames, their sound, their tracks and their partners."""
        windows, spec = self._windows, self._spec
        starts = self._complete(windows)
        if spec.reference_window:
            starts = self._with_partner(starts, self._starts(windows), windows.count / self.fps)
        if spec.mismatch_gap is not None:
            starts = self._with_partner(starts, self._mismatches(windows), exact(spec.mismatch_gap))
        return starts

    @property
    def usable_seconds(self) -> float:
        """How much of the segment lies in a window that loads."""
        starts = self._frames.stamps[self.loadable] * float(self._frames.time_base)
        ends = np.minimum(starts + float(self._windows.real / self.fps), float(self._segment.end))
        return float((np.minimum(ends, np.r_[starts[1:], np.inf]) - starts).sum())

    def _fit(self, segment: Segment, first: int | None = None) -> Windows:
        parts = self.parts
        windows = Windows.fit(
            segment, self.fps, self._length, parts.max_error, first, fill=parts.fills
        )
        self._check_size(windows.count)
        return windows

    def _check_size(self, count: int) -> None:
        """Refuse a clip that is too large before listing its frames. The reader adds the tracks."""
        height, width = self.parts.cropper.fixed(UNSEEDED).size
        check_clip_bytes((count + self._spec.motion_frames) * 3 * height * width)

    @cached_property
    def _windows(self) -> Windows:
        """The longest windows in the segment, or if none of those loads, in its covered part."""
        windows = self._fit(self._segment)
        ragged = self._length.is_flexible and self.parts.covered is not self._segment
        if ragged and not len(self._complete(windows)):
            with suppress(ShortClipError):  # the error of the whole segment says what is missing
                return self._fit(self.parts.covered)
        return windows

    def _complete(self, windows: Windows) -> Ints:
        lacking = chain(self.parts.without_sound(windows), self.parts.without_tracks(windows))
        return self._starts(windows, lacking, before=self._spec.motion_frames)

    def _starts(
        self, windows: Windows, lacking: Iterable[StartRange] = (), before: int = 0
    ) -> Ints:
        """Return the starts outside `lacking` whose window, with `before` more ticks, decodes."""
        length, lead = windows.real / self.fps, before / self.fps
        damaged = [(begins - length, ends + lead) for begins, ends in self._damaged]
        return windows.loadable(damaged if self.parts.fills else [*lacking, *damaged])

    def _plan_from(self, first: int, randomness: Randomness) -> ClipPlan:
        """Plan from frame `first`. A clip of no fixed length may end with its sound or a track."""
        windows = self._fit(self._segment, first)
        try:
            return self.plan_window(windows.at(first), randomness, windows)
        except _REFUSALS:
            covered = replace(self._segment, end=self.parts.covered.end)
            available = covered.ticks_from(self._frames.time(first), self.fps)
            if not (self._length.is_flexible and self._length.settle(available)):
                raise
        windows = self._fit(covered, first)
        return self.plan_window(windows.at(first), randomness, windows)

    def _plan_random(self, randomness: Randomness, *, on_keyframe: bool) -> ClipPlan:
        """Draw uniformly among the windows that load. They are listed only if a draw fails."""
        rng, starts = randomness.for_("start"), self._windows.starts
        if on_keyframe and len(self.loadable):
            # A segment may hold no keyframe to start on. Its first window then decodes least.
            keyframes = np.intersect1d(self.loadable, self._video.keyframes)
            first = int(rng.choice(keyframes) if len(keyframes) else self.loadable[0])
        else:
            first = starts[int(rng.integers(len(starts)))]

        def shuffled() -> Iterator[int]:
            yield from rng.permutation(self.loadable).tolist()

        return self._first_that_loads(first, shuffled(), randomness)

    def _from_the_start(self) -> Iterator[int]:
        """Yield the windows in order. Those that lack a little at their start come last."""
        covered = np.searchsorted(self.loadable, self.parts.covered.first)
        yield from np.roll(self.loadable, -covered).tolist()

    def _from_the_middle(self) -> Iterator[int]:
        if len(self.loadable):
            stamps = self._frames.stamps[self.loadable]
            distances = np.abs(2 * stamps - stamps[0] - stamps[-1])
            yield from self.loadable[np.argsort(distances, kind="stable")].tolist()

    def _first_that_loads(
        self, first: int, others: Iterable[int], randomness: Randomness
    ) -> ClipPlan:
        failures: list[RecordError] = []
        is_sound = not self._damaged or first in self.loadable
        for candidate in chain([first] * is_sound, others):
            try:
                return self.plan_window(self._windows.at(candidate), randomness)
            except _REFUSALS as error:
                failures = failures or [error]
        failure = failures.pop() if failures else ShortClipError("the record is damaged there.")
        raise type(failure)(f"no window loads. For one, {failure.message}", failure.source)

    def _loads(self, first: int) -> bool:
        try:
            if self.parts.may_refuse_any_window:
                self.plan_window(self._windows.at(first), UNSEEDED)
        except _REFUSALS:
            return False
        return True

    def plan_window(
        self, window: Window, randomness: Randomness, alike: Windows | None = None
    ) -> ClipPlan:
        """Plan a window. Its reference window and mismatched audio are drawn among `alike`."""
        spec, reference, mismatch = self._spec, None, None
        if spec.reference_window:
            apart, what = window.count / self.fps, "a reference window"
            alike = alike or self._windows
            other = self._draw_partner(window, self._starts(alike), apart, what, randomness)
            reference = alike.at(other)
        if spec.mismatch_gap is not None:
            apart, what = exact(spec.mismatch_gap), "mismatched audio"
            partners = self._mismatches(alike or self._windows)
            other = self._draw_partner(window, partners, apart, what, randomness)
            mismatch = self._frames.time(other)
        return self.parts.plan(window, randomness, reference, mismatch)

    def _mismatches(self, windows: Windows) -> Ints:
        return self._starts(windows, self.parts.without_sound(windows))

    def _stamps_apart(self, seconds: Fraction) -> int:
        return int((seconds - self._frames.rounding) // self._frames.time_base) + 1

    def _with_partner(self, starts: Ints, partners: Ints, apart: Fraction) -> Ints:
        """Return the `starts` that are `apart` or more from one of `partners`."""
        if not len(partners):
            return partners
        stamps, distance = self._frames.stamps, self._stamps_apart(apart)
        own, (earliest, latest) = stamps[starts], stamps[partners[[0, -1]]]
        return np.asarray(starts[(own - earliest >= distance) | (latest - own >= distance)])

    def _draw_partner(
        self, window: Window, partners: Ints, apart: Fraction, what: str, randomness: Randomness
    ) -> int:
        distances = np.abs(
            self._frames.stamps[partners] - round(window.start / self._frames.time_base)
        )
        partners = partners[distances >= self._stamps_apart(apart)]
        if not len(partners):
            raise ShortClipError(
                f"{decimal(self._segment.start)}-{decimal(self._segment.end)} s has no room for "
                f"{what} {decimal(apart)} s or more from the clip at {decimal(window.start)} s. "
                "Use shorter clips or a longer video."
            )
        return int(randomness.for_(what).choice(partners))
