"""What `check`, `curate` and `pack` did to a record, as far as a later load needs to know it.

A step does not know the spec that will load its output. So it stores facts about the record here,
and the load combines them with its own spec. A manifest keeps a history as JSON in one cell.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from fractions import Fraction
from typing import Any

from avsync.fields import FrozenMap, Size, normalise, optional, positive_rate
from avsync.timeline.exact import Number

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class PartHistory:
    """Facts about the record's sound or one of its tracks. They hold for one file only.

    Attributes:
        file: That file's name, without its folder so that a corpus can move.
        source: That file's whole source, once the history belongs to a record. It is not stored.
        correction: The part's offset before and after steps corrected it.
        sidecar_shift: The seconds by which a sidecar, without its offset, was behind the video's
            own sound when it was corrected. If that changes, the file has been overwritten.
        segment: The record's start and end before a step narrowed them.
        packed_as: The JSON of the kind that a pack stored it as, on the pack's own clock.
        uncropped: Whether it is a still that a pack has kept whole, in the original's picture.
        missing: Half-open ranges of a pack's frames for which the track had nothing.
    """

    file: str
    source: object = field(default=None, compare=False, repr=False)
    correction: tuple[Number, Number] | None = None
    sidecar_shift: Number | None = None
    segment: tuple[Number | None, Number | None] | None = None
    packed_as: str | None = None
    uncropped: bool = False
    missing: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Original:
    """The video that a pack was made from. For a pack of a pack, it is the first one.

    Attributes:
        crop: The part of the original that the pack may show, as (top, left, height, width).
        view: A 2x3 matrix by rows, from the pack's pixels to the original's. If the pack follows
            a face, its baked windows apply first.
        fps: None for a still.
        kept_sample_rate, kept_channels: What the pack kept, where the original had more. A rate
            of 0 means that it dropped the sound.
        rendering: Each setting that changes how the original looks, followed by the values that
            give the pack's pictures.
    """

    size: Size
    crop: tuple[int, int, int, int]
    view: tuple[float, ...]
    fps: Number | None = None
    kept_sample_rate: int | None = None
    kept_channels: int | None = None
    rendering: tuple[tuple[Any, ...], ...] = ()

    def __post_init__(self) -> None:
        normalise(self, fps=optional(positive_rate))


@dataclass(frozen=True, kw_only=True)
class History:
    """What earlier steps did to a record.

    Attributes:
        original: None unless the record is a pack.
        video: The record's video, once the history belongs to a record. It is not stored.
    """

    sound: PartHistory | None = None
    tracks: Mapping[str, PartHistory] = field(default_factory=FrozenMap)
    original: Original | None = None
    video: object = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tracks", FrozenMap(self.tracks))

    def __bool__(self) -> bool:
        return bool(self.sound or self.tracks or self.original)

    def to_json(self) -> str:
        """Return the text that a manifest stores."""
        values = {"version": FORMAT_VERSION, **_plain(self)}
        return json.dumps(values, separators=(",", ":"), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> History:
        """Return the history that `to_json` stored. Raise `ValueError` for any other text."""
        try:
            values = json.loads(text)
            if values["version"] > FORMAT_VERSION:
                raise ValueError("it was written by a newer avsync, so upgrade")
            sound, original = values.get("sound"), values.get("original")
            tracks = values.get("tracks", {})
            return cls(
                sound=sound and PartHistory(**_with_tuples(sound)),
                tracks={name: PartHistory(**_with_tuples(part)) for name, part in tracks.items()},
                original=original and Original(**_with_tuples(original)),
            )
        except (json.JSONDecodeError, TypeError, KeyError, AttributeError):
            raise ValueError(
                f"{text!r:.60} is not a history that avsync wrote. Run the step that made the "
                "manifest again"
            ) from None


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        stored = ((f, getattr(value, f.name)) for f in fields(value) if f.compare)
        return {f.name: _plain(item) for f, item in stored if item not in (f.default, {})}
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, Fraction) else value


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(item) for name, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
