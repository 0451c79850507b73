"""Score faces against sound scene by scene, and combine the scores into one result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from avsync.arrays import Floats
from avsync.content.faces.window import FaceWindow
from avsync.content.lipsync import mouth
from avsync.content.lipsync.lag_curve import LAGS_MS, LagCurve, combined, of_speaking_face
from avsync.content.lipsync.result import LipSync
from avsync.content.lipsync.scorer import LipSyncScorer
from avsync.content.lipsync.verdict import judge
from avsync.content.voice import spectrum
from avsync.content.voice.window import SoundWindow
from avsync.errors import SpecError

LEAST_VOICED_SECONDS = 0.3
_LEAST_FACE_SECONDS = 0.6
_STILL_LIPS = 0.003  # deviation of their opening in face widths; a photograph jitters by less
_SPEECH_PER_VOICED_SECOND = 2.5  # consonants and short pauses are evidence too
_TRACE_RATE = 50


class _Traces(NamedTuple):
    """Lip opening and loudness in the scene that matched best, for the report's plot."""

    height: float
    start: float
    mouth: tuple[float, ...]
    audio: tuple[float, ...]


class Assessment:
    """Keeps one lag curve for each scene, so its memory hardly grows with a file's length."""

    def __init__(self, scorer: LipSyncScorer) -> None:
        threshold = getattr(scorer, "threshold", None)
        if (
            not isinstance(scorer, LipSyncScorer)
            or threshold is None
            or not 0 < threshold < math.inf
        ):
            raise SpecError(
                f"{type(scorer).__name__} is not a lip-sync scorer. It needs a positive "
                "`threshold` and a method `score(face, sound, lags)`."
            )
        self._scorer, self._threshold = scorer, float(threshold)
        self.parts: list[LagCurve] = []
        self._traces = _Traces(-math.inf, 0.0, (), ())
        self._saw_face = False

    def add(self, faces: list[FaceWindow], sound: SoundWindow, voiced_seconds: float) -> None:
        """Score the `faces` of one scene, which is a few seconds of one shot."""
        faces = [face for face in faces if _visible_seconds(face) >= _LEAST_FACE_SECONDS]
        self._saw_face |= bool(faces)
        faces = [face for face in faces if mouth.opening(face).std() > _STILL_LIPS]
        if not faces:
            return
        curves = [self._score(face, sound) for face in faces]
        start = min(float(face.times[0]) for face in faces)
        end = max(float(face.times[-1]) for face in faces)
        seconds = min(max(map(_visible_seconds, faces)), _SPEECH_PER_VOICED_SECOND * voiced_seconds)
        self.parts.append(LagCurve(start, end, seconds, of_speaking_face(curves, self._threshold)))
        speaker = int(np.max(curves, axis=1).argmax())
        if (height := float(curves[speaker].max())) > self._traces.height:
            self._traces = _traces(height, faces[speaker], sound)

    def _score(self, face: FaceWindow, sound: SoundWindow) -> Floats:
        scores = np.asarray(self._scorer.score(face, sound, LAGS_MS / 1000), np.float64)
        if scores.shape != LAGS_MS.shape or not np.isfinite(scores).all():
            raise SpecError(
                f"{type(self._scorer).__name__}.score gave {np.isfinite(scores).sum()} finite "
                f"values in shape {scores.shape}. It has to give one for each of its "
                f"{len(LAGS_MS)} lags."
            )
        return scores

    def result(self, tolerance_ms: float, cuts: Sequence[float] = ()) -> LipSync:
        """`cuts` are the times, in order, at which a new shot begins."""
        if not self.parts:
            return LipSync.undetermined(
                "no visible lips move while there is speech"
                if self._saw_face
                else "no face is in view for long enough while there is speech"
            )
        whole = combined(self.parts)
        return replace(
            judge(self.parts, self._threshold, tolerance_ms, cuts),
            lags_ms=tuple(LAGS_MS.tolist()),
            lag_scores=tuple(float(f"{score:.3g}") for score in whole.scores),
            trace_start_s=round(self._traces.start, 3),
            trace_rate=float(_TRACE_RATE),
            mouth_trace=self._traces.mouth,
            audio_trace=self._traces.audio,
            evidence_s=round(whole.seconds, 2),
            span_s=(round(whole.start, 3), round(whole.end, 3)),
            threshold=self._threshold,
        )


def _visible_seconds(face: FaceWindow) -> float:
    steps = np.diff(face.times)
    return float(steps[steps <= mouth.LONGEST_STEP].sum())


def _traces(height: float, face: FaceWindow, sound: SoundWindow) -> _Traces:
    def unit(values: Floats) -> tuple[float, ...]:
        return tuple(np.round((values - values.min()) / (np.ptp(values) or 1), 2).tolist())

    times = np.arange(face.times[0], face.times[-1], 1 / _TRACE_RATE)
    lips = np.interp(times, face.times, mouth.opening(face))
    return _Traces(height, float(times[0]), unit(lips), unit(spectrum.loudness(sound, times)))
