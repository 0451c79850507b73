"""`Curation`: what `curate` kept and dropped."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from avsync.caching import cached_property
from avsync.curating.columns import STRETCH
from avsync.curating.job import CurateJob
from avsync.jobs import Row
from avsync.jobs.stored import StoredTable

MANIFEST, RESULTS, REPORT = "manifest.parquet", "results.parquet", "report.html"
# One row for each record of the input. An error is its first, if several parts had one.
RESULT = pa.schema(
    [
        *((name, pa.string()) for name in ("id", "video", "code", "message")),
        ("stretches", pa.list_(pa.struct(STRETCH))),
    ]
)


class Loss(NamedTuple):
    """What one cause has dropped. A record that does not open has no known length."""

    cause: str
    records: int
    hours: float


@dataclass(frozen=True, eq=False, repr=False)
class Curation:
    """What `curate` kept and dropped. Iterating gives each record's line of `--json`.

    Attributes:
        reused: How many records an earlier run had finished.
    """

    folder: Path
    _stored: StoredTable
    reused: int = 0

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Curation:
        """Open the results that `curate` wrote into `folder`."""
        return cls(Path(folder), StoredTable(Path(folder) / RESULTS, CurateJob))

    @property
    def manifest(self) -> Path:
        """The path of the manifest of kept segments, for `ClipDataset`."""
        return self.folder / MANIFEST

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.folder / REPORT

    @property
    def counts(self) -> dict[str, int]:
        """The number of input records with each status."""
        return {"ok": len(self) - self._totals.errors, "error": self._totals.errors}

    @property
    def segments(self) -> int:
        """The number of rows in the manifest."""
        return self._totals.segments

    @property
    def kept_hours(self) -> float:
        """The length of all kept segments."""
        return self._totals.kept_seconds / 3600

    @property
    def hours(self) -> float:
        """The length of all records that could be opened."""
        return self.kept_hours + sum(loss.hours for loss in self.losses)

    @property
    def losses(self) -> list[Loss]:
        """What each cause has dropped, the costliest first."""
        records, seconds = self._totals.records, self._totals.dropped_seconds
        losses = (Loss(cause, records[cause], seconds[cause] / 3600) for cause in records)
        return sorted(losses, key=lambda loss: (-loss.hours, loss.cause))

    @cached_property
    def _totals(self) -> _Totals:
        totals = _Totals()
        for line in self:
            totals.add(line)
        return totals

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(_line, self._stored.rows(RESULT.names))

    def __repr__(self) -> str:
        return (
            f"Curation({self.segments:,} segments, {self.kept_hours:.4g} of {self.hours:.4g} hours)"
        )


class _Totals:
    def __init__(self) -> None:
        self.errors, self.segments, self.kept_seconds = 0, 0, 0.0
        self.records: Counter[str] = Counter()
        self.dropped_seconds: dict[str, float] = defaultdict(float)

    def add(self, line: dict[str, Any]) -> None:
        self.errors += line["status"] == "error"
        self.segments += line["segments"]
        self.kept_seconds += line["kept"]
        self.records.update({*line["dropped"], *(finding["code"] for finding in line["findings"])})
        for cause, seconds in line["dropped"].items():
            self.dropped_seconds[cause] += seconds


def _line(row: Row) -> dict[str, Any]:
    seconds: dict[str | None, float] = defaultdict(float)
    for stretch in row["stretches"]:
        seconds[stretch["cause"]] += stretch["end"] - stretch["start"]
    failure = {"code": row["code"], "severity": "error", "message": row["message"]}
    return {
        "id": row["id"],
        "video": row["video"],
        "status": "error" if row["code"] else "ok",
        "findings": [failure] if row["code"] else [],
        "segments": sum(stretch["cause"] is None for stretch in row["stretches"]),
        "kept": round(seconds.pop(None, 0.0), 6),
        "dropped": {cause: round(total, 6) for cause, total in seconds.items()},
    }
