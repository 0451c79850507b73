"""A few seconds of mono sound on the video's clock."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from avsync.arrays import Flags, Floats
from avsync.clips.sound import Soundtrack

SAMPLE_RATE = 16_000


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
    valid: Flags
    sample_rate: int = SAMPLE_RATE


def sound_between(soundtrack: Soundtrack, start: float, end: float) -> SoundWindow:
    span = soundtrack.times.between(Fraction(start), Fraction(end), SAMPLE_RATE)
    wave, valid = soundtrack.read(span, 1)
    return SoundWindow(float(soundtrack.times.origin) + span.first / SAMPLE_RATE, wave[0], valid)
