"""What a clip holds, whatever its array type."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from fractions import Fraction
from functools import cache
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from numpy.typing import NDArray

from avsync.clips.plan import ClipPlan
from avsync.errors import RecordError
from avsync.fields import FrozenMap
from avsync.timeline.exact import decimal

A = TypeVar("A")

_HOLD_NO_ARRAYS = {
    "plan",
    "plans",
    "extra",
    "extras",
    "failures",
    "track_contents",
}  # at least none of our own


@dataclass(kw_only=True, eq=False, repr=False)
class Arrays(Generic[A]):
    """The arrays that clips and batches share. Parts that the spec leaves out are None."""

    video: A
    frames_valid: A
    audio: A | None = None
    audio_valid: A | None = None
    tracks: dict[str, A] = field(default_factory=dict)
    tracks_valid: dict[str, A] = field(default_factory=dict)
    motion: A | None = None
    motion_valid: A | None = None
    audio_with_context: A | None = None
    audio_with_context_valid: A | None = None
    mel: A | None = None
    mel_windows: A | None = None
    mel_windows_valid: A | None = None
    reference_window: A | None = None
    reference_window_valid: A | None = None
    mismatched_audio: A | None = None
    mismatched_audio_valid: A | None = None
    mismatched_mel: A | None = None
    inpaint_mask: A | None = None
    follow_transforms: A | None = None
    follow_found: A | None = None
    follow_inside: A | None = None
    face_points: A | None = None
    face_boxes: A | None = None
    face_found: A | None = None

    def _describe(self) -> Iterator[str]:
        def line(label: str, array: Any, valid: Any) -> str:
            text = f"  {label}: {str(array.dtype).removeprefix('torch.')} {list(array.shape)}"
            filled = 0 if valid is None else int((~valid).sum())
            return f"{text}, {filled} filled in" if filled else text

        for name in ARRAY_FIELDS:
            value = getattr(self, name)
            if name == "tracks":
                for key, track in value.items():
                    yield line(f"tracks[{key!r}]", track, self.tracks_valid.get(key))
            elif value is not None and not name.endswith("_valid"):
                mask = "frames_valid" if name == "video" else f"{name}_valid"
                yield line(name, value, getattr(self, mask, None))


ARRAY_FIELDS = tuple(f.name for f in fields(Arrays))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LoadedReference(Generic[A]):
    """A record's reference at its own rates. An image is a video of one frame."""

    type: Literal["image", "video", "audio"]
    video: A | None = None
    fps: Fraction | None = None
    audio: A | None = None
    audio_valid: A | None = None
    sample_rate: int | None = None

    def __repr__(self) -> str:
        video, audio = (getattr(array, "shape", None) for array in (self.video, self.audio))
        parts = [f"video {list(video)}"] if video else []
        parts += [f"{decimal(self.fps)} fps"] if self.fps else []
        parts += [f"audio {list(audio)} at {self.sample_rate} Hz"] if audio else []
        return f"LoadedReference({self.type}: {', '.join(parts)})"


@dataclass(frozen=True)
class Failure:
    """A record that did not load, and was replaced or skipped."""

    index: int
    id: str
    code: str
    message: str

    @classmethod
    def of(cls, index: int, name: str, error: RecordError) -> Failure:
        return cls(index, name, error.code, str(error))


@dataclass(kw_only=True, eq=False, repr=False)
class ClipData(Arrays[A]):
    fps: Fraction
    sample_rate: int | None
    plan: ClipPlan
    id: str
    text: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    references: tuple[LoadedReference[A], ...] = ()
    index: int | None = None
    failures: tuple[Failure, ...] = ()
    # A plain default is a class attribute, which also serves clips that were saved without it.
    track_contents: Mapping[str, str] = FrozenMap()

    def __repr__(self) -> str:
        plan, rate = self.plan, f", {self.sample_rate} Hz" if self.sample_rate else ""
        span = f"{decimal(plan.start)}-{decimal(plan.end)} s at {decimal(self.fps)} fps{rate}"
        lines = [f"Clip({self.id!r}, {span}", *self._describe()]
        return "\n".join([*lines, *(f"  {reference}" for reference in self.references), ")"])


ArrayClip: TypeAlias = ClipData[NDArray[Any]]


def map_arrays(value: Any, convert: Callable[[Any], Any], into: type | None = None) -> Any:
    """Return a copy of a clip, a batch or a part of one, with `convert` applied to each array."""
    if hasattr(value, "dtype"):
        return convert(value)
    if isinstance(value, dict):
        return {name: map_arrays(item, convert) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(item, convert) for item in value)
    if not is_dataclass(value):
        return value
    kind: type = type(value)
    parts = {name: getattr(value, name) for name in _field_names(kind)}
    for name, part in parts.items():
        if part is not None and name not in _HOLD_NO_ARRAYS:
            parts[name] = map_arrays(part, convert)
    return (into or kind)(**parts)


@cache
def _field_names(kind: Any) -> list[str]:
    return [part.name for part in fields(kind)]
