"""From a record to its lip sync."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from avsync.content.lipsync.assessment import LEAST_VOICED_SECONDS, Assessment
from avsync.content.lipsync.correlation import CorrelationScorer
from avsync.content.lipsync.faces import FaceFinder, load_networks
from avsync.content.lipsync.footage import Footage, Window
from avsync.content.lipsync.result import DEFAULT_TOLERANCE_MS, LipSync
from avsync.content.lipsync.scorer import FaceWindow, LipSyncScorer
from avsync.content.lipsync.tracking import Tracker
from avsync.content.lipsync.voice import voiced_seconds
from avsync.errors import SpecError
from avsync.media.files import Files
from avsync.record import Record
from avsync.timeline.exact import exact


def measure_lipsync(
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
    assessment = Assessment(CorrelationScorer.default() if scorer is None else scorer)
    with Footage(files, record) as footage:
        # Sound is cheap, so it decides which pictures are worth decoding.
        voiced = {window: voiced_seconds(footage.sound(window)) for window in footage.windows}
        spoken = [window for window in voiced if voiced[window] >= LEAST_VOICED_SECONDS]
        if not spoken:
            return LipSync.undetermined("no speech is heard")
        for window, faces in scenes(footage, spoken, load_networks(models)):
            assessment.add(faces, footage.sound(window), voiced[window])
    applied_ms = float(exact(record.audio_offset) * 1000)
    return replace(assessment.result(tolerance_ms), applied_ms=applied_ms)


def scenes(
    footage: Footage, windows: Sequence[Window], finder: FaceFinder
) -> Iterator[tuple[Window, list[FaceWindow]]]:
    """The faces of each shot in each of `windows`."""
    tracker = Tracker(finder)
    for window, frames in footage.frames(windows):
        for faces in tracker.shots(frames):
            if faces:
                yield window, faces
