"""Read a record's references, each whole and at its own rates."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from avsync.clips.clip import LoadedReference
from avsync.record import Record, Reference
from avsync.spec import ClipSpec, References
from avsync.timeline.exact import exact

if TYPE_CHECKING:
    from avsync.clips.opened import OpenedRecord


def read_references(opened: OpenedRecord) -> tuple[LoadedReference[NDArray[Any]], ...]:
    how = opened.spec.references
    return tuple(_read(opened, one, how) for one in opened.record.references) if how else ()


def _read(
    opened: OpenedRecord, reference: Reference, how: References
) -> LoadedReference[NDArray[Any]]:
    files, path = opened.files, reference.path
    seconds = None if how.max_seconds is None else exact(how.max_seconds)
    if reference.type == "audio":
        soundtrack = opened.beside(Record(opened.record.video, audio=path)).soundtrack
        times = soundtrack.times
        count = times.present[-1][1] if seconds is None else int(seconds * times.rate)
        span = times.between(times.origin, times.end)
        channels = min(soundtrack.sound.channels, 2)
        wave, valid = soundtrack.read(span.part(0, min(count, span.count)), channels)
        return LoadedReference(type="audio", audio=wave, audio_valid=valid, sample_rate=times.rate)

    moving, container = reference.type == "video", files.container(path)
    sound = files.sound(path) if moving and container and container.streams("audio") else None
    whole_file = files.video(path).times.end + Fraction(1)
    spec = ClipSpec(
        num_frames=None if moving else 1,
        size=how.size,
        sample_rate=sound.rate if sound else None,
        channels=min(sound.channels, 2) if sound else 1,
        max_frame_error=whole_file,  # a reference is taken as it plays, with stalls and gaps
        max_audio_gap=whole_file,
    )
    own = opened.beside(Record(path, end=seconds), spec)
    (clip,) = own.read([own.plan("first")])
    return LoadedReference(
        type=reference.type,
        video=clip.video,
        fps=clip.fps if moving else None,
        audio=clip.audio,
        audio_valid=clip.audio_valid,
        sample_rate=clip.sample_rate,
    )
