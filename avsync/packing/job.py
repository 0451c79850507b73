"""Pack one record, and bundle a chunk of them into a tar shard."""

from __future__ import annotations

import hashlib
import io
import json
import re
import secrets
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from avsync.clips import tracks
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.clips.plan import Retimed
from avsync.errors import RecordError, TrackError
from avsync.jobs import Job, Row
from avsync.jobs.job import TRANSIENT_CODES
from avsync.media.array import ArrayFile
from avsync.media.video import Video
from avsync.packing import folder as pack_folder
from avsync.packing.transcode import (
    LONGEST_KEYFRAME_INTERVAL,
    Coding,
    keyframe_interval_for,
    transcode,
)
from avsync.record import ByteRange, Record, source_name
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack
from avsync.storage.output import atomically

# One folder for each worker, since another may be packing and then deleting the same record.
_OWN_STAGE = f"{pack_folder.STAGING}/{secrets.token_hex(8)}"
# The fields of a spec that a pack depends on. Changing any other does not repack it.
_GRID_FIELDS = ("fps", "stride", "max_fps", "fps_tolerance", "max_frame_error", "tracks")
_FORMAT_FIELDS = (
    "size",
    "portrait_size",
    "crop",
    "upscale",
    "deinterlace",
    "untagged_matrix",
    "sample_rate",
    "channels",
    "resampler",
)


@dataclass(frozen=True)
class PackJob(Job):
    name = "pack"
    format_version = 2
    schema = pa.schema(
        [
            *((name, pa.string()) for name in ("id", "video", "code", "message")),
            ("files", pa.string()),  # JSON: the packed place of each field, relative to the folder
            ("checksums", pa.string()),  # JSON: a `Checksum` for each file. Not in version 1
            *((name, pa.int64()) for name in ("width", "height", "bytes")),
            *((name, pa.float64()) for name in ("fps", "duration")),
        ]
    )

    spec: ClipSpec
    folder: Path
    crf: float
    sharded: bool
    keyframe_interval: int | None = None  # None follows the spec's frame count

    @property
    def coding(self) -> Coding:
        interval = self.keyframe_interval or keyframe_interval_for(self.spec.num_frames)
        return Coding(self.crf, interval)

    def settings(self) -> str:
        spec = json.loads(self.spec.to_json())
        used = {name: spec[name] for name in (*_GRID_FIELDS, *_FORMAT_FIELDS) if name in spec}
        # Any spacing gives the same clips, so only the caller's own choice causes a repack.
        chosen = [self.keyframe_interval] if self.keyframe_interval else []
        return json.dumps([used, float(self.crf), self.sharded, *chosen])

    def run(self, record: Record, key: str) -> Row:
        stem = re.sub(r"[^\w-]+", "_", Path(record.name).stem, flags=re.ASCII).strip("_-")[-40:]
        folder = _OWN_STAGE if self.sharded else f"clips/{key[:2]}"
        stem = f"{folder}/{stem or 'clip'}-{key[:12]}"
        try:
            with OpenedRecord(record, self.spec, NO_DEADLINE) as opened:
                row = opened.run(lambda _: _Packer(self, opened, stem).run())
        except RecordError as error:
            return self.lost(record, error.code, str(error)) | {
                "retry": error.code in TRANSIENT_CODES
            }
        if not self.sharded:
            row["checksums"] = pack_folder.checksums(self.folder, json.loads(row["files"]).values())
        return row | {"id": record.name, "video": source_name(record.video), "text": record.text}

    def lost(self, record: Record, code: str, message: str) -> Row:
        return {
            "id": record.name,
            "video": source_name(record.video),
            "code": code,
            "message": message,
        }

    def is_reusable(self, row: Row) -> bool:
        if not row["files"]:
            return True
        if row.get("checksums"):
            return pack_folder.is_unchanged(self.folder, row["checksums"])
        return pack_folder.has_its_size(
            self.folder, json.loads(row["files"]).values(), row["bytes"]
        )

    def finish_chunk(self, rows: list[Row]) -> None:
        packed = [row for row in rows if row.get("files")]
        if not self.sharded or not packed:
            return
        versions = "".join(row["key"] + row["files_version"] for row in packed)
        if (interval := self.coding.keyframe_interval) != LONGEST_KEYFRAME_INTERVAL:
            versions += f"/{interval}"  # other bytes must not take a name that a manifest uses
        shard = f"shards/{hashlib.sha256(versions.encode()).hexdigest()[:16]}.tar"
        located: dict[str, str] = {}
        with (
            atomically(self.folder / shard) as partial_shard,
            tarfile.open(partial_shard, "w") as tar,
        ):
            for row in packed:
                places = json.loads(row["files"])
                if places["video"] not in located:  # a record may be listed twice
                    for place in places.values():
                        located[place] = _add_member(tar, shard, self.folder / place)
                    if row["text"]:
                        caption = row["text"].encode()
                        member = tarfile.TarInfo(Path(places["video"]).with_suffix(".txt").name)
                        member.size = len(caption)
                        tar.addfile(member, io.BytesIO(caption))
                row["files"] = json.dumps({field: located[p] for field, p in places.items()})
        checksums = pack_folder.checksums(self.folder, [shard])
        for row in packed:
            row["checksums"] = checksums
        for place in located:
            (self.folder / place).unlink(missing_ok=True)


def _add_member(tar: tarfile.TarFile, shard: str, file: Path) -> str:
    member = tarfile.TarInfo(file.name)
    member.size = file.stat().st_size
    with file.open("rb") as content:
        tar.addfile(member, content)
    padded = -(-member.size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
    return str(ByteRange(shard, member.name, tar.offset - padded, member.size))


def _packing_spec(opened: OpenedRecord) -> ClipSpec:
    """The fields that a pack depends on, with every track that the record has."""
    values = {name: getattr(opened.spec, name) for name in (*_GRID_FIELDS, *_FORMAT_FIELDS)}
    values["tracks"] = {name: opened.track_kind(name) for name in opened.record.tracks}
    for name, kind in values["tracks"].items():
        if kind is None:
            problem = f"the array {name!r} has no rate. Give the spec an ArrayTrack for it."
            raise TrackError(problem, source_name(opened.record.tracks[name]))
    spec = ClipSpec(**values)
    # Without an fps the source's rate is kept, so that the spec's stride still applies.
    return spec if spec.fps else replace(spec, stride=1, max_fps=None, fps_tolerance=None)


class _Packer:
    def __init__(self, job: PackJob, opened: OpenedRecord, stem: str) -> None:
        self.job, self.stem = job, stem
        self.opened = opened.beside(opened.record, _packing_spec(opened))
        self.plan = self.opened.planner.parts.plan_segment()
        self.places: dict[str, str] = {}

    def _place(self, field: str, ending: str) -> Path:
        role = "" if field == "video" else re.sub(r"[^\w.-]", "_", field.removeprefix("tracks"))
        self.places[field] = f"{self.stem}{role}.{ending}"
        return self.job.folder / self.places[field]

    def run(self) -> Row:
        job, opened, plan = self.job, self.opened, self.plan
        try:
            for name, track in opened.tracks.items():
                self._pack_track(name, track)
            if opened.video.is_still and not plan.audio:
                self._save_still("video", opened.video, plan.video, 3)
            else:
                with atomically(self._place("video", "mp4")) as path:
                    transcode(path, opened, opened.video, plan.video, job.coding, audio=plan.audio)
        except RecordError:
            for place in self.places.values():
                (job.folder / place).unlink(missing_ok=True)
            raise
        return {
            "files": json.dumps(self.places),
            "height": plan.video.geometry.size[0],
            "width": plan.video.geometry.size[1],
            "bytes": sum((job.folder / place).stat().st_size for place in self.places.values()),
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
                transcode(path, self.opened, track, plan, self.job.coding, channels=channels)

    def _save_still(self, field: str, video: Video, plan: Retimed, channels: int) -> None:
        (frame,) = self.opened.frames(
            plan.indices[:1], plan.geometry, of=video, channels=channels, precise=True
        )
        pixels = frame.pixels()[0] if channels == 1 else frame.pixels().transpose(1, 2, 0)
        with atomically(self._place(field, "png")) as path:
            Image.fromarray(pixels).save(path, "PNG")

    def _save_array(self, field: str, array: ArrayFile, kind: ArrayTrack, plan: Retimed) -> None:
        """Rows keep their rate and their units, so that the same spec loads them."""
        values = tracks.read_rows(array, kind, plan)
        if kind.normalized and kind.holds != "values":
            pairs = 1 if kind.holds == "points" else 2
            values[..., : 2 * pairs] /= plan.geometry.size[::-1] * pairs
        with atomically(self._place(field, "npy")) as path, path.open("wb") as file:
            np.save(file, values)
