"""Where a sample's data is."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeAlias
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from avsync.errors import InvalidRecordError
from avsync.fields import FrozenMap, instance_of, normalise, number, one_of, optional, whole
from avsync.history import History, PartHistory
from avsync.redaction import redact
from avsync.timeline.exact import Number, exact

_SAME_OFFSET = 1e-6  # seconds; a manifest may have been saved with fewer digits


class Embedded(ABC):
    """Media inside something else, such as a shard. It is fetched only when a clip is loaded."""

    @abstractmethod
    def __str__(self) -> str:
        """Return its name for messages."""

    @abstractmethod
    def fetch(self) -> bytes | ByteRange | NDArray[np.uint8]:
        """Return an encoded file, where to find one, or RGB frames [T, H, W, 3]."""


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
    """Return the name of `source` for messages, ids and results, without any credentials."""
    if isinstance(source, bytes):
        return f"<{len(source)} bytes>"
    return str(source) if isinstance(source, Embedded) else redact(os.fspath(source))


def source_cell(source: Source) -> str:
    """Return the manifest cell for `source`. It has to stay loadable, so a URL is kept whole."""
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


def _track_offsets(value: Any) -> FrozenMap[Number]:
    offsets = {name: number()(offset or 0) for name, offset in dict(value or {}).items()}
    return FrozenMap({name: offset for name, offset in offsets.items() if offset})


def _history(value: Any) -> History | None:
    history = History.from_json(value) if value and isinstance(value, str) else value
    return instance_of(History)(history) if history else None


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


# A plain default is a class attribute, which also serves pickles from before the field existed.
_NO_OFFSETS: Mapping[str, Number] = FrozenMap()


@dataclass(frozen=True, repr=False)
class Record:
    """One video and what belongs to it. A source is a path, an fsspec URL or bytes.

    Attributes:
        video: A video, a still, or a folder of numbered frames.
        audio: A sidecar, used in place of the embedded sound.
        id: The name that clips carry. Without one they carry the video's path.
        text: The caption.
        start, end: The half-open segment to use, in seconds from the first frame.
        audio_offset: Seconds by which to delay the sound.
        audio_stream: Which of several audio streams: a number from 0, or a language tag. By
            default, the one that a player picks.
        crop: (left, top, right, bottom) of the displayed picture, each from 0 to 1. It is
            applied before the spec's `size`.
        tracks: Sources on the video's clock, by name.
        references: Sources on their own clocks.
        extra: Anything else; passed through to the clip.
        track_offsets: Seconds by which to delay a track, by its name.
        history: What `check`, `curate` and `pack` did to the record. They set it themselves.
            If you replace the sound or a track, an offset that they measured for it is undone.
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
    track_offsets: Mapping[str, Number] = _NO_OFFSETS
    history: History | None = field(default=None, compare=False)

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
            track_offsets=_track_offsets,
            history=_history,
        )
        if history := self.history or _history_of_0_2_curation(self):
            self._forget_replaced_parts(history)
        if self.end is not None and exact(self.end) <= exact(self.start or 0):
            raise InvalidRecordError(
                f"the segment ends at {self.end} s, not after its start at {self.start or 0} s. "
                "`end` is a time on the video's clock, not a duration.",
                self.name,
            )

    def _forget_replaced_parts(self, history: History) -> None:
        """Drop what is known of a sound or a track that has been replaced, and its correction."""
        has_moved = history.video != self.video  # then its other files may have moved with it
        sound = history.sound and _still_true(history.sound, _blank_sound_history(self), has_moved)
        if self.audio is None and _has_another_name(history.video, self.video):
            sound = None  # another video brings another sound
        if history.sound and not sound:
            object.__setattr__(self, "audio_offset", uncorrected(self.audio_offset, history.sound))
        tracks, offsets = {}, dict(self.track_offsets)
        for name, part in history.tracks.items():
            now = blank_history(self.tracks[name]) if name in self.tracks else None
            if kept := now and _still_true(part, now, has_moved or bool(history.original)):
                tracks[name] = kept
            else:
                offsets[name] = uncorrected(offsets.get(name, 0), part)
        object.__setattr__(self, "track_offsets", _track_offsets(offsets))
        history = replace(history, sound=sound, tracks=tracks, video=self.video)
        object.__setattr__(self, "history", history or None)

    @property
    def name(self) -> str:
        """The id, or else the video's path."""
        return source_name(self.video) if self.id is None else redact(self.id)

    def __repr__(self) -> str:
        def show(value: object) -> str:
            if isinstance(value, Mapping):
                return "{" + ", ".join(f"{k!r}: {show(v)}" for k, v in value.items()) + "}"
            return source_name(value) if isinstance(value, bytes) else repr(value)

        values = ((f.name, getattr(self, f.name)) for f in fields(self) if f.name != "history")
        return redact(f"Record({', '.join(f'{name}={show(v)}' for name, v in values if v)})")


def as_record(value: Record | Source) -> Record:
    return value if isinstance(value, Record) else Record(value)


def history_cell(record: Record) -> str | None:
    """Return the record's history as a manifest stores it."""
    return record.history.to_json() if record.history else None


def track_history(record: Record, name: str) -> PartHistory:
    """Return what steps have noted about a track, which may be nothing."""
    noted = record.history and record.history.tracks.get(name)
    return noted or blank_history(record.tracks[name])


def narrowed(record: Record, start: Number | None, end: Number | None) -> Record:
    """Return a part of the record. Tracks that begin with its segment stay where they were."""
    tracks = {name: track_history(record, name) for name in record.tracks}
    for name, part in tracks.items():
        tracks[name] = replace(part, segment=part.segment or (record.start, record.end))
    history = replace(record.history or History(), tracks=tracks)
    return replace(record, start=start, end=end, history=history)


def with_sound_corrected(record: Record, delay: Number) -> Record:
    """Return the record with its sound delayed by a measured amount, which no other sound gets."""
    if not exact(delay):
        return record
    history = record.history or History()
    part = history.sound or _blank_sound_history(record)
    offset, part = _corrected(record.audio_offset, delay, part)
    return replace(record, audio_offset=offset, history=replace(history, sound=part))


def with_track_corrected(record: Record, name: str, delay: Number) -> Record:
    """Return the record with a track delayed by a measured amount, which no other file gets."""
    if not exact(delay):
        return record
    history, part = record.history or History(), track_history(record, name)
    offset, part = _corrected(record.track_offsets.get(name, 0), delay, part)
    history = replace(history, tracks={**history.tracks, name: part})
    return replace(record, track_offsets={**record.track_offsets, name: offset}, history=history)


def blank_history(source: Source) -> PartHistory:
    """Return a history that names `source` and says nothing else."""
    path = source.member if isinstance(source, ByteRange) else source
    if not isinstance(path, str):
        return PartHistory(file="", source=source)
    path = path.partition("?")[0] if "://" in path else path
    return PartHistory(file=re.split(r"[/\\]", path.rstrip("/\\"))[-1], source=source)


def _blank_sound_history(record: Record) -> PartHistory:
    embedded = record.audio is None or record.audio == record.video
    part = PartHistory(file="<video>") if embedded else blank_history(record.audio or "")
    stream = "" if record.audio_stream is None else f"#{record.audio_stream}"
    return replace(part, file=part.file + stream)


def _history_of_0_2_curation(record: Record) -> History | None:
    """Return the lip correction in a row that `curate` wrote before manifests had histories."""
    late_ms = record.extra.get("lip_offset_ms")
    if not (record.audio_offset and isinstance(late_ms, int | float)):
        return None
    is_correction = abs(late_ms + float(record.audio_offset) * 1000) <= 1
    part = replace(_blank_sound_history(record), correction=(0.0, record.audio_offset))
    return History(sound=part) if is_correction else None


def _has_another_name(before: Any, now: Source) -> bool:
    """Return whether both sources are files, and their names differ apart from their folders."""
    names = {unquote(blank_history(source).file) for source in (before, now)}
    return len(names - {""}) == 2


def _still_true(noted: PartHistory, now: PartHistory, by_name_alone: bool) -> PartHistory | None:
    """Return `noted`, tied to the source of `now`, or None if it is about another file."""
    same = unquote(noted.file) == unquote(now.file)
    same = same and (by_name_alone or noted.source in (None, now.source))
    return replace(noted, source=now.source) if same else None


def _corrected(offset: Number, delay: Number, part: PartHistory) -> tuple[float, PartHistory]:
    corrected = round(float(exact(offset) + exact(delay)), 9)
    return corrected, replace(part, correction=(uncorrected(offset, part), corrected))


def uncorrected(offset: Number, part: PartHistory | None) -> Number:
    """Return the offset from before the part's correction, unless the user has set another."""
    if part and part.correction and abs(exact(offset) - exact(part.correction[1])) < _SAME_OFFSET:
        return number()(part.correction[0])  # type: ignore[no-any-return]
    return offset
