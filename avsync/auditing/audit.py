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

from avsync.auditing import columns, findings
from avsync.auditing.findings import CONFIRMED, CORRECTED, NOT_MEASURED
from avsync.auditing.job import CheckJob
from avsync.auditing.verdicts import SUBJECTS, SYNC_COLUMNS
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
    corrected: bool = False  # whether these are warnings that the clean manifest mends

    @property
    def label(self) -> str:
        """The severity, or "corrected"."""
        return CORRECTED if self.corrected else self.severity


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of `check`. Iterating gives one dict per record, as `--json` prints them.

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
        return columns.in_current_format(self._stored.read())

    @property
    def manifest(self) -> Path:
        """The path of the clean manifest, for `ClipDataset`."""
        return self.folder / f"{CLEAN}.parquet"

    @property
    def report(self) -> Path:
        """The path of report.html."""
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
    def sync_hours(self) -> dict[str, dict[str, float]]:
        """The usable hours that are "confirmed", "corrected" and "not_measured".

        They are given for "lips", "sidecar" and "tracks", as far as any kept record has those.
        """
        hours: dict[str, dict[str, float]] = {}
        for _, piece in self._stored.pieces(["usable", *SYNC_COLUMNS]):
            for subject, column in zip(SUBJECTS, SYNC_COLUMNS, strict=True):
                if column not in piece.column_names:  # before format 3
                    continue
                totals = piece.group_by(column, use_threads=False).aggregate([("usable", "sum")])
                for row in totals.drop_null().to_pylist():
                    empty = dict.fromkeys((CONFIRMED, CORRECTED, NOT_MEASURED), 0.0)
                    hours.setdefault(subject, empty)[row[column]] += row["usable_sum"] / 3600
        return {subject: hours[subject] for subject in SUBJECTS if subject in hours}

    @cached_property
    def causes(self) -> list[Cause]:
        """Errors, then corrections, then other warnings, each sorted by the footage lost."""
        totals: dict[tuple[str, str, bool], tuple[int, float, float]] = {}
        for row in self._stored.rows(["status", "findings", "duration", "usable"]):
            seconds, kept = row["duration"] or 0.0, row["status"] != "error"
            kinds = {(f["code"], f["severity"], findings.is_correction(f)) for f in row["findings"]}
            for code, severity, corrected in kinds:
                costly = severity == "error" or corrected or (kept and code in _COSTLY_WARNINGS)
                records, affected, lost = totals.get((code, severity, corrected), (0, 0.0, 0.0))
                lost += costly * (seconds - row["usable"])
                totals[code, severity, corrected] = records + 1, affected + seconds, lost
        causes = (
            Cause(code, severity, records, affected / 3600, lost / 3600, corrected)
            for (code, severity, corrected), (records, affected, lost) in totals.items()
        )
        return sorted(
            causes, key=lambda c: (c.severity, not c.corrected, -c.hours_lost, -c.records, c.code)
        )

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in self._stored.rows(["id", "video", "status", "findings", "lipsync"]):
            line = {name: row[name] for name in ("id", "video", "status")}
            line["findings"] = [f | {"measured": findings.measured(f)} for f in row["findings"]]
            if self.lipsync:
                result = json.loads(row["lipsync"] or "null") or _NOT_MEASURED
                line["lipsync"] = {name: result.get(name) for name in _LIPSYNC_KEYS}
            yield line

    def _repr_html_(self) -> str:
        return str(render("auditing/report/summary.html", audit=self))

    def __repr__(self) -> str:
        return f"Audit({self.counts}, {self.usable_hours:.4g} of {self.hours:.4g} hours usable)"
