"""Find where one shot ends and the next begins, from thumbnails and without a model."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.typing import NDArray

THUMBNAIL = (36, 64)
CONTEXT_SECONDS = 6


@dataclass(frozen=True)
class Transition:
    """Frames `first` to `stop - 1` belong to neither shot. A cut has none: `first == stop`."""

    first: int
    stop: int
    kind: Literal["cut", "dissolve", "fade"]


class ShotDetector:
    """Takes every frame of a video in order, as a thumbnail."""

    def __init__(self, rate: Fraction) -> None:
        self._reach = max(2, round(rate * 0.4))
        self._previous: NDArray[np.int16] | None = None
        self._indices: list[int] = []
        self._steps: list[float] = []

    def add(self, index: int, thumbnail: NDArray[np.uint8]) -> None:
        """`thumbnail` is RGB, [3, 36, 64]."""
        picture = thumbnail.astype(np.int16)
        if self._previous is not None:
            self._indices.append(index)
            self._steps.append(float(np.abs(picture - self._previous).mean()))
        self._previous = picture

    def finish(self) -> list[Transition]:
        """The transitions, in order."""
        found, steps = [], self._steps
        for at, step in enumerate(steps):
            around = steps[max(0, at - self._reach) : at] + steps[at + 1 : at + 1 + self._reach]
            if step > 1 + 2 * max(around, default=0):
                found.append(Transition(self._indices[at], self._indices[at], "cut"))
        return found
