"""Check one record by the loader's own rules."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace

import pyarrow as pa

from avsync import __version__
from avsync.auditing import content_checks, findings, timing_checks, track_checks
from avsync.auditing.decord_comparison import compare_with_decord
from avsync.auditing.findings import Finding
from avsync.auditing.sidecar import check_sidecar
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.clips.references import read_references
from avsync.content.lipsync import LipSync, LipSyncScorer, measure_record
from avsync.errors import WINDOW_ERRORS, NoAudioError, RecordError, blaming
from avsync.framing import face_track
from avsync.jobs import Job, Row
from avsync.jobs.job import TRANSIENT_CODES
from avsync.media.video.reader import StaleIndexError
from avsync.record import Record, source_name
from avsync.spec import ClipSpec
from avsync.storage.urls import is_url
from avsync.timeline.exact import exact
from avsync.timeline.frames import Segment

# Raise this whenever a record's findings might change, so that earlier results are not reused.
_RULES_VERSION = 2


@dataclass(frozen=True)
class CheckJob(Job):
    name = "check"
    format_version = 2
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
    timeout: float
    lipsync: bool | LipSyncScorer
    models: str | None

    def settings(self) -> str:
        scorer = self.lipsync if isinstance(self.lipsync, bool) else _describe(self.lipsync)
        chosen = [self.spec.to_json(), asdict(self.limits), self.quick, self.decord, scorer]
        return json.dumps([__version__, _RULES_VERSION, *chosen], default=str)

    def run(self, record: Record, key: str) -> Row:
        with OpenedRecord(record, self.spec, NO_DEADLINE) as opened:
            return opened.run(lambda _: _Inspection(self, opened).row())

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
        "retry": any(finding["code"] in TRANSIENT_CODES for finding in found),
    }


class _Inspection:
    """Goes on past a fault wherever it can, so that one run shows all that is wrong."""

    def __init__(self, job: CheckJob, opened: OpenedRecord) -> None:
        self.job, self.opened, self.record = job, opened, opened.record
        self.found: list[Finding] = []
        self.measured: Row = {}

    def row(self) -> Row:
        with self._noting_errors():
            self._check_all()
        return _row(self.record, self.found, self.measured)

    @property
    def _segment(self) -> Segment:
        """What clips are drawn from. With the audio clock, the sound sets its length."""
        opened = self.opened
        return opened.planner.parts.segment if opened.spec.clock == "audio" else opened.segment

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            with blaming(self.opened.name):
                yield
        except StaleIndexError:
            raise
        except RecordError as failure:
            if (finding := findings.from_exception(failure)) not in self.found:
                self.found.append(finding)

    def _check_all(self) -> None:
        job, opened = self.job, self.opened
        height, width = opened.video.picture.display_size
        self.measured |= {"width": width, "height": height, "fps": float(opened.video.times.rate)}
        self.measured["duration"] = float(self._segment.end - self._segment.start)

        self.found += timing_checks.check_picture(opened)
        if not job.quick:
            with self._noting_errors():
                self.found += content_checks.watch(opened, job.limits)
        if job.spec.sample_rate:
            with self._noting_errors():
                self._check_sound()
        for name in self.record.tracks:
            if name != face_track.TRACK_NAME:  # planning validates it, if the spec follows it
                with self._noting_errors():
                    self._check_track(name)
        with self._noting_errors():
            self._check_windows()
        if findings.status_of(self.found) != "error":
            self._check_on_request()

    def _check_sound(self) -> None:
        opened, limits, record = self.opened, self.job.limits, self.record
        try:
            soundtrack, offset = opened.soundtrack, exact(record.audio_offset)
        except NoAudioError:
            _ = opened.media  # raises again, with the remedy, unless the spec fills the sound in
            message = f"{opened.name}: it has no sound. It loads as silence, marked in audio_valid."
            self.found.append(findings.warning(NoAudioError.code, message))
            return
        start = float(soundtrack.times.start - offset)
        self.measured |= {"sample_rate": soundtrack.sound.rate, "audio_start": start}
        self.found += timing_checks.check_sound(opened, self._segment, limits)
        if self.job.quick:
            return
        self.found += content_checks.listen(opened, self._segment, limits)
        if record.audio not in (None, record.video):
            with suppress(NoAudioError):
                embedded = opened.beside(record.video).soundtrack
                self.found += check_sidecar(
                    soundtrack, embedded, opened.segment, float(offset), limits
                )

    def _check_track(self, name: str) -> None:
        self.found += track_checks.check_track(self.opened, name, self.job.limits)
        if not self.job.quick:
            track_checks.decode_track(self.opened, name)

    def _check_windows(self) -> None:
        try:
            self.opened.plan("random")
        except WINDOW_ERRORS as failure:
            self.found.append(findings.error("no_window", str(failure)))
            return
        self.measured["usable"] = self.opened.planner.usable_seconds
        if not self.job.quick:
            read_references(self.opened)
        elif self.job.spec.references:
            for reference in self.record.references:
                self.opened.files.container(reference.path)

    def _check_on_request(self) -> None:
        job, opened, record = self.job, self.opened, self.record
        is_local = isinstance(record.video, str) and not is_url(record.video)
        if job.decord and is_local and not opened.video.is_still:
            # decord's users have no audio_offset, so the comparison is made without it.
            plain = opened.beside(replace(record, audio_offset=0))
            self.found += compare_with_decord(plain, job.limits, job.timeout / 2)
        if job.lipsync:
            self.measured["lipsync"] = json.dumps(self._lip_sync().to_dict())

    def _lip_sync(self) -> LipSync:
        job = self.job
        try:
            return measure_record(
                self.opened.files,
                self.record,
                models=job.models,
                scorer=None if isinstance(job.lipsync, bool) else job.lipsync,
                tolerance_ms=1000 * job.limits.lip_offset,
            )
        except NoAudioError:  # no error so far, so the spec fills the sound in
            return LipSync.undetermined("it has no sound")
