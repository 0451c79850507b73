"""Findings: what a check says about a record, and the corrections that some of them carry."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

import pyarrow as pa

from avsync.errors import RecordError
from avsync.record import Record, with_sound_corrected, with_track_corrected

Finding: TypeAlias = dict[str, Any]

FINDING_TYPE = pa.struct(
    [(name, pa.string()) for name in ("code", "severity", "message", "measured")]
)
# What became of the sync of a record's lips, its sidecar or its tracks.
CONFIRMED, CORRECTED, NOT_MEASURED = "confirmed", "corrected", "not_measured"

_CORRECTED = " Corrected: the clean manifest"


def error(code: str, message: str, **measured: float | str) -> Finding:
    """Return a finding that makes the record unusable. `message` ends with the remedy."""
    values = {k: v if isinstance(v, str) else round(float(v), 6) for k, v in measured.items()}
    return {"code": code, "severity": "error", "message": message, "measured": json.dumps(values)}


def warning(code: str, message: str, **measured: float | str) -> Finding:
    """Return a finding that avsync loads correctly or steps around."""
    return error(code, message, **measured) | {"severity": "warning"}


def correction(code: str, message: str, delay: float, **measured: float | str) -> Finding:
    """Return a warning that is mended by delaying the sound, or the `track` that it measured."""
    moved = f"{1000 * abs(delay):.0f} ms {'later' if delay > 0 else 'earlier'}"
    return warning(code, f"{message}{_CORRECTED} moves it {moved}.", **measured, correction=delay)


def not_applied(finding: Finding) -> Finding:
    """Return the finding for a record that is left out, in which nothing is corrected."""
    if not is_correction(finding):
        return finding
    values = {name: value for name, value in measured(finding).items() if name != "correction"}
    return warning(finding["code"], finding["message"].rpartition(_CORRECTED)[0], **values)


def from_exception(failure: RecordError) -> Finding:
    return error(failure.code, str(failure))


def measured(finding: Finding) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(finding["measured"])
    return values


def is_correction(finding: Finding) -> bool:
    return "correction" in measured(finding)


def label(finding: Finding) -> str:
    """Return "error", "warning" or "corrected"."""
    return CORRECTED if is_correction(finding) else str(finding["severity"])


def status_of(findings: Iterable[Finding]) -> str:
    severities = {finding["severity"] for finding in findings}
    return next((worst for worst in ("error", "warning") if worst in severities), "ok")


def corrected(record: Record, findings: Iterable[Finding]) -> Record:
    """Return `record` with the corrections among `findings` applied."""
    for values in map(measured, filter(is_correction, findings)):
        if "track" in values:
            record = with_track_corrected(record, values["track"], values["correction"])
        else:
            record = with_sound_corrected(record, values["correction"])
    return record
