"""Measure how late one copy of a sound is against another, by cross-correlation."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from avsync.arrays import Floats
from avsync.clips.sound import Soundtrack
from avsync.record import Record

_RATE = 8000
SEARCH_SECONDS = 5  # either way
# Waveforms match to a fraction of a sample, but only over a stretch too short for drift to show.
# Loudness matches to a few milliseconds, and survives drift and heavy processing.
_WAVE_PROBE, _LOUDNESS_PROBE = Fraction(1, 2), Fraction(2)
_SAME_WAVE, _SAME_LOUDNESS = 0.7, 0.9  # correlations
_ON_THE_LINE = 0.008  # seconds
_AUDIBLE = 1e-4


class Shifts(NamedTuple):
    """How late a copy of a sound is.

    Attributes:
        rows: (time, seconds) for each probe that matches. There are none if the two do not.
        is_conclusive: False if it rests on one stretch of loudness, which unrelated sounds can
            match at some shift. That is enough to confirm an expected shift, but not to find one.
    """

    rows: Floats
    is_conclusive: bool

    @property
    def median(self) -> float:
        return float(np.median(self.rows[:, 1]))


def _mono(soundtrack: Soundtrack, start: Fraction, seconds: Fraction) -> tuple[Floats, float]:
    """Return the samples, and the seconds by which the first of them is after `start`."""
    span = soundtrack.times.between(start, start + seconds, _RATE)
    rounding = soundtrack.times.origin + Fraction(span.first, _RATE) - start
    return soundtrack.read(span, 1).wave[0].astype(np.float64), float(rounding)


def _sums(values: Floats, length: int) -> Floats:
    total = np.cumsum(np.r_[0, values])
    return np.asarray(total[length:] - total[:-length])


def _loudness(wave: Floats) -> Floats:
    return np.sqrt(np.abs(_sums(wave**2, _RATE // 50)))


def _lag(probe: Floats, around: Floats, least: float, *, either_sign: bool) -> float | None:
    """Return the seconds by which `probe` is heard after the middle of `around`, or None."""
    probe, size, count = probe - probe.mean(), 1 << len(around).bit_length(), len(probe)
    spread = _sums(around**2, count) - _sums(around, count) ** 2 / count
    cross = np.fft.irfft(np.fft.rfft(around, size) * np.fft.rfft(probe, size).conj(), size)
    floor = count * (_AUDIBLE / 10) ** 2
    score = cross[: len(spread)] / np.sqrt((np.abs(spread) + floor) * (probe @ probe + floor))
    score = np.abs(score) if either_sign else score
    # A steady tone or a loop matches in many places. The nearest of them is the likeliest.
    peaks = np.flatnonzero((score[1:-1] >= score[:-2]) & (score[1:-1] >= score[2:])) + 1
    peaks = peaks[score[peaks] >= max(least, score.max() - 0.002)]
    if not len(peaks):
        return None
    best = int(peaks[np.abs(peaks - SEARCH_SECONDS * _RATE).argmin()])
    before, peak, after = score[best - 1 : best + 2]
    between = 0.5 * (before - after) / min(before - 2 * peak + after, -1e-12)
    return float(best + between) / _RATE - SEARCH_SECONDS


def measure_shifts(
    copy: Soundtrack, original: Soundtrack, start: Fraction, end: Fraction, probes: int = 16
) -> Shifts | None:
    """Return how late `copy` is from `start` to `end`, or None if `original` is silent."""
    for length, by_wave in ((_WAVE_PROBE, True), (_LOUDNESS_PROBE, False)):
        room = max(Fraction(0), end - start - length)
        step = max(_WAVE_PROBE, room / (probes - 1))
        found, audible = [], 0
        for at in (start + n * step for n in range(room // step + 1)):
            probe, probe_rounding = _mono(original, at, length)
            if probe.std() <= _AUDIBLE:
                continue
            audible += 1
            around, rounding = _mono(copy, at - SEARCH_SECONDS, 2 * SEARCH_SECONDS + length)
            if by_wave:
                lag = _lag(probe, around, _SAME_WAVE, either_sign=True)
            else:
                lag = _lag(_loudness(probe), _loudness(around), _SAME_LOUDNESS, either_sign=False)
            found += (
                [] if lag is None else [(float(at + length / 2), lag + rounding - probe_rounding)]
            )
        if not audible:
            return None
        shifts = _confirmed(np.array(found).reshape(-1, 2))
        if len(shifts) >= audible * (0.75 if by_wave else 0.4):
            return Shifts(shifts, by_wave or bool(np.ptp(shifts[:, 0]) >= length - 1e-6))
    return Shifts(np.zeros((0, 2)), False)


def _confirmed(shifts: Floats) -> Floats:
    """Return the probes that a neighbour agrees with. Chance peaks go, and a jump stays."""
    if len(shifts) < 2:
        return shifts
    slopes = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in combinations(shifts, 2)]
    slope = float(np.median(slopes)) if len(shifts) > 2 else 0.0
    steps, spans = np.diff(shifts[:, 1]), np.diff(shifts[:, 0])
    agree = np.minimum(np.abs(steps), np.abs(steps - slope * spans)) <= _ON_THE_LINE
    return np.asarray(shifts[np.r_[agree, False] | np.r_[False, agree]])


def has_sidecar(record: Record) -> bool:
    return record.audio not in (None, record.video)


def with_sidecar_shift(record: Record, seconds: float | None) -> Record:
    """Return the record, noting with its sound's correction how late the sidecar file then was.

    A later check compares the two, and so notices a sidecar that has been overwritten.
    """
    if not (record.history and (sound := record.history.sound)):
        return record
    noted = replace(sound, sidecar_shift=None if seconds is None else round(seconds, 4))
    return replace(record, history=replace(record.history, sound=noted))
