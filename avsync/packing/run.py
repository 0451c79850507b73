"""`pack`: run the job, and write the manifest of what it made."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avsync.errors import SpecError
from avsync.fields import checked, instance_of, number, optional, whole
from avsync.jobs import Ledger, Progress, Runner, run_job
from avsync.manifests import Manifest, ManifestSource, as_manifest, columns, rewriting
from avsync.packing.coding import DEFAULT_CRF
from avsync.packing.folder import MANIFEST, writing_into, written_by_pack
from avsync.packing.job import PackJob
from avsync.spec import ClipSpec
from avsync.storage.output import refuse_overwriting
from avsync.storage.tables import rows_of, with_column
from avsync.storage.urls import StorageOptions

_APPLIED = ("audio", "start", "end", "audio_offset", "audio_stream", "crop")


@dataclass(frozen=True, eq=False, repr=False)
class Pack:
    """The result of `pack`. Iterating gives one dict per record, as `avsync pack --json` does.

    Attributes:
        manifest: The packed records, for `ClipDataset`.
        reused: How many records an earlier run had finished.
    """

    manifest: Path
    reused: int
    _results: pa.Table

    @property
    def counts(self) -> dict[str, int]:
        """The number of records with each status."""
        failed = self._results["files"].null_count
        return {"ok": len(self) - failed, "error": failed}

    @property
    def bytes(self) -> int:
        """The size of the packed files."""
        return int(pc.sum(self._results["bytes"]).as_py() or 0)

    def __len__(self) -> int:
        return int(self._results.num_rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in rows_of(self._results):
            failure = {"code": row["code"], "severity": "error", "message": row["message"]}
            yield {
                "id": row["id"],
                "video": row["video"],
                "status": "ok" if row["files"] else "error",
                "findings": [] if row["files"] else [failure],
                "packed": json.loads(row["files"] or "{}").get("video"),
            }

    def __repr__(self) -> str:
        return f"Pack({str(self.manifest)!r}, {self.counts})"


def pack(
    source: ManifestSource,
    out: str | os.PathLike[str],
    spec: ClipSpec,
    *,
    shard_size: int | None = None,
    crf: float = DEFAULT_CRF,
    keyframe_interval: int | None = None,
    workers: int | None = None,
    ray: bool | str = False,
    timeout: float = 60.0,
    progress: Progress | None = None,
    storage_options: StorageOptions | None = None,
) -> Pack:
    """Rewrite each record's whole segment at `spec`'s rate, size and sample rate, in sync.

    Running it again with the same `out` skips finished records. It repacks those whose input
    or output has changed.

    Args:
        source: A file, folder, glob or manifest: anything that `read_manifest` takes or gives.
        out: The folder for the files and manifest.parquet. With Ray, every node must see it.
        shard_size: Bundle the files into tar shards of this many records.
        crf: The pictures' quality, from 1 to 51. Lower is better and larger. The default gives
            about 41 dB, and 6 more makes the quantiser twice as coarse.
        keyframe_interval: Frames from one keyframe to the next. By default it is what loads
            `spec.num_frames` fastest, and at most 12.
        workers, ray, timeout, progress, storage_options: As for `check`.
    """
    checked("spec", spec, instance_of(ClipSpec))
    checked("shard_size", shard_size, optional(whole(1)))
    checked("keyframe_interval", keyframe_interval, optional(whole(1)))
    crf = checked("crf", crf, number(1, 51))
    if spec.crop == "random":
        raise SpecError(
            "A pack would fix one random crop for good. Pack with a short side (size=512), and "
            "crop at random when loading."
        )
    runner, folder = Runner(workers, ray, timeout), Path(out).absolute()
    refuse_overwriting(folder / MANIFEST, source)
    manifest = as_manifest(source, storage_options, exclude=written_by_pack(folder))
    table = manifest.to_arrow()
    refuse_overwriting(folder / MANIFEST, manifest.name)

    job = PackJob(spec, folder, crf, shard_size is not None, keyframe_interval)
    ledger = Ledger(folder, job, [folder / MANIFEST])
    with writing_into(folder):
        results = run_job(job, manifest, ledger, runner, progress, shard_size)
        rows = results.rows()
        with ledger.writing_outputs(), rewriting.manifest_writer(folder / MANIFEST) as write:
            write(_packed_manifest(manifest, table, rows))
    return Pack(Path(out) / MANIFEST, results.reused, rows)


def _packed_manifest(manifest: Manifest, table: pa.Table, results: pa.Table) -> pa.Table:
    """Return the packed rows of the user's `table`, with the new files in place of the sources."""
    fields = manifest.selection.contents.fields
    nothing = pa.nulls(len(results), pa.string())
    for field in _APPLIED:
        table = rewriting.with_field(table, field, nothing)
    # A source or an offset that the pack does not have is cleared.
    files = [json.loads(text or "{}") for text in results["files"].to_pylist()]
    table = _with_fields(table, filter(columns.is_source, fields), files, pa.string())
    offsets = [json.loads(text or "{}") for text in results["offsets"].to_pylist()]
    earlier_offsets = (field for field in fields if field.startswith(columns.TRACK_OFFSET))
    table = _with_fields(table, earlier_offsets, offsets, pa.float64())
    for field in ("id", "history"):
        table = rewriting.with_field(table, field, results[field])
    if "references" in fields:  # they stay where they are
        table = rewriting.with_field(table, "references", rewriting.located_references(manifest))
    table = with_column(table, columns.ROOT_COLUMN, nothing)  # so that the folder can move
    return rewriting.with_measures(table, results).filter(results["files"].is_valid())


def _with_fields(
    table: pa.Table, cleared: Iterable[str], rows: list[dict[str, Any]], kind: pa.DataType
) -> pa.Table:
    """Return `table` with the fields that `rows` hold, and with the other `cleared` ones empty."""
    for field in dict.fromkeys([*cleared, *(field for row in rows for field in row)]):
        table = rewriting.with_field(table, field, pa.array([row.get(field) for row in rows], kind))
    return table
