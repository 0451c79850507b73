"""Measure a sidecar or an audio track against another sound, by cross-correlation."""

from __future__ import annotations

from fractions import Fraction
from itertools import combinations

import numpy as np

from avsync.arrays import Floats
from avsync.auditing import findings
from avsync.auditing.findings import CONFIRMED, CORRECTED, NOT_MEASURED, Finding
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.clips.sound import Soundtrack
from avsync.record import Record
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
    best = int(peaks[np.abs(peaks - _SEARCH * _RATE).argmin()])
    before, peak, after = score[best - 1 : best + 2]
    between = 0.5 * (before - after) / min(before - 2 * peak + after, -1e-12)
    return float(best + between) / _RATE - _SEARCH


def measure_shifts(sidecar: Soundtrack, embedded: Soundtrack, segment: Segment) -> Floats | None:
    """Return rows of (time, seconds by which `sidecar` is late), or None if `embedded` is mute."""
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
    """Return the probes that a neighbour agrees with. Chance peaks go, and a jump stays."""
    if len(shifts) < 2:
        return shifts
    slopes = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in combinations(shifts, 2)]
    slope = float(np.median(slopes)) if len(shifts) > 2 else 0.0
    steps, spans = np.diff(shifts[:, 1]), np.diff(shifts[:, 0])
    agree = np.minimum(np.abs(steps), np.abs(steps - slope * spans)) <= _ON_THE_LINE
    return np.asarray(shifts[np.r_[agree, False] | np.r_[False, agree]])


def check_sidecar(opened: OpenedRecord, limits: Thresholds) -> tuple[str, list[Finding]]:
    """Return the outcome and the findings of comparing the sidecar with the embedded sound."""
    record, sidecar = opened.record, opened.soundtrack
    shifts = measure_shifts(sidecar, opened.beside(record.video).soundtrack, opened.segment)
    if shifts is None:
        return NOT_MEASURED, []
    if not len(shifts):
        message = (
            f"{sidecar.name}: it does not match the video's own sound within {_SEARCH} s. Make "
            "sure that it is the right file. A dub or a processed voice is kept only if --lipsync "
            "finds that it fits the lips."
        )
        # It becomes an error unless the lips confirm it, which is known only after pooling.
        return NOT_MEASURED, [findings.warning("sidecar_unrelated", message)]
    if drift := _drift(shifts, limits):
        message = (
            f"{sidecar.name}: it drifts against the video's own sound, {drift[0]}. Extract it "
            "again, or drop it and use the embedded sound."
        )
        return NOT_MEASURED, [findings.error("sidecar_drift", message, **drift[1])]
    shift = float(np.median(shifts[:, 1]))
    # An offset that puts the lips right moves the sidecar away from the embedded sound.
    moves_both = abs(shift - float(record.audio_offset)) <= limits.sidecar_shift
    if abs(shift) <= limits.sidecar_shift or moves_both or _was_corrected(record):
        return CONFIRMED, []
    message = f"{sidecar.name}: it is {_shifted(shift)} the video's own sound."
    return CORRECTED, [findings.correction("sidecar_shift", message, -shift, shift_ms=1000 * shift)]


def check_audio_track(
    opened: OpenedRecord, name: str, segment: Segment, limits: Thresholds
) -> tuple[str, list[Finding]]:
    """Like `check_sidecar`, against the record's sound. A stem may well match it nowhere."""
    track = opened.track_sound(name)
    shifts, subject = measure_shifts(track, opened.soundtrack, segment), f"track {name!r}"
    if shifts is None or not len(shifts):
        return NOT_MEASURED, []
    if drift := _drift(shifts, limits):
        message = (
            f"{track.name}: {subject} drifts against the record's sound, {drift[0]}. Make the "
            "track again."
        )
        return NOT_MEASURED, [findings.error("track_offset", message, track=name, **drift[1])]
    if abs(shift := float(np.median(shifts[:, 1]))) <= limits.sidecar_shift:
        return CONFIRMED, []
    message = f"{track.name}: {subject} is {_shifted(shift)} the record's sound."
    measured: dict[str, float | str] = {"track": name, "shift_ms": 1000 * shift}
    return CORRECTED, [findings.correction("track_offset", message, -shift, **measured)]


def _was_corrected(record: Record) -> bool:
    """Return whether the record's offset is one that check or curate measured for this sound."""
    noted = record.history and record.history.sound and record.history.sound.correction
    return bool(noted and abs(float(noted[1]) - float(record.audio_offset)) < 1e-6)


def _drift(shifts: Floats, limits: Thresholds) -> tuple[str, dict[str, float]] | None:
    """Return words and figures for a shift that changes along the record, or None."""
    if np.ptp(shifts[:, 1]) <= limits.sidecar_shift:
        return None
    (begins, first), (ends, last) = shifts[[0, -1]]
    words = (
        f"from {1000 * first:+.1f} ms at {begins:.1f} s to {1000 * last:+.1f} ms at {ends:.1f} s"
    )
    return words, {"first_ms": 1000 * first, "last_ms": 1000 * last}


def _shifted(seconds: float) -> str:
    return f"{1000 * abs(seconds):.1f} ms {'behind' if seconds > 0 else 'ahead of'}"
