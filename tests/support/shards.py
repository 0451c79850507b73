"""One small corpus as loose files, Parquet shards and tar shards."""

import hashlib
import io
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from avsync import ClipSpec
from tests.support.media import CASES

NAMES = ["mp4_25", "sidecar_wav", "mkv_aac", "copy_cut"]
SPEC = ClipSpec(num_frames=4, fps=25, size=(48, 48), crop="random")


def content(path):
    return path and Path(path).read_bytes()


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def write_corpus(folder, count=12, shards=2):
    """The same records as loose files, as Parquet and as tar."""
    cases = [CASES[NAMES[n % len(NAMES)]] for n in range(count)]
    loose = [
        {"id": f"{n:03}", "video": case["video"], "audio": case["audio"], "caption": case["name"]}
        for n, case in enumerate(cases)
    ]
    for shard in range(shards):
        rows = loose[shard * count // shards : (shard + 1) * count // shards]
        cells = [row | {key: content(row[key]) for key in ("video", "audio")} for row in rows]
        pq.write_table(pa.Table.from_pylist(cells), folder / f"{shard}.parquet", row_group_size=2)
        members = [(f"{row['id']}.txt", row["caption"].encode()) for row in rows]
        for path, row in ((row[key], row) for row in rows for key in ("video", "audio")):
            members += [(row["id"] + Path(path).suffix, content(path))] if path else []
        write_tar(folder / f"{shard}.tar", members)
    return {"loose": loose, "parquet": f"{folder}/*.parquet", "tar": f"{folder}/{{0..1}}.tar"}


def digests(batches):
    return [
        (
            b.ids,
            b.texts,
            hashlib.md5(b.video.numpy().tobytes() + b.audio.numpy().tobytes()).digest(),
        )
        for b in batches
    ]
