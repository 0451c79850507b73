"""Choose what the curation's report shows, and render `page.html` with it."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from heapq import nsmallest

from avsync.clips.opened import usable_cores
from avsync.curating.criteria import MEANINGS, Criteria
from avsync.curating.curation import RESULT, RESULTS, Curation
from avsync.curating.job import CurateJob
from avsync.curating.report.previews import Preview, preview
from avsync.jobs import Row, Runner
from avsync.jobs.isolation import WorkerLost, isolated
from avsync.jobs.stored import StoredTable
from avsync.record import Record
from avsync.report import Histogram, write_page

_KEPT, _PLAYED, _DROPPED_PER_CAUSE = 12, 3, 3
_TIMELINES, _TIMELINE_STRETCHES = 2000, 30_000  # the most on the page
_ERRORS = 200
_MAX_WORKERS = 8
_DISTRIBUTIONS = {
    "duration": ("Length (s)", (2, 4, 8, 15, 30)),
    "speech_share": ("Share of speech", (0.2, 0.4, 0.6, 0.8)),
    "face_size": ("Face size (pixels)", (96, 128, 192, 256, 384)),
    "head_turn": ("Head turn (degrees)", (5, 10, 20, 30)),
    "lip_offset_ms": ("Lip offset before correction (ms)", (-120, -40, 40, 120)),
    "lip_confidence": ("Lip confidence", (5, 6, 8, 12)),
}


@dataclass(order=True)
class _Example:
    """A stretch to show. Those of the lowest `rank` are chosen."""

    rank: int
    position: int
    name: str = field(compare=False)
    stretch: Row = field(compare=False)


class _Digest:
    """What the page needs of the results, in memory that does not grow with them."""

    def __init__(self) -> None:
        self.timelines: list[Row] = []
        self.errors: list[Row] = []
        self.examples: dict[str | None, list[_Example]] = defaultdict(list)
        self.histograms = {name: Histogram(edges) for name, (_, edges) in _DISTRIBUTIONS.items()}
        self._drawn = 0

    def add(self, position: int, row: Row) -> None:
        stretches = row.pop("stretches")
        if row["code"] and len(self.errors) < _ERRORS:
            self.errors.append(row)
        if stretches and len(self.timelines) < _TIMELINES and self._drawn < _TIMELINE_STRETCHES:
            spans = [(s["start"], s["end"], s["cause"]) for s in stretches]
            self.timelines.append(row | {"spans": spans})
            self._drawn += len(spans)
        for stretch in stretches:
            cause, stretch["duration"] = stretch["cause"], stretch["end"] - stretch["start"]
            if stretch["shown_frame"] is not None:
                rank = zlib.crc32(f"{position} {stretch['start']}".encode())
                candidates = [*self.examples[cause], _Example(rank, position, row["id"], stretch)]
                self.examples[cause] = nsmallest(_DROPPED_PER_CAUSE if cause else _KEPT, candidates)
            for name, histogram in self.histograms.items():
                if cause is None and stretch[name] is not None:
                    histogram.add(stretch[name])


def write_report(
    curation: Curation, records: Sequence[Record], criteria: Criteria, runner: Runner
) -> None:
    digest = _Digest()
    for position, row in enumerate(
        StoredTable(curation.folder / RESULTS, CurateJob).rows(RESULT.names)
    ):
        digest.add(position, row)
    kept = digest.examples[None]
    dropped = [example for loss in curation.losses for example in digest.examples[loss.cause]]

    def look(number: int, example: _Example) -> Preview:
        arguments = records[example.position], example.stretch, number < min(_PLAYED, len(kept))
        try:
            return isolated(preview, arguments, runner.timeout)
        except WorkerLost:
            return Preview()

    examples = [*kept, *dropped]
    workers = min(runner.workers or _MAX_WORKERS, usable_cores(), _MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        shown = list(zip(examples, pool.map(look, range(len(examples)), examples), strict=True))
    write_page(
        curation.report,
        "curating/report/page.html",
        curation=curation,
        criteria=criteria,
        meanings=MEANINGS,
        kept=shown[: len(kept)],
        dropped=shown[len(kept) :],
        timelines=digest.timelines,
        errors=digest.errors,
        distributions=[
            (_DISTRIBUTIONS[name][0], histogram.bars())
            for name, histogram in digest.histograms.items()
            if any(histogram.counts)
        ],
    )
