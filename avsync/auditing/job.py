"""The job that checks one record in a worker."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

import pyarrow as pa

from avsync import __version__
from avsync.auditing import findings
from avsync.auditing.findings import Finding
from avsync.auditing.inspection import Inspection, Settings
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.content.lipsync import CorrelationScorer
from avsync.jobs import Job, Row
from avsync.jobs.freshness import model_digest
from avsync.jobs.job import TRANSIENT_CODES, record_names
from avsync.record import Record

# Raise this whenever a record's findings might change, so that saved results are not reused.
_RULES_VERSION = 4


@dataclass(frozen=True)
class CheckJob(Settings, Job):
    name = "check"
    format_version = 3
    schema = pa.schema(
        [
            *((name, pa.string()) for name in ("id", "video", "status")),
            ("findings", pa.list_(findings.FINDING_TYPE)),
            *((name, pa.int64()) for name in ("width", "height", "sample_rate")),
            *((name, pa.float64()) for name in ("fps", "duration", "usable", "audio_start")),
            ("lipsync", pa.string()),
            ("cuts", pa.int64()),
            ("true_fps", pa.float64()),
            *((name, pa.string()) for name in ("sync_lips", "sync_sidecar", "sync_tracks")),
            ("track_matches", pa.string()),
            ("sidecar_shift", pa.float64()),
        ]
    )

    @property
    def decodes(self) -> bool:
        return not self.quick

    def settings(self) -> str:
        scorer = CorrelationScorer.default() if self.lipsync is True else self.lipsync
        lips = scorer and [model_digest(scorer), self.models]
        chosen = [self.spec.to_json(), asdict(self.limits), self.quick, self.decord, lips]
        return json.dumps([__version__, _RULES_VERSION, *chosen], default=str)

    def run(self, record: Record, key: str) -> Row:
        with OpenedRecord(record, self.spec, NO_DEADLINE) as opened:
            return _row(record, *opened.run(lambda _: Inspection(self, opened).run()))

    def lost(self, record: Record, code: str, message: str) -> Row:
        return _row(record, [findings.error(code, message)], {})


def _row(record: Record, found: list[Finding], measured: Row) -> Row:
    status = findings.status_of(found)
    return (
        measured
        | record_names(record)
        | {
            "status": status,
            "findings": found,
            "usable": 0.0 if status == "error" else measured["usable"],
            "retry": any(finding["code"] in TRANSIENT_CODES for finding in found),
        }
    )
