"""`LipSync`: the measurement of one record."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

Verdict: TypeAlias = Literal["in_sync", "offset", "undetermined"]

DEFAULT_TOLERANCE_MS = 80.0  # two frames at 25 fps, and well beyond the measurement's own error


@dataclass(frozen=True)
class LipSync:
    """How far a record's sound is from its lips, once its own `audio_offset` is applied.

    Attributes:
        offset_ms: Positive when the sound is late; None when undetermined. With drift it is the
            offset halfway through the stretch that `reason` names.
        confidence: The peak's height plus half of its lead over any other lag. An answer needs
            `threshold`. It grows with the record's length, and `score` does not.
        verdict: "in_sync", "offset" or "undetermined", which is not a pass.
        reason: The offset in words, or why there is none.
        drift_ms_per_s: Positive when the sound gets later. Set only when drift is detected.
        correctable: The offset is confident and constant, so subtracting `offset_ms / 1000` from
            the record's `audio_offset` removes it. Also true within the tolerance.
        lags_ms, lag_scores: The lag curve of the whole record, empty if nothing was scored.
        mouth_trace, audio_trace: Lip opening and loudness from 0 to 1, at `trace_rate` points a
            second from `trace_start_s`, where the match was best.
        evidence_s, span_s, threshold, applied_ms: For pooling: the seconds scored, when the first
            and last of them are, the scorer's threshold, and the record's `audio_offset`.
    """

    offset_ms: float | None
    confidence: float
    verdict: Verdict
    reason: str
    drift_ms_per_s: float | None = None
    correctable: bool = False
    lags_ms: tuple[float, ...] = field(default=(), repr=False)
    lag_scores: tuple[float, ...] = field(default=(), repr=False)
    trace_start_s: float = field(default=0.0, repr=False)
    trace_rate: float = field(default=0.0, repr=False)
    mouth_trace: tuple[float, ...] = field(default=(), repr=False)
    audio_trace: tuple[float, ...] = field(default=(), repr=False)
    evidence_s: float = field(default=0.0, repr=False)
    span_s: tuple[float, float] = field(default=(0.0, 0.0), repr=False)
    threshold: float = field(default=0.0, repr=False)
    applied_ms: float = field(default=0.0, repr=False)

    @property
    def score(self) -> float | None:
        """How well the lips match the voice at the best offset, whatever the record's length.

        None if nothing could be scored: no speech, no face, or lips that do not move.
        """
        if not self.lag_scores or not self.evidence_s:
            return None
        # The curve is a z-score, which grows with the root of the time that it is taken over.
        return round(max(self.lag_scores) / math.sqrt(self.evidence_s), 2)

    @classmethod
    def undetermined(cls, reason: str, confidence: float = 0.0) -> LipSync:
        return cls(None, confidence, "undetermined", reason)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, without those that are at their default."""
        values = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value, default in values
            if value != default
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> LipSync:
        known = {f.name: values[f.name] for f in fields(cls) if f.name in values}
        series: dict[str, Any] = {k: tuple(v) for k, v in known.items() if isinstance(v, list)}
        return cls(**known | series)
