"""Run every check on one opened record, by the loader's own rules."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from avsync.auditing import content_checks, findings, sidecar, timing_checks
from avsync.auditing.decord_comparison import compare_with_decord
from avsync.auditing.findings import CONFIRMED, CORRECTED, NOT_MEASURED, Finding
from avsync.auditing.passages import Passages
from avsync.auditing.repeats import true_rate
from avsync.auditing.thresholds import Thresholds
from avsync.auditing.tracks import fit
from avsync.auditing.tracks.content import TrackComparer, TrackSync, has_motion
from avsync.clips.opened import OWN_TRACKS, OpenedRecord
from avsync.content.lipsync import LipSync, LipSyncScorer, measure_record
from avsync.content.voice.alignment import has_sidecar
from avsync.errors import WINDOW_ERRORS, NoAudioError, RecordError, blaming
from avsync.jobs import Row
from avsync.media.video.reader import StaleIndexError
from avsync.spec import AudioTrack, ClipSpec
from avsync.storage.urls import is_url
from avsync.timeline.exact import decimal, exact
from avsync.timeline.frames import Segment

_FARTHEST_LIPS = 3.0  # seconds of offset that the lips can show


@dataclass(frozen=True)
class Settings:
    """What to check. `models` is the folder of the face models."""

    spec: ClipSpec
    limits: Thresholds
    quick: bool
    decord: bool
    timeout: float
    lipsync: bool | LipSyncScorer
    models: str | None


def _for_images(spec: ClipSpec) -> ClipSpec:
    """Return the spec as a bucket of one frame has it, which is where images go beside videos."""
    one_frame = replace(spec, num_frames=1, min_frames=1, frame_rule=None, gaps="fill")
    return replace(one_frame, reference_window=False, mismatch_gap=None)


class Inspection:
    """Goes on past a fault wherever it can, so that one run shows all that is wrong.

    A correction is applied as soon as it is found, so later checks see the record as the clean
    manifest will hold it.
    """

    def __init__(self, settings: Settings, opened: OpenedRecord) -> None:
        self._settings, self._limits, self._opened = settings, settings.limits, opened
        self._found: list[Finding] = []
        self._measured: Row = {}

    def run(self) -> tuple[list[Finding], Row]:
        """Return the findings, and the measures by their column."""
        with self._noting_errors():
            self._check_all()
        return self._found, self._measured

    @property
    def _segment(self) -> Segment:
        """What clips are drawn from. With the audio clock, the sound sets its length."""
        opened = self._opened
        return opened.window_segment if opened.spec.clock == "audio" else opened.segment

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            with blaming(self._opened.name):
                yield
        except StaleIndexError:
            raise
        except RecordError as failure:
            if not any(finding["message"] == str(failure) for finding in self._found):
                self._found.append(findings.from_exception(failure))

    def _note(self, found: Iterable[Finding]) -> None:
        for finding in found:
            self._found.append(finding)
            if findings.is_correction(finding):
                opened = self._opened
                self._opened = opened.beside(findings.corrected(opened.record, [finding]))

    def _check_all(self) -> None:
        settings, video, passages = self._settings, self._opened.video, None
        if is_image := self._is_image():
            self._opened = self._opened.beside(self._opened.record, _for_images(settings.spec))
        height, width = video.picture.display_size
        self._measured |= {"width": width, "height": height, "fps": float(video.times.rate)}
        self._measured["duration"] = float(self._segment.end - self._segment.start)

        self._note(timing_checks.check_picture(self._opened))
        if not settings.quick:
            with self._noting_errors():
                passages = self._watch()
        if settings.spec.sample_rate and not is_image:
            with self._noting_errors():
                self._check_sound()
        self._check_tracks(passages)
        with self._noting_errors():
            self._check_windows()
        if findings.status_of(self._found) != "error":
            self._compare_with_decord()
        if settings.lipsync and not is_image and all(map(self._allows_lip_sync, self._found)):
            self._measured["lipsync"] = json.dumps(self._lip_sync().to_dict())

    def _is_image(self) -> bool:
        """Return whether the record is a still that no sound drives."""
        opened = self._opened
        return (
            opened.video.is_still and opened.record.audio is None and opened.spec.clock == "video"
        )

    def _watch(self) -> Passages | None:
        opened, rate = self._opened, self._measured["fps"]
        if opened.video.is_still:  # opening it has decoded it
            self._measured |= {"cuts": 0, "true_fps": rate}
            return None
        passages = Passages(opened.segment)
        found, cuts = content_checks.watch(opened, self._limits, passages.see)
        self._note(found)
        self._measured |= {"cuts": cuts, "true_fps": (own := true_rate(passages, rate))}
        if own != rate:
            message = (
                f"{opened.name}: it has {decimal(rate)} frames a second, but only {decimal(own)} "
                "new pictures. The others are repeats, which clips show as a stutter. Use the "
                "original video, or leave it out by the column true_fps."
            )
            self._note([findings.warning("repeated_frames", message, true_fps=own)])
        return passages

    def _check_sound(self) -> None:
        opened, record = self._opened, self._opened.record
        try:
            soundtrack = opened.soundtrack
        except NoAudioError:
            _ = opened.spec_soundtrack  # raises, with the remedy, unless the spec fills it in
            message = f"{opened.name}: it has no sound. It loads as silence, marked in audio_valid."
            self._note([findings.warning(NoAudioError.code, message)])
            return
        start = float(soundtrack.times.start - exact(record.audio_offset))
        self._measured |= {"sample_rate": soundtrack.sound.rate, "audio_start": start}
        if not opened.video.is_still:
            self._measured["sync_lips"] = NOT_MEASURED
        try:
            if has_sidecar(record) and not opened.video.is_still:
                self._check_sidecar()
        finally:  # after the sidecar's correction, which may mend the lengths
            self._note(timing_checks.check_sound(self._opened, self._segment, self._limits))
        if not self._settings.quick:
            self._note(content_checks.listen(self._opened, self._segment, self._limits))

    def _check_sidecar(self) -> None:
        self._measured["sync_sidecar"] = NOT_MEASURED
        if not self._settings.quick:
            with suppress(NoAudioError):
                outcome, found, file_shift = sidecar.check_sidecar(self._opened, self._limits)
                self._measured |= {"sync_sidecar": outcome, "sidecar_shift": file_shift}
                self._note(found)

    def _check_tracks(self, passages: Passages | None) -> None:
        comparer, synced = TrackComparer(passages, self._limits), {}
        for name in self._opened.record.tracks:
            if name not in OWN_TRACKS:  # planning validates those, if the spec follows a face
                with self._noting_errors():
                    synced[name] = self._check_track(name, comparer)
        outcomes = {sync.outcome for sync in synced.values()}
        in_order = CORRECTED, NOT_MEASURED, CONFIRMED
        self._measured["sync_tracks"] = next(filter(outcomes.__contains__, in_order), None)
        if evidence := {name: sync.evidence for name, sync in synced.items() if sync.evidence}:
            self._measured["track_matches"] = json.dumps(evidence)

    def _check_track(self, name: str, comparer: TrackComparer) -> TrackSync:
        opened, quick = self._opened, self._settings.quick
        if (kind := opened.track_kind(name)) is None:
            opened.track(name)  # only a spec can say how an array lies, but it must open
            return TrackSync(None)
        if isinstance(kind, AudioTrack):
            sync = TrackSync() if quick else self._compare_sound(name)
        else:
            self._note(misshapen := list(fit.check_shape(opened, name)))
            if quick or misshapen:
                sync = TrackSync(NOT_MEASURED if has_motion(opened.pairing(name)) else None)
            else:
                sync = comparer.compare(opened, name)
        self._note(sync.found)
        self._note(fit.check_length(self._opened, name, self._limits))
        return sync

    def _compare_sound(self, name: str) -> TrackSync:
        opened = self._opened
        content_checks.measure_levels(opened.track_sound(name), self._segment)
        try:
            return TrackSync(*sidecar.check_audio_track(opened, name, self._segment, self._limits))
        except NoAudioError:  # the record has no sound of its own to compare with
            return TrackSync()

    def _check_windows(self) -> None:
        opened = self._opened
        try:
            opened.plan("random")
        except WINDOW_ERRORS as failure:
            self._note([findings.error("no_window", str(failure))])
            return
        self._measured["usable"] = opened.usable_seconds
        if not self._settings.quick:
            opened.read_references()
        elif opened.spec.references:
            for reference in opened.record.references:
                opened.files.container(reference.path)

    def _compare_with_decord(self) -> None:
        opened, record = self._opened, self._opened.record
        is_local = isinstance(record.video, str) and not is_url(record.video)
        if self._settings.decord and is_local and not opened.video.is_still:
            # decord's users have no audio_offset, so the comparison is made without it.
            plain = opened.beside(replace(record, audio_offset=0))
            self._note(compare_with_decord(plain, self._limits, self._settings.timeout / 2))

    def _allows_lip_sync(self, finding: Finding) -> bool:
        """Return whether the record is still usable, or may be once its lips are corrected."""
        if finding["severity"] != "error":
            return True
        overhang = timing_checks.overhang(finding)
        return (
            overhang is not None
            and abs(overhang) <= _FARTHEST_LIPS + self._limits.duration_difference
        )

    def _lip_sync(self) -> LipSync:
        scorer = self._settings.lipsync
        try:
            return measure_record(
                self._opened.files,
                self._opened.record,
                models=self._settings.models,
                scorer=None if isinstance(scorer, bool) else scorer,
                tolerance_ms=1000 * self._limits.lip_offset,
            )
        except NoAudioError:  # no error so far, so the spec fills the sound in
            return LipSync.undetermined("it has no sound")
