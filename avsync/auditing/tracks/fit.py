"""Check that a track has its video's length and shape. Nothing is decoded."""

from __future__ import annotations

from collections.abc import Iterator

from avsync.auditing.findings import Finding, error
from avsync.auditing.thresholds import Thresholds
from avsync.clips.opened import OpenedRecord
from avsync.errors import TrackError
from avsync.media.video.reader import Video
from avsync.record import track_history
from avsync.spec import AudioTrack


def check_shape(opened: OpenedRecord, name: str) -> Iterator[Finding]:
    """Report a picture track that would be stretched by sharing the video's crop."""
    track = opened.pairing(name).source
    if not isinstance(track, Video):
        return
    try:
        opened.track_geometry(name)
    except TrackError as failure:
        if failure.source != track.name:  # it is about a pack's baked windows
            raise
        own, main = (video.picture.display_size for video in (track, opened.video))
        aspects = {"track_aspect": own[1] / own[0], "video_aspect": main[1] / main[0]}
        yield error("track_aspect", str(failure), track=name, **aspects)


def check_length(opened: OpenedRecord, name: str, limits: Thresholds) -> Iterator[Finding]:
    """Report a track that is paired by time, and does not last as long as what it goes with."""
    if isinstance(opened.track_kind(name), AudioTrack):
        yield from _check_sound_length(opened, name, limits)
        return
    if track_history(opened.record, name).packed_as:  # a pack keeps the rows around its segment
        return
    pairing = opened.pairing(name)
    if pairing.times is None or (opened.video.is_still and pairing.origin != "audio"):
        return
    if pairing.origin == "audio":
        start, end, counted = opened.soundtrack.times.origin, opened.soundtrack.times.end, ""
    else:
        span = pairing.made_for
        start, end, counted = span.start, span.end, f" ({span.stop - span.first} frames)"
    seconds = pairing.times.end
    # A track with frames too many or too few at its start is mended by its offset.
    if (
        min(abs(seconds - (end - start)), abs(pairing.start + seconds - end))
        > limits.track_difference
    ):
        yield error(
            "track_length",
            f"{pairing.source.name}: track {name!r} lasts {float(seconds):.2f} s ({pairing.count} "
            f"frames) and the {pairing.origin} {float(end - start):.2f} s{counted}. Make the "
            "track again.",
            track=name,
            track_seconds=float(seconds),
            video_seconds=float(end - start),
        )


def _check_sound_length(opened: OpenedRecord, name: str, limits: Thresholds) -> Iterator[Finding]:
    """It may be longer than the video, and as short as the record's own sound."""
    track, needed = opened.track_sound(name), opened.window_segment.end
    if (sound := opened.spec_soundtrack) and sound.times.end > 0:
        needed = min(needed, sound.times.end)
    if needed - track.times.end > limits.duration_difference:
        yield error(
            "track_length",
            f"{track.name}: track {name!r} ends at {float(track.times.end):.2f} s and the record "
            f"at {float(needed):.2f} s. Make the track again.",
            track=name,
            track_seconds=float(track.times.end),
            video_seconds=float(needed),
        )
