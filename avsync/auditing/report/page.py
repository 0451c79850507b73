"""Put the report together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from html import escape
from importlib.resources import files
from itertools import starmap, zip_longest
from string import Template
from typing import Any

from avsync.auditing import lip_results
from avsync.auditing.audit import Audit, duration_text
from avsync.auditing.report import charts
from avsync.auditing.report.distributions import distributions
from avsync.auditing.report.evidence import Evidence, gather
from avsync.auditing.report.worst import worst_rows
from avsync.clips.read import usable_cores
from avsync.jobs import Runner
from avsync.jobs.isolation import WorkerLost, isolated
from avsync.jobs.job import PASSING_CODES
from avsync.record import Record
from avsync.storage.output import write_bytes

_LISTED, _PICTURED = 2000, 40
_LOOKING = 8  # the most workers that draw pictures
_NAME, _MESSAGE, _FINDINGS = 200, 600, 6  # the most characters, and findings, that a row shows


def write_report(audit: Audit, records: Sequence[Record], runner: Runner) -> None:
    worst = worst_rows(audit, _LISTED)

    def look(at: int) -> Evidence:
        if any(finding["code"] in PASSING_CODES for finding in worst[at]["findings"]):
            return Evidence()  # it would only hang or crash again
        try:
            return isolated(gather, (records[at],), runner.timeout)
        except WorkerLost:
            return Evidence()

    with ThreadPoolExecutor(min(runner.workers or _LOOKING, usable_cores(), _LOOKING)) as pool:
        pictures = list(pool.map(look, list(worst)[:_PICTURED]))
    listed = zip_longest(worst.values(), (records[at].text for at in worst), pictures)
    counts = audit.counts
    flagged = counts["warning"] + counts["error"]
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        spec=escape(repr(audit.spec)),
        mode="Packets only, so damage, silence and frozen pictures went unseen. " * audit.quick,
        usable=duration_text(audit.usable_hours),
        total=duration_text(audit.hours),
        causes="".join(_cause_rows(audit)) or '<tr><td colspan="5">Nothing was found.</td></tr>',
        distributions="".join(distributions(audit)),
        options="".join(f"<option>{cause.code}</option>" for cause in audit.causes),
        listed=f"{len(worst):,} of {flagged:,}",
        files="".join(starmap(_file_row, listed)),
        **{status: f"{count:,}" for status, count in counts.items()},
    )
    write_bytes(audit.report, page.encode(errors="replace"))


def _cause_rows(audit: Audit) -> Iterator[str]:
    for cause in audit.causes:
        lost = duration_text(cause.hours_lost) if cause.hours_lost else "–"
        touched = duration_text(cause.hours) if cause.hours else "unknown"
        yield (
            f'<tr><td><a href="#files" data-code="{cause.code}">{cause.code}</a></td>'
            f'<td class="{cause.severity}">{cause.severity}</td>'
            f'<td class="n">{cause.records:,}</td>'
            f'<td class="n">{touched}</td><td class="n">{lost}</td></tr>'
        )


def _as_text(text: str, most: int) -> str:
    """Markup stays text, and one endless name cannot swell the page."""
    if len(text) > most:
        text = f"{text[: most // 2]} … {text[-most // 2 :]}"
    return escape(text)


def _file_row(row: dict[str, Any], caption: str | None, evidence: Evidence | None) -> str:
    codes = [finding["code"] for finding in row["findings"]]
    prefix = row["video"] + ": "
    notes = "".join(
        f'<p><b class="{f["severity"]}">{f["code"]}</b> '
        f"{_as_text(f['message'].removeprefix(prefix), _MESSAGE)}</p>"
        for f in sorted(row["findings"], key=lambda f: f["severity"])[:_FINDINGS]
    )
    if len(codes) > _FINDINGS:
        notes += f"<p>and {len(codes) - _FINDINGS} more</p>"
    if evidence and evidence.lanes:
        notes += charts.filmstrip(evidence) + charts.timelines(evidence)
    if evidence and (lips := lip_results.stored(row["lipsync"])):
        notes += charts.lip_plots(lips)
    facts = []
    if row["duration"] is not None:
        facts = [
            f"{row['width']} × {row['height']}",
            f"{row['fps']:.5g} fps",
            f"{row['duration']:.2f} s",
        ]
    return (
        f'<tr data-status="{row["status"]}" data-codes="{" ".join(codes)}">'
        f'<td title="{_as_text(row["video"], 2 * _NAME)}"><b>{_as_text(row["id"], _NAME)}</b>'
        f"<small>{', '.join(facts)}</small><small>{_as_text(caption or '', _NAME)}</small></td>"
        f"<td>{notes}</td></tr>\n"
    )
