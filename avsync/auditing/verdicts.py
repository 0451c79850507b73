"""Settle what a worker cannot: what the pooled lips say, and so whether each record is kept."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import pyarrow as pa

from avsync.auditing import findings, lipsync, timing_checks
from avsync.auditing.findings import CONFIRMED, CORRECTED, NOT_MEASURED
from avsync.auditing.job import CheckJob
from avsync.clips.opened import OpenedRecord
from avsync.clips.survey import survey
from avsync.content.voice.alignment import with_sidecar_shift
from avsync.errors import RecordError
from avsync.jobs import Row
from avsync.record import Record, with_sound_corrected
from avsync.storage.tables import with_column

SUBJECTS = "lips", "sidecar", "tracks"
SYNC_COLUMNS = tuple(f"sync_{subject}" for subject in SUBJECTS)
_SETTLED = ("findings", "status", "usable", "lipsync", *SYNC_COLUMNS)


@dataclass(frozen=True)
class Verdicts:
    """Turns a job's rows into final ones. Neither option makes it measure anything again."""

    job: CheckJob
    correct_lipsync: bool
    require_lipsync: bool

    def settle(self, results: pa.Table, records: Sequence[Record]) -> tuple[pa.Table, list[Record]]:
        """Return the final rows, and the records with their corrections applied."""
        rows = results.select(["video", "sidecar_shift", *_SETTLED]).to_pylist()
        fixed, moved = [], []
        for row, record in zip(rows, records, strict=True):
            corrections = list(filter(findings.is_correction, row["findings"]))
            record = self._weigh_lips(row, record)
            record = findings.corrected(record, row["findings"])
            self._weigh_sound(row, record)
            if {row["sync_lips"], row["sync_sidecar"]} & {CONFIRMED, CORRECTED}:
                record = with_sidecar_shift(record, row["sidecar_shift"])
            fixed.append(record)
            changed = corrections != list(filter(findings.is_correction, row["findings"]))
            if changed and findings.status_of(row["findings"]) != "error":
                moved.append((row, record))
        self._plan_again(moved)

        for row in rows:
            row["status"] = findings.status_of(row["findings"])
            if row["status"] == "error":
                row |= {"usable": 0.0, **dict.fromkeys(SYNC_COLUMNS)}
                row["findings"] = list(map(findings.not_applied, row["findings"]))
        for name in _SETTLED:
            column = pa.array([row[name] for row in rows], results[name].type)
            results = with_column(results, name, column)
        return results, fixed

    def _weigh_lips(self, row: Row, record: Record) -> Record:
        """Add the findings about the lips. Return the record, with what its history must note."""
        if not (lips := lipsync.stored(row["lipsync"])):
            return record
        shift = next((f for f in row["findings"] if f["code"] == "sidecar_shift"), None)
        if shift and lips.correctable and lips.verdict == "offset":
            # The sidecar may have been moved on purpose, to mend the video's own sound.
            delay = findings.measured(shift)["correction"]
            as_given = lipsync.delayed(lips, -1000 * delay, 1000 * self.job.limits.lip_offset)
            if as_given.verdict == "in_sync":
                lips, row["lipsync"] = as_given, json.dumps(as_given.to_dict())
                row["findings"].remove(shift)
                row["sync_sidecar"] = CONFIRMED
                # Both steps go into the history, so that a later check leaves the offset alone.
                record = with_sound_corrected(with_sound_corrected(record, delay), -delay)
        row["findings"] += lipsync.findings_of(
            row["video"], lips, correct=self.correct_lipsync, require=self.require_lipsync
        )
        outcomes = {"in_sync": CONFIRMED, "offset": CORRECTED, "undetermined": NOT_MEASURED}
        row["sync_lips"] = row["sync_lips"] and outcomes[lips.verdict]
        return record

    def _weigh_sound(self, row: Row, fixed: Record) -> None:
        """Drop or sharpen the findings about the sound that the lips have a say in."""
        limit, offset = self.job.limits.duration_difference, float(fixed.audio_offset)
        for finding in list(row["findings"]):
            overhang = timing_checks.overhang(finding)
            if overhang and row["sync_lips"] == CORRECTED and abs(overhang + offset) <= limit:
                row["findings"].remove(finding)
            elif finding["code"] == "sidecar_unrelated":
                if row["sync_lips"] in (CONFIRMED, CORRECTED):
                    row["sync_sidecar"] = row["sync_lips"]
                else:
                    finding["severity"] = "error"

    def _plan_again(self, moved: list[tuple[Row, Record]]) -> None:
        """Measure the usable footage of records whose sound has moved since the worker did."""
        records = zip((record for _, record in moved), repeat(self.job.spec))
        for (row, record), usable in zip(
            moved, survey(records, _usable_seconds, self.job.timeout), strict=True
        ):
            if isinstance(usable, RecordError):
                message = (
                    f"{row['video']}: with an audio_offset of {float(record.audio_offset):g} s, "
                    "its sound covers no window. Ask for fewer frames, or raise max_audio_gap."
                )
                row["findings"].append(findings.error("no_window", message))
            else:
                row["usable"] = usable


def _usable_seconds(opened: OpenedRecord) -> float:
    opened.plan("random")
    return opened.usable_seconds
