"""The camera poses and subject pictures of `ImageVideoControlDataset`."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from avsync.arrays import Floats, Pixels
from avsync.clips.opened import OpenedRecord, read_clip
from avsync.compat.adapter import SampleDict
from avsync.errors import InvalidRecordError, TrackError
from avsync.fields import Size
from avsync.manifests.read import Place
from avsync.media.array import CAMERA_COLUMNS, ArrayFile
from avsync.record import Record, source_name
from avsync.spec import ClipSpec, Track, VideoTrack
from avsync.storage import places
from avsync.tensors.clip import Clip

_MOST_SUBJECTS = 4
_SUBJECT_SIDE, _SUBJECT_STEP = 1024, 32  # unpadded, a subject has the area of this square


def control_tracks(wanted: bool) -> dict[str, Track]:
    """Return a spec's tracks. A row without a control gets a black one."""
    return {"control": VideoTrack(fill=0)} if wanted else {}


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Loads the camera poses and the subjects that a dataset was asked for.

    Attributes:
        allows_none: Whether an absent one may be None, which torch's default collate refuses.
        root: Where a subject's relative path starts, if the working folder does not have it.
    """

    camera: bool
    subjects: bool
    pad_subjects: bool
    allows_none: bool
    root: Place | None

    def load(self, record: Record, clip: Clip, is_video: bool, rng: Generator) -> SampleDict:
        """Return the sample's `subject_image` and, if asked for, its `control_camera_values`."""
        sample: SampleDict = {"subject_image": None}
        if self.subjects or not self.allows_none:
            paths = _listed_subjects(record) if self.subjects else []
            chosen = [self._located(paths[n]) for n in rng.permutation(len(paths))[:_MOST_SUBJECTS]]
            size = clip.plan.geometry.size
            if self.pad_subjects:
                padded = [_subject(path, size, rng) for path in chosen]
                sample["subject_image"] = np.array(padded, np.uint8).reshape(-1, *size, 3)
            else:
                sample["subject_image"] = [_subject(path, None, rng) for path in chosen]
        if self.camera:
            zeros = np.zeros((len(clip.video), CAMERA_COLUMNS))
            poses: Floats | None = None if self.allows_none else zeros
            if is_video and _has_camera_file(record):
                with OpenedRecord(record) as opened:
                    poses = opened.run(lambda _: _poses(opened, clip.plan.frame_indices))
            sample["control_camera_values"] = poses
        return sample

    def _located(self, path: str) -> str:
        if not self.root or places.exists(path):
            return path
        return places.join(places.absolute(self.root), path)


def _has_camera_file(record: Record) -> bool:
    return places.suffix(source_name(record.tracks.get("control", ""))) == ".txt"


def _poses(opened: OpenedRecord, frames: tuple[int, ...]) -> Floats:
    """Return the poses [T, 19] at `frames`, with the file's lines stretched over the video."""
    file = opened.track("control")
    if not isinstance(file, ArrayFile) or file.shape[1:] != (CAMERA_COLUMNS,):
        raise TrackError(f"it has no lines of {CAMERA_COLUMNS} numbers. Correct it.", file.name)
    lines = np.arange(file.shape[0])
    wanted = np.multiply(frames, lines[-1] / max(len(opened.video.times) - 1, 1))
    return np.stack([np.interp(wanted, lines, column) for column in file.rows(lines).T], 1)


def _listed_subjects(record: Record) -> list[str]:
    """Return the row's subjects. A CSV cell holds one path, or a list in JSON."""
    cell: Any = record.extra.get("object_file_path") or []
    try:
        if isinstance(cell, str):
            cell = json.loads(cell) if cell.startswith("[") else [cell]
        if all(isinstance(path, str) for path in cell):
            return list(cell)
    except (TypeError, ValueError):
        pass
    raise InvalidRecordError(
        f"`object_file_path` is {cell!r:.80}. Give a list of the pictures' paths.", record.name
    )


def _subject(path: str, canvas: Size | None, rng: Generator) -> Pixels:
    """Return a picture [h, w, 3], mirrored half of the time, and on a white `canvas` if given."""
    spec = ClipSpec(
        num_frames=1,
        size=canvas or _unpadded_size(path),
        crop="pad" if canvas else "stretch",
        flip=int(rng.random() < 0.5),
        sample_rate=None,
    )
    clip = read_clip(path, spec)
    top, left, height, width = clip.plan.geometry.content
    content = slice(top, top + height), slice(left, left + width)
    picture = np.full((*clip.plan.geometry.size, 3), 255, np.uint8)
    picture[content] = clip.video[0].transpose(1, 2, 0)[content]
    return picture


def _unpadded_size(path: str) -> Size:
    with OpenedRecord(path) as opened:
        size = opened.run(lambda _: opened.video.picture.display_size)
    steps = _SUBJECT_SIDE / math.sqrt(math.prod(size)) / _SUBJECT_STEP
    height, width = (max(1, round(side * steps)) * _SUBJECT_STEP for side in size)
    return height, width
