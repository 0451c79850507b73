"""`Audit`: the results of a check."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avsync.auditing import columns
from avsync.auditing.job import CheckJob
from avsync.caching import cached_property
from avsync.jobs.stored import StoredTable
from avsync.report import render
from avsync.spec import ClipSpec

RESULTS, REPORT, CLEAN = "results.parquet", "report.html", "clean"
_LIPSYNC_KEYS = ("offset_ms", "confidence", "verdict", "reason")
_NOT_MEASURED = {"confidence": 0.0, "verdict": "undetermined", "reason": "the record has an error"}
# Warnings that cost footage: the record is kept, but no window may cover the fault.
_COSTLY_WARNINGS = {"stall", "audio_gap", "stream_offset"}


@dataclass(frozen=True)
class Cause:
    """The totals of one finding code. A record with several codes counts under each."""

    code: str
    severity: str
    records: int
    hours: float  # of the records that have it
    hours_lost: float


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Iterating gives one dict per record, as `avsync check --json` prints them.

    The rows stay on disk until `table` is asked for.

    Attributes:
        reused: How many records an earlier run had finished.
    """

    folder: Path
    spec: ClipSpec
    quick: bool
    lipsync: bool
    _stored: StoredTable
    reused: int = 0

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Audit:
        """Open the results that a check wrote into `folder`."""
        stored = StoredTable(Path(folder) / RESULTS, CheckJob)
        settings = json.loads(stored.notes["avsync.settings"])
        spec = ClipSpec.from_json(json.dumps(settings["spec"]))
        return cls(Path(folder), spec, settings["quick"], settings["lipsync"], stored)

    @cached_property
    def table(self) -> pa.Table:
        """The rows of results.parquet, in the manifest's order."""
        table = self._stored.read()
        is_format_1 = columns.SOURCE_ROW not in table.column_names
        return columns.with_columns(table, 0, None) if is_format_1 else table

    @property
    def manifest(self) -> Path:
        """The clean manifest."""
        return self.folder / f"{CLEAN}.parquet"

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of records with each status."""
        counted: Counter[str] = Counter()
        for _, piece in self._stored.pieces(["status"]):
            counted.update(piece["status"].to_pylist())
        return {status: counted[status] for status in ("ok", "warning", "error")}

    @cached_property
    def hours(self) -> float:
        """The length of all records that could be opened."""
        return self._hours_of("duration")

    @cached_property
    def usable_hours(self) -> float:
        """Footage that lies in a window which loads, in records without an error."""
        return self._hours_of("usable")

    def _hours_of(self, column: str) -> float:
        pieces = self._stored.pieces([column])
        return sum(pc.sum(piece[column]).as_py() or 0.0 for _, piece in pieces) / 3600

    @cached_property
    def causes(self) -> list[Cause]:
        """Errors before warnings, each sorted by the footage lost."""
        totals: dict[tuple[str, str], tuple[int, float, float]] = {}
        for row in self._stored.rows(["status", "findings", "duration", "usable"]):
            seconds, kept = row["duration"] or 0.0, row["status"] != "error"
            for code, severity in {(f["code"], f["severity"]) for f in row["findings"]}:
                costly = severity == "error" or (kept and code in _COSTLY_WARNINGS)
                records, affected, lost = totals.get((code, severity), (0, 0.0, 0.0))
                lost += costly * (seconds - row["usable"])
                totals[code, severity] = records + 1, affected + seconds, lost
        causes = (
            Cause(*key, records, affected / 3600, lost / 3600)
            for key, (records, affected, lost) in totals.items()
        )
        return sorted(causes, key=lambda c: (c.severity, -c.hours_lost, -c.records, c.code))

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in self._stored.rows(["id", "video", "status", "findings", "lipsync"]):
            line = {name: row[name] for name in ("id", "video", "status")}
            line["findings"] = [
                f | {"measured": json.loads(f["measured"])} for f in row["findings"]
            ]
            if self.lipsync:
                result = json.loads(row["lipsync"] or "null") or _NOT_MEASURED
                line["lipsync"] = {name: result.get(name) for name in _LIPSYNC_KEYS}
            yield line

    def _repr_html_(self) -> str:
        return str(render("auditing/report/summary.html", audit=self))

    def __repr__(self) -> str:
        return f"Audit({self.counts}, {self.usable_hours:.4g} of {self.hours:.4g} hours usable)"
