"""`ShotDetector`: look for transitions in one block of frames after another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import numpy as np

from avsync.arrays import Pixels
from avsync.content.shots.cuts import find_cuts, find_flashes
from avsync.content.shots.dissolves import find_dissolves
from avsync.content.shots.fades import find_fades
from avsync.content.shots.thumbnails import Span, Thumbnails, halved

CONTEXT_SECONDS = 5  # what is found at a frame depends on this much video on either side
_BLOCK_SECONDS = 30
_SHORTEST_SHOT_SECONDS = 0.15  # fewer frames between two transitions are part of them
_HIGHEST_RATE = Fraction(120)  # faster video is judged as slow motion, which bounds the memory
_KINDS = ("cut", "dissolve", "fade")  # where two touch, the later kind names the whole


@dataclass(frozen=True)
class Transition:
    """Frames `first` to `stop - 1` belong to neither shot.

    A cut has none, unless a few stray frames lie at it: `first == stop`, which is the new shot's
    first frame. A fade includes its black or white frames, which are a fade even between two cuts.
    """

    first: int
    stop: int
    kind: Literal["cut", "dissolve", "fade"]


class ShotDetector:
    """Takes every frame of a video in order, and holds under a minute of them."""

    def __init__(self, rate: Fraction) -> None:
        self._rate = min(rate, _HIGHEST_RATE)
        self._context = math.ceil(CONTEXT_SECONDS * self._rate)
        self._capacity = math.ceil(_BLOCK_SECONDS * self._rate) + 2 * self._context
        self._pictures: list[Pixels] = []
        self._first_held = 0  # the index of `_pictures[0]`
        self._first_unjudged = 0
        self._found: list[Transition] = []

    def add(self, index: int, thumbnail: Pixels) -> None:
        """Take the next frame's RGB thumbnail, [3, 36, 64]. Each `index` is one above the last."""
        if not self._pictures:
            self._first_held = self._first_unjudged = index
        self._pictures.append(halved(thumbnail))
        if len(self._pictures) == self._capacity:
            self._judge_until(index + 1 - self._context)
            del self._pictures[: -2 * self._context]
            self._first_held = index + 1 - len(self._pictures)

    def finish(self) -> list[Transition]:
        """Return the transitions in order. No two of them touch."""
        if self._pictures:
            self._judge_until(self._first_held + len(self._pictures))
            self._pictures = []
        return _joined(self._found, math.ceil(_SHORTEST_SHOT_SECONDS * self._rate))

    def _judge_until(self, stop: int) -> None:
        first, offset = self._first_unjudged, self._first_held
        for found in _transitions(Thumbnails(np.stack(self._pictures), self._rate)):
            if found.first + offset < stop and found.stop + offset >= first:
                inside = max(found.first + offset, first), min(found.stop + offset, stop)
                self._found.append(Transition(*inside, found.kind))
        self._first_unjudged = stop


def _transitions(thumbnails: Thumbnails) -> list[Transition]:
    cuts, flashes = find_cuts(thumbnails), find_flashes(thumbnails)
    fades = list(find_fades(thumbnails, cuts))
    # A fade is also a dissolve to a blank picture, but its contrast shows its ends more exactly.
    dissolves = [
        (first, stop)
        for first, stop in find_dissolves(thumbnails, cuts)
        if not any(a <= (first + stop) // 2 < b for a, b in fades)
    ]
    found = [
        *(Transition(cut, cut, "cut") for cut in cuts),
        *(Transition(*span, "dissolve") for span in dissolves),
        *(Transition(*span, "fade") for span in fades),
    ]
    return [one for one in found if not any(_is_part_of(flash, one) for flash in flashes)]


def _is_part_of(flash: Span, transition: Transition) -> bool:
    """Return whether a flash explains the transition. Its glow may outlast it a little."""
    middle = (transition.first + transition.stop) // 2
    return flash[0] <= transition.first and middle <= flash[1]


def _joined(transitions: list[Transition], shortest_shot: int) -> list[Transition]:
    joined: list[Transition] = []
    for new in sorted(transitions, key=lambda transition: transition.first):
        if joined and new.first < (last := joined[-1]).stop + shortest_shot:
            kind = max(last.kind, new.kind, key=_KINDS.index)
            joined[-1] = replace(last, stop=max(last.stop, new.stop), kind=kind)
        else:
            joined.append(new)
    return joined
