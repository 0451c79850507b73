"""Gather what the check's report shows, and render `page.html` with it."""

from __future__ import annotations

import json
from collections.abc import Sequence

from avsync.auditing import findings, lipsync
from avsync.auditing.audit import RESULTS, Audit
from avsync.auditing.job import CheckJob
from avsync.auditing.report.distributions import distributions
from avsync.auditing.report.looks import Look, look_at_worst
from avsync.auditing.report.worst import worst_rows
from avsync.jobs import Row, Runner
from avsync.jobs.stored import StoredTable
from avsync.record import Record
from avsync.report import render, write_page

_LISTED = 2000  # records in the table


def write_report(audit: Audit, records: Sequence[Record], runner: Runner) -> None:
    results = StoredTable(audit.folder / RESULTS, CheckJob)
    worst = worst_rows(results, audit.causes, _LISTED)
    looks = look_at_worst(worst, records, audit.spec, runner)
    pictured_first = sorted(worst, key=lambda at: at not in looks)
    write_page(
        audit.report,
        "auditing/report/page.html",
        audit=audit,
        distributions=distributions(audit, results),
        rows=[_file_row(worst[at], records[at], looks.get(at)) for at in pictured_first],
    )


def _file_row(row: Row, record: Record, look: Look | None) -> str:
    order = "error", findings.CORRECTED, "warning"
    labelled = ((findings.label(finding), finding) for finding in row["findings"])
    found = (f | {"label": label, "tag": f"{label}:{f['code']}"} for label, f in labelled)
    return render(
        "auditing/report/row.html",
        row=row,
        record=record,
        findings=sorted(found, key=lambda finding: order.index(finding["label"])),
        look=look,
        lips=look and lipsync.stored(row["lipsync"]),
        matches=json.loads((look and row["track_matches"]) or "{}"),
    )
