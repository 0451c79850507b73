"""Gather what the check's report shows, and render `page.html` with it."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from avsync.auditing import lipsync as lip_results
from avsync.auditing.audit import RESULTS, Audit
from avsync.auditing.job import CheckJob
from avsync.auditing.report.distributions import distributions
from avsync.auditing.report.overview import Overview, look_at
from avsync.auditing.report.worst import worst_rows
from avsync.clips.opened import usable_cores
from avsync.jobs import Row, Runner
from avsync.jobs.isolation import WorkerLost, isolated
from avsync.jobs.job import TRANSIENT_CODES
from avsync.jobs.stored import StoredTable
from avsync.record import Record
from avsync.report import render, write_page

_LISTED = 2000  # records in the table
_PICTURED = 40  # the first of those, which also get frames and timelines
_MAX_WORKERS = 8


def write_report(audit: Audit, records: Sequence[Record], runner: Runner) -> None:
    results = StoredTable(audit.folder / RESULTS, CheckJob)
    worst = worst_rows(results, audit.causes, _LISTED)

    def overview(position: int) -> Overview:
        if any(finding["code"] in TRANSIENT_CODES for finding in worst[position]["findings"]):
            return Overview()  # it would only hang or crash again
        try:
            return isolated(look_at, (records[position],), runner.timeout)
        except WorkerLost:
            return Overview()

    workers = min(runner.workers or _MAX_WORKERS, usable_cores(), _MAX_WORKERS)
    pictured = [position for position, row in worst.items() if _has_more_to_show(row)][:_PICTURED]
    with ThreadPoolExecutor(workers) as pool:
        overviews = dict(zip(pictured, pool.map(overview, pictured), strict=True))
    write_page(
        audit.report,
        "auditing/report/page.html",
        audit=audit,
        distributions=distributions(audit, results),
        rows=[_file_row(row, records[at].text, overviews.get(at)) for at, row in worst.items()],
    )


def _has_more_to_show(row: Row) -> bool:
    """A missing colour tag is common and cannot be seen, so it alone is not worth decoding for."""
    return bool(row["lipsync"]) or any(found["code"] != "untagged_hd" for found in row["findings"])


def _file_row(row: Row, caption: str | None, overview: Overview | None) -> str:
    lips = overview and lip_results.stored(row["lipsync"])
    return render(
        "auditing/report/row.html", row=row, caption=caption, overview=overview, lips=lips
    )
