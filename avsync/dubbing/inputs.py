"""Turn the arguments of `dub` into records and a spec for inference."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from avsync.errors import SpecError, TrackError
from avsync.fields import checked, instance_of
from avsync.framing import baked, face_track
from avsync.manifests import as_manifest
from avsync.manifests.formats.reading import SHARDS, TEXT_FILES
from avsync.record import Embedded, Record, Source, as_record, source_name
from avsync.spec import ClipSpec
from avsync.spec.parts import is_made_from_sound
from avsync.storage import places
from avsync.storage.urls import StorageOptions, with_options

Upload: TypeAlias = Record | Source | Iterable[Record]


class Footage(NamedTuple):
    """The record to dub, the segments that are ready for the model, and those to track first."""

    upload: Record
    ready: list[Record]
    untracked: list[Record]


def as_footage(video: Upload, spec: ClipSpec, options: StorageOptions | None) -> Footage:
    """Return the footage that `dub`'s argument `video` stands for."""
    is_path = isinstance(video, str | os.PathLike)
    if is_path and places.suffix(source_name(video)) not in SHARDS | TEXT_FILES:  # type: ignore[arg-type]
        video = Record(video)  # type: ignore[arg-type]
    if isinstance(video, Record | bytes | Embedded):
        record = with_options(as_record(video), options)
        _refuse_tracks_of_the_old_sound(record, spec)
        is_ready = _knows_its_face(record, spec)
        return Footage(record, [record], []) if is_ready else Footage(record, [], [record])
    segments = list(as_manifest(video, options))
    names = list(dict.fromkeys(source_name(segment.video) for segment in segments))
    if len(names) != 1:
        raise SpecError(
            f"dub takes the segments of one upload, but these are from {len(names)}"
            f"{f', such as {names[0]} and {names[1]}' if names else ''}. Choose one: "
            "[record for record in manifest if record.video == path]."
        )
    footage = Footage(Record(segments[0].video, extra=segments[0].extra), [], [])
    needs_face = spec.follows_face or spec.face
    for segment in segments:
        _refuse_tracks_of_the_old_sound(segment, spec)
        is_ready = _knows_its_face(segment, spec) or not needs_face
        (footage.ready if is_ready else footage.untracked).append(segment)
    return footage


def _refuse_tracks_of_the_old_sound(record: Record, spec: ClipSpec) -> None:
    """Raise for a track of the sound that went through `curate` or `pack` with the old sound."""
    for name in record.history.tracks if record.history else ():
        if name in spec.tracks and is_made_from_sound(spec.tracks[name]):
            raise TrackError(
                f"track {name!r} was made from the old sound, so the model would follow that. "
                "Give the records a track that was made from the new sound.",
                source_name(record.tracks[name]),
            )


def _knows_its_face(record: Record, spec: ClipSpec) -> bool:
    follows_own_track = spec.follow is not None and spec.follow.track in spec.tracks
    return follows_own_track or bool({face_track.TRACK_NAME, baked.TRACK_NAME} & {*record.tracks})


def inference_spec(spec: ClipSpec) -> ClipSpec:
    """Return the training spec without its augmentations, and without its filters on records."""
    checked("spec", spec, instance_of(ClipSpec))
    if spec.num_frames is None:
        raise SpecError("dub needs the spec's `num_frames`: the frames that the model takes.")
    return replace(
        spec,
        clock="video",  # the grid holds or loops the picture
        short_video="hold",
        short_clip="hold",
        gaps="fill",
        stride=spec.stride if spec.fps is None else 1,
        fps_tolerance=spec.fps_tolerance if spec.fps is None else None,
        trim_head=0,
        trim_tail=0,
        crop="center" if spec.crop == "random" else spec.crop,
        flip=0,
        mismatch_gap=None,
    )
