"""The shots of an opened record."""

from __future__ import annotations

from collections.abc import Callable

from avsync.arrays import Pixels
from avsync.clips.opened import OpenedRecord
from avsync.content.shots.detector import ShotDetector
from avsync.content.shots.thumbnails import THUMBNAIL
from avsync.framing.geometry import plan_geometry


def shot_changes(
    opened: OpenedRecord, also_see: Callable[[Pixels], None] | None = None
) -> list[float]:
    """Return the seconds at which a new shot begins, within the record's segment and crop.

    This decodes every frame. `also_see` gets each thumbnail, to save its caller a second pass.
    """
    video, segment = opened.video, opened.segment
    shown, crop = video.picture.display_size, opened.record.crop
    detector = ShotDetector(video.times.rate)
    for frame in opened.frames(geometry=plan_geometry(shown, THUMBNAIL, "stretch", box=crop)):
        detector.add(frame.index, thumbnail := frame.pixels(rough=True))
        if also_see:
            also_see(thumbnail)
    return [
        float(video.times.time((transition.first + transition.stop) // 2))
        for transition in detector.finish()
        # A fade in at the start, or out at the end, has a shot on one side only.
        if segment.first < transition.first and transition.stop < segment.stop
    ]
