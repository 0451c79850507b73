"""The optional parts of a spec: tracks, mel features and references."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from avsync.errors import SpecError
from avsync.fields import (
    Size,
    checked,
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

Align: TypeAlias = Literal["time", "frame", "auto"]
Origin: TypeAlias = Literal["video", "segment", "audio"]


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
    origin: Literal["video", "segment"] = "video"

    def __post_init__(self) -> None:
        super().__post_init__()
        normalise(self, align=one_of(*get_args(Align)), origin=one_of("video", "segment"))


@dataclass(frozen=True, kw_only=True)
class VideoTrack(_MovingTrack):
    """A side video on the clip's clock: uint8 [T, 3, H, W]. A still may stand in for it.

    Attributes:
        size: None shares the video's crop and size. Anything else gives the track its own
            centre crop: (height, width), a short side, or "native".
        fill: The level for a record without this track, which is otherwise an error.
        align: "frame" pairs frames by number, and needs equal counts. "auto" does so if the
            counts are equal, and otherwise goes by time.
        origin: What the track begins with: the "video", or the record's "segment".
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
        origin: What row 0 goes with: the "video", the record's "segment", or the first sample
            of its "audio", which suits features of the whole sound.
        context: Give each frame a window of rows, [T, W, ...], that covers the frame and this
            many frames on either side. None gives the nearest row.
    """

    rate: Number | None = None
    align: Align = "time"
    holds: Literal["values", "points", "boxes"] = "values"
    normalized: bool = False
    fill: float | None = None
    shape: tuple[int, ...] | None = None
    origin: Origin = "video"
    context: int | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            rate=optional(positive_rate),
            align=one_of(*get_args(Align)),
            origin=one_of(*get_args(Origin)),
            context=optional(whole(0)),
            holds=one_of("values", "points", "boxes"),
            normalized=instance_of(bool),
            fill=optional(float),
            shape=optional(lambda value: tuple(map(whole(1), value))),
        )
        if self.align != "frame" and self.rate is None:
            raise SpecError("An ArrayTrack needs its `rate`, or align='frame'.")
        by_time_only = self.context is not None or self.origin == "audio"
        if by_time_only and (self.align != "time" or self.holds != "values"):
            raise SpecError("`context` and origin='audio' are for values that are aligned by time.")
        if self.fill is not None and self.shape is None:
            raise SpecError("An ArrayTrack with a `fill` needs the `shape` of one row.")


Track: TypeAlias = VideoTrack | MaskTrack | ImageTrack | ArrayTrack


@dataclass(frozen=True, kw_only=True)
class Follow:
    """A window that moves with a face, or with any boxes or points. It has the shape of `size`.

    Attributes:
        track: An `ArrayTrack` of the spec that holds boxes or points. Without one named "box",
            that name means the face that `curate` chose.
        scale: The window's shorter side over the box's longer side.
        smoothing: Seconds over which the window's motion is smoothed. 0 is none.
        level: Turn the window so that the eyes are level. Of your own points, the first two are
            the eyes, from the picture's left to its right.
    """

    track: str = "box"
    scale: float = 1.6
    smoothing: float = 0.1
    level: bool = False

    def __post_init__(self) -> None:
        normalise(
            self,
            track=instance_of(str),
            scale=number(0.05, 20),
            smoothing=number(0, 10),
            level=instance_of(bool),
        )


@dataclass(frozen=True, kw_only=True)
class Mel:
    """Mel features. By default log10 power, with `steps_per_frame` columns for each frame.

    Attributes:
        hop: Samples between columns, in place of `steps_per_frame`. The columns are then those
            of the whole sound, from the last one that is not after the clip's start.
        preemphasis: The coefficient of the filter that is applied first. 0 is none.
        scale: "log_power", or "wav2lip": decibels of the magnitude, mapped to -4 to 4.
        sample_rate: Refuse a spec at any other rate.
    """

    bands: int = 80
    steps_per_frame: int = 4
    n_fft: int = 400
    fmin: float = 0.0
    fmax: float | None = None
    hop: int | None = None
    preemphasis: float = 0.0
    scale: Literal["log_power", "wav2lip"] = "log_power"
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            bands=whole(1),
            steps_per_frame=whole(1),
            n_fft=whole(2),
            fmin=number(0),
            fmax=optional(number(0)),
            hop=optional(whole(1)),
            preemphasis=number(0, 1),
            scale=one_of("log_power", "wav2lip"),
            sample_rate=optional(whole(1000)),
        )

    @classmethod
    def preset(cls, name: str) -> Mel:
        """The features of a published model: "wav2lip", which are also those of "latentsync"."""
        checked("mel preset", name, one_of("wav2lip", "latentsync"))
        return cls(
            n_fft=800,
            hop=200,
            fmin=55,
            fmax=7600,
            preemphasis=0.97,
            scale="wav2lip",
            sample_rate=16_000,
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
