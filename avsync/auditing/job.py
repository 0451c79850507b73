"""Check one record by the loader's own rules."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from avsync import __version__
from avsync.auditing import content_checks, findings, timing_checks
from avsync.auditing.decord_comparison import compare_with_decord
from avsync.auditing.findings import Finding
from avsync.auditing.sidecar import check_sidecar
from avsync.auditing.thresholds import Thresholds
from avsync.clips.plan import Planner
from avsync.clips.probe import PlacedSound, picture_track_kind, place_sound, probe, record_segment
from avsync.clips.randomness import Randomness
from avsync.clips.read import ReadOptions, read_reference, with_files
from avsync.content.lipsync import LipSyncScorer, measure_lipsync
from avsync.errors import NoAudioError, RecordError, blaming
from avsync.jobs import Job, Row
from avsync.jobs.job import PASSING_CODES
from avsync.media.files import Files
from avsync.media.picture import refuse_hdr
from avsync.media.video import StaleIndexError, Video
from avsync.record import Record, source_name
from avsync.spec import ArrayTrack, ClipSpec
from avsync.storage.sources import is_url
from avsync.timeline.exact import exact
from avsync.timeline.frames import Segment

_WINDOW_CODES = {"short_clip", "short_audio", "audio_gap", "frame_gap"}


@dataclass(frozen=True)
class CheckJob(Job):
    name = "check"
    format_version = 1
    schema = pa.schema(
        [
            *((name, pa.string()) for name in ("id", "video", "status")),
            ("findings", pa.list_(findings.FINDING_TYPE)),
            *((name, pa.int64()) for name in ("width", "height", "sample_rate")),
            *((name, pa.float64()) for name in ("fps", "duration", "usable", "audio_start")),
            ("lipsync", pa.string()),
        ]
    )

    spec: ClipSpec
    limits: Thresholds
    quick: bool
    decord: bool
    patience: float
    lipsync: bool | LipSyncScorer
    models: str | None

    def settings(self) -> str:
        scorer = self.lipsync if isinstance(self.lipsync, bool) else _describe(self.lipsync)
        chosen = [self.spec.to_json(), asdict(self.limits), self.quick, self.decord, scorer]
        return json.dumps([__version__, *chosen], default=str)

    def run(self, record: Record, key: str) -> Row:
        return with_files(record.video, ReadOptions(timeout=None), partial(_inspect, self, record))

    def lost(self, record: Record, code: str, message: str) -> Row:
        return _row(record, [findings.error(code, message)], {})


def _describe(scorer: LipSyncScorer) -> str:
    kind = type(scorer)
    simple = (str, int, float, bool, tuple)
    state = {k: v for k, v in getattr(scorer, "__dict__", {}).items() if isinstance(v, simple)}
    return f"{kind.__module__}.{kind.__qualname__}{state}"


def _row(record: Record, found: list[Finding], measured: Row) -> Row:
    status = findings.status_of(found)
    return measured | {
        "id": record.name,
        "video": source_name(record.video),
        "status": status,
        "findings": found,
        "usable": 0.0 if status == "error" else measured["usable"],
        "retry": any(finding["code"] in PASSING_CODES for finding in found),
    }


def _inspect(job: CheckJob, record: Record, files: Files) -> Row:
    inspection = _Inspection(job, record, files)
    with inspection.noting():
        inspection.run()
    return _row(record, inspection.found, inspection.measured)


class _Inspection:
    """Goes on past a fault wherever it can, so that one run shows all that is wrong."""

    def __init__(self, job: CheckJob, record: Record, files: Files) -> None:
        self.job, self.record, self.files = job, record, files
        self.found: list[Finding] = []
        self.measured: Row = {}

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except StaleIndexError:
            raise
        except RecordError as failure:
            if (finding := findings.from_exception(failure)) not in self.found:
                self.found.append(finding)

    @property
    def _sound_so_far(self) -> bool:
        return findings.status_of(self.found) != "error"

    def run(self) -> None:
        job, record = self.job, self.record
        video = self.files.video(record.video)
        height, width = video.picture.display_size
        self.measured |= {"width": width, "height": height, "fps": float(video.times.rate)}
        with blaming(video.name):
            segment = record_segment(record, video.times)
            self.measured["duration"] = float(segment.end - segment.start)
            refuse_hdr(video.picture.hdr)

        self.found += timing_checks.check_picture(video, segment, exact(job.spec.max_frame_error))
        if not job.quick:
            with self.noting():
                self.found += content_checks.decode_all(video, segment, job.limits)
        placed = None
        if job.spec.sample_rate:
            with self.noting():
                placed = place_sound(self.files, record)
                self._check_sound(video, segment, placed)
        for name in record.tracks:
            with self.noting():
                self._check_track(name, video, segment)
        with self.noting():
            self._check_windows()
        if self._sound_so_far:
            self._check_on_request(video, placed)

    def _check_sound(self, video: Video, segment: Segment, placed: PlacedSound) -> None:
        job, record = self.job, self.record
        start = placed.times.start - exact(record.audio_offset)
        self.measured |= {"sample_rate": placed.sound.rate, "audio_start": float(start)}
        self.found += timing_checks.check_sound(record, video, segment, placed, job.limits)
        if job.quick:
            return
        self.found += content_checks.listen(placed, segment, job.spec.channels, job.limits)
        if record.audio not in (None, record.video):
            try:
                embedded = place_sound(self.files, Record(record.video))
                offset = float(exact(record.audio_offset))
                self.found += check_sidecar(placed, embedded, segment, offset, job.limits)
            except NoAudioError:
                pass

    def _check_track(self, name: str, video: Video, segment: Segment) -> None:
        source = self.record.tracks[name]
        kind = self.job.spec.tracks.get(name) or picture_track_kind(self.files, name, source)
        if kind is None or isinstance(kind, ArrayTrack):
            self._check_array(name, kind, video)
            return
        track = self.files.video(source)
        self.found += timing_checks.check_track(name, kind, track, video, self.job.limits)
        with blaming(track.name):
            refuse_hdr(track.picture.hdr)
        if not self.job.quick and track.times.end > segment.start:
            first = max(0, track.times.showing_at(segment.start))
            within = track.times.segment(track.times.time(first), segment.end)
            self.found += content_checks.decode_all(track, within, None)

    def _check_array(self, name: str, kind: ArrayTrack | None, video: Video) -> None:
        array = self.files.array(self.record.tracks[name])
        if kind and kind.rate and kind.align == "time":
            seconds = array.shape[0] / exact(kind.rate)
            self.found += timing_checks.check_track_length(
                name, array.name, float(seconds), array.shape[0], video, self.job.limits
            )

    def _check_windows(self) -> None:
        record, spec = self.record, self.job.spec
        try:
            planner = Planner(record, spec, probe(self.files, record, spec))
            planner.plan("random", Randomness((0,)))
        except RecordError as failure:
            if failure.code not in _WINDOW_CODES:
                raise
            self.found.append(findings.error("no_window", str(failure)))
            return
        starts = planner.frames.stamps[planner.loadable] * float(planner.frames.time_base)
        ends = np.minimum(
            starts + float(planner.windows.real / planner.fps), float(planner.segment.end)
        )
        self.measured["usable"] = float(
            (np.minimum(ends, np.r_[starts[1:], np.inf]) - starts).sum()
        )
        for reference in record.references if spec.references else ():
            if self.job.quick:
                self.files.container(reference.path)
            elif spec.references:
                read_reference(self.files, reference, spec.references)

    def _check_on_request(self, video: Video, placed: PlacedSound | None) -> None:
        job, record = self.job, self.record
        if job.decord and isinstance(record.video, str) and not is_url(record.video):
            # decord's users have no audio_offset, so the comparison is made without it.
            plain = placed and place_sound(self.files, replace(record, audio_offset=0))
            if not video.is_still:
                self.found += compare_with_decord(video, plain, job.limits, job.patience / 2)
        if job.lipsync:
            result = measure_lipsync(
                self.files,
                record,
                models=job.models,
                scorer=None if job.lipsync is True else job.lipsync,
                tolerance_ms=1000 * job.limits.lip_offset,
            )
            self.measured["lipsync"] = json.dumps(result.to_dict())
