"""Measure a sidecar against the sound that is embedded in its video, by cross-correlation."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations

import numpy as np

from avsync.arrays import Floats
from avsync.auditing.findings import Finding, error, warning
from avsync.auditing.thresholds import Thresholds
from avsync.clips.sound import Soundtrack
from avsync.timeline.frames import Segment

_RATE = 8000
_PROBES = 16
_SEARCH = 5  # seconds either way
# Waveforms match to a fraction of a sample, but only over a stretch too short for drift to show.
# Loudness matches to a few milliseconds, and survives drift and heavy processing.
_WAVE_PROBE, _LOUDNESS_PROBE = Fraction(1, 2), Fraction(2)
_SAME_WAVE, _SAME_LOUDNESS = 0.7, 0.9  # correlations
_ON_THE_LINE = 0.008  # seconds
_AUDIBLE = 1e-4


def _mono(soundtrack: Soundtrack, start: Fraction, seconds: Fraction) -> tuple[Floats, float]:
    """The samples, and the seconds by which the first of them is after `start`."""
    span = soundtrack.times.between(start, start + seconds, _RATE)
    rounding = soundtrack.times.origin + Fraction(span.first, _RATE) - start
    return soundtrack.read(span, 1).wave[0].astype(np.float64), float(rounding)


def _sums(values: Floats, length: int) -> Floats:
    total = np.cumsum(np.r_[0, values])
    return np.asarray(total[length:] - total[:-length])


def _loudness(wave: Floats) -> Floats:
    return np.sqrt(np.abs(_sums(wave**2, _RATE // 50)))


def _lag(probe: Floats, around: Floats, least: float, *, either_sign: bool) -> float | None:
    """Seconds by which `probe` is heard after the middle of `around`, if it clearly is."""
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
    best = int(peaks[np.abs(peaks - _SEARCH * _RATE).argmin()])
    before, peak, after = score[best - 1 : best + 2]
    between = 0.5 * (before - after) / min(before - 2 * peak + after, -1e-12)
    return float(best + between) / _RATE - _SEARCH


def measure_shifts(sidecar: Soundtrack, embedded: Soundtrack, segment: Segment) -> Floats | None:
    """Rows of (time, seconds by which the sidecar is late). None if the embedded sound is mute."""
    for length, by_wave in ((_WAVE_PROBE, True), (_LOUDNESS_PROBE, False)):
        room = max(Fraction(0), segment.end - segment.start - length)
        step = max(_WAVE_PROBE, room / (_PROBES - 1))
        found, audible = [], 0
        for at in (segment.start + n * step for n in range(room // step + 1)):
            probe, probe_rounding = _mono(embedded, at, length)
            if probe.std() <= _AUDIBLE:
                continue
            audible += 1
            around, rounding = _mono(sidecar, at - _SEARCH, 2 * _SEARCH + length)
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
            return shifts
    return np.zeros((0, 2))


def _confirmed(shifts: Floats) -> Floats:
    """The probes that a neighbour agrees with. That drops chance peaks, but keeps a step."""
    if len(shifts) < 2:
        return shifts
    slopes = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in combinations(shifts, 2)]
    slope = float(np.median(slopes)) if len(shifts) > 2 else 0.0
    steps, spans = np.diff(shifts[:, 1]), np.diff(shifts[:, 0])
    agree = np.minimum(np.abs(steps), np.abs(steps - slope * spans)) <= _ON_THE_LINE
    return np.asarray(shifts[np.r_[agree, False] | np.r_[False, agree]])


def check_sidecar(
    sidecar: Soundtrack, embedded: Soundtrack, segment: Segment, offset: float, limits: Thresholds
) -> Iterator[Finding]:
    """`sidecar` already has the record's `offset`, and `embedded` does not."""
    shifts, name = measure_shifts(sidecar, embedded, segment), sidecar.name
    if shifts is None:
        return
    if not len(shifts):
        yield warning(
            "sidecar_unrelated",
            f"{name}: it does not match the video's own sound within {_SEARCH} s, so its sync "
            "cannot be checked that way. Make sure that it is the right file.",
        )
        return
    shift, spread = float(np.median(shifts[:, 1])), float(np.ptp(shifts[:, 1]))
    if spread > limits.sidecar_shift:
        (begins, first), (ends, last) = shifts[[0, -1]]
        yield error(
            "sidecar_drift",
            f"{name}: it drifts against the video's own sound, from {1000 * first:+.1f} ms at "
            f"{begins:.1f} s to {1000 * last:+.1f} ms at {ends:.1f} s. Extract it again, or drop "
            "it and use the embedded sound.",
            first_ms=1000 * first,
            last_ms=1000 * last,
        )
    # A sidecar that equals the embedded sound may carry an offset that corrects them both.
    elif min(abs(shift), abs(shift - offset)) > limits.sidecar_shift:
        yield error(
            "sidecar_shift",
            f"{name}: it is shifted, {1000 * abs(shift):.1f} ms "
            f"{'behind' if shift > 0 else 'ahead of'} "
            f"the video's own sound. Set the record's audio_offset to {offset - shift:.4f}.",
            shift_ms=1000 * shift,
        )
