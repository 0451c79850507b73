"""Turn the arguments of `dub` into records and a spec for inference."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import TypeAlias

from avsync.errors import SpecError
from avsync.fields import checked, instance_of
from avsync.framing import baked, face_track
from avsync.manifests import as_manifest
from avsync.record import Embedded, Record, Source, as_record, source_name
from avsync.spec import ClipSpec
from avsync.storage.urls import StorageOptions, with_options

Upload: TypeAlias = Record | Source | Iterable[Record]

_MANIFEST_SUFFIXES = (".parquet", ".csv", ".jsonl")


def upload_and_segments(
    video: Upload, spec: ClipSpec, options: StorageOptions | None
) -> tuple[Record, list[Record] | None]:
    """Return the record to dub, and its face segments. They are None if it needs tracking."""
    is_path = isinstance(video, str | os.PathLike)
    if is_path and not source_name(video).lower().endswith(_MANIFEST_SUFFIXES):  # type: ignore[arg-type]
        video = Record(video)  # type: ignore[arg-type]
    if isinstance(video, Record | bytes | Embedded):
        record = with_options(as_record(video), options)
        return record, [record] if _knows_its_face(record, spec) else None
    segments = list(as_manifest(video, options))
    names = list(dict.fromkeys(source_name(segment.video) for segment in segments))
    if len(names) != 1:
        raise SpecError(
            f"dub takes the segments of one upload, but these are from {len(names)}"
            f"{f', such as {names[0]} and {names[1]}' if names else ''}. Choose one: "
            "[record for record in manifest if record.video == path]."
        )
    return Record(segments[0].video), segments


def _knows_its_face(record: Record, spec: ClipSpec) -> bool:
    follows_own_track = spec.follow is not None and spec.follow.track in spec.tracks
    return follows_own_track or bool({face_track.TRACK_NAME, baked.TRACK_NAME} & {*record.tracks})


def with_sound(record: Record, audio: Source, start: Fraction) -> Record:
    """Return the record with `audio` beginning at `start`, and no offset of its old sound."""
    return replace(replace(record, audio=audio, audio_stream=None), audio_offset=start)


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
