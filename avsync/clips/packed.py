"""Write down what packing does to a record, for the loads and the steps that come after it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from avsync.clips.opened import OpenedRecord
from avsync.clips.plan import SegmentPlan
from avsync.errors import NoAudioError, RecordError
from avsync.framing import baked
from avsync.framing.original import after_packing
from avsync.history import History, Original, PartHistory
from avsync.media.video.reader import Video
from avsync.record import blank_history, track_history
from avsync.spec import ClipSpec, ImageTrack
from avsync.spec.clip import part_to_json
from avsync.timeline.exact import runs_of


def packed_history(opened: OpenedRecord, plan: SegmentPlan, files: Mapping[str, str]) -> History:
    """Return the history of the pack that is written from `plan`.

    Args:
        opened: The record that was planned, under the pack's spec.
        files: The file that each track is written to.
    """
    tracks = {
        name: _track_history(opened, plan, name, blank_history(files[name]).file)
        for name in (*plan.tracks, *plan.sounds)
        if name in files
    }
    return History(tracks=tracks, original=_original(opened, plan))


def _track_history(opened: OpenedRecord, plan: SegmentPlan, name: str, file: str) -> PartHistory:
    kind: Any = opened.spec.tracks[name]
    if name in plan.sounds:
        return PartHistory(file=file, packed_as=part_to_json(replace(kind, origin="auto")))
    pairing, retimed = opened.pairing(name), plan.tracks[name]
    if pairing.is_still and isinstance(pairing.source, Video):
        # A real still serves any kind, but a video's first frame cannot stand in for the video.
        first_frame = not pairing.source.is_still or track_history(opened.record, name).packed_as
        packed_as = part_to_json(ImageTrack(size="native")) if first_frame else None
        return PartHistory(file=file, packed_as=packed_as, uncropped=True)
    lacking = np.isin(np.arange(len(retimed.indices)), retimed.filled)
    origin = pairing.origin if opened.segment.first or pairing.origin == "audio" else "auto"
    return PartHistory(
        file=file,
        packed_as=part_to_json(replace(kind, origin=origin)),
        missing=tuple(runs_of(lacking)),
        correction=(0.0, float(retimed.offset)) if retimed.offset else None,
    )


def _original(opened: OpenedRecord, plan: SegmentPlan) -> Original:
    video, earlier = opened.video, opened.record.history and opened.record.history.original
    was_followed = baked.TRACK_NAME in opened.record.tracks
    original = after_packing(earlier or None, plan.video.geometry, was_followed=was_followed)
    if not earlier:
        fps = None if video.is_still else video.times.rate
        original = replace(original, fps=fps, rendering=tuple(_rendering(video, opened.spec)))
    return replace(original, **_sound_limits(opened, plan))


def _rendering(video: Video, spec: ClipSpec) -> Iterator[tuple[Any, ...]]:
    """Yield each setting that changes this video's look, with the values that give the pack's."""
    picture, matrix = video.picture, spec.untagged_matrix
    if picture.interlaced:
        yield "deinterlace", spec.deinterlace
    if picture.wide_gamut:
        yield "convert_gamut", spec.convert_gamut
    if picture.untagged:
        same = "bt709" if picture.is_hd else "bt601", "by_size"
        yield "untagged_matrix", *(same if matrix in same else [matrix])


def _sound_limits(opened: OpenedRecord, plan: SegmentPlan) -> dict[str, Any]:
    """Return the sample rate and the channels that are kept, where the sound has more."""
    if plan.audio is None:
        return {"kept_sample_rate": 0} if _has_sound(opened) else {}
    soundtracks = opened.spec_soundtrack, *map(opened.track_sound, plan.sounds)
    sounds = [soundtrack.sound for soundtrack in soundtracks if soundtrack]
    limits = {}
    if any(sound.rate > plan.audio.sample_rate for sound in sounds):
        limits["kept_sample_rate"] = plan.audio.sample_rate
    if any(sound.channels > opened.spec.channels for sound in sounds):
        limits["kept_channels"] = opened.spec.channels
    return limits


def _has_sound(opened: OpenedRecord) -> bool:
    try:
        return bool(opened.soundtrack)
    except RecordError as error:
        return not isinstance(error, NoAudioError)
