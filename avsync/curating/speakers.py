"""Say which face of a shot speaks when, and how late its sound is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.content.lipsync import CorrelationScorer
from avsync.content.lipsync.footage import SOUND_MARGIN
from avsync.content.lipsync.lag_curve import LAGS_MS, LagCurve, combined, peak_of
from avsync.content.lipsync.mouth import lip_speed, mouth_motion
from avsync.content.signals import RATE, Features
from avsync.content.voice.speech import Speech
from avsync.curating.faces import Face
from avsync.curating.pauses import split_at_pauses
from avsync.curating.watching import Observations
from avsync.timeline.exact import runs_of

_PASSAGE_SECONDS = 1.2, 4.0  # the least and most; a speaker is chosen for each passage
_LEAST_FACE_SECONDS = 0.6
_LEAST_VOICED_SECONDS = 0.2
_STILL_LIPS = 0.003  # deviation of their opening in face widths; a photograph jitters by less

# Scores are z-scores: unrelated sound gives 0, with a deviation of 1.
_SPEAKER_SCORE = 1.8  # what a speaker is expected to reach in one second; it grows with the root
_WEAK_SUPPORT = 1.0  # a score that is enough between two passages of the same speaker
_OFFSET_CHANGE_COST = 8.0  # as a log-likelihood ratio

# Most chance matches have an unusual offset, or lips that do not look as if they speak. Such a
# turn needs this many times the least confidence.
_SURE = 1.4
_USUAL_OFFSET_MS = 200  # from zero, or from the record's typical offset
_LIVELY_LIPS = 0.085  # their median speed in face widths a second; a smile is slower
_NOBODY = -1


@dataclass(frozen=True, eq=False)
class Turn:
    """Frames in which `face` seems to speak, with its sound `offset_ms` late.

    Attributes:
        looks_spoken: The lips are lively, and most of their lively time in the shot matches the
            sound. That is false of a listener, and of a dubbed face.
    """

    face: Face
    frames: range
    offset_ms: float
    confidence: float
    looks_spoken: bool


def find_turns(seen: Observations, shot: range, faces: Sequence[Face]) -> list[Turn]:
    """Every candidate, however weak. `believable` sifts them."""
    speech = seen.speech
    if speech is None or not faces or not (passages := _passages(seen, speech, shot)):
        return []
    spans = list(map(seen.span, passages))
    voice = speech.features(spans[0][0] - SOUND_MARGIN, spans[-1][1] + SOUND_MARGIN)
    curves = [_lag_curves(face, spans, speech, voice) for face in faces]
    scores = np.array([[curve.scores for curve in own] for own in curves])
    seconds = np.array([[curve.seconds for curve in own] for own in curves])
    lags = _lag_of_each_passage(scores, seconds)
    speakers = _speaker_of_each_passage(scores[:, np.arange(len(lags)), lags], seconds)

    lively = seconds * [[_is_lively(face, span, speech) for span in spans] for face in faces]
    matched = lively * (np.array(speakers) == np.arange(len(faces))[:, None])
    in_step = matched.sum(1) >= lively.sum(1) / 2

    turns = []
    for (speaker, _), group in groupby(range(len(lags)), lambda n: (speakers[n], lags[n])):
        numbers = list(group)
        if speaker != _NOBODY:
            peak = peak_of(combined([curves[speaker][n] for n in numbers]))
            frames = range(passages[numbers[0]].start, passages[numbers[-1]].stop)
            looks_spoken = bool(in_step[speaker] and lively[speaker, numbers].any())
            turns.append(Turn(faces[speaker], frames, peak.lag_ms, peak.confidence, looks_spoken))
    return turns


def believable(turns: Sequence[Turn], min_confidence: float) -> set[Turn]:
    """Those of a record's turns that are unlikely to be chance matches."""
    sure = [turn for turn in turns if turn.confidence >= _SURE * min_confidence]
    usual = [0.0, *([float(np.median([turn.offset_ms for turn in sure]))] if sure else [])]
    return set(sure) | {
        turn
        for turn in turns
        if turn.confidence >= min_confidence
        and turn.looks_spoken
        and any(abs(turn.offset_ms - offset) <= _USUAL_OFFSET_MS for offset in usual)
    }


def _passages(seen: Observations, speech: Speech, shot: range) -> list[range]:
    """The shot's speech, divided at pauses, since that is where speakers take turns."""
    heard = (speech.present & ~speech.silent)[speech.steps(seen.times(shot))]
    spoken = (shot[first:stop] for first, stop in runs_of(heard))
    return [
        piece for frames in spoken for piece in split_at_pauses(seen, frames, *_PASSAGE_SECONDS)
    ]


def _lag_curves(
    face: Face, spans: Sequence[tuple[float, float]], speech: Speech, voice: Features
) -> list[LagCurve]:
    """One for each span. Where there is nothing to score, it is flat and counts for no time."""
    if len(face.times) < 2:
        return [LagCurve(*span, 0.0, np.zeros_like(LAGS_MS)) for span in spans]
    motion = mouth_motion(face.times, face.mouth)

    def curve(start: float, end: float) -> LagCurve:
        openings = face.mouth[slice(*face.times.searchsorted([start, end])), 0]
        voiced = speech.voiced[speech.between(start, end)].sum() / RATE
        if len(openings) > 1 and openings.std() > _STILL_LIPS and voiced >= _LEAST_VOICED_SECONDS:
            first, stop = (round((time - motion.start) * RATE) for time in (start, end))
            mouth = motion.excerpt(first, stop - first)
            if (seconds := int(mouth.valid.sum()) / RATE) >= _LEAST_FACE_SECONDS:
                scores = CorrelationScorer.default().correlate(mouth, voice, LAGS_MS / 1000)
                return LagCurve(start, end, seconds, scores)
        return LagCurve(start, end, 0.0, np.zeros_like(LAGS_MS))

    return [curve(*span) for span in spans]


def _is_lively(face: Face, span: tuple[float, float], speech: Speech) -> bool:
    frames = slice(*face.times.searchsorted(span))
    times = face.times[frames]
    speeds = lip_speed(times, face.mouth[frames])[speech.spoken[speech.steps(times[1:])]]
    return bool(len(speeds) and np.median(speeds) >= _LIVELY_LIPS)


def _log_odds(scores: Floats, seconds: Floats) -> Floats:
    """How much likelier these scores are for a speaker than for an unrelated face."""
    expected = _SPEAKER_SCORE * np.sqrt(seconds)
    return np.asarray(expected * scores - expected**2 / 2)


def _lag_of_each_passage(scores: Floats, seconds: Floats) -> Ints:
    """Indices into `LAGS_MS`, from scores [faces, passages, lags] and seconds [faces, passages].

    All faces of a shot share one offset, which seldom changes. This is the likeliest sequence of
    offsets (by the Viterbi algorithm) if any face, or none, may speak each passage.
    """
    likelihoods = np.logaddexp(0, _log_odds(scores, seconds[..., None]).max(0))
    total, origins = np.zeros(len(LAGS_MS)), []
    for likelihood in likelihoods:
        changed = total.max() - _OFFSET_CHANGE_COST
        origins.append(np.where(total >= changed, np.arange(len(total)), total.argmax()))
        total = np.maximum(total, changed) + likelihood
    lags = [total.argmax()]
    for origin in origins[:0:-1]:
        lags.append(origin[lags[-1]])
    return np.array(lags[::-1])


def _speaker_of_each_passage(scores: Floats, seconds: Floats) -> list[int]:
    """From scores [faces, passages] at the right lag."""
    odds = _log_odds(scores, seconds)
    speakers: list[int] = np.where(odds.max(0) > 0, odds.argmax(0), _NOBODY).tolist()
    for n in range(1, len(speakers) - 1):
        before, own, after = speakers[n - 1 : n + 2]
        if own == _NOBODY != before == after and scores[before, n] >= _WEAK_SUPPORT:
            speakers[n] = before
    return speakers
