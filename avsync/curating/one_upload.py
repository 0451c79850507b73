"""`face_segments`: curate one upload in memory, for dubbing."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial

from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.content.faces.networks import load_networks
from avsync.curating.columns import segment_record
from avsync.curating.criteria import Criteria
from avsync.curating.job import curate_part, pictured
from avsync.curating.parts import part_count
from avsync.framing.face_track import TRACK_NAME
from avsync.jobs import Part, Progress, Row
from avsync.record import Record


def face_segments(
    record: Record,
    *,
    models: str | None = None,
    min_face_size: float = Criteria.min_face_size,
    progress: Progress | None = None,
) -> list[Record]:
    """Return the segments that `curate` keeps under `keep="faces"`, whatever their length.

    They are in order. Each has its crop without bars, and its face track as bytes. No sound is
    read, and nothing is written. `progress` counts parts of five minutes.
    """
    criteria = Criteria("faces", 0, sys.maxsize, min_face_size)
    work = partial(curate_part, criteria=criteria, finder=load_networks(models), with_sound=False)
    stretches: list[Row] = []
    with OpenedRecord(record, options=NO_DEADLINE) as whole:
        opened = whole.run(pictured)
        segment = opened.run(lambda _: opened.segment)
        total = part_count(float(segment.end - segment.start), criteria)
        for number in range(total):
            stretches += opened.run(partial(work, part=Part(number, total)))
            if progress:
                progress(number + 1, total)
    kept = [(segment_record(record, row), row) for row in stretches if not row["cause"]]
    return [replace(one, tracks={**one.tracks, TRACK_NAME: row["face_track"]}) for one, row in kept]
