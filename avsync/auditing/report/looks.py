"""Choose what the report shows of the records that need a look, and fetch it in workers."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import islice

import numpy as np

from avsync.auditing import findings, lipsync
from avsync.auditing.timing_checks import stalls
from avsync.clips.opened import OWN_TRACKS, OpenedRecord
from avsync.clips.sound import Soundtrack
from avsync.errors import RecordError
from avsync.jobs import Row, Runner
from avsync.jobs.job import TRANSIENT_CODES
from avsync.record import Record, with_sound_corrected
from avsync.report import Preview, Still, look_at, preview
from avsync.spec import ArrayTrack, AudioTrack, ClipSpec

Interval = tuple[float, float]

_PICTURED = 40  # records
_SURE_PLAYED = 24  # of those, if as many have a finding about sync
_FRAMES, _STILL_SIZE = 8, (90, 360)
_PLAYED_SECONDS = 3.0
_MOST_SPANS = 200
_PLAYED_CODES = {
    *("lip_offset", "lip_drift"),
    *("sidecar_shift", "sidecar_drift", "sidecar_unrelated"),
    *("track_offset", "track_unrelated"),
}
_UNDETERMINED = "lipsync_undetermined"
# Their messages say all that there is to say, and no picture would show them.
_UNSEEN_CODES = {
    *("clipping", "decord_fails", "decord_out_of_sync", "frame_rate", "no_audio"),
    *("repeated_frames", "silent_audio", "stream_offset", "variable_rate", _UNDETERMINED),
}


@dataclass
class Look:
    """A filmstrip with timelines, or samples that play as recorded and as corrected."""

    stills: list[Still] = field(default_factory=list)
    lanes: dict[str, list[Interval]] = field(default_factory=dict)
    stalls: list[Interval] = field(default_factory=list)
    segment: Interval | None = None
    samples: dict[str, Preview] = field(default_factory=dict)
    track: str | None = None  # the one that is laid over the samples


def look_at_worst(
    rows: Mapping[int, Row], records: Sequence[Record], spec: ClipSpec, runner: Runner
) -> dict[int, Look]:
    """Return a look at some of `rows`, which are keyed by position and come worst first.

    Findings about sync come first, then those that a picture shows, then undetermined lips.
    """
    # A file that did not open has nothing to show, and one that hung would only hang again.
    codes = {
        at: own
        for at, row in rows.items()
        if not (own := {f["code"] for f in row["findings"]}) & TRANSIENT_CODES and row["width"]
    }
    played = [at for at, own in codes.items() if own & _PLAYED_CODES]
    filmed = [at for at, own in codes.items() if own - _UNSEEN_CODES and not own & _PLAYED_CODES]
    unclear = [at for at, own in codes.items() if _UNDETERMINED in own and own <= _UNSEEN_CODES]
    in_order = dict.fromkeys([*played[:_SURE_PLAYED], *filmed, *played, *unclear])
    chosen = list(islice(in_order, _PICTURED))

    def work(at: int) -> Callable[[OpenedRecord], Look]:
        return film if at in filmed else partial(play, row=rows[at], spec=spec)

    looks = look_at([(records[at], work(at)) for at in chosen], runner)
    return {at: look for at, look in zip(chosen, looks, strict=True) if look}


def film(opened: OpenedRecord) -> Look:
    """Return frames from across the segment, and when each stream has data."""
    record, video, look = opened.record, opened.video, Look()
    look.lanes["video"] = [(0, float(video.times.end))]
    look.stalls = stalls(video.times.segment(), Fraction(1, 8))[:_MOST_SPANS]
    sounds = {"sidecar": opened, "embedded": opened.beside(record.video)}
    for name, owner in (sounds if record.audio else {"audio": opened}).items():
        with suppress(RecordError):
            look.lanes[name] = _spans(owner.soundtrack)
    for name in record.tracks:
        with suppress(RecordError):
            if name not in OWN_TRACKS and (spans := _track_spans(opened, name)):
                look.lanes[name] = spans

    segment = opened.segment
    if record.start is not None or record.end is not None:
        look.segment = float(segment.start), float(segment.end)
    frames = np.unique(np.linspace(segment.first, segment.stop - 1, _FRAMES).astype(np.int64))
    look.stills = preview(opened, frames.tolist(), largest=_STILL_SIZE).stills
    return look


def _spans(soundtrack: Soundtrack) -> list[Interval]:
    times = soundtrack.times
    spans = times.present if len(times.present) <= _MOST_SPANS else [(0, times.present[-1][1])]
    return [(float(times.time(first)), float(times.time(stop))) for first, stop in spans]


def _track_spans(opened: OpenedRecord, name: str) -> list[Interval]:
    if isinstance(kind := opened.track_kind(name), AudioTrack):
        return _spans(opened.track_sound(name))
    if kind is None or isinstance(kind, ArrayTrack) or (pairing := opened.pairing(name)).is_still:
        return []
    seconds = pairing.times.end if pairing.times else pairing.count / opened.video.times.rate
    return [(float(pairing.start), float(pairing.start + seconds))]


def play(opened: OpenedRecord, row: Row, spec: ClipSpec) -> Look:
    """Return a few seconds where the finding shows best, as recorded and as corrected."""
    matches, lips = json.loads(row["track_matches"] or "{}"), lipsync.stored(row["lipsync"])
    track, start, end = next(iter(matches), None), opened.segment.start, opened.segment.end
    if track:
        begins = matches[track]["at"] - _PLAYED_SECONDS / 2
    else:
        begins = lips.trace_start_s if lips and lips.mouth_trace else float(start)
    begins = max(float(start), min(begins, float(end) - _PLAYED_SECONDS))

    versions = {"As recorded": opened.record}
    if any(map(findings.is_correction, row["findings"])):
        versions["As corrected"] = findings.corrected(opened.record, row["findings"])
    elif lips and lips.correctable and lips.verdict == "offset" and lips.offset_ms:
        # The record is left out, but the correction still shows whether the measure is right.
        delay = (lips.applied_ms - lips.offset_ms) / 1000 - float(opened.record.audio_offset)
        versions["If corrected"] = with_sound_corrected(opened.record, delay)
    span = begins, begins + _PLAYED_SECONDS
    samples = {
        title: preview(opened.beside(record, spec), play=span, track=track)
        for title, record in versions.items()
    }
    return Look(samples=samples, track=track)
