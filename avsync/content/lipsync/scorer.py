"""What a scorer is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from avsync.media.picture import Pixels

Floats: TypeAlias = NDArray[np.floating[Any]]

CROP_SIZE = 192
SAMPLE_RATE = 16_000


@dataclass(frozen=True, eq=False)
class FaceWindow:
    """One face for a few seconds of one shot.

    Attributes:
        times: [T] seconds on the video's clock. They skip frames in which the face was lost.
        crops: uint8 [T, 192, 192, 3], RGB, roughly upright, 1.5 times as wide as the face.
        landmarks: [T, 468, 2], MediaPipe's face mesh as (x, y) in the crop.
    """

    times: Floats
    crops: Pixels
    landmarks: Floats


@dataclass(frozen=True, eq=False)
class SoundWindow:
    """Mono sound that covers a face's times at every lag.

    Attributes:
        start: The time of the first sample on the video's clock.
        samples: float32 [S] at `sample_rate`, zero where the file has no sound.
        valid: [S], False where the file has no sound.
    """

    start: float
    samples: Floats
    valid: NDArray[np.bool_]
    sample_rate: int = SAMPLE_RATE


@runtime_checkable
class LipSyncScorer(Protocol):
    """Says how well a face matches a sound at each lag. It has to be picklable."""

    @property
    def threshold(self) -> float:
        """The least confidence that earns an answer. Set it on swapped audio."""

    def score(self, face: FaceWindow, sound: SoundWindow, lags: Floats) -> Floats:
        """One score for each lag: the face at time t against the sound at t + lag, in seconds.

        Higher is better. Unrelated sound should score about 0, with a spread that does not
        depend on the window's length, because windows are added up like z-scores.
        """
