"""Pack one record, and bundle a chunk of them into a tar shard."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import secrets
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.errors import AVSyncError, RecordError
from avsync.jobs import Job, Row
from avsync.jobs.job import record_names
from avsync.manifests import columns, read_manifest
from avsync.packing.coding import Coding, keyframe_interval_for
from avsync.packing.folder import (
    CLIPS,
    KEY_DIGITS,
    SHARD_DIGITS,
    SHARDS,
    STAGING,
    checksums,
    is_unchanged,
)
from avsync.packing.packer import SPEC_FIELDS, Packer
from avsync.record import ByteRange, Record, source_name
from avsync.spec import ClipSpec
from avsync.storage.output import atomically
from avsync.storage.tar import add_member

# One folder for each worker, since another may be packing and then deleting the same record.
_OWN_STAGE = f"{STAGING}/{secrets.token_hex(8)}"


@dataclass(frozen=True)
class PackJob(Job):
    name = "pack"
    format_version = 3
    schema = pa.schema(
        [
            *((name, pa.string()) for name in ("id", "video", "code", "message")),
            ("files", pa.string()),  # JSON: the packed place of each field, relative to the folder
            ("checksums", pa.string()),  # JSON: a `Checksum` for each file
            ("history", pa.string()),
            ("offsets", pa.string()),  # JSON: the seconds of each field "track_offsets.NAME"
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
        return json.dumps([self.format_version, used, float(self.crf), self.sharded, *chosen])

    def run(self, record: Record, key: str) -> Row:
        stem = re.sub(r"[^\w-]+", "_", Path(record.name).stem, flags=re.ASCII).strip("_-")[-40:]
        folder = _OWN_STAGE if self.sharded else f"{CLIPS}/{key[:2]}"
        stem = f"{folder}/{stem or 'clip'}-{key[:KEY_DIGITS]}"
        try:
            with OpenedRecord(record, self.spec, NO_DEADLINE) as opened:
                row = opened.run(lambda _: Packer(opened, self.folder, stem, self.coding).run())
        except RecordError as error:
            return self.failed(record, error)
        if not self.sharded:
            row["checksums"] = checksums(self.folder, json.loads(row["files"]).values())
        return row | record_names(record) | {"text": record.text}

    def wrote(self, output: Path) -> bool:
        """Return whether the manifest lists only packed files, so that `parts` may be deleted."""
        try:
            videos = [source_name(record.video) for record in read_manifest(output)]
        except AVSyncError:
            return False
        own = tuple(os.path.abspath(self.folder / name) + os.sep for name in (CLIPS, SHARDS))
        return all(os.path.abspath(video).startswith(own) for video in videos)

    def is_reusable(self, row: Row) -> bool:
        return not row["files"] or is_unchanged(self.folder, row["checksums"])

    def finish_chunk(self, rows: list[Row]) -> None:
        packed = [row for row in rows if row.get("files")]
        if not self.sharded or not packed:
            return
        versions = "".join(row["key"] + row["files_version"] for row in packed)
        # Other bytes must not take a name that a manifest uses.
        digest = hashlib.sha256(f"{versions}/{self.coding.keyframe_interval}".encode()).hexdigest()
        shard = f"{SHARDS}/{digest[:SHARD_DIGITS]}.tar"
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
                    for suffix, text in _notes(row):
                        name = Path(places["video"]).with_suffix(suffix).name
                        add_member(tar, name, io.BytesIO(text.encode()))
                row["files"] = json.dumps({field: located[p] for field, p in places.items()})
        described = checksums(self.folder, [shard])
        for row in packed:
            row["checksums"] = described
        for place in located:
            (self.folder / place).unlink(missing_ok=True)


def _notes(row: Row) -> Iterator[tuple[str, str]]:
    """Yield the suffix and the text of each member that lets a shard load without its manifest."""
    if row["text"]:
        yield ".txt", row["text"]
    fields = {"history": row["history"], **json.loads(row["offsets"])}
    yield ".json", json.dumps({columns.OWN + field: value for field, value in fields.items()})


def _add_file(tar: tarfile.TarFile, shard: str, file: Path) -> str:
    with file.open("rb") as content:
        return str(ByteRange(shard, file.name, *add_member(tar, file.name, content)))
