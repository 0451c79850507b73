"""Pack one record, and bundle a chunk of them into a tar shard."""

from __future__ import annotations

import hashlib
import io
import json
import re
import secrets
import tarfile
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from avsync.clips import tracks
from avsync.clips.plan import clip_geometry
from avsync.clips.probe import picture_track_kind, place_sound, record_segment
from avsync.clips.read import ReadOptions, with_files
from avsync.errors import RecordError, TrackError, blaming
from avsync.jobs import Job, Row
from avsync.jobs.job import PASSING_CODES
from avsync.limits import check_frame_size
from avsync.media.array import ArrayFile
from avsync.media.files import Files
from avsync.media.geometry import Geometry
from avsync.media.picture import refuse_hdr
from avsync.media.video import Video
from avsync.packing.transcode import Frames, kept_ticks, sound_pieces, transcode
from avsync.record import ByteRange, Record, source_name
from avsync.spec import ArrayTrack, ClipSpec, ImageTrack
from avsync.spec.clip import clip_rate
from avsync.storage.output import atomically
from avsync.timeline.exact import Ints, exact
from avsync.timeline.frames import FrameTimes, Segment
from avsync.timeline.selection import choose_frames
from avsync.timeline.windows import Window

STAGING = ".avsync-staging"  # files on their way into a shard
# One folder for each worker, since another may be packing and then deleting the same record.
_OWN_STAGE = f"{STAGING}/{secrets.token_hex(8)}"
# The fields of a spec that a pack depends on. Changing any other does not repack it.
_GRID_FIELDS = ("fps", "stride", "max_fps", "fps_tolerance", "max_frame_error", "tracks")
_FORMAT_FIELDS = (
    "size",
    "portrait_size",
    "crop",
    "upscale",
    "sample_rate",
    "channels",
    "resampler",
)


@dataclass(frozen=True)
class PackJob(Job):
    name = "pack"
    format_version = 1
    schema = pa.schema(
        [
            *((name, pa.string()) for name in ("id", "video", "code", "message")),
            ("files", pa.string()),  # JSON: the packed place of each field, relative to the folder
            *((name, pa.int64()) for name in ("width", "height", "bytes")),
            *((name, pa.float64()) for name in ("fps", "duration")),
        ]
    )

    spec: ClipSpec
    folder: Path
    crf: float
    sharded: bool

    def settings(self) -> str:
        spec = json.loads(self.spec.to_json())
        used = {name: spec[name] for name in (*_GRID_FIELDS, *_FORMAT_FIELDS) if name in spec}
        return json.dumps([used, float(self.crf), self.sharded])

    def run(self, record: Record, key: str) -> Row:
        stem = re.sub(r"[^\w-]+", "_", Path(record.name).stem, flags=re.ASCII).strip("_-")[-40:]
        folder = _OWN_STAGE if self.sharded else f"clips/{key[:2]}"
        packer = partial(_Packer, self, record, f"{folder}/{stem or 'clip'}-{key[:12]}")
        try:
            row = with_files(record.video, ReadOptions(timeout=None), lambda f: packer(f).run())
        except RecordError as error:
            return self.lost(record, error.code, str(error)) | {
                "retry": error.code in PASSING_CODES
            }
        return row | {"id": record.name, "video": source_name(record.video), "text": record.text}

    def lost(self, record: Record, code: str, message: str) -> Row:
        return {
            "id": record.name,
            "video": source_name(record.video),
            "code": code,
            "message": message,
        }

    def still_stands(self, row: Row) -> bool:
        places = json.loads(row["files"] or "{}").values()
        return all((self.folder / place.partition("#")[0]).exists() for place in places)

    def finish_chunk(self, rows: list[Row]) -> None:
        packed = [row for row in rows if row.get("files")]
        if not self.sharded or not packed:
            return
        versions = "".join(row["key"] + row["files_version"] for row in packed)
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
        for place in located:
            (self.folder / place).unlink(missing_ok=True)


def _add_member(tar: tarfile.TarFile, shard: str, file: Path) -> str:
    member = tarfile.TarInfo(file.name)
    member.size = file.stat().st_size
    with file.open("rb") as content:
        tar.addfile(member, content)
    padded = -(-member.size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
    return str(ByteRange(shard, member.name, tar.offset - padded, member.size))


class _Packer:
    def __init__(self, job: PackJob, record: Record, stem: str, files: Files) -> None:
        self.job, self.record, self.stem, self.files = job, record, stem, files
        self.places: dict[str, str] = {}
        spec, self.video = job.spec, files.video(record.video)
        self.max_error = exact(spec.max_frame_error)
        with blaming(self.video.name):
            times = self.video.times
            refuse_hdr(self.video.picture.hdr)
            # Without an fps the source's rate is kept, so that the spec's stride still applies.
            retimed = spec.fps is not None and not self.video.is_still
            self.fps = clip_rate(spec, times.rate) if retimed else times.rate
            self.segment = record_segment(record, times)
            self.geometry = clip_geometry(record, spec, self.video.picture.display_size)
            check_frame_size(*self.geometry.size)
        self.count = self.segment.ticks_from(self.segment.start, self.fps)
        self.ticks, self.indices = self._choose(self.segment)

    def _choose(self, source: Segment) -> tuple[Ints, Ints]:
        """The ticks to write from `source`, and their frames."""
        start, rounding = self.segment.start, self.video.times.rounding
        count = min(self.count, source.ticks_from(start, self.fps))
        if not count:
            raise TrackError("the track ends before the record's segment. Make it again.")
        indices, close = choose_frames(source, start, self.fps, count, self.max_error, rounding)
        ticks = kept_ticks(indices, close)
        return ticks, indices[ticks]

    def _place(self, field: str, ending: str) -> Path:
        role = "" if field == "video" else re.sub(r"[^\w.-]", "_", field.removeprefix("tracks"))
        self.places[field] = f"{self.stem}{role}.{ending}"
        return self.job.folder / self.places[field]

    def run(self) -> Row:
        job, spec, segment = self.job, self.job.spec, self.segment
        try:
            for name in self.record.tracks:
                with blaming(source_name(self.record.tracks[name])):
                    self._pack_track(name)
            # Sound is read between frames, so it needs a demuxer of its own.
            beside = self.files.enter_context(Files())
            placed = place_sound(beside, self.record) if spec.sample_rate else None
            if self.video.is_still and not placed:
                self._save_still("video", self.video, self.geometry, 3)
            else:
                until = segment.end if self.record.end is not None else segment.end + 1 / self.fps
                sound = (
                    None
                    if placed is None
                    else sound_pieces(placed, spec, segment.start, self.fps, self.count, until)
                )
                frames = Frames(self.video, self.geometry, self.ticks, self.indices)
                with blaming(self.video.name), atomically(self._place("video", "mp4")) as path:
                    transcode(path, frames, self.fps, job.crf, sound, spec)
        except RecordError:
            for place in self.places.values():
                (job.folder / place).unlink(missing_ok=True)
            raise
        return {
            "files": json.dumps(self.places),
            "height": self.geometry.size[0],
            "width": self.geometry.size[1],
            "bytes": sum((job.folder / place).stat().st_size for place in self.places.values()),
            "fps": float(self.fps),
            "duration": float((int(self.ticks[-1]) + 1) / self.fps),
        }

    def _pack_track(self, name: str) -> None:
        source, field = self.record.tracks[name], f"tracks.{name}"
        kind = self.job.spec.tracks.get(name) or picture_track_kind(self.files, name, source)
        if kind is None:
            raise TrackError(f"the array {name!r} has no rate. Give the spec an ArrayTrack for it.")
        track = (
            self.files.array(source) if isinstance(kind, ArrayTrack) else self.files.video(source)
        )
        alone = ClipSpec(
            tracks={name: kind}, upscale=self.job.spec.upscale, max_frame_error=1 << 20
        )
        first_tick = Window(self.segment.start, self.fps, self.indices[:1], 1)
        geometry = (
            tracks.TrackAligner(name, alone, track, self.video)
            .plan(first_tick, self.geometry)
            .geometry
        )
        if isinstance(track, ArrayFile):
            assert isinstance(kind, ArrayTrack)
            self._save_array(field, track, kind)
        elif isinstance(kind, ImageTrack) or track.is_still:
            self._save_still(field, track, geometry, tracks.channel_count(kind))
        else:
            by_frame = kind.align == "frame"
            chosen = (self.ticks, self.indices) if by_frame else self._choose(track.times.segment())
            frames = Frames(track, geometry, *chosen, tracks.channel_count(kind))
            with atomically(self._place(field, "mp4")) as path:
                transcode(path, frames, self.fps, self.job.crf)

    def _save_still(self, field: str, video: Video, geometry: Geometry, channels: int) -> None:
        ((_, pixels),) = video.stream(np.zeros(1, np.int64), geometry, channels)
        with atomically(self._place(field, "png")) as path:
            Image.fromarray(pixels[0] if channels == 1 else pixels.transpose(1, 2, 0)).save(
                path, "PNG"
            )

    def _save_array(self, field: str, array: ArrayFile, kind: ArrayTrack) -> None:
        """Rows keep their rate and their units, so that the same spec loads them."""
        indices = self.indices
        if kind.align == "time" and kind.rate is not None:
            rate, start = exact(kind.rate), self.segment.start
            rows = FrameTimes.constant(array.shape[0], rate).segment()
            count = min(rows.ticks_from(start, rate), int(self.count / self.fps * rate) + 1)
            indices, _ = choose_frames(rows, start, rate, count, Fraction(1 << 20))
        values = tracks.read_rows(
            array, kind, tracks.TrackPlan(tuple(indices.tolist()), self.geometry)
        )
        if kind.normalized and kind.holds != "values":
            pairs = 1 if kind.holds == "points" else 2
            values[..., : 2 * pairs] /= self.geometry.size[::-1] * pairs
        with atomically(self._place(field, "npy")) as path, path.open("wb") as file:
            np.save(file, values)
