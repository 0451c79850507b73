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
from avsync.content.lipsync.pose import LONGEST_STEP
from avsync.content.lipsync.result import LipSync
from avsync.content.lipsync.scorer import LipSyncScorer
from avsync.content.lipsync.verdict import judge, judge_widely
from avsync.content.signals import RATE
from avsync.content.voice import spectrum
from avsync.content.voice.window import SoundWindow
from avsync.errors import SpecError

LEAST_VOICED_SECONDS = 0.3
_LEAST_FACE_SECONDS = 0.6
_SPEECH_PER_VOICED_SECOND = 2.5  # consonants and short pauses are evidence too
_TRACE_RATE = 50


class _Traces(NamedTuple):
    """Lip opening and loudness in the scene that matched best, for the report's plot."""

    height: float
    start: float
    mouth: tuple[float, ...]
    audio: tuple[float, ...]


class Voiced(NamedTuple):
    """The seconds of pitched sound that lags within 1 s reach, and that any lag reaches."""

    at_near_lags: float
    at_any_lag: float


class Assessment:
    """Keeps one lag curve for each scene, so its memory hardly grows with a file's length."""

    def __init__(self, scorer: LipSyncScorer, lags_ms: Floats = LAGS_MS) -> None:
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
        # Lags are as far apart as the sound's steps, so one slice trims both to the near lags.
        beyond = (len(lags_ms) - len(LAGS_MS)) // 2
        self._lags_ms, self._near = lags_ms, slice(beyond, -beyond or None)
        self.parts: list[LagCurve] = []
        self._wide_parts: list[LagCurve] = []
        self._traces = _Traces(-math.inf, 0.0, (), ())
        self._saw_face = False

    def voiced(self, sound: SoundWindow) -> Voiced:
        steps = spectrum.voiced_steps(sound)
        return Voiced(int(steps[self._near].sum()) / RATE, int(steps.sum()) / RATE)

    def add(self, faces: list[FaceWindow], sound: SoundWindow, voiced: Voiced) -> None:
        """Score the `faces` of one scene, which is a few seconds of one shot."""
        faces = [face for face in faces if _visible_seconds(face) >= _LEAST_FACE_SECONDS]
        self._saw_face |= bool(faces)
        faces = [face for face in faces if mouth.opening(face).std() > mouth.STILL_LIPS]
        if not faces:
            return
        start = min(float(face.times[0]) for face in faces)
        end = max(float(face.times[-1]) for face in faces)

        def part(curves: Floats, voiced_seconds: float) -> LagCurve:
            spoken = _SPEECH_PER_VOICED_SECOND * voiced_seconds
            seconds = min(max(map(_visible_seconds, faces)), spoken)
            return LagCurve(start, end, seconds, of_speaking_face(list(curves), self._threshold))

        curves = np.array([self._score(face, sound) for face in faces])
        if len(self._lags_ms) > len(LAGS_MS):
            self._wide_parts.append(part(curves, voiced.at_any_lag))
        if voiced.at_near_lags >= LEAST_VOICED_SECONDS:
            self.parts.append(part(curves[:, self._near], voiced.at_near_lags))
        speaker = int(curves.max(1).argmax())
        if (height := float(curves[speaker].max())) > self._traces.height:
            self._traces = _traces(height, faces[speaker], sound)

    def _score(self, face: FaceWindow, sound: SoundWindow) -> Floats:
        scores = np.asarray(self._scorer.score(face, sound, self._lags_ms / 1000), np.float64)
        if scores.shape != self._lags_ms.shape or not np.isfinite(scores).all():
            raise SpecError(
                f"{type(self._scorer).__name__}.score gave {np.isfinite(scores).sum()} finite "
                f"values in shape {scores.shape}. It has to give one for each of its "
                f"{len(self._lags_ms)} lags."
            )
        return scores

    def result(self, tolerance_ms: float, cuts: Sequence[float] = ()) -> LipSync:
        """Return the verdict. `cuts` are the times, in order, at which a new shot begins."""
        parts, rules = self.parts, (self._threshold, tolerance_ms, cuts)
        verdict = judge(parts, *rules) if parts else None
        changes = verdict and verdict.offset_ms is not None and not verdict.correctable
        if self._wide_parts and not changes and (far := judge_widely(self._wide_parts, *rules)):
            parts, verdict = self._wide_parts, far
        if verdict is None:
            return LipSync.undetermined(
                "no visible lips move while there is speech"
                if self._saw_face
                else "no face is in view for long enough while there is speech"
            )
        whole = combined(parts)
        return replace(
            verdict,
            lags_ms=tuple(whole.lags_ms.tolist()),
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
    return float(steps[steps <= LONGEST_STEP].sum())


def _traces(height: float, face: FaceWindow, sound: SoundWindow) -> _Traces:
    def unit(values: Floats) -> tuple[float, ...]:
        return tuple(np.round((values - values.min()) / (np.ptp(values) or 1), 2).tolist())

    times = np.arange(face.times[0], face.times[-1], 1 / _TRACE_RATE)
    lips = np.interp(times, face.times, mouth.opening(face))
    return _Traces(height, float(times[0]), unit(lips), unit(spectrum.loudness(sound, times)))
