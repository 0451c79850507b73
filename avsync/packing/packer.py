"""Write the files of one record: its video with its sound, and its tracks."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path

from PIL import Image

from avsync.clips import tracks
from avsync.clips.opened import OWN_TRACKS, OpenedRecord
from avsync.clips.plan import Retimed
from avsync.errors import RecordError, TrackError
from avsync.framing import baked, face_track
from avsync.framing.moving import FollowedGeometry
from avsync.framing.npy_tables import as_npy
from avsync.jobs import Row
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.packing.transcode import Coding, transcode
from avsync.record import source_name
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack
from avsync.storage.output import atomically, write_bytes

# The fields of a spec that a pack depends on. Changing any other does not repack it.
_GRID_FIELDS = ("fps", "stride", "max_fps", "fps_tolerance", "max_frame_error", "gaps", "tracks")
_FORMAT_FIELDS = (
    "size",
    "portrait_size",
    "crop",
    "upscale",
    "follow",
    "deinterlace",
    "untagged_matrix",
    "sample_rate",
    "channels",
    "resampler",
)
SPEC_FIELDS = (*_GRID_FIELDS, *_FORMAT_FIELDS)


def _packing_spec(opened: OpenedRecord) -> ClipSpec:
    """The fields that a pack depends on, with every track that the record has."""
    values = {name: getattr(opened.spec, name) for name in SPEC_FIELDS}
    names = [name for name in opened.record.tracks if name not in OWN_TRACKS]
    values["tracks"] = {name: opened.track_kind(name) for name in names}
    if (follow := opened.spec.follow) and follow.track in opened.spec.tracks:
        values["tracks"][follow.track] = opened.spec.tracks[follow.track]
    for name, kind in values["tracks"].items():
        if kind is None:
            problem = f"the array {name!r} has no rate. Give the spec an ArrayTrack for it."
            raise TrackError(problem, source_name(opened.record.tracks[name]))
    spec = ClipSpec(**values)
    # Without an fps the source's rate is kept, so that the spec's stride still applies.
    return spec if spec.fps else replace(spec, stride=1, max_fps=None, fps_tolerance=None)


class Packer:
    def __init__(self, opened: OpenedRecord, folder: Path, stem: str, coding: Coding) -> None:
        """Each file's name is `stem`, a path within `folder`, with an ending of its own."""
        self.folder, self.stem, self.coding = folder, stem, coding
        self.opened = opened.beside(opened.record, _packing_spec(opened))
        self.plan = self.opened.planner.parts.plan_segment()
        self.places: dict[str, str] = {}

    def _place(self, field: str, ending: str) -> Path:
        role = "" if field == "video" else re.sub(r"[^\w.-]", "_", field.removeprefix("tracks"))
        self.places[field] = f"{self.stem}{role}.{ending}"
        return self.folder / self.places[field]

    def run(self) -> Row:
        opened, plan = self.opened, self.plan
        try:
            for name, track in opened.tracks.items():
                self._pack_track(name, track)
            self._pack_following()
            if opened.video.is_still and not plan.audio:
                self._save_still("video", opened.video, plan.video, 3)
            else:
                with atomically(self._place("video", "mp4")) as path:
                    transcode(path, opened, opened.video, plan.video, self.coding, audio=plan.audio)
        except RecordError:
            for place in self.places.values():
                (self.folder / place).unlink(missing_ok=True)
            raise
        return {
            "files": json.dumps(self.places),
            "height": plan.video.geometry.size[0],
            "width": plan.video.geometry.size[1],
            "bytes": sum((self.folder / place).stat().st_size for place in self.places.values()),
            "fps": float(plan.fps),
            "duration": float((int(plan.video.ticks[-1]) + 1) / plan.fps),
        }

    def _pack_track(self, name: str, track: Video | ArrayFile) -> None:
        field, kind, plan = f"tracks.{name}", self.opened.spec.tracks[name], self.plan.tracks[name]
        channels = tracks.channel_count(kind)
        if isinstance(track, ArrayFile):
            assert isinstance(kind, ArrayTrack)
            self._save_array(field, track, kind, plan)
        elif isinstance(kind, ImageTrack) or track.is_still:
            self._save_still(field, track, plan, channels)
        else:
            with atomically(self._place(field, "mp4")) as path:
                transcode(path, self.opened, track, plan, self.coding, channels=channels)

    def _pack_following(self) -> None:
        """Save the windows that are baked in, or else the face track for following later."""
        opened, geometry = self.opened, self.plan.video.geometry
        if isinstance(geometry, FollowedGeometry) and opened.spec.follow:
            name, content = (
                baked.TRACK_NAME,
                as_npy(baked.window_rows(geometry.marks(), opened.spec.follow)),
            )
        elif face_track.TRACK_NAME in opened.record.tracks:
            name, face = face_track.TRACK_NAME, opened.read_face_track()
            boxes, points = geometry.map_boxes(face.boxes), geometry.map_points(face.points)
            times = face.times - float(opened.segment.start)
            content = face_track.encode_face_track(times, boxes, face.roll, points, face.found)
        else:
            return
        write_bytes(self._place(f"tracks.{name}", "npy"), content)

    def _save_still(self, field: str, video: Video, plan: Retimed, channels: int) -> None:
        (planes,) = self.opened.retimed(video, plan, channels)
        pixels = planes[0] if channels == 1 else planes.transpose(1, 2, 0)
        with atomically(self._place(field, "png")) as path:
            Image.fromarray(pixels).save(path, "PNG")

    def _save_array(self, field: str, array: ArrayFile, kind: ArrayTrack, plan: Retimed) -> None:
        """Rows keep their rate and their units, so that the same spec loads them."""
        values = tracks.read_rows(array, kind, plan)
        if kind.normalized and kind.holds != "values":
            pairs = 1 if kind.holds == "points" else 2
            values[..., : 2 * pairs] /= plan.geometry.size[::-1] * pairs
        write_bytes(self._place(field, "npy"), as_npy(values))
