"""Look once more at one of the worst files, to picture it. This runs in a killable worker."""

from __future__ import annotations

import io
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

import numpy as np
from PIL import Image

from avsync.auditing.timing_checks import stalls
from avsync.clips.probe import place_sound, record_segment
from avsync.clips.read import ReadOptions, with_files
from avsync.errors import RecordError
from avsync.media.files import Files
from avsync.media.geometry import plan_geometry
from avsync.media.video import Video
from avsync.record import Record

Span = tuple[float, float]

_FRAMES, _HEIGHT = 8, 90
_MOST_SPANS = 200


@dataclass
class Evidence:
    frames: list[tuple[float, bytes | None]] = field(default_factory=list)  # None: damaged
    lanes: dict[str, list[Span]] = field(default_factory=dict)
    stalls: list[Span] = field(default_factory=list)
    segment: Span | None = None


def gather(record: Record) -> Evidence:
    evidence = Evidence()
    with suppress(RecordError):
        with_files(record.video, ReadOptions(timeout=None), partial(_gather, record, evidence))
    return evidence


def _gather(record: Record, evidence: Evidence, files: Files) -> None:
    video = files.video(record.video)
    evidence.lanes["video"] = [(0, float(video.times.end))]
    evidence.stalls = stalls(video.times.segment(), Fraction(1, 8))[:_MOST_SPANS]
    sounds = {"sidecar" if record.audio else "audio": record}
    sounds |= {"embedded": Record(record.video)} if record.audio else {}
    for name, owner in sounds.items():
        with suppress(RecordError):
            times = place_sound(files, owner).times
            held = times.held if len(times.held) <= _MOST_SPANS else [(0, times.held[-1][1])]
            evidence.lanes[name] = [(float(times.time(a)), float(times.time(b))) for a, b in held]
    for name, source in record.tracks.items():
        with suppress(RecordError):
            if not (track := files.video(source)).is_still:
                evidence.lanes[name] = [(0, float(track.times.end))]

    segment = record_segment(record, video.times)
    if record.start is not None or record.end is not None:
        evidence.segment = float(segment.start), float(segment.end)
    indices = np.unique(np.linspace(segment.first, segment.stop - 1, _FRAMES).astype(np.int64))
    evidence.frames = [(float(video.times.time(n)), _jpeg(video, n)) for n in indices.tolist()]


def _jpeg(video: Video, index: int) -> bytes | None:
    height, width = video.picture.display_size
    size = _HEIGHT, min(4 * _HEIGHT, max(1, round(width * _HEIGHT / height)))
    try:
        ((_, pixels),) = video.stream(np.array([index]), plan_geometry((height, width), size))
    except RecordError:
        return None
    Image.fromarray(pixels.transpose(1, 2, 0)).save(content := io.BytesIO(), "JPEG", quality=75)
    return content.getvalue()
