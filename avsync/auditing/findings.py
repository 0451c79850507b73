"""What a check can find."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

import pyarrow as pa

from avsync.errors import RecordError

Finding: TypeAlias = dict[str, Any]

FINDING_TYPE = pa.struct(
    [(name, pa.string()) for name in ("code", "severity", "message", "measured")]
)


def error(code: str, message: str, **measured: float) -> Finding:
    """Something that makes the record unusable. `message` ends with the remedy."""
    return {"code": code, "severity": "error", "message": message, "measured": _text(measured)}


def warning(code: str, message: str, **measured: float) -> Finding:
    """Something that avsync loads correctly or steps around."""
    return error(code, message, **measured) | {"severity": "warning"}


def from_exception(failure: RecordError) -> Finding:
    return error(failure.code, str(failure))


def status_of(findings: Iterable[Finding]) -> str:
    severities = {finding["severity"] for finding in findings}
    return next((worst for worst in ("error", "warning") if worst in severities), "ok")


def _text(measured: dict[str, float]) -> str:
    return json.dumps({name: round(float(value), 6) for name, value in measured.items()})
