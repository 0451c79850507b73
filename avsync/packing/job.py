"""Pack one record, and bundle a chunk of them into a tar shard."""

from __future__ import annotations

import hashlib
import io
import json
import re
import secrets
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.errors import RecordError
from avsync.jobs import Job, Row
from avsync.jobs.job import TRANSIENT_CODES
from avsync.packing import folder as pack_folder
from avsync.packing.packer import SPEC_FIELDS, Packer
from avsync.packing.transcode import LONGEST_KEYFRAME_INTERVAL, Coding, keyframe_interval_for
from avsync.record import ByteRange, Record, source_name
from avsync.spec import ClipSpec
from avsync.storage.output import atomically
from avsync.storage.tar import add_member

# One folder for each worker, since another may be packing and then deleting the same record.
_OWN_STAGE = f"{pack_folder.STAGING}/{secrets.token_hex(8)}"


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
        used = {name: spec[name] for name in SPEC_FIELDS if name in spec}
        # Any spacing gives the same clips, so only the caller's own choice causes a repack.
        chosen = [self.keyframe_interval] if self.keyframe_interval else []
        return json.dumps([used, float(self.crf), self.sharded, *chosen])

    def run(self, record: Record, key: str) -> Row:
        stem = re.sub(r"[^\w-]+", "_", Path(record.name).stem, flags=re.ASCII).strip("_-")[-40:]
        folder = _OWN_STAGE if self.sharded else f"clips/{key[:2]}"
        stem = f"{folder}/{stem or 'clip'}-{key[:12]}"
        try:
            with OpenedRecord(record, self.spec, NO_DEADLINE) as opened:
                row = opened.run(lambda _: Packer(opened, self.folder, stem, self.coding).run())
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
                        located[place] = _add_file(tar, shard, self.folder / place)
                    if row["text"]:
                        name = Path(places["video"]).with_suffix(".txt").name
                        add_member(tar, name, io.BytesIO(row["text"].encode()))
                row["files"] = json.dumps({field: located[p] for field, p in places.items()})
        checksums = pack_folder.checksums(self.folder, [shard])
        for row in packed:
            row["checksums"] = checksums
        for place in located:
            (self.folder / place).unlink(missing_ok=True)


def _add_file(tar: tarfile.TarFile, shard: str, file: Path) -> str:
    with file.open("rb") as content:
        return str(ByteRange(shard, file.name, *add_member(tar, file.name, content)))
