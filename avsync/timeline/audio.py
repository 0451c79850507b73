"""The audio that belongs to a part of a video, at the native and the output rate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from avsync.arrays import Flags
from avsync.errors import AudioGapError, ShortAudioError
from avsync.timeline.exact import decimal, divide_half_up, round_half_up
from avsync.timeline.windows import StartRange

# Real signal on either side of a slice, in samples of the lower rate: 25 ms at 16 kHz.
_FILTER_MARGIN = 400
_OR_FILL = "raise max_audio_gap, or set gaps='fill' to get marked silence."


def sample_count(frames: int, fps: Fraction, sample_rate: int) -> int:
    """Return the number of samples in `frames` frame periods, halves rounded up."""
    return divide_half_up(frames * sample_rate * fps.denominator, fps.numerator)


@dataclass(frozen=True)
class AudioSpan:
    """Samples `first` to `first + count` of the whole sound, as if resampled in one piece."""

    first: int
    count: int
    sample_rate: int
    native_first: int
    native_count: int
    native_rate: int

    def widened(self, samples: int) -> AudioSpan:
        """Return the span with `samples` more output samples on either side."""
        if not samples:
            return self
        native = math.ceil(Fraction(samples * self.native_rate, self.sample_rate))
        return replace(
            self,
            first=self.first - samples,
            count=self.count + 2 * samples,
            native_first=self.native_first - native,
            native_count=self.native_count + 2 * native,
        )

    def part(self, offset: int, count: int) -> AudioSpan:
        """Return `count` of its output samples, from the one at `offset`."""
        ratio = Fraction(self.native_rate, self.sample_rate)
        return replace(
            self,
            first=self.first + offset,
            count=count,
            native_first=self.native_first + round_half_up(offset * ratio),
            native_count=math.ceil(count * ratio),
        )

    def with_filter_margin(self) -> tuple[int, int, int]:
        """Return what to resample: the first native sample, their count, and outputs to drop.

        The slice begins where the two rates' grids meet, so every window has the phase that
        the whole file would have.
        """
        if self.native_rate == self.sample_rate:
            return self.first, self.count, 0
        ratio = Fraction(self.native_rate, self.sample_rate)
        margin = max(_FILTER_MARGIN, math.ceil(_FILTER_MARGIN / ratio))
        meeting = (self.first - margin) // ratio.denominator
        native_first = meeting * ratio.numerator
        native_stop = math.ceil((self.first + self.count + margin) * ratio)
        return native_first, native_stop - native_first, self.first - meeting * ratio.denominator

    def mask(self, present: Sequence[tuple[int, int]]) -> Flags:
        """Return which output samples lie in the native ranges `present`."""
        valid = np.zeros(self.count, bool)
        for native_range in present:
            first, stop = (
                -(-at * self.sample_rate // self.native_rate) - self.first for at in native_range
            )
            valid[max(first, 0) : max(stop, 0)] = True
        return valid


@dataclass(frozen=True)
class AudioTimes:
    """Where a sound's samples lie on the video's clock."""

    rate: int
    origin: Fraction  # the time of sample 0
    present: Sequence[tuple[int, int]]  # sorted ranges of the samples that exist

    def time(self, sample: int) -> Fraction:
        return self.origin + Fraction(sample, self.rate)

    def sample_at(self, time: Fraction) -> int:
        return self._sample_at(time, self.rate)

    def _sample_at(self, time: Fraction, rate: int) -> int:
        """Return the nearest sample at `rate`. Every load asks often, and fractions are slow."""
        origin = self.origin
        ahead = time.numerator * origin.denominator - origin.numerator * time.denominator
        return divide_half_up(ahead * rate, time.denominator * origin.denominator)

    @property
    def start(self) -> Fraction:
        return self.time(self.present[0][0])

    @property
    def end(self) -> Fraction:
        return self.time(self.present[-1][1])

    def gaps(self, longer_than: Fraction = Fraction(0)) -> list[tuple[Fraction, Fraction]]:
        """Return the holes between the first and the last sample."""
        shortest = math.floor(longer_than * self.rate)
        holes = ((before[1], after[0]) for before, after in pairwise(self.present))
        return [(self.time(a), self.time(b)) for a, b in holes if b - a > shortest]

    def span(self, start: Fraction, frames: int, fps: Fraction, sample_rate: int) -> AudioSpan:
        """Return the samples of `frames` frame periods from `start`."""
        count = sample_count(frames, fps, sample_rate)
        # A bare slice of the native samples has to resample to `count` samples at least.
        enough = (count - 1) * self.rate // sample_rate + 1
        return AudioSpan(
            first=self._sample_at(start, sample_rate),
            count=count,
            sample_rate=sample_rate,
            native_first=self.sample_at(start),
            native_count=max(sample_count(frames, fps, self.rate), enough),
            native_rate=self.rate,
        )

    def between(self, start: Fraction, end: Fraction, sample_rate: int | None = None) -> AudioSpan:
        """Return the samples from `start` to `end`, by default at the native rate."""
        return self.span(start, 1, 1 / (end - start), sample_rate or self.rate)

    def check_covers(self, start: Fraction, end: Fraction, max_gap: Fraction) -> None:
        """Raise if more than `max_gap` in one piece is missing between `start` and `end`."""
        first, stop = self.sample_at(start), self.sample_at(end)
        if any(a <= first and stop <= b for a, b in self.present[:1]):
            return
        if end - start <= (allowed := self._allowance(max_gap)):
            return
        need = f"the clip needs {float(start):.2f}-{float(end):.2f} s"
        if not self.present:
            raise ShortAudioError(f"no audio decodes where {need}. Fetch the file again.")
        if end - self.end > allowed:
            raise ShortAudioError(
                f"audio ends at {float(self.end):.2f} s but {need}. "
                f"Set the record's `end`, {_OR_FILL}"
            )
        if self.start - start > allowed:
            raise ShortAudioError(
                f"audio starts at {float(self.start):.2f} s but {need}. "
                f"Start later, set the record's `start`, {_OR_FILL}"
            )
        for begins, ends in self.gaps(allowed):
            if min(ends, end) - max(begins, start) > allowed:
                raise AudioGapError(
                    f"audio is missing from {decimal(begins)} to {decimal(ends)} s and {need}. "
                    f"Start elsewhere ('random' avoids gaps), {_OR_FILL}"
                )

    def uncovered_starts(
        self, duration: Fraction, max_gap: Fraction, until: Fraction | None = None
    ) -> Iterator[StartRange]:
        """Yield the starts that `check_covers` refuses, for clips whose sound ends at `until`."""
        allowed = self._allowance(max_gap)
        if duration <= allowed:
            return
        for begins, ends in [(None, self.start), *self.gaps(allowed), (self.end, None)]:
            if until is not None:
                ends = until if ends is None else min(ends, until)
            if begins is None or ends is None or ends - begins > allowed:
                yield (
                    None if begins is None else begins + allowed - duration,
                    None if ends is None else ends - allowed,
                )

    def _allowance(self, max_gap: Fraction) -> Fraction:
        return max_gap + Fraction(1, self.rate)  # an edge between two samples is not a gap
