"""Plans say which frames and samples make a clip. A reader needs nothing else from the planner."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, TypeAlias

from avsync.arrays import Ints
from avsync.clips.randomness import UNSEEDED, Randomness
from avsync.errors import SpecError
from avsync.fields import FrozenMap
from avsync.framing.face_track import FaceTrack
from avsync.framing.geometry import Geometry
from avsync.timeline.audio import AudioSpan
from avsync.timeline.exact import Number, decimal, exact

Start: TypeAlias = Number | Literal["first", "center", "random", "keyframe"]

_NAMED_STARTS = ("first", "center", "random", "keyframe")


@dataclass(frozen=True)
class AudioPlan(AudioSpan):
    """A span, and what its reader has to check and to silence.

    Attributes:
        required: The times between which sound has to decode, but for gaps up to `max_gap`.
        audible: The native samples that belong to the clip's shot. None is unbounded.
        mismatched: The plan of the mismatched audio, if the spec asks for any.
    """

    required: tuple[Fraction, Fraction] = field(repr=False)
    max_gap: Fraction = field(repr=False)
    audible: tuple[int | None, int | None] = field(repr=False)
    mismatched: AudioPlan | None = field(default=None, repr=False)


@dataclass(frozen=True)
class TrackPlan:
    """The track's own frame or row for each of the clip's frames, and how it is cropped.

    Attributes:
        filled: The clip's frames for which the track has nothing, so that a neighbour stands in.
        window: For a track with `context`, the rows from each index on that make its window.
    """

    indices: tuple[int, ...]
    geometry: Geometry
    filled: tuple[int, ...] = ()
    window: int | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Retimed:
    """Source frame `indices[n]` goes at tick `ticks[n]`. A stall leaves ticks out.

    Attributes:
        filled: The positions n at which a track has nothing, so that a neighbour stands in.
        offset: For rows that keep their own rate, the time of the first on the new clock.
    """

    ticks: Ints
    indices: Ints
    geometry: Geometry
    filled: tuple[int, ...] = ()
    offset: Fraction = Fraction(0)


@dataclass(frozen=True)
class SegmentPlan:
    """A record's whole segment on the spec's grid. What it lacks is left out, not refused.

    Attributes:
        sounds: The span of each audio track.
        face: The curated face in each planned frame, on the new clock and in the new pixels.
    """

    fps: Fraction
    video: Retimed
    audio: AudioPlan | None
    tracks: Mapping[str, Retimed]
    sounds: Mapping[str, AudioPlan]
    face: FaceTrack | None

    @property
    def track_offsets(self) -> dict[str, float]:
        """The `track_offsets` of a record that is written from this plan."""
        return {name: float(track.offset) for name, track in self.tracks.items() if track.offset}


@dataclass(frozen=True, repr=False)
class ClipPlan:
    """Where a clip comes from. Times are exact seconds from the source's first frame.

    Attributes:
        start: The time of the clip's first frame, and of its audio's sample 0.
        frame_indices, frame_times: The source frame of each clip frame.
        real_frames: Frames from here on repeat the last real one.
        filled_frames: Earlier frames that are held through a stall, or looped.
        audio: The audio's span at the native and at the output rate.
        geometry: The crop, scale and flip.
        motion_indices: The source frame of each motion frame; -1 where there is none.
        reference_indices: The source frames of the reference window.
        filled_reference_frames: Those of its frames that are held or looped.
        mismatch_start: The time that the mismatched audio is from.
        sounds: The span of each audio track.
        randomness: What its random choices were drawn from.
        file: The video's path or URL, without credentials. It is None for bytes.
        tone_mapped: "HLG" or "PQ", if the source is HDR and its frames are mapped to BT.709.
    """

    start: Fraction
    fps: Fraction
    source_fps: Fraction
    frame_indices: tuple[int, ...]
    frame_times: tuple[Fraction, ...]
    real_frames: int
    geometry: Geometry
    audio: AudioPlan | None = None
    motion_indices: tuple[int, ...] = ()
    reference_indices: tuple[int, ...] = ()
    mismatch_start: Fraction | None = None
    tracks: Mapping[str, TrackPlan] = field(default_factory=dict)
    tone_mapped: str | None = None
    filled_frames: tuple[int, ...] = ()
    filled_reference_frames: tuple[int, ...] = ()
    sounds: Mapping[str, AudioPlan] = FrozenMap()
    randomness: Randomness = field(default=UNSEEDED, compare=False)
    file: str | None = field(default=None, compare=False, repr=False)

    @property
    def end(self) -> Fraction:
        """The time at which the clip's last frame and its audio end."""
        return self.start + len(self.frame_indices) / self.fps

    def __repr__(self) -> str:
        return (
            f"ClipPlan({decimal(self.start)}-{decimal(self.end)} s, source frames "
            f"{self.frame_indices[0]}-{self.frame_indices[-1]} at {decimal(self.source_fps)} fps, "
            f"audio={self.audio}, geometry={self.geometry})"
        )


def checked_start(start: Start) -> Start:
    if isinstance(start, str) and start in _NAMED_STARTS:
        return start
    try:
        return exact(start)
    except ValueError:
        names = ", ".join(map(repr, _NAMED_STARTS))
        raise SpecError(f"start={start!r} is neither seconds nor one of {names}.") from None
