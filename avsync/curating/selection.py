"""Divide frames into stretches, each of which is kept or has a cause for being dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

import numpy as np

from avsync.content.bars import inside_bars
from avsync.content.lipsync.mouth import LONGEST_STEP
from avsync.curating.criteria import Criteria, DropCause
from avsync.curating.faces import Face, faces_in_shot, sides
from avsync.curating.pauses import ROUNDING, split_at_pauses
from avsync.curating.speakers import Turn, believable, find_turns
from avsync.curating.watching import Observations

T = TypeVar("T")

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
        face: The speaker, or the main face.
        turn: How well `face` matches the sound, and at which offset.
    """

    frames: range
    cause: DropCause | None
    shot: range
    faces: Sequence[Face] = ()
    face: Face | None = None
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
    if criteria.tracks_faces:
        stretches = [_with_faces(seen, shot) for shot in stretches]
    if criteria.keep == "faces":
        stretches = [piece for shot in stretches for piece in _main_faces(seen, shot)]
    if criteria.keep == "speaking":
        stretches = list(_speaking(seen, stretches, criteria))
    return [piece for stretch in stretches for piece in _within_limits(seen, stretch, criteria)]


def _shots(seen: Observations, frames: range) -> Iterator[Stretch]:
    """The shots, and the transitions and stalls between them."""
    steps = np.diff(seen.edges[frames.start : frames.stop + 1])
    stalled = np.flatnonzero(steps > max(_STALL_SECONDS, _STALL_FRAMES * float(np.median(steps))))
    breaks = [(change.first, change.stop, DropCause.TRANSITION) for change in seen.transitions]
    breaks += [(frames[n], frames[n] + 1, DropCause.STALL) for n in stalled]
    reached = frames.start
    for first, stop, cause in [*sorted(breaks), (frames.stop, frames.stop, DropCause.TRANSITION)]:
        first, stop = np.clip([first, stop], reached, frames.stop).tolist()
        if shot := range(reached, first):
            lines = [sample.lines for sample in seen.samples_in(shot)]
            yield Stretch(shot, DropCause.BLACK if lines and not inside_bars(lines) else None, shot)
        if between := range(first, stop):
            yield Stretch(between, cause, between)
        reached = stop


def _with_faces(seen: Observations, shot: Stretch) -> Stretch:
    if shot.cause:
        return shot
    return replace(shot, faces=faces_in_shot(seen.sightings, *seen.span(shot.frames)))


def _main_faces(seen: Observations, shot: Stretch) -> Iterator[Stretch]:
    """Divide a shot into the stretches that show its main face, and those without a face.

    The main face is the one that is largest for longest. A face that is never seen beside it may
    be the same person, found again in another place, and is kept too.
    """
    if shot.cause:
        yield shot
        return
    times = seen.times(shot.frames)
    owners = np.full(len(times), None, object)
    taken = np.zeros(len(times), bool)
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
    for frames, face in _runs(shot.frames, owners.tolist()):
        yield replace(shot, frames=frames, face=face, cause=None if face else DropCause.NO_FACE)


def _runs(frames: range, labels: Sequence[T]) -> Iterator[tuple[range, T]]:
    """Yield each run of consecutive `frames` that have the same label."""
    first = frames.start
    for label, group in groupby(labels):
        yield range(first, first := first + len(list(group))), label


def _speaking(seen: Observations, shots: list[Stretch], criteria: Criteria) -> Iterator[Stretch]:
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
    labels = np.full(len(times), DropCause.NO_FACE, object)
    for face in shot.faces:
        labels[face.in_view_at(times)] = DropCause.NOT_SPEAKING
    start, end = seen.span(shot.frames)
    ends, indices = np.append(times[1:], end), np.array(shot.frames)
    for turn in turns:
        lag = correction(turn)
        own = (indices >= turn.frames.start) & (indices < turn.frames.stop)
        own &= turn.face.in_view_at(times)
        # An editor cuts both at once, so sound beyond the shot may be another speaker's.
        has_sound = (times + lag >= start - ROUNDING) & (ends + lag <= end + ROUNDING)
        has_sound &= speech.present[speech.steps(times + lag)]
        labels[own & has_sound], labels[own & ~has_sound] = turn, DropCause.NO_SOUND
    labels[speech.silent[speech.steps(times)]] = DropCause.NO_SPEECH
    labels[~speech.present[speech.steps(times)]] = DropCause.NO_SOUND

    for frames, label in _runs(shot.frames, labels.tolist()):
        if isinstance(label, Turn):
            yield replace(shot, frames=frames, face=label.face, turn=label)
        else:
            yield replace(shot, frames=frames, cause=DropCause(label))


def face_size(seen: Observations, stretch: Stretch) -> float:
    """The longer side of the speaker's box, in the source's pixels."""
    assert stretch.face is not None
    return float(np.median(sides(stretch.face.boxes_at(seen.times(stretch.frames)))))


def _within_limits(seen: Observations, stretch: Stretch, criteria: Criteria) -> Iterator[Stretch]:
    if stretch.cause:
        yield stretch
        return
    shortest = max(criteria.min_length, criteria.max_length / 3)
    for frames in split_at_pauses(seen, stretch.frames, shortest, criteria.max_length, stretch.lag):
        piece, (start, end) = replace(stretch, frames=frames), seen.span(frames)
        if piece.face and face_size(seen, piece) < criteria.min_face_size:
            yield replace(piece, cause=DropCause.SMALL_FACE)
        elif end - start < criteria.min_length - ROUNDING:
            yield replace(piece, cause=DropCause.TOO_SHORT)
        else:
            yield piece
