"""Check a record's tracks against what they go with."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from avsync.auditing.findings import Finding, error
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.framing.geometry import same_shape
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.spec import ArrayTrack, ImageTrack, MaskTrack, VideoTrack
from avsync.timeline.exact import exact


def check_track(opened: OpenedRecord, name: str, limits: Thresholds) -> Iterator[Finding]:
    """By timestamps and shapes alone."""
    kind, track = opened.track_kind(name), opened.track(name)
    if kind is None or isinstance(kind, ImageTrack):
        return
    if isinstance(track, ArrayFile):
        if isinstance(kind, ArrayTrack) and kind.rate:
            rows = track.shape[0]
            yield from _check_length(opened, name, kind, rows / exact(kind.rate), rows, limits)
        return
    assert not isinstance(kind, ArrayTrack)
    if not track.is_still:
        yield from _check_length(opened, name, kind, track.times.end, len(track.times), limits)
    if kind.size is None:
        yield from _check_shape(name, track, opened.video)


def decode_track(opened: OpenedRecord, name: str) -> None:
    """Decode the frames that go with the record's segment. Damage raises."""
    kind, track = opened.track_kind(name), opened.track(name)
    if isinstance(track, ArrayFile):
        return
    start, end = opened.segment.start, opened.segment.end
    if isinstance(kind, VideoTrack | MaskTrack) and kind.origin == "segment":
        start, end = Fraction(0), end - start
    if track.times.end > start:
        indices = np.arange(max(0, track.times.showing_at(start)), track.times.count_before(end))
        for _ in opened.frames(indices, of=track):
            pass


def _check_length(
    opened: OpenedRecord,
    name: str,
    kind: VideoTrack | MaskTrack | ArrayTrack,
    seconds: Fraction,
    count: int,
    limits: Thresholds,
) -> Iterator[Finding]:
    frames: int | None = None
    if kind.origin == "audio":
        expected = opened.soundtrack.times.end - opened.soundtrack.times.origin
    else:
        span = opened.segment if kind.origin == "segment" else opened.video.times.segment()
        expected, frames = span.end - span.start, span.stop - span.first
    by_time = kind.align == "time" or (kind.align == "auto" and count != frames)
    if by_time and abs(seconds - expected) > limits.track_difference:
        counted = "" if frames is None else f" ({frames} frames)"
        alternative = ", or use align='frame'" * (count == frames)
        yield error(
            "track_length",
            f"{opened.track(name).name}: track {name!r} lasts {float(seconds):.2f} s ({count} "
            f"frames) and the {kind.origin} {float(expected):.2f} s{counted}. Make the track "
            f"again{alternative}.",
            track_seconds=float(seconds),
            video_seconds=float(expected),
        )


def _check_shape(name: str, track: Video, video: Video) -> Iterator[Finding]:
    (height, width), (main_height, main_width) = (v.picture.display_size for v in (track, video))
    if not same_shape((height, width), (main_height, main_width)):
        yield error(
            "track_aspect",
            f"{track.name}: track {name!r} is {width} wide and {height} high, and the video "
            f"{main_width} and {main_height}, so they cannot share a crop. Make the track again, "
            "or give it a `size` of its own.",
            track_aspect=width / height,
            video_aspect=main_width / main_height,
        )
