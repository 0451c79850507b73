"""`check`: audit every record of a corpus, and write what was found."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from avsync.auditing import columns
from avsync.auditing.audit import CLEAN, REPORT, RESULTS, Audit
from avsync.auditing.decord_comparison import import_decord
from avsync.auditing.job import CheckJob
from avsync.auditing.lipsync import Pooled
from avsync.auditing.report import write_report
from avsync.auditing.thresholds import Thresholds
from avsync.auditing.verdicts import Verdicts
from avsync.content.lipsync import LipSyncScorer, find_models
from avsync.errors import SpecError
from avsync.fields import checked, instance_of, one_of
from avsync.jobs import Ledger, Progress, Results, Runner, run_job
from avsync.jobs.stored import format_note
from avsync.manifests import Manifest, ManifestSource, as_manifest, rewriting
from avsync.manifests.columns import ROOT_COLUMN
from avsync.spec import ClipSpec
from avsync.storage.output import refuse_overwriting
from avsync.storage.parquet.writer import table_writer
from avsync.storage.urls import StorageOptions

DEFAULT_SPEC = ClipSpec(num_frames=16, short_clip="shorten")
_PIECE = 4096  # records


def check(
    source: ManifestSource,
    out: str | os.PathLike[str],
    spec: ClipSpec = DEFAULT_SPEC,
    *,
    quick: bool = False,
    thresholds: Thresholds | None = None,
    compare: Literal["decord"] | None = None,
    lipsync: bool | LipSyncScorer = False,
    lipsync_models: str | os.PathLike[str] | None = None,
    correct_lipsync: bool = True,
    formats: Sequence[Literal["csv", "jsonl"]] = (),
    workers: int | None = None,
    ray: bool | str = False,
    timeout: float = 60.0,
    progress: Progress | None = None,
    require_lipsync: bool = False,
    storage_options: StorageOptions | None = None,
) -> Audit:
    """Find the records that are unusable under `spec`, and write a manifest of the rest.

    A constant offset of the lips, a sidecar or a track is corrected in that manifest.
    Running it again with the same `out` skips finished records and rechecks changed files.

    Args:
        source: A file, folder, glob or manifest: anything that `read_manifest` takes or gives.
        out: The folder for results.parquet, clean.parquet and report.html.
        quick: Read packets only. This misses damage, silence, cuts, freezes and all shifts.
        compare: Also report the files that this loader gets out of sync.
        lipsync: Also measure the lips against the voice: True, or a scorer of your own.
        lipsync_models: A folder with the face models. By default they are downloaded once.
        correct_lipsync: With `lipsync`, False makes a constant offset an error, not a correction.
        formats: Other formats to write the clean manifest in.
        workers: Local processes; by default one per core. With Ray, the most chunks in flight.
        ray: True, or the address of a Ray cluster.
        timeout: Seconds that a file may go without any progress.
        progress: Called with the number of records done, and their total.
        require_lipsync: Measure the lips, and keep only records that are confirmed or corrected.
        storage_options: As for `read_manifest`.
    """
    checked("spec", spec, instance_of(ClipSpec))
    checked("compare", compare, one_of(None, "decord"))
    kinds = {"parquet", *(checked("formats", kind, one_of(*rewriting.FORMATS)) for kind in formats)}
    lipsync = lipsync or bool(require_lipsync)
    if quick and (compare or lipsync):
        raise SpecError("`quick` decodes nothing, so it cannot be used with compare or lipsync.")
    if lipsync and not spec.sample_rate:
        raise SpecError("Lip sync needs sound, but the spec loads none.")
    runner, limits, folder = Runner(workers, ray, timeout), thresholds or Thresholds(), Path(out)
    manifest = as_manifest(source, storage_options, exclude=written_in(folder))
    manifest[:0].to_arrow()  # refuses media held in memory, before any work is done

    # A clean manifest in any format that an earlier run wrote would be stale, so it is rewritten.
    manifests = [p for p in _clean_manifests(folder) if p.suffix[1:] in kinds or _is_own(p)]
    outputs = [folder / RESULTS, folder / REPORT, *manifests]
    for output in outputs:
        refuse_overwriting(output, manifest.name)
    if compare:
        import_decord()
    models = None if lipsync_models is None else os.path.abspath(lipsync_models)
    if lipsync:
        find_models(models)  # fails once, here, and not for every record
    job = CheckJob(spec, limits, quick, bool(compare), runner.timeout, lipsync, models)

    ledger = Ledger(folder, job, outputs)
    results = run_job(job, manifest, ledger, runner, progress)
    with ledger.writing_outputs():
        verdicts = Verdicts(job, bool(correct_lipsync), bool(require_lipsync))
        _write_tables(folder, manifests, job, _pieces(verdicts, manifest, results))
        audit = replace(Audit.load(folder), reused=results.reused)
        write_report(audit, manifest, runner)
    return audit


def written_in(folder: Path) -> list[Path]:
    """Return all that a check may write into `folder`, which it must never read as input."""
    return [folder / "parts", folder / RESULTS, *_clean_manifests(folder)]


def _clean_manifests(folder: Path) -> list[Path]:
    return [folder / f"{CLEAN}.{kind}" for kind in rewriting.FORMATS]


def _is_own(path: Path) -> bool:
    """Return whether an earlier check wrote this file. The user may have one of that name."""
    with suppress(OSError), path.open("rb") as file:
        return ROOT_COLUMN.encode() in file.readline() and path.with_name(RESULTS).exists()
    return False


def _pieces(
    verdicts: Verdicts, manifest: Manifest, results: Results
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield the final rows and the corrected manifest rows, a few at a time to bound memory."""
    job = verdicts.job
    source = Pooled(results, manifest, 1000 * job.limits.lip_offset) if job.lipsync else results
    for first in range(0, max(len(manifest), 1), _PIECE):
        span = slice(first, first + _PIECE)
        records = list(piece := manifest[span])
        rows, corrected = verdicts.settle(source.rows(span), records)
        own = piece.to_arrow()
        own = own if job.quick else rewriting.with_offsets(own, corrected)
        yield columns.with_columns(rows, first, records), own


def _write_tables(
    folder: Path, manifests: list[Path], job: CheckJob, pieces: Iterator[tuple[pa.Table, pa.Table]]
) -> None:
    settings = {
        "spec": json.loads(job.spec.to_json()),
        "quick": job.quick,
        "lipsync": bool(job.lipsync),
        "thresholds": asdict(job.limits),
    }
    notes = format_note(job) | {"avsync.settings": json.dumps(settings, default=float)}
    measures = columns.for_the_clean_manifest(job)
    with ExitStack() as stack:
        write_results = stack.enter_context(table_writer(folder / RESULTS, notes))
        writers = [stack.enter_context(rewriting.manifest_writer(path)) for path in manifests]
        for rows, own in pieces:
            write_results(rows)
            usable = pc.not_equal(rows["status"], "error")
            clean = rewriting.with_measures(own, rows, measures).filter(usable)
            for write in writers:
                write(clean)
