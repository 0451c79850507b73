"""Look once more at one of the worst files, to picture it. This runs in a killable worker."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

import numpy as np

from avsync.arrays import Ints
from avsync.auditing.timing_checks import stalls
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.errors import RecordError
from avsync.framing.geometry import plan_geometry
from avsync.record import Record
from avsync.report import to_jpeg

Span = tuple[float, float]

_FRAMES, _HEIGHT = 8, 90
_MOST_SPANS = 200


@dataclass
class Overview:
    frames: list[tuple[float, bytes | None]] = field(default_factory=list)  # None: damaged
    lanes: dict[str, list[Span]] = field(default_factory=dict)
    stalls: list[Span] = field(default_factory=list)
    segment: Span | None = None


def look_at(record: Record) -> Overview:
    overview = Overview()
    with suppress(RecordError), OpenedRecord(record, options=NO_DEADLINE) as opened:
        opened.run(partial(_fill, overview))
    return overview


def _fill(overview: Overview, opened: OpenedRecord) -> None:
    record, video = opened.record, opened.video
    overview.lanes["video"] = [(0, float(video.times.end))]
    overview.stalls = stalls(video.times.segment(), Fraction(1, 8))[:_MOST_SPANS]
    sounds = {"sidecar": opened, "embedded": opened.beside(record.video)}
    for name, owner in (sounds if record.audio else {"audio": opened}).items():
        with suppress(RecordError):
            times = owner.soundtrack.times
            spans = (
                times.present if len(times.present) <= _MOST_SPANS else [(0, times.present[-1][1])]
            )
            overview.lanes[name] = [(float(times.time(a)), float(times.time(b))) for a, b in spans]
    for name, source in record.tracks.items():
        with suppress(RecordError):
            if not (track := opened.files.video(source)).is_still:
                overview.lanes[name] = [(0, float(track.times.end))]

    segment = opened.segment
    if record.start is not None or record.end is not None:
        overview.segment = float(segment.start), float(segment.end)
    indices = np.unique(np.linspace(segment.first, segment.stop - 1, _FRAMES).astype(np.int64))
    shown_at = [float(video.times.time(n)) for n in indices.tolist()]
    overview.frames = list(zip(shown_at, _jpegs(opened, indices), strict=True))


def _jpegs(opened: OpenedRecord, indices: Ints) -> list[bytes | None]:
    """Decodes in one pass. Only a damaged video is read frame by frame, to show where it is."""
    height, width = opened.video.picture.display_size
    size = _HEIGHT, min(4 * _HEIGHT, max(1, round(width * _HEIGHT / height)))
    try:
        frames = opened.frames(indices, plan_geometry((height, width), size))
        return [to_jpeg(frame.pixels()) for frame in frames]
    except RecordError:
        if len(indices) == 1:
            return [None]
        return [_jpegs(opened, np.array([index]))[0] for index in indices]
