"""From a record to its lip sync."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from avsync.clips.opened import OpenedRecord
from avsync.content.faces.networks import FaceFinder, load_networks
from avsync.content.faces.tracking import Tracker
from avsync.content.faces.window import FaceWindow
from avsync.content.lipsync.assessment import LEAST_VOICED_SECONDS, Assessment
from avsync.content.lipsync.correlation import CorrelationScorer
from avsync.content.lipsync.footage import Footage, FrameRun
from avsync.content.lipsync.result import DEFAULT_TOLERANCE_MS, LipSync
from avsync.content.lipsync.scorer import LipSyncScorer
from avsync.content.shots import shot_changes
from avsync.errors import SpecError
from avsync.media.files import Files
from avsync.record import Record
from avsync.timeline.exact import exact


def measure_record(
    files: Files,
    record: Record,
    *,
    models: str | None = None,
    scorer: LipSyncScorer | None = None,
    tolerance_ms: float = DEFAULT_TOLERANCE_MS,
) -> LipSync:
    """Measure the record's segment as it would load: cropped, and with its own sound and offset.

    Args:
        models: A folder with the face models; see `find_models`.
        scorer: In place of `CorrelationScorer.default()`.
        tolerance_ms: The largest offset that is still "in_sync".
    """
    if not 0 <= tolerance_ms < math.inf:
        raise SpecError(f"the lip-sync tolerance is {tolerance_ms} ms. It has to be 0 or more.")
    footage = Footage(opened := OpenedRecord(record, files=files))
    scorer = CorrelationScorer.default() if scorer is None else scorer
    assessment = Assessment(scorer, footage.lags_ms)
    # Sound is cheap, so it decides which pictures are worth decoding.
    voiced = {run: assessment.voiced(footage.sound(run)) for run in footage.runs}
    spoken = [run for run in voiced if voiced[run].at_any_lag >= LEAST_VOICED_SECONDS]
    if not spoken:
        return LipSync.undetermined("no speech is heard")
    for run, faces in scenes(footage, spoken, load_networks(models)):
        assessment.add(faces, footage.sound(run), voiced[run])
    result = assessment.result(tolerance_ms)
    if result.offset_ms is not None and not result.correctable:
        # The offset changes, by drift or by editing. That is rare, so only now are cuts sought.
        result = assessment.result(tolerance_ms, shot_changes(opened))
    return replace(result, applied_ms=float(exact(record.audio_offset) * 1000))


def scenes(
    footage: Footage, runs: Sequence[FrameRun], finder: FaceFinder
) -> Iterator[tuple[FrameRun, list[FaceWindow]]]:
    """Yield the faces of each shot in each of `runs`."""
    tracker = Tracker(finder)
    for run, frames in footage.frames(runs):
        for faces in tracker.shots(frames):
            if faces:
                yield run, faces
