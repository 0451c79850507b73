"""Read a record's references, each whole and at its own rates."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from numpy.typing import NDArray

from avsync.clips.clip import ArrayClip, LoadedReference
from avsync.clips.sound import Soundtrack
from avsync.media.files import Files
from avsync.record import Record, Reference
from avsync.spec import ClipSpec, References
from avsync.timeline.exact import exact


def read_reference(
    reference: Reference,
    how: References,
    files: Files,
    first_clip: Callable[[Record, ClipSpec], ArrayClip],
) -> LoadedReference[NDArray[Any]]:
    """Return a loaded reference. `first_clip` loads from `files`."""
    path, seconds = reference.path, None if how.max_seconds is None else exact(how.max_seconds)
    if reference.type == "audio":
        soundtrack = Soundtrack.starting_at(files.sound(path), Fraction(0))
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
    clip = first_clip(Record(path, end=seconds and min(seconds, whole_file)), spec)
    return LoadedReference(
        type=reference.type,
        video=clip.video,
        fps=clip.fps if moving else None,
        audio=clip.audio,
        audio_valid=clip.audio_valid,
        sample_rate=clip.sample_rate,
    )
