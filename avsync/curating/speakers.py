"""Say which face of a shot speaks when, and how late its sound is.

A shot's speech is divided into passages, and every face is scored against each at every lag.
Scores are z-scores: unrelated sound gives 0, with a deviation of 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from avsync.arrays import Flags, Floats, Ints
from avsync.content.lipsync import CorrelationScorer
from avsync.content.lipsync.footage import SOUND_MARGIN
from avsync.content.lipsync.lag_curve import LAGS_MS, LagCurve, combined, peak_of
from avsync.content.lipsync.mouth import STILL_LIPS, lip_speed, mouth_motion
from avsync.content.signals import RATE, TINY, Features
from avsync.content.voice.speech import Speech
from avsync.curating.faces import Face
from avsync.curating.pauses import split_at_pauses
from avsync.curating.watching import Observations
from avsync.timeline.exact import runs_of

_PASSAGE_SECONDS = 1.2, 4.0  # the least and the most
_LEAST_FACE_SECONDS = 0.6
_LEAST_VOICED_SECONDS = 0.2

_SPEAKER_SCORE = 1.6  # what a speaker is expected to reach in one second; it grows with the root
# Costs are log-likelihood ratios.
_OFFSET_CHANGE_COST = 8.0
_UNUSUAL_OFFSET_COST = 2.0
_OWN_OFFSET_COST = 2.5  # for one face to have another offset than the shot
_TURN_COST = 1.0  # for a face to start or to stop speaking

# Scores at the shot's own offset, where chance has one try and not one for each lag.
_CONFIRMED = 2.0  # chance reaches it once in 44
_STILL_TALKING = 1.0  # enough to believe that a confirmed face goes on while another speaks

# Most chance matches are brief, or have an unusual offset, or lips that do not look as if they
# speak. Such a turn needs up to this many times the least confidence.
_SURE = 1.4
# The seconds of speech that are no longer brief. A record with a sure match is known not to be
# dubbed, so fewer are enough there.
_SUSTAINED_SECONDS, _SUSTAINED_IF_NOT_DUBBED = 3.5, 2.0
_USUAL_OFFSET_MS = 200  # from zero, or from the record's typical offset
_LIVELY_LIPS = 0.045  # their median speed in face widths a second; a smile is slower


@dataclass(frozen=True, eq=False)
class Turn:
    """Frames in which `face` seems to speak, with its sound `offset_ms` late.

    Attributes:
        offset_ms, confidence, seconds: From all that the face says in the shot at this offset.
        looks_spoken: The lips are lively, and most of their lively time in the shot matches the
            sound. That is false of a listener, and of a dubbed face.
        rival: Another face that speaks at the same time.
        scores: Those of `face` and of any `rival`, in these frames alone.
    """

    face: Face
    frames: range
    offset_ms: float
    confidence: float
    seconds: float
    looks_spoken: bool
    rival: Face | None
    scores: tuple[float, ...]


def find_turns(
    seen: Observations, shot: range, faces: Sequence[Face], scorer: CorrelationScorer
) -> list[Turn]:
    """Return every candidate, however weak. `needed_confidences` says which to believe."""
    speech, faces = seen.speech, [face for face in faces if len(face.times) > 1]
    if speech is None or not faces or not (passages := _passages(seen, speech, shot)):
        return []
    spans = list(map(seen.span, passages))
    voice = speech.features(spans[0][0] - SOUND_MARGIN, spans[-1][1] + SOUND_MARGIN)
    curves = [_lag_curves(face, spans, speech, voice, scorer) for face in faces]
    at_every_lag = np.array([[curve.scores for curve in own] for own in curves])
    seconds = np.array([[curve.seconds for curve in own] for own in curves])
    lags = _lag_of_each_passage(at_every_lag, seconds)
    evidence = _Evidence(_at_own_lags(at_every_lag, seconds, lags), seconds)
    lively = seconds * [[_is_lively(face, span, speech) for span in spans] for face in faces]
    spoken_shares = np.array([speech.spoken[speech.between(*span)].mean() for span in spans])

    turns = []
    for numbers, speakers in evidence.turns(lags):
        speaker, rival = speakers[0], faces[speakers[1]] if speakers[1:] else None
        said = evidence.speaks[speaker] & (lags == lags[numbers[0]])
        peak = peak_of(combined([curves[speaker][n] for n in np.flatnonzero(said)]))
        in_step = lively[speaker] @ evidence.speaks[speaker] >= lively[speaker].sum() / 2
        looks_spoken = bool(in_step and lively[speaker, numbers].any())
        frames = range(passages[numbers[0]].start, passages[numbers[-1]].stop)
        scores = tuple(evidence.score(one, numbers) for one in speakers[:2])
        match = peak.lag_ms, peak.confidence, float((seconds[speaker] * spoken_shares) @ said)
        turns.append(Turn(faces[speaker], frames, *match, looks_spoken, rival, scores))
    return turns


def needed_confidences(turns: Sequence[Turn], least: float) -> dict[Turn, float]:
    """Return the confidence at which each of a record's turns is unlikely to be a chance match."""
    sure = [turn.offset_ms for turn in turns if turn.confidence >= _SURE * least]
    typical = float(np.median(sure)) if sure else math.inf
    sustained = _SUSTAINED_IF_NOT_DUBBED if sure else _SUSTAINED_SECONDS

    def needed(turn: Turn) -> float:
        from_typical = abs(turn.offset_ms - typical)
        if not turn.looks_spoken or min(abs(turn.offset_ms), from_typical) > _USUAL_OFFSET_MS:
            return _SURE * least
        return least * float(np.clip(math.sqrt(sustained / (turn.seconds + TINY)), 1, _SURE))

    return {turn: needed(turn) for turn in turns}


class _Evidence:
    """Each face's score in each passage of a shot, at the right lag.

    Attributes:
        speaks: [faces, passages]. Each face is judged alone, so two may speak at once.
    """

    def __init__(self, scores: Floats, seconds: Floats) -> None:
        self._scores, self._seconds = scores, seconds
        odds = np.where(seconds > 0, _log_odds(scores, seconds), -np.inf)
        self.speaks: Flags = np.array(
            [_best_path(np.column_stack([np.zeros(len(own)), own]), _TURN_COST) for own in odds],
            bool,
        )

    def score(self, face: int, passages: Sequence[int] | Flags) -> float:
        """Return the score of some passages together."""
        seconds = self._seconds[face, passages]
        return float(np.sqrt(seconds / (seconds.sum() + TINY)) @ self._scores[face, passages])

    def turns(self, lags: Ints) -> Iterator[tuple[list[int], list[int]]]:
        """Yield each run of passages with the same speakers, and those speakers, the best first."""
        labels = []
        for (_, lag), group in groupby(range(len(lags)), lambda n: (self._who(n), lags[n])):
            numbers = list(group)
            labels += [(self._speakers(numbers), lag)] * len(numbers)
        for (speakers, _), group in groupby(range(len(lags)), labels.__getitem__):
            numbers = list(group)
            ranked = sorted(speakers, key=lambda face: -self.score(face, numbers))
            if ranked[1:] or (ranked and self._is_supported(ranked[0], numbers)):
                yield numbers, ranked

    def _who(self, passage: int) -> list[int]:
        return np.flatnonzero(self.speaks[:, passage]).tolist()

    def _speakers(self, passages: list[int]) -> set[int]:
        """Return the confirmed ones of the faces that match these passages, or else the best."""
        scores = {face: self.score(face, passages) for face in self._who(passages[0])}
        confirmed = {
            face
            for face, score in scores.items()
            if score >= _STILL_TALKING and self.score(face, self.speaks[face]) >= _CONFIRMED
        }
        return confirmed or set(sorted(scores, key=scores.__getitem__)[-1:])

    def _is_supported(self, face: int, passages: list[int]) -> bool:
        """Return whether a turn may share the confidence of the face's other turns."""
        return self.speaks[face].sum() == len(passages) or self.score(face, passages) >= _CONFIRMED


def _passages(seen: Observations, speech: Speech, shot: range) -> list[range]:
    """Return the shot's speech divided at pauses, since that is where speakers take turns."""
    heard = (speech.present & ~speech.silent)[speech.steps(seen.times(shot))]
    spoken = (shot[first:stop] for first, stop in runs_of(heard))
    return [
        piece for frames in spoken for piece in split_at_pauses(seen, frames, *_PASSAGE_SECONDS)
    ]


def _lag_curves(
    face: Face,
    spans: Sequence[tuple[float, float]],
    speech: Speech,
    voice: Features,
    scorer: CorrelationScorer,
) -> list[LagCurve]:
    """Return a curve for each span. With nothing to score, it is flat and lasts no time."""
    motion = mouth_motion(face.times, face.mouth)

    def curve(start: float, end: float) -> LagCurve:
        openings = face.mouth[slice(*face.times.searchsorted([start, end])), 0]
        voiced = speech.voiced[speech.between(start, end)].sum() / RATE
        if len(openings) > 1 and openings.std() > STILL_LIPS and voiced >= _LEAST_VOICED_SECONDS:
            first, stop = (round((time - motion.start) * RATE) for time in (start, end))
            mouth = motion.excerpt(first, stop - first)
            if (seconds := int(mouth.valid.sum()) / RATE) >= _LEAST_FACE_SECONDS:
                return LagCurve(start, end, seconds, scorer.correlate(mouth, voice, LAGS_MS / 1000))
        return LagCurve(start, end, 0.0, np.zeros_like(LAGS_MS))

    return [curve(*span) for span in spans]


def _is_lively(face: Face, span: tuple[float, float], speech: Speech) -> bool:
    frames = slice(*face.times.searchsorted(span))
    times = face.times[frames]
    speeds = lip_speed(times, face.mouth[frames])[speech.spoken[speech.steps(times[1:])]]
    return bool(len(speeds) and np.median(speeds) >= _LIVELY_LIPS)


def _log_odds(scores: Floats, seconds: Floats) -> Floats:
    """Return how much likelier these scores are for a speaker than for an unrelated face."""
    expected = _SPEAKER_SCORE * np.sqrt(seconds)
    return np.asarray(expected * scores - expected**2 / 2)


def _lag_of_each_passage(scores: Floats, seconds: Floats) -> Ints:
    """Return indices into `LAGS_MS`, from scores [faces, passages, lags] and their seconds.

    The faces of a shot share one offset, which seldom changes. Any of them may speak a passage.
    """
    likelihoods = np.logaddexp(0, _log_odds(scores, seconds[..., None])).sum(0)
    likelihoods[0] -= _UNUSUAL_OFFSET_COST * (np.abs(LAGS_MS) > _USUAL_OFFSET_MS)
    return _best_path(likelihoods, _OFFSET_CHANGE_COST)


def _at_own_lags(scores: Floats, seconds: Floats, lags: Ints) -> Floats:
    """Return [faces, passages] of the scores at the shot's `lags`, or near them.

    Speakers differ, and so do the feeds of a split screen. So a face gets an offset of its own
    where it matches far better there.
    """
    reach = int((np.abs(LAGS_MS) <= _USUAL_OFFSET_MS).sum()) // 2 if len(scores) > 1 else 0
    shifts = np.arange(-reach, reach + 1)
    tried = np.clip(lags[:, None] + shifts, 0, len(LAGS_MS) - 1)
    near = scores[:, np.arange(len(lags))[:, None], tried]
    gains = np.maximum(_log_odds(near, seconds[..., None]) - 2 * _TURN_COST, 0).sum(1)
    best = (gains - _OWN_OFFSET_COST * (shifts != 0)).argmax(1)
    return np.asarray(near[np.arange(len(scores)), :, best])


def _best_path(likelihoods: Floats, change_cost: float) -> Ints:
    """Return the likeliest state at each step, from log-likelihoods [steps, states] (Viterbi)."""
    total, origins = np.zeros(likelihoods.shape[1]), []
    for likelihood in likelihoods:
        changed = total.max() - change_cost
        origins.append(np.where(total >= changed, np.arange(len(total)), total.argmax()))
        total = np.maximum(total, changed) + likelihood
    states = [total.argmax()]
    for origin in origins[:0:-1]:
        states.append(origin[states[-1]])
    return np.array(states[::-1])
