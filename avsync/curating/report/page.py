"""Choose what the curation's report shows, and render `page.html` with it."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from heapq import nsmallest

import numpy as np

from avsync.arrays import Floats
from avsync.clips.opened import OpenedRecord
from avsync.curating.criteria import MEANINGS, Criteria, DropCause
from avsync.curating.curation import RESULT, RESULTS, Curation
from avsync.curating.job import CurateJob, pictured
from avsync.jobs import Row, Runner
from avsync.jobs.stored import StoredTable
from avsync.record import Record, with_sound_corrected
from avsync.report import Histogram, Outline, Preview, look_at, preview, write_page
from avsync.report.rendering import without_folders

_KEPT, _DROPPED_PER_CAUSE = 8, 4
_TIMELINES, _TIMELINE_STRETCHES = 1000, 10_000  # the most on the page
_ERRORS = 200
_LEAST_PLAYED_SECONDS = 2.0  # a shorter dropped stretch plays with what surrounds it
_CROP_COLOUR = "#ffffff"
_DISTRIBUTIONS = {
    "duration": ("Length (s)", (2, 4, 8, 15, 30)),
    "speech_share": ("Share of speech", (0.2, 0.4, 0.6, 0.8)),
    "face_size": ("Face size (pixels)", (96, 128, 192, 256, 384)),
    "head_turn": ("Head turn (degrees)", (5, 10, 20, 30)),
    "lip_offset_ms": ("How late the sound was (ms; under 0 it was early)", (-120, -40, 40, 120)),
    "lip_confidence": ("Lip confidence", (5, 6, 8, 12)),
}


@dataclass(order=True)
class _Example:
    """A stretch to show, and its place among the uploads. Those of the lowest `rank` are chosen."""

    rank: int
    position: int
    number: int
    stretch: Row = field(compare=False)

    @property
    def anchor(self) -> str:
        return f"card-{self.position}-{self.number}"


class _Digest:
    """What the page needs of the results, in memory that does not grow with them."""

    def __init__(self) -> None:
        self.timelines: dict[int, list[Row]] = {}
        self.errors: dict[int, Row] = {}
        self.examples: dict[str | None, list[_Example]] = defaultdict(list)
        self.histograms = {name: Histogram(edges) for name, (_, edges) in _DISTRIBUTIONS.items()}
        self._drawn = 0

    def add(self, position: int, row: Row) -> None:
        stretches = row.pop("stretches")
        if row["code"] and len(self.errors) < _ERRORS:
            self.errors[position] = row
        if stretches and len(self.timelines) < _TIMELINES and self._drawn < _TIMELINE_STRETCHES:
            self.timelines[position] = stretches
            self._drawn += len(stretches)
        for number, stretch in enumerate(stretches):
            cause, stretch["duration"] = stretch["cause"], stretch["end"] - stretch["start"]
            if stretch["shown_frames"]:
                rank = zlib.crc32(f"{position} {stretch['start']}".encode())
                candidates = [*self.examples[cause], _Example(rank, position, number, stretch)]
                self.examples[cause] = nsmallest(_DROPPED_PER_CAUSE if cause else _KEPT, candidates)
            for name, histogram in self.histograms.items():
                if cause is None and stretch[name] is not None:
                    histogram.add(stretch[name])


def write_report(
    curation: Curation, records: Sequence[Record], criteria: Criteria, runner: Runner
) -> None:
    digest, results = _Digest(), StoredTable(curation.folder / RESULTS, CurateJob)
    for position, row in enumerate(results.rows(RESULT.names)):
        digest.add(position, row)
    examples = [example for own in digest.examples.values() for example in own]
    previews = look_at([_task(records[one.position], one.stretch) for one in examples], runner)
    cards = defaultdict(list)
    for example, own in zip(examples, previews, strict=True):
        cards[example.stretch["cause"] or "kept"].append((example, own))

    def without_paths(position: int, text: str) -> str:
        return without_folders(text, records[position])

    write_page(
        curation.report,
        "curating/report/page.html",
        curation=curation,
        criteria=criteria,
        meanings=MEANINGS,
        name=lambda position: without_paths(position, records[position].name),
        cards=cards,
        anchors={(one.position, one.number): one.anchor for one in examples},
        timelines=digest.timelines,
        errors=[
            (at, row["code"], without_paths(at, row["message"].removeprefix(f"{row['video']}: ")))
            for at, row in digest.errors.items()
        ],
        distributions=[
            (_DISTRIBUTIONS[name][0], histogram.bars())
            for name, histogram in digest.histograms.items()
            if any(histogram.counts)
        ],
    )


def _task(record: Record, stretch: Row) -> tuple[Record, Callable[[OpenedRecord], Preview]]:
    corrected = with_sound_corrected(record, stretch["sound_delay"] or 0)
    return corrected, partial(_preview, stretch=stretch)


def _preview(opened: OpenedRecord, stretch: Row) -> Preview:
    """Return the stretch's stills and playable sample. This runs in a killable worker."""
    opened, (start, end) = pictured(opened), stretch["shown_times"]
    boxes = (np.reshape(rows, (-1, 5)) for rows in stretch["shown_faces"])
    outlines = [_moving_box(start, rows) for rows in boxes if len(rows)]
    outlines += [Outline(stretch["crop"], colour=_CROP_COLOUR)] if stretch["crop"] else []
    segment = opened.segment
    if stretch["cause"]:
        margin = max(0.0, _LEAST_PLAYED_SECONDS - (end - start)) / 2
        start, end = start - max(margin, stretch["cause"] == DropCause.STALL), end + margin
    play = max(start, float(segment.start)), min(end, float(segment.end))
    frames = np.clip(stretch["shown_frames"], segment.first, segment.stop - 1).tolist()
    return preview(opened, frames, None if stretch["is_still"] else play, outlines)


def _moving_box(start: float, rows: Floats) -> Outline:
    """Return a face's outline. It ends with its rows, so that it is not drawn on another shot."""
    times = start + np.r_[rows[0, 0] - 2e-3, rows[:, 0] - 1e-3, rows[-1, 0]]
    return Outline(np.pad(rows[:, 1:], ((1, 1), (0, 0)), constant_values=np.nan), times)
