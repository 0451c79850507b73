"""What planning needs from an opened record."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from avsync.clips.follow import FaceTarget
from avsync.clips.sound import Soundtrack
from avsync.clips.tracks.pairing import Pairing
from avsync.framing.baked import BakedWindows
from avsync.history import Original
from avsync.media.video.reader import Video
from avsync.timeline.frames import Segment


@dataclass(frozen=True)
class PlanInputs:
    """The parts of a record that its spec asks for.

    Attributes:
        shot: The record's segment of the video.
        baked: Gives the windows that a pack has baked in, if any. Few loads need to read them.
        original: For a pack, the video that it was made from.
        sounds: The audio tracks. One that the record lacks is mute.
        pairings: The other tracks that the record has.
        face: The curated face, if the spec follows it or asks for its points.
    """

    video: Video
    shot: Segment
    baked: Callable[[], BakedWindows | None]
    original: Original | None
    soundtrack: Soundtrack | None = None
    sounds: Mapping[str, Soundtrack] = field(default_factory=dict)
    pairings: Mapping[str, Pairing] = field(default_factory=dict)
    face: FaceTarget | None = None
