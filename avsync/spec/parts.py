"""The optional parts of a spec: tracks, mel features and references."""

from __future__ import annotations

from collections.abc import Sequence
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
    positive_seconds,
    whole,
)
from avsync.timeline.exact import Number

Align: TypeAlias = Literal["time", "frame", "auto"]
Origin: TypeAlias = Literal["auto", "video", "segment", "audio"]


def _pixel_level(value: Any) -> int:
    if whole(0)(value) > 255:
        raise ValueError(f"{value!r} is over 255")
    return int(value)


def _track_size(value: Any) -> int | Size | str:
    return "native" if value == "native" else picture_size(value)


def _pairs(value: Any) -> tuple[tuple[int, int], ...]:
    pairs = tuple((whole(0)(left), whole(0)(right)) for left, right in value)
    if len({point for pair in pairs for point in pair}) < 2 * len(pairs):
        raise ValueError(f"{value!r} names a point twice")
    return pairs


def _shift(value: Any) -> tuple[float, float]:
    right, down = (float(number(-20, 20)(part)) for part in value)
    return right, down


@dataclass(frozen=True, kw_only=True)
class _PictureTrack:
    size: int | Size | Literal["native"] | None = None
    fill: int | None = None

    def __post_init__(self) -> None:
        normalise(self, size=optional(_track_size), fill=optional(self._checked_fill))

    @staticmethod
    def _checked_fill(value: Any) -> float:
        return _pixel_level(value)


@dataclass(frozen=True, kw_only=True)
class _MovingTrack(_PictureTrack):
    align: Align = "auto"
    origin: Literal["auto", "video", "segment"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        normalise(self, align=one_of(*get_args(Align)), origin=one_of("auto", "video", "segment"))


@dataclass(frozen=True, kw_only=True)
class VideoTrack(_MovingTrack):
    """A side video on the clip's clock: uint8 [T, 3, H, W].

    The source is a video, a folder of numbered frames, or a still that is shown throughout.

    Attributes:
        size: None shares the video's crop and size. Anything else gives the track its own
            centre crop: (height, width), a short side, or "native".
        fill: The level for a record without this track, which is otherwise an error.
        align: "frame" pairs frames by number, and needs equal counts. "time" gives each video
            frame the track's nearest one. "auto" pairs by number if the counts are equal, or
            if a video's count is within 2% while its duration is further off. Otherwise it
            pairs by time.
        origin: What the track begins with: the "video", or the record's "segment". "auto" means
            the segment if the track has its length and not the video's.
    """


@dataclass(frozen=True, kw_only=True)
class MaskTrack(_MovingTrack):
    """Like `VideoTrack`, with one channel and nearest-neighbour scaling: uint8 [T, 1, H, W]."""


@dataclass(frozen=True, kw_only=True)
class DepthTrack(_MovingTrack):
    """Like `MaskTrack`, for values such as depth: float32 [T, 1, H, W], exactly as stored.

    The source may be 16-bit PNG or TIFF, float TIFF, a folder of those, or grey video such as FFV1.
    An 8-bit video gives its levels from 0 to 255. The source may also be an array [T, H, W] in
    `.npy` or `.npz`, which needs one row for each frame.
    """

    fill: float | None = None  # type: ignore[assignment]

    @staticmethod
    def _checked_fill(value: Any) -> float:
        return float(value)


@dataclass(frozen=True, kw_only=True)
class AudioTrack:
    """A second sound on the clip's clock: float32 [C, S], at the rate and length of `audio`.

    It is placed like a sidecar, so it begins with the video's first frame, and `audio_offset`
    moves it. With `audio_context`, the clip also has the track `NAME_with_context`.

    Attributes:
        fill: The sample value for a record without this track, which is otherwise an error.
        origin: As for `VideoTrack`.
    """

    fill: float | None = None
    origin: Literal["auto", "video", "segment"] = "auto"

    def __post_init__(self) -> None:
        normalise(self, fill=optional(float), origin=one_of("auto", "video", "segment"))


@dataclass(frozen=True, kw_only=True)
class ImageTrack(_PictureTrack):
    """One picture, or a video's first frame: uint8 [3, H, W]. `size` and `fill` as for videos."""


@dataclass(frozen=True, kw_only=True)
class ArrayTrack:
    """An array with one row per time step: [T, ...].

    The source is a `.npy` file, a `.npz` file with one array, or a camera file with 19 numbers a
    line. Nothing is unpickled.

    Attributes:
        rate: Rows per second. It is not needed if there is one row for each frame.
        align: As for `VideoTrack`.
        holds: "points" (x, y, ...) and "boxes" (x0, y0, x1, y1, ...) are moved into the clip's
            pixels; "values" are left alone.
        normalized: Whether the stored coordinates run from 0 to 1 rather than in pixels.
        fill: The value for a record without this track, which is otherwise an error.
        shape: The shape of one row. It is checked if given, and `fill` needs it.
        origin: As for `VideoTrack`, or "audio": row 0 goes with the sound's first sample, which
            suits features of the whole sound.
        context: Give each frame a window of rows, [T, W, ...], that covers the frame and this
            many frames on either side. None gives the nearest row.
        mirror: Pairs of points or boxes that change places in a flip, such as the two eyes.
    """

    rate: Number | None = None
    align: Align = "auto"
    holds: Literal["values", "points", "boxes"] = "values"
    normalized: bool = False
    fill: float | None = None
    shape: tuple[int, ...] | None = None
    origin: Origin = "auto"
    context: int | None = None
    mirror: Sequence[tuple[int, int]] = ()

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
            mirror=_pairs,
        )
        if self.rate is None and (self.align == "time" or self.follows_sound):
            raise SpecError("An ArrayTrack that is aligned by time needs its `rate`.")
        if self.follows_sound and (self.align == "frame" or self.holds != "values"):
            raise SpecError("`context` and origin='audio' are for values that are aligned by time.")
        if self.mirror and self.holds == "values":
            raise SpecError("`mirror` swaps points or boxes. Set holds='points' or 'boxes'.")
        if self.fill is not None and self.shape is None:
            raise SpecError("An ArrayTrack with a `fill` needs the `shape` of one row.")

    @property
    def follows_sound(self) -> bool:
        """Whether its rows are chosen by the clip's ticks, and not by the video's frames."""
        return self.context is not None or self.origin == "audio"


PictureTrack: TypeAlias = VideoTrack | MaskTrack | DepthTrack | ImageTrack
Track: TypeAlias = PictureTrack | ArrayTrack | AudioTrack


def is_made_from_sound(kind: Track) -> bool:
    return isinstance(kind, AudioTrack) or (isinstance(kind, ArrayTrack) and kind.origin == "audio")


@dataclass(frozen=True, kw_only=True)
class Follow:
    """A window that moves with a face, or with any boxes or points. It has the shape of `size`.

    Attributes:
        track: An `ArrayTrack` of the spec that holds boxes or points. Without one named "box",
            that name means the face that `curate` chose.
        scale: The window's shorter side over the box's longer side.
        smoothing: The standard deviation, in seconds, of the Gaussian that smooths the window's
            motion. 0 is none.
        level: Turn the window so that the eyes are level. Of your own points, the first two are
            the eyes, from the picture's left to its right.
        shift: (right, down) from the box's centre to the window's. 1 is the box's longer side.
        inside: Keep the window within the picture. It is moved, and shrunk if it does not fit.
        required: False gives a record with nothing to follow a centre crop, not an error.
    """

    track: str = "box"
    scale: float = 1.6
    smoothing: float = 0.1
    level: bool = False
    shift: tuple[float, float] = (0.0, 0.0)
    inside: bool = False
    required: bool = True

    def __post_init__(self) -> None:
        normalise(
            self,
            track=instance_of(str),
            scale=number(0.05, 20),
            smoothing=number(0, 10),
            level=instance_of(bool),
            shift=_shift,
            inside=instance_of(bool),
            required=instance_of(bool),
        )


@dataclass(frozen=True, kw_only=True)
class Mel:
    """A mel spectrogram with librosa's filters. By default it is log10 power.

    Attributes:
        steps_per_frame: Columns for each frame.
        hop: Samples between columns, in place of `steps_per_frame`. The spectrogram is then that
            of the whole sound, sliced from the column at or before the clip's start.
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
        """Return the spectrogram of "wav2lip" or of "latentsync", which are the same.

        It has 16 kHz, pre-emphasis 0.97, FFT 800, hop 200, and 80 bands of magnitude from 55 to
        7600 Hz, with -100 to 0 dB mapped to -4 to 4.
        """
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
        normalise(self, size=optional(picture_size), max_seconds=optional(positive_seconds))
