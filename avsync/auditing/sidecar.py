"""Check a sidecar against the video's own sound, and an audio track against the record's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from avsync.arrays import Floats
from avsync.auditing import findings
from avsync.auditing.findings import CONFIRMED, CORRECTED, NOT_MEASURED, Finding
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.content.voice.alignment import SEARCH_SECONDS, measure_shifts
from avsync.history import PartHistory
from avsync.record import Record
from avsync.timeline.frames import Segment


class SidecarSync(NamedTuple):
    """What became of a sidecar. `file_shift` is how late it is without the record's offset."""

    outcome: str
    found: list[Finding]
    file_shift: float | None = None


def check_sidecar(opened: OpenedRecord, limits: Thresholds) -> SidecarSync:
    """Compare the sidecar with the embedded sound."""
    record, sidecar, segment = opened.record, opened.soundtrack, opened.segment
    embedded = opened.beside(record.video).soundtrack
    if (shifts := measure_shifts(sidecar, embedded, segment.start, segment.end)) is None:
        return SidecarSync(NOT_MEASURED, [])
    if not len(shifts.rows):
        return _unrelated(sidecar.name)
    if drift := _drift(shifts.rows, limits):
        message = (
            f"{sidecar.name}: it drifts against the video's own sound, {drift[0]}. Extract it "
            "again, or drop it and use the embedded sound."
        )
        return SidecarSync(NOT_MEASURED, [findings.error("sidecar_drift", message, **drift[1])])

    late = shifts.median
    file_shift, against = late - float(record.audio_offset), "the video's own sound"
    corrected = _earlier_correction(record)
    if corrected and corrected.sidecar_shift is not None:
        # The offset may put the lips right, so it holds for as long as the file is the same.
        late = file_shift - float(corrected.sidecar_shift)
        against = "the file for which its offset was measured"
    elif corrected and abs(late) > limits.sidecar_shift:  # by the lips alone
        return SidecarSync(NOT_MEASURED, [], file_shift)
    elif abs(file_shift) <= limits.sidecar_shift:  # the user's offset is meant for both sounds
        late = 0.0
    if abs(late) <= limits.sidecar_shift:
        return SidecarSync(CONFIRMED, [], file_shift)
    if not shifts.is_conclusive:
        return _unrelated(sidecar.name)
    message = f"{sidecar.name}: it is {_shifted(late)} {against}."
    found = findings.correction("sidecar_shift", message, -late, shift_ms=1000 * late)
    return SidecarSync(CORRECTED, [found], file_shift)


def _unrelated(name: str) -> SidecarSync:
    message = (
        f"{name}: it does not match the video's own sound within {SEARCH_SECONDS} s. Make sure "
        "that it is the right file. A dub or a processed voice is kept only if --lipsync finds "
        "that it fits the lips."
    )
    # It becomes an error unless the lips confirm it, which is known only after pooling.
    return SidecarSync(NOT_MEASURED, [findings.warning("sidecar_unrelated", message)])


def check_audio_track(
    opened: OpenedRecord, name: str, segment: Segment, limits: Thresholds
) -> tuple[str, list[Finding]]:
    """Return the outcome and the findings. A stem may match the record's sound nowhere."""
    track = opened.track_sound(name)
    shifts = measure_shifts(track, opened.soundtrack, segment.start, segment.end)
    subject = f"track {name!r}"
    if shifts is None or not len(shifts.rows):
        return NOT_MEASURED, []
    if not shifts.is_conclusive:
        in_step = np.abs(shifts.rows[:, 1]).max() <= limits.sidecar_shift
        return CONFIRMED if in_step else NOT_MEASURED, []
    if drift := _drift(shifts.rows, limits):
        message = (
            f"{track.name}: {subject} drifts against the record's sound, {drift[0]}. Make the "
            "track again."
        )
        return NOT_MEASURED, [findings.error("track_offset", message, track=name, **drift[1])]
    if abs(shift := shifts.median) <= limits.sidecar_shift:
        return CONFIRMED, []
    message = f"{track.name}: {subject} is {_shifted(shift)} the record's sound."
    measured: dict[str, float | str] = {"track": name, "shift_ms": 1000 * shift}
    return CORRECTED, [findings.correction("track_offset", message, -shift, **measured)]


def _earlier_correction(record: Record) -> PartHistory | None:
    """Return the sound's history, if the record's offset is one that check or curate measured."""
    sound = record.history.sound if record.history else None
    noted = sound and sound.correction
    return sound if noted and abs(float(noted[1]) - float(record.audio_offset)) < 1e-6 else None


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
