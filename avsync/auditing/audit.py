"""`Audit`: the results of a check."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avsync.auditing.job import CheckJob
from avsync.corpus.running.ledger import read_table
from avsync.corpus.tables import rows_of
from avsync.spec import ClipSpec

RESULTS, REPORT, CLEAN = "results.parquet", "report.html", "clean"
_LIPSYNC_KEYS = ("offset_ms", "confidence", "verdict", "reason")


@dataclass(frozen=True)
class Cause:
    """One code across the corpus. A record with several findings counts under each."""

    code: str
    severity: str
    records: int
    hours: float  # of the records that have it
    hours_lost: float


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Iterating gives one dict per record, as `avsync check --json` prints them.

    Attributes:
        table: The rows of results.parquet, in the manifest's order.
        reused: How many of them an earlier run had finished.
    """

    folder: Path
    table: pa.Table
    spec: ClipSpec
    quick: bool = False
    lipsync: bool = False
    reused: int = 0

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Audit:
        """Open the results that a check wrote into `folder`."""
        table = read_table(Path(folder) / RESULTS, CheckJob)
        how = json.loads(table.schema.metadata[b"avsync.settings"])
        spec = ClipSpec.from_json(json.dumps(how["spec"]))
        return cls(
            Path(folder), table.replace_schema_metadata(), spec, how["quick"], how["lipsync"]
        )

    @property
    def manifest(self) -> Path:
        """The clean manifest."""
        return self.folder / f"{CLEAN}.parquet"

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @property
    def counts(self) -> dict[str, int]:
        """Records by status."""
        counted = Counter(self.table["status"].to_pylist())
        return {status: counted[status] for status in ("ok", "warning", "error")}

    @property
    def hours(self) -> float:
        """Of all records that could be opened."""
        return float(pc.sum(self.table["duration"]).as_py() or 0) / 3600

    @property
    def usable_hours(self) -> float:
        """Footage that lies in a window which loads, in records without an error."""
        return float(pc.sum(self.table["usable"]).as_py() or 0) / 3600

    @cached_property
    def causes(self) -> list[Cause]:
        """Errors first, and the costliest first among them."""
        totals: dict[tuple[str, str], list[float]] = {}
        flagged = self.table.filter(pc.field("status") != "ok")
        for row in rows_of(flagged.select(["status", "findings", "duration", "usable"])):
            for code, severity in {(f["code"], f["severity"]) for f in row["findings"]}:
                seconds, total = (
                    row["duration"] or 0,
                    totals.setdefault((code, severity), [0, 0, 0]),
                )
                costly = severity == "error" or (
                    row["status"] != "error" and code in _STEPPED_AROUND
                )
                total[:] = (
                    total[0] + 1,
                    total[1] + seconds,
                    total[2] + costly * (seconds - row["usable"]),
                )
        causes = [
            Cause(*key, int(n), all / 3600, lost / 3600) for key, (n, all, lost) in totals.items()
        ]
        return sorted(causes, key=lambda c: (c.severity, -c.hours_lost, -c.records, c.code))

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in rows_of(self.table):
            line = {name: row[name] for name in ("id", "video", "status")}
            line["findings"] = [
                f | {"measured": json.loads(f["measured"])} for f in row["findings"]
            ]
            if self.lipsync:
                result = json.loads(row["lipsync"] or "null") or _NOT_MEASURED
                line["lipsync"] = {name: result.get(name) for name in _LIPSYNC_KEYS}
            yield line

    def __repr__(self) -> str:
        return f"Audit({self.counts}, {self.usable_hours:.4g} of {self.hours:.4g} hours usable)"


_STEPPED_AROUND = {"stall", "audio_gap", "stream_offset"}
_NOT_MEASURED = {"confidence": 0.0, "verdict": "undetermined", "reason": "the record has an error"}


def duration_text(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} h"
    return f"{60 * hours:.1f} min" if hours >= 1 / 60 else f"{3600 * hours:.1f} s"
