"""The protocol of a lip-sync scorer."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from avsync.arrays import Floats
from avsync.content.faces.window import FaceWindow
from avsync.content.voice.window import SoundWindow


@runtime_checkable
class LipSyncScorer(Protocol):
    """Says how well a face matches a sound at each lag. It has to be picklable."""

    @property
    def threshold(self) -> float:
        """The least confidence that earns an answer. Set it on swapped audio."""

    def score(self, face: FaceWindow, sound: SoundWindow, lags: Floats) -> Floats:
        """Return one score for each lag: the face at time t against the sound at t + lag seconds.

        Higher is better. Unrelated sound should score about 0, with a spread that does not
        depend on the window's length, because windows are added up like z-scores.
        """
