"""Where a sample's data is."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.errors import InvalidRecordError
from avsync.fields import FrozenMap, instance_of, normalise, number, one_of, optional, whole
from avsync.redaction import redact
from avsync.timeline.exact import Number, exact


class Embedded(ABC):
    """Media inside something else, such as a shard. It is fetched only when a clip is loaded."""

    @abstractmethod
    def __str__(self) -> str:
        """Its name in messages."""

    @abstractmethod
    def fetch(self) -> bytes | ByteRange | NDArray[np.uint8]:
        """An encoded file, where to find one, or RGB frames [T, H, W, 3]."""


@dataclass(frozen=True, repr=False)
class InShard(Embedded):
    """Media in a tar or Parquet file, which a manifest can point to with a line of text.

    Attributes:
        container: The shard's path or URL.
        stamp: A checksum that shows whether the shard still holds the same media there.
    """

    container: str
    stamp: str | None = field(default=None, kw_only=True, compare=False)

    @property
    @abstractmethod
    def position(self) -> str:
        """Where in the shard it is."""

    @property
    def locator(self) -> str:
        """The text that `read_manifest` turns back into this source."""
        return f"{self.container}#{self.position}" + (f"~{self.stamp}" if self.stamp else "")

    def __str__(self) -> str:
        return f"{redact(self.container)}#{self.position}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


@dataclass(frozen=True, repr=False)
class ByteRange(InShard):
    """A member of a tar shard."""

    member: str
    offset: int
    size: int

    @property
    def position(self) -> str:
        return f"{self.member}@{self.offset}+{self.size}"

    def fetch(self) -> ByteRange:
        return self


Source: TypeAlias = str | os.PathLike[str] | bytes | Embedded
CropBox: TypeAlias = tuple[float, float, float, float]


def source_name(source: Source) -> str:
    """How messages, ids and results refer to `source`: without passwords and signatures."""
    if isinstance(source, bytes):
        return f"<{len(source)} bytes>"
    return str(source) if isinstance(source, Embedded) else redact(os.fspath(source))


def source_cell(source: Source) -> str:
    """How a manifest refers to `source`. It has to stay loadable, so a URL is kept whole."""
    if isinstance(source, InShard):
        return source.locator
    return str(source) if isinstance(source, str) else source_name(source)


def _source(value: Any) -> Source:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Embedded):
        return value
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fsdecode(value)
    raise TypeError(f"{value!r} is not a path, a URL or bytes")


def crop_box(value: Any) -> CropBox:
    left, top, right, bottom = map(float, value)
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError(f"{value!r} is not (left, top, right, bottom) in shares from 0 to 1")
    return left, top, right, bottom


def _tracks(value: Any) -> FrozenMap[Source]:
    return FrozenMap({k: _source(v) for k, v in dict(value or {}).items() if v is not None})


def as_references(value: Any) -> tuple[Reference, ...]:
    def one(item: Any) -> Reference:
        if isinstance(item, Reference):
            return item
        if not isinstance(item, Mapping) or not {"type", "path"} <= item.keys():
            raise ValueError(f"{item!r} is not a mapping with 'type' and 'path'")
        return Reference(item["type"], item["path"])

    return tuple(map(one, value or ()))


@dataclass(frozen=True, repr=False)
class Reference:
    """An image, video or sound that goes with a record but is not on its clock."""

    type: Literal["image", "video", "audio"]
    path: Source

    def __post_init__(self) -> None:
        normalise(self, InvalidRecordError, type=one_of("image", "video", "audio"), path=_source)

    def __repr__(self) -> str:
        return f"Reference(type={self.type!r}, path={source_name(self.path)!r})"


@dataclass(frozen=True, repr=False)
class Record:
    """One video and what belongs to it. A source is a path, an fsspec URL or bytes.

    Attributes:
        video: A video or a still.
        audio: A sidecar, used in place of the embedded sound.
        id: The name that clips carry. Without one they carry the video's path.
        text: The caption.
        start, end: The half-open segment to use, in seconds from the first frame.
        audio_offset: Seconds by which to delay the sound.
        audio_stream: Which of several audio streams: a number from 0, or a language tag.
        crop: (left, top, right, bottom) of the displayed picture, each from 0 to 1.
        tracks: Sources on the video's clock, by name.
        references: Sources on their own clocks.
        extra: Anything else; passed through to the clip.
    """

    video: Source
    audio: Source | None = None
    id: str | None = None
    text: str | None = None
    start: Number | None = None
    end: Number | None = None
    audio_offset: Number = 0.0
    audio_stream: int | str | None = None
    crop: CropBox | None = None
    tracks: Mapping[str, Source] = field(default_factory=dict)
    references: Sequence[Reference] = ()
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        normalise(
            self,
            InvalidRecordError,
            video=_source,
            audio=optional(_source),
            id=optional(str),
            text=optional(instance_of(str)),
            start=optional(number(0)),
            end=optional(number(0)),
            audio_offset=lambda value: number()(value or 0),
            audio_stream=optional(lambda v: v if isinstance(v, str) else whole(0)(v)),
            crop=optional(crop_box),
            tracks=_tracks,
            references=as_references,
            extra=lambda value: dict(value or {}),
        )
        if self.end is not None and exact(self.end) <= exact(self.start or 0):
            raise InvalidRecordError(
                f"the segment ends at {self.end} s, not after its start at {self.start or 0} s. "
                "`end` is a time on the video's clock, not a duration.",
                self.name,
            )

    @property
    def name(self) -> str:
        """The id, or else the video's path."""
        return source_name(self.video) if self.id is None else redact(self.id)

    def __repr__(self) -> str:
        def show(value: object) -> str:
            if isinstance(value, Mapping):
                return "{" + ", ".join(f"{k!r}: {show(v)}" for k, v in value.items()) + "}"
            return source_name(value) if isinstance(value, bytes) else repr(value)

        values = ((f.name, getattr(self, f.name)) for f in fields(self))
        return redact(f"Record({', '.join(f'{name}={show(v)}' for name, v in values if v)})")


def as_record(value: Record | Source) -> Record:
    return value if isinstance(value, Record) else Record(value)
