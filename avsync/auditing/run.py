"""`check`: audit every record of a corpus, and write what was found."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from avsync.auditing import columns
from avsync.auditing import lipsync as lip_results
from avsync.auditing.audit import CLEAN, REPORT, RESULTS, Audit
from avsync.auditing.decord_comparison import import_decord
from avsync.auditing.job import CheckJob
from avsync.auditing.report import write_report
from avsync.auditing.thresholds import Thresholds
from avsync.content.lipsync import LipSyncScorer, find_models
from avsync.errors import SpecError
from avsync.fields import checked, instance_of, one_of
from avsync.jobs import Ledger, Progress, Results, Runner, run_job
from avsync.jobs.stored import format_note
from avsync.manifests import Manifest, ManifestSource, as_manifest, rewriting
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
    correct_lipsync: bool = False,
    formats: Sequence[Literal["csv", "jsonl"]] = (),
    workers: int | None = None,
    ray: bool | str = False,
    timeout: float = 60.0,
    progress: Progress | None = None,
    require_lipsync: bool = False,
    storage_options: StorageOptions | None = None,
) -> Audit:
    """Find the records that are unusable under `spec`, and write a manifest of the rest.

    Running it again with the same `out` skips finished records and rechecks changed files.

    Args:
        source: A file, folder, glob or manifest: anything that `read_manifest` takes or gives.
        out: The folder for results.parquet, clean.parquet and report.html.
        quick: Read packets only. This misses damage, silence, cuts, freezes and sidecar shifts.
        compare: Also report the files that this loader gets out of sync.
        lipsync: Also measure the lips against the voice: True, or a scorer of your own.
        lipsync_models: A folder with the face models. By default they are downloaded once.
        correct_lipsync: Write confident corrections into the clean manifest's `audio_offset`.
        formats: Other formats to write the clean manifest in.
        workers: Local processes; by default one per core. With Ray, the most chunks in flight.
        ray: True, or the address of a Ray cluster.
        timeout: Seconds that a file may go without any progress.
        progress: Called with the number of records done, and their total.
        require_lipsync: Measure the lips, and make it an error unless they are confirmed to be in
            sync, or are corrected by `correct_lipsync`.
        storage_options: As for `read_manifest`.
    """
    checked("spec", spec, instance_of(ClipSpec))
    checked("compare", compare, one_of(None, "decord"))
    kinds = {"parquet", *(checked("formats", kind, one_of(*rewriting.FORMATS)) for kind in formats)}
    lipsync = lipsync or bool(require_lipsync)
    if quick and (compare or lipsync):
        raise SpecError("`quick` decodes nothing, so it cannot be used with compare or lipsync.")
    if correct_lipsync and not lipsync:
        raise SpecError("correct_lipsync needs the measurement: add lipsync (--lipsync).")
    if lipsync and not spec.sample_rate:
        raise SpecError("Lip sync needs sound, but the spec loads none.")
    runner, limits, folder = Runner(workers, ray, timeout), thresholds or Thresholds(), Path(out)
    manifest = as_manifest(source, storage_options)
    manifest[:0].to_arrow()  # refuses media held in memory, before any work is done

    manifests = [folder / f"{CLEAN}.{kind}" for kind in kinds]
    outputs = [folder / RESULTS, folder / REPORT, *manifests]
    for output in outputs:
        refuse_overwriting(output, manifest.name)
    if compare:
        import_decord()
    models = None if lipsync_models is None else os.path.abspath(lipsync_models)
    if lipsync:
        find_models(models)  # fails once, here, and not for every record
    job = CheckJob(spec, limits, quick, bool(compare), runner.timeout, lipsync, models)

    results = run_job(job, manifest, Ledger(folder, job, outputs), runner, progress)
    how = {"spec": json.loads(spec.to_json()), "quick": quick, "lipsync": bool(lipsync)}
    added = [*rewriting.MEASURES, columns.SOURCE_ROW, *(columns.LIP_MEASURES if lipsync else ())]
    settings = json.dumps(how | {"thresholds": asdict(limits)}, default=float)
    notes = format_note(job) | {"avsync.settings": settings}
    with ExitStack() as stack:
        write_results = stack.enter_context(table_writer(folder / RESULTS, notes))
        writers = [stack.enter_context(rewriting.manifest_writer(path)) for path in manifests]
        for rows, own in _pieces(job, manifest, results, correct_lipsync, require_lipsync):
            write_results(rows)
            usable = pc.not_equal(rows["status"], "error")
            clean = rewriting.with_measures(own, rows, added).filter(usable)
            for write in writers:
                write(clean)
    audit = replace(Audit.load(folder), reused=results.reused)
    write_report(audit, manifest, runner)
    return audit


def _pieces(
    job: CheckJob,
    manifest: Manifest,
    results: Results,
    correct_lipsync: bool,
    require_lipsync: bool,
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """The final rows beside the user's columns, a few at a time, so that memory stays flat."""
    pooled = job.lipsync and lip_results.Pooled(results, manifest, 1000 * job.limits.lip_offset)
    for first in range(0, max(len(manifest), 1), _PIECE):
        span = slice(first, first + _PIECE)
        rows, records = (pooled or results).rows(span), manifest[span]
        own = records.to_arrow()
        if correct_lipsync:
            rows, offsets = lip_results.with_corrections(rows, records, job.spec, job.timeout)
            own = rewriting.with_field(own, "audio_offset", offsets)
        if require_lipsync:
            rows = lip_results.with_unconfirmed_as_errors(rows, corrected=correct_lipsync)
        yield columns.with_columns(rows, first, records), own
