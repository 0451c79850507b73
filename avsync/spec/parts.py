"""The optional parts of a spec: tracks, mel features and references."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from avsync.errors import SpecError
from avsync.fields import (
    Size,
    instance_of,
    normalise,
    number,
    one_of,
    optional,
    picture_size,
    positive_rate,
    whole,
)
from avsync.timeline.exact import Number

Align: TypeAlias = Literal["time", "frame"]


def _pixel_level(value: Any) -> int:
    if whole(0)(value) > 255:
        raise ValueError(f"{value!r} is over 255")
    return int(value)


@dataclass(frozen=True, kw_only=True)
class _PictureTrack:
    size: int | Size | Literal["native"] | None = None
    fill: int | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            size=optional(lambda value: value if value == "native" else picture_size(value)),
            fill=optional(_pixel_level),
        )


@dataclass(frozen=True, kw_only=True)
class _MovingTrack(_PictureTrack):
    align: Align = "time"

    def __post_init__(self) -> None:
        super().__post_init__()
        normalise(self, align=one_of("time", "frame"))


@dataclass(frozen=True, kw_only=True)
class VideoTrack(_MovingTrack):
    """A side video on the clip's clock: uint8 [T, 3, H, W]. A still may stand in for it.

    Attributes:
        size: None shares the video's crop and size. Anything else gives the track its own
            centre crop: (height, width), a short side, or "native".
        fill: The level for a record without this track, which is otherwise an error.
        align: "frame" pairs frames by number, and needs equal counts.
    """


@dataclass(frozen=True, kw_only=True)
class MaskTrack(_MovingTrack):
    """Like `VideoTrack`, with one channel and nearest-neighbour scaling: uint8 [T, 1, H, W]."""


@dataclass(frozen=True, kw_only=True)
class ImageTrack(_PictureTrack):
    """One picture, or a video's first frame: uint8 [3, H, W]. `size` and `fill` as for videos."""


@dataclass(frozen=True, kw_only=True)
class ArrayTrack:
    """A `.npy` array with one row per time step: [T, ...].

    Attributes:
        rate: Rows per second. Not needed with `align="frame"`.
        align: "frame" pairs row n with source frame n, and needs equal counts.
        holds: "points" (x, y, ...) and "boxes" (x0, y0, x1, y1, ...) are moved into the clip's
            pixels; "values" are left alone.
        normalized: Whether the stored coordinates run from 0 to 1 rather than in pixels.
        fill: The value for a record without this track, which is otherwise an error.
        shape: The shape of one row. It is checked if given, and `fill` needs it.
    """

    rate: Number | None = None
    align: Align = "time"
    holds: Literal["values", "points", "boxes"] = "values"
    normalized: bool = False
    fill: float | None = None
    shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            rate=optional(positive_rate),
            align=one_of("time", "frame"),
            holds=one_of("values", "points", "boxes"),
            normalized=instance_of(bool),
            fill=optional(float),
            shape=optional(lambda value: tuple(map(whole(1), value))),
        )
        if self.align == "time" and self.rate is None:
            raise SpecError("An ArrayTrack needs its `rate`, or align='frame'.")
        if self.fill is not None and self.shape is None:
            raise SpecError("An ArrayTrack with a `fill` needs the `shape` of one row.")


Track: TypeAlias = VideoTrack | MaskTrack | ImageTrack | ArrayTrack


@dataclass(frozen=True, kw_only=True)
class Mel:
    """log10 mel power, with exactly `steps_per_frame` columns for each video frame."""

    bands: int = 80
    steps_per_frame: int = 4
    n_fft: int = 400
    fmin: float = 0.0
    fmax: float | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            bands=whole(1),
            steps_per_frame=whole(1),
            n_fft=whole(2),
            fmin=number(0),
            fmax=optional(number(0)),
        )


@dataclass(frozen=True, kw_only=True)
class References:
    """Load a record's references, each at its own frame rate and sample rate.

    Attributes:
        size: (height, width) or a short side for their pictures. None keeps each one's own.
        max_seconds: Load only this much from the start of each video and sound.
    """

    size: int | Size | None = None
    max_seconds: Number | None = None

    def __post_init__(self) -> None:
        normalise(self, size=optional(picture_size), max_seconds=optional(positive_rate))
