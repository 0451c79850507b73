"""Put the report together."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from html import escape
from importlib.resources import files
from itertools import chain, islice, zip_longest
from string import Template
from typing import Any

import pyarrow.compute as pc

from avsync.auditing import lip_results
from avsync.auditing.audit import Audit, duration_text
from avsync.auditing.report import charts
from avsync.auditing.report.evidence import Evidence, gather
from avsync.corpus.running.isolation import WorkerLost, isolated
from avsync.corpus.running.job import PASSING_CODES
from avsync.media.output import write_bytes
from avsync.reading.read import usable_cores
from avsync.record import Record

_LISTED, _PICTURED = 2000, 40
_OFFSET_EDGES = (-300, -100, -40, 40, 100, 300)


def write_report(audit: Audit, records: Sequence[Record], patience: float) -> None:
    worst = _worst(audit)
    rows = audit.table.take(worst).to_pylist() if worst else []

    def look(at: int) -> Evidence:
        if any(finding["code"] in PASSING_CODES for finding in rows[at]["findings"]):
            return Evidence()  # it would only hang or crash again
        try:
            return isolated(gather, (records[worst[at]],), patience)
        except WorkerLost:
            return Evidence()

    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        pictures = list(pool.map(look, range(min(len(rows), _PICTURED))))
    counts = audit.counts
    flagged = counts["warning"] + counts["error"]
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        spec=escape(repr(audit.spec)),
        mode="Packets only, so damage, silence and frozen pictures went unseen. " * audit.quick,
        usable=duration_text(audit.usable_hours),
        total=duration_text(audit.hours),
        causes="".join(_cause_rows(audit)) or '<tr><td colspan="5">Nothing was found.</td></tr>',
        distributions="".join(_distributions(audit)),
        options="".join(f"<option>{cause.code}</option>" for cause in audit.causes),
        listed=f"{len(rows):,} of {flagged:,}",
        files="".join(_file_row(row, seen) for row, seen in zip_longest(rows, pictures)),
        **{status: f"{count:,}" for status, count in counts.items()},
    )
    write_bytes(audit.report, page.encode(errors="replace"))


def _worst(audit: Audit) -> list[int]:
    """Each cause takes turns, its costliest record first, so that a common one hides no other."""
    table = audit.table
    found = pc.list_flatten(table["findings"])
    codes, owners = pc.struct_field(found, "code"), pc.list_parent_indices(table["findings"])
    cost = pc.subtract(table["duration"].fill_null(0.0), table["usable"]).to_numpy().copy()
    if audit.lipsync:  # an offset costs no footage, so the largest comes first
        results = (json.loads(text or "{}") for text in table["lipsync"].to_pylist())
        cost += [abs(result.get("offset_ms") or 0) / 1000 for result in results]
    queues = []
    for cause in audit.causes:
        rows = owners.filter(pc.equal(codes, cause.code)).to_numpy()
        queues.append(rows[(-cost[rows]).argsort(kind="stable")[:_LISTED]].tolist())
    turns = (row for row in chain.from_iterable(zip_longest(*queues)) if row is not None)
    return list(islice(dict.fromkeys(turns), _LISTED))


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


def _distributions(audit: Audit) -> Iterator[str]:
    opened = audit.table.filter(pc.field("fps").is_valid())
    rates = opened.group_by("fps").aggregate([("id", "count")]).to_pylist()
    sizes = opened.group_by(["width", "height"]).aggregate([("id", "count")]).to_pylist()
    by_rate: Counter[str] = Counter()
    for group in rates:
        by_rate[f"{group['fps']:.5g}"] += group["id_count"]
    yield charts.commonest("Frame rate (fps)", by_rate)
    by_size = Counter({f"{g['width']} × {g['height']}": g["id_count"] for g in sizes})
    yield charts.commonest("Size (width × height)", by_size)
    durations = opened["duration"].drop_null().to_numpy()
    yield charts.histogram("Duration (s)", durations, (2, 5, 10, 30, 120, 600))
    if len(starts := opened["audio_start"].drop_null().to_numpy()):
        yield charts.histogram("Sound starts after the picture (ms)", 1000 * starts, _OFFSET_EDGES)
    if audit.lipsync:
        results = [line["lipsync"] for line in audit]
        offsets = [r["offset_ms"] for r in results if r["verdict"] != "undetermined"]
        yield charts.commonest("Lip sync", Counter(result["verdict"] for result in results))
        yield charts.histogram("Voice is later than the lips (ms)", offsets, _OFFSET_EDGES)


def _file_row(row: dict[str, Any], evidence: Evidence | None) -> str:
    codes = [finding["code"] for finding in row["findings"]]
    prefix = row["video"] + ": "
    notes = "".join(
        f'<p><b class="{f["severity"]}">{f["code"]}</b> '
        f"{escape(f['message'].removeprefix(prefix))}</p>"
        for f in row["findings"]
    )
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
        f'<td title="{escape(row["video"])}"><b>{escape(row["id"])}</b>'
        f"<small>{', '.join(facts)}</small></td><td>{notes}</td></tr>\n"
    )
