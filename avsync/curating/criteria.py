"""What to keep, and the causes for which the rest is dropped."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from avsync.errors import SpecError
from avsync.fields import normalise, number, one_of, positive_rate

Keep: TypeAlias = Literal["speaking", "shots"]


@dataclass(frozen=True)
class Criteria:
    """The arguments of `curate` that decide what is kept."""

    keep: Keep = "speaking"
    min_length: float = 1.0
    max_length: float = 60.0
    min_face_size: float = 48.0
    min_confidence: float = 3.5

    def __post_init__(self) -> None:
        normalise(
            self,
            keep=one_of("speaking", "shots"),
            min_length=_not_negative,
            max_length=lambda value: float(positive_rate(value)),
            min_face_size=_not_negative,
            min_confidence=_not_negative,
        )
        if self.max_length < self.min_length:
            raise SpecError(
                f"max_length is {self.max_length:g} s, which is under min_length, "
                f"{self.min_length:g} s. Raise the one or lower the other."
            )


def _not_negative(value: Any) -> float:
    return float(number(0)(value))


class Cause(StrEnum):
    """Why frames are dropped. Those of a record that cannot be read go under its error's code."""

    TRANSITION = "transition"
    BLACK = "black"
    STALL = "stall"
    TOO_SHORT = "too_short"
    NO_SOUND = "no_sound"
    NO_SPEECH = "no_speech"
    NO_FACE = "no_face"
    NOT_SPEAKING = "not_speaking"
    SMALL_FACE = "small_face"


MEANINGS: dict[str, str] = {
    Cause.TRANSITION: "a dissolve or a fade",
    Cause.BLACK: "the picture is black",
    Cause.STALL: "one frame stays on screen",
    Cause.TOO_SHORT: "shorter than the least length",
    Cause.NO_SOUND: "the sound of these frames is missing, or lies in another shot",
    Cause.NO_SPEECH: "no speech is heard",
    Cause.NO_FACE: "there is speech, but no face",
    Cause.NOT_SPEAKING: "no face in view is found to speak the sound",
    Cause.SMALL_FACE: "the speaker's face is under the least size",
}
