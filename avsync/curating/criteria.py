"""What to keep, and the causes for which the rest is dropped."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, TypeAlias, get_args

from avsync.errors import SpecError
from avsync.fields import normalise, number, one_of, positive_rate

Keep: TypeAlias = Literal["speaking", "faces", "shots"]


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
            keep=one_of(*get_args(Keep)),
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

    @property
    def tracks_faces(self) -> bool:
        return self.keep != "shots"


def _not_negative(value: Any) -> float:
    return float(number(0)(value))


class DropCause(StrEnum):
    """Why frames are dropped. Those of a record that cannot be read go under its error's code."""

    TRANSITION = "transition"
    BLACK = "black"
    STALL = "stall"
    TOO_SHORT = "too_short"
    SOUND_GAP = "sound_gap"
    SOUND_OUTSIDE_SHOT = "sound_outside_shot"
    NO_SPEECH = "no_speech"
    NO_FACE = "no_face"
    NOT_SPEAKING = "not_speaking"
    OVERLAPPING_SPEECH = "overlapping_speech"
    SMALL_FACE = "small_face"


MEANINGS: dict[str, str] = {
    DropCause.TRANSITION: "a dissolve or a fade",
    DropCause.BLACK: "the picture is black",
    DropCause.STALL: "one frame stays on screen",
    DropCause.TOO_SHORT: "shorter than --min-length",
    DropCause.SOUND_GAP: "the sound starts after these frames, ends before them or has a gap",
    DropCause.SOUND_OUTSIDE_SHOT: "with the lips corrected, their sound would be another shot's",
    DropCause.NO_SPEECH: "no speech is heard",
    DropCause.NO_FACE: "no face to keep is in view",
    DropCause.NOT_SPEAKING: "no face in view is found to speak the sound",
    DropCause.OVERLAPPING_SPEECH: "two faces speak at once",
    DropCause.SMALL_FACE: "the face is smaller than --min-face-size",
}
