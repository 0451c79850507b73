"""Divide frames into stretches, each of which is kept or has a cause for being dropped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

import numpy as np

from avsync.content.bars import inside_bars
from avsync.content.lipsync import CorrelationScorer
from avsync.content.lipsync.pose import LONGEST_STEP
from avsync.content.lipsync.verdict import late_or_early
from avsync.curating.criteria import Criteria, DropCause
from avsync.curating.faces import Face, faces_in_shot, sides
from avsync.curating.pauses import ROUNDING, split_at_pauses
from avsync.curating.speakers import Turn, find_turns, needed_confidences
from avsync.curating.watching import Observations

T = TypeVar("T")

_STALL_SECONDS = 0.5
_STALL_FRAMES = 3  # so that a time-lapse does not count as stalled throughout
_SMALLEST_CORRECTION_MS = 40  # a smaller offset is within the error of its measurement
_TRANSITIONS = {"cut": "stray frames at a cut", "dissolve": "a dissolve", "fade": "a fade"}


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive frames that are kept or dropped together.

    Attributes:
        shot: The frames of its shot.
        cause: Why it is dropped; None if it is kept.
        reason: The measurement that dropped it, in words, unless its length says it all.
        faces: All that are in its shot.
        face: The speaker, or the main face.
        turn: How well `face` matches the sound, and at which offset.
    """

    frames: range
    shot: range
    cause: DropCause | None = None
    reason: str | None = None
    faces: Sequence[Face] = ()
    face: Face | None = None
    turn: Turn | None = None

    @property
    def lag(self) -> float:
        """The seconds by which its sound is moved earlier."""
        return _correction(self.turn) if self.turn else 0.0


def _correction(turn: Turn) -> float:
    return round(turn.offset_ms / 1000, 3) * (abs(turn.offset_ms) > _SMALLEST_CORRECTION_MS)


def select(
    seen: Observations, frames: range, criteria: Criteria, scorer: CorrelationScorer | None = None
) -> list[Stretch]:
    """Return stretches that cover `frames`, in order."""
    stretches = list(_shots(seen, frames))
    if criteria.tracks_faces:
        stretches = [_with_faces(seen, shot) for shot in stretches]
    if criteria.keep == "faces":
        stretches = [piece for shot in stretches for piece in _main_faces(seen, shot)]
    if criteria.keep == "speaking":
        scorer = scorer or CorrelationScorer.default()
        turns = [find_turns(seen, shot.frames, shot.faces, scorer) for shot in stretches]
        needed = needed_confidences([one for own in turns for one in own], criteria.min_confidence)
        shots = zip(stretches, turns, strict=True)
        stretches = [piece for shot, own in shots for piece in _speakers(seen, shot, own, needed)]
    return [piece for stretch in stretches for piece in _within_limits(seen, stretch, criteria)]


def _shots(seen: Observations, frames: range) -> Iterator[Stretch]:
    """Yield the shots, and the transitions and stalls between them."""
    steps = np.diff(seen.edges[frames.start : frames.stop + 1])
    stalled = np.flatnonzero(steps > max(_STALL_SECONDS, _STALL_FRAMES * float(np.median(steps))))
    breaks = [
        (change.first, change.stop, DropCause.TRANSITION, _TRANSITIONS[change.kind])
        for change in seen.transitions
    ]
    breaks += [(frames[n], frames[n] + 1, DropCause.STALL, "") for n in stalled]
    breaks = [*sorted(breaks), (frames.stop, frames.stop, DropCause.TRANSITION, "")]
    reached = frames.start
    for first, stop, cause, reason in breaks:
        first, stop = np.clip([first, stop], reached, frames.stop).tolist()
        if shot := range(reached, first):
            lines = [sample.lines for sample in seen.samples_in(shot)]
            is_black = lines and not inside_bars(lines)
            yield Stretch(shot, shot, DropCause.BLACK if is_black else None)
        if between := range(first, stop):
            yield Stretch(between, between, cause, reason or None)
        reached = stop


def _with_faces(seen: Observations, shot: Stretch) -> Stretch:
    if shot.cause:
        return shot
    return replace(shot, faces=faces_in_shot(seen.sightings, *seen.span(shot.frames)))


def _main_faces(seen: Observations, shot: Stretch) -> Iterator[Stretch]:
    """Divide a shot into the stretches that show its main face, and those without it.

    The main face is the one that is largest for longest. A face that is never seen beside it may
    be the same person, found again in another place, and is kept too.
    """
    if shot.cause:
        yield shot
        return
    times = seen.times(shot.frames)
    owners, taken = np.full(len(times), None, object), np.zeros(len(times), bool)
    for face in sorted(shot.faces, key=lambda face: -len(face.times) * sides(face.boxes).mean()):
        if not (taken & (shown := face.in_view_at(times))).any():
            owners[shown], taken = face, taken | shown
    # At a cut, the tracker takes a few frames to find a face and to confirm the last of it.
    if len(found := np.flatnonzero(taken)):
        first, last = found[[0, -1]]
        if times[first] - times[0] <= LONGEST_STEP:
            owners[:first] = owners[first]
        if times[-1] - times[last] <= LONGEST_STEP:
            owners[last:] = owners[last]
    for frames, owner in _runs(shot.frames, owners.tolist()):
        yield replace(shot, frames=frames, face=owner, cause=None if owner else DropCause.NO_FACE)


def _speakers(
    seen: Observations, shot: Stretch, turns: Sequence[Turn], needed: Mapping[Turn, float]
) -> Iterator[Stretch]:
    """Divide a shot into the stretches that one face speaks, and the others by their causes."""
    if shot.cause:
        yield shot
        return
    speech, times, (start, end) = seen.speech, seen.times(shot.frames), seen.span(shot.frames)
    assert speech is not None
    ends, indices = np.append(times[1:], end), np.array(shot.frames)
    causes, owners = np.full(len(times), DropCause.NO_FACE, object), np.full(len(times), None)
    for face in shot.faces:
        causes[face.in_view_at(times)] = DropCause.NOT_SPEAKING
    for turn in turns:
        own = (indices >= turn.frames.start) & (indices < turn.frames.stop)
        own &= turn.face.in_view_at(times)
        owners[own], lag = turn, _correction(turn)
        if turn.confidence < needed[turn]:
            continue
        if turn.rival:
            causes[own] = DropCause.OVERLAPPING_SPEECH
            continue
        causes[own] = None
        causes[own & ~speech.present[speech.steps(times + lag)]] = DropCause.SOUND_GAP
        # An editor cuts both at once, so sound beyond the shot may be another speaker's.
        outside = (times + lag < start - ROUNDING) | (ends + lag > end + ROUNDING)
        causes[own & outside] = DropCause.SOUND_OUTSIDE_SHOT
    silent, missing = speech.silent[speech.steps(times)], ~speech.present[speech.steps(times)]
    causes[silent], causes[missing] = DropCause.NO_SPEECH, DropCause.SOUND_GAP
    owners[silent | missing] = None

    for frames, (cause, turn) in _runs(shot.frames, list(zip(causes, owners, strict=True))):
        reason = _reason(cause, turn, needed)
        yield Stretch(frames, shot.frames, cause, reason, shot.faces, turn and turn.face, turn)


def _reason(cause: DropCause | None, turn: Turn | None, needed: Mapping[Turn, float]) -> str | None:
    if turn is None:
        return "no moving lips match the sound" if cause == DropCause.NOT_SPEAKING else None
    if cause == DropCause.NOT_SPEAKING:
        return f"confidence {turn.confidence:.1f}, and {needed[turn]:.1f} is needed"
    if cause == DropCause.OVERLAPPING_SPEECH:
        return "two faces match the sound, with scores of {:.1f} and {:.1f}".format(*turn.scores)
    if cause == DropCause.SOUND_OUTSIDE_SHOT:
        return f"the sound is {late_or_early(turn.offset_ms)}"
    return None


def _runs(frames: range, labels: Sequence[T]) -> Iterator[tuple[range, T]]:
    """Yield each run of consecutive `frames` that have the same label."""
    first = frames.start
    for label, group in groupby(labels):
        yield range(first, first := first + len(list(group))), label


def face_size(seen: Observations, face: Face, frames: range) -> float:
    """Return the median of the longer side of the face's box, in the source's pixels."""
    return float(np.median(sides(face.boxes_at(seen.times(frames)))))


def _within_limits(seen: Observations, stretch: Stretch, criteria: Criteria) -> Iterator[Stretch]:
    if stretch.cause:
        yield stretch
        return
    shortest = max(criteria.min_length, criteria.max_length / 3)
    for frames in split_at_pauses(seen, stretch.frames, shortest, criteria.max_length, stretch.lag):
        piece, (start, end) = replace(stretch, frames=frames), seen.span(frames)
        size = face_size(seen, piece.face, frames) if piece.face else np.inf
        if size < criteria.min_face_size:
            reason = f"a face of {int(size)} pixels, and {criteria.min_face_size:g} are needed"
            yield replace(piece, cause=DropCause.SMALL_FACE, reason=reason)
        elif end - start < criteria.min_length - ROUNDING and not seen.is_still:
            reason = f"{end - start:.2f} s long, and {criteria.min_length:g} s is needed"
            yield replace(piece, cause=DropCause.TOO_SHORT, reason=reason)
        else:
            yield piece
