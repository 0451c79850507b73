"""Curate one record, or one part of a long one."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import pyarrow as pa

from avsync import __version__
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.content.faces.networks import FaceFinder, load_networks
from avsync.content.lipsync import CorrelationScorer
from avsync.content.voice.alignment import has_sidecar, measure_shifts
from avsync.curating.columns import STRETCH, describe
from avsync.curating.criteria import Criteria
from avsync.curating.parts import Share, part_count
from avsync.curating.selection import select
from avsync.curating.watching import frame_edges, listen, watch
from avsync.errors import RecordError, ShortClipError
from avsync.jobs import Part, Row, SplittingJob
from avsync.jobs.freshness import model_digest
from avsync.jobs.job import record_names
from avsync.record import Record
from avsync.timeline.exact import exact

_SIDECAR_PROBES = 4  # in each corrected segment


@dataclass(frozen=True)
class CurateJob(SplittingJob):
    name = "curate"
    format_version = 2
    schema = pa.schema(
        [
            *((name, pa.string()) for name in ("id", "video", "code", "message")),
            *((name, pa.int64()) for name in ("width", "height", "parts")),
            *((name, pa.float64()) for name in ("fps", "start", "end")),
            ("stretches", pa.list_(pa.struct([*STRETCH, ("face_track", pa.binary())]))),
        ]
    )

    criteria: Criteria
    models: str | None

    def settings(self) -> str:
        scorer = model_digest(CorrelationScorer.default())
        return json.dumps([__version__, self.format_version, asdict(self.criteria), scorer])

    def run(self, record: Record, key: str) -> Row:
        return self._row(record, None)

    def run_part(self, record: Record, part: Part) -> Row:
        return self._row(record, part)

    def _row(self, record: Record, part: Part | None) -> Row:
        row = record_names(record)
        try:
            with OpenedRecord(record, options=NO_DEADLINE) as opened:
                opened.run(lambda _: self._fill(row, pictured(opened), part))
        except RecordError as error:
            row |= self.failed(record, error)
        return row

    def _fill(self, row: Row, opened: OpenedRecord, part: Part | None) -> None:
        """Fill in `row`. The length goes first, so that the hours lost to an error are known."""
        video, segment, criteria = opened.video, opened.segment, self.criteria
        row["height"], row["width"] = video.picture.display_size
        row |= {"fps": float(video.times.rate), "start": float(segment.start)}
        row["end"] = float(segment.end)
        if video.is_still and criteria.keep == "speaking":
            raise ShortClipError(
                "is a still, in which nobody speaks. --keep faces or shots keeps it."
            )
        if part is None and (count := part_count(row["end"] - row["start"], criteria)) > 1:
            row["parts"] = count
            return
        finder = load_networks(self.models) if criteria.tracks_faces else None
        row["stretches"] = curate_part(opened, part or Part(0, 1), criteria, finder)


def pictured(opened: OpenedRecord) -> OpenedRecord:
    """Return `opened`, or for a still the record without `start` and `end`, which cut its sound."""
    if not opened.video.is_still:
        return opened
    return opened.beside(replace(opened.record, start=None, end=None))


def curate_part(
    opened: OpenedRecord,
    part: Part,
    criteria: Criteria,
    finder: FaceFinder | None,
    *,
    with_sound: bool = True,
) -> list[Row]:
    """Return the kept and dropped stretches of one part of a record, as `describe` gives them."""
    frames = range(opened.segment.first, opened.segment.stop)
    share = Share(frame_edges(opened), frames, part, criteria)
    if not (watched := share.watched):  # one frame stalls through all of this part
        return []
    speech = listen(opened, watched, speakers=criteria.keep == "speaking") if with_sound else None
    seen = watch(opened, watched, finder, speech)
    owned = share.owned(seen)
    stretches = select(seen, owned, criteria) if owned else []
    rows = [describe(seen, stretch, opened.record) for stretch in stretches]
    for row in rows:
        if row.get("sound_delay"):
            row["sidecar_shift"] = _sidecar_shift(opened, row["start"], row["end"])
    return rows


def _sidecar_shift(opened: OpenedRecord, start: float, end: float) -> float | None:
    """Return how late the sidecar file is against the video's own sound, if the two match."""
    record, shifts = opened.record, None
    if has_sidecar(record):
        with suppress(RecordError):  # the embedded sound need not exist, nor decode
            sounds = opened.soundtrack, opened.beside(record.video).soundtrack
            shifts = measure_shifts(*sounds, exact(start), exact(end), _SIDECAR_PROBES)
    if shifts is None or not shifts.is_conclusive:
        return None
    return shifts.median - float(record.audio_offset)
