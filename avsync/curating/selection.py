"""Divide frames into stretches, each of which is kept or has a cause for being dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from avsync.content.bars import inside_bars
from avsync.curating.criteria import Cause, Criteria
from avsync.curating.faces import Face, faces_in_shot, sides
from avsync.curating.pauses import ROUNDING, split_at_pauses
from avsync.curating.speakers import Turn, believable, find_turns
from avsync.curating.watching import Observations

_STALL_SECONDS = 0.5
_STALL_FRAMES = 3  # so that a time-lapse does not count as stalled throughout
_SMALLEST_CORRECTION_MS = 40  # a smaller offset is within the error of its measurement


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive frames that are kept or dropped together.

    Attributes:
        cause: Why it is dropped; None if it is kept.
        shot: The frames of its shot.
        faces: All that are in its shot.
        turn: Who speaks in it.
    """

    frames: range
    cause: Cause | None
    shot: range
    faces: Sequence[Face] = ()
    turn: Turn | None = None

    @property
    def lag(self) -> float:
        return correction(self.turn) if self.turn else 0.0


def correction(turn: Turn) -> float:
    """The seconds by which the sound of `turn` is to be moved earlier."""
    return round(turn.offset_ms / 1000, 3) * (abs(turn.offset_ms) > _SMALLEST_CORRECTION_MS)


def select(seen: Observations, frames: range, criteria: Criteria) -> list[Stretch]:
    """Stretches that cover `frames`, in order."""
    stretches = list(_shots(seen, frames))
    if criteria.keep == "speaking":
        stretches = list(_speaking(seen, stretches, criteria))
    return [piece for stretch in stretches for piece in _within_limits(seen, stretch, criteria)]


def _shots(seen: Observations, frames: range) -> Iterator[Stretch]:
    """The shots, and the transitions and stalls between them."""
    steps = np.diff(seen.edges[frames.start : frames.stop + 1])
    stalled = np.flatnonzero(steps > max(_STALL_SECONDS, _STALL_FRAMES * float(np.median(steps))))
    breaks = [(change.first, change.stop, Cause.TRANSITION) for change in seen.transitions]
    breaks += [(frames[n], frames[n] + 1, Cause.STALL) for n in stalled]
    reached = frames.start
    for first, stop, cause in [*sorted(breaks), (frames.stop, frames.stop, Cause.TRANSITION)]:
        first, stop = np.clip([first, stop], reached, frames.stop).tolist()
        if shot := range(reached, first):
            lines = [sample.lines for sample in seen.samples_in(shot)]
            yield Stretch(shot, Cause.BLACK if lines and not inside_bars(lines) else None, shot)
        if between := range(first, stop):
            yield Stretch(between, cause, between)
        reached = stop


def _speaking(seen: Observations, shots: list[Stretch], criteria: Criteria) -> Iterator[Stretch]:
    shots = [
        shot
        if shot.cause
        else replace(shot, faces=faces_in_shot(seen.sightings, *seen.span(shot.frames)))
        for shot in shots
    ]
    candidates = [find_turns(seen, shot.frames, shot.faces) for shot in shots]
    accepted = believable([turn for own in candidates for turn in own], criteria.min_confidence)
    for shot, turns in zip(shots, candidates, strict=True):
        if shot.cause:
            yield shot
        else:
            yield from _turns_of(seen, shot, [turn for turn in turns if turn in accepted])


def _turns_of(seen: Observations, shot: Stretch, turns: Sequence[Turn]) -> Iterator[Stretch]:
    """Give each frame of a shot its turn or a cause, and group the frames that agree."""
    speech, times = seen.speech, seen.times(shot.frames)
    assert speech is not None
    labels = np.full(len(times), Cause.NO_FACE, object)
    for face in shot.faces:
        labels[face.in_view_at(times)] = Cause.NOT_SPEAKING
    start, end = seen.span(shot.frames)
    ends, indices = np.append(times[1:], end), np.array(shot.frames)
    for turn in turns:
        lag = correction(turn)
        own = (indices >= turn.frames.start) & (indices < turn.frames.stop)
        own &= turn.face.in_view_at(times)
        # An editor cuts both at once, so sound beyond the shot may be another speaker's.
        has_sound = (times + lag >= start - ROUNDING) & (ends + lag <= end + ROUNDING)
        has_sound &= speech.present[speech.steps(times + lag)]
        labels[own & has_sound], labels[own & ~has_sound] = turn, Cause.NO_SOUND
    labels[speech.silent[speech.steps(times)]] = Cause.NO_SPEECH
    labels[~speech.present[speech.steps(times)]] = Cause.NO_SOUND

    first = shot.frames.start
    for label, group in groupby(labels.tolist()):
        frames = range(first, first + len(list(group)))
        if isinstance(label, Turn):
            yield replace(shot, frames=frames, turn=label)
        else:
            yield replace(shot, frames=frames, cause=Cause(label))
        first = frames.stop


def face_size(seen: Observations, stretch: Stretch) -> float:
    """The longer side of the speaker's box, in the source's pixels."""
    assert stretch.turn is not None
    return float(np.median(sides(stretch.turn.face.boxes_at(seen.times(stretch.frames)))))


def _within_limits(seen: Observations, stretch: Stretch, criteria: Criteria) -> Iterator[Stretch]:
    if stretch.cause:
        yield stretch
        return
    shortest = max(criteria.min_length, criteria.max_length / 3)
    for frames in split_at_pauses(seen, stretch.frames, shortest, criteria.max_length, stretch.lag):
        piece, (start, end) = replace(stretch, frames=frames), seen.span(frames)
        if piece.turn and face_size(seen, piece) < criteria.min_face_size:
            yield replace(piece, cause=Cause.SMALL_FACE)
        elif end - start < criteria.min_length - ROUNDING:
            yield replace(piece, cause=Cause.TOO_SHORT)
        else:
            yield piece
