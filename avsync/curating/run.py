"""`curate`: run the job on every record, and write what it kept."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from avsync.content.lipsync import find_models
from avsync.curating.bundles import FOLDER
from avsync.curating.criteria import Criteria, Keep
from avsync.curating.curation import MANIFEST, REPORT, RESULTS, Curation
from avsync.curating.job import CurateJob
from avsync.curating.output import write_outputs
from avsync.curating.report import write_report
from avsync.jobs import Ledger, Progress, Runner, run_job
from avsync.manifests import ManifestSource, as_manifest
from avsync.storage.output import refuse_overwriting
from avsync.storage.urls import StorageOptions


def curate(
    source: ManifestSource,
    out: str | os.PathLike[str],
    keep: Keep = Criteria.keep,
    *,
    min_length: float = Criteria.min_length,
    max_length: float = Criteria.max_length,
    min_face_size: float = Criteria.min_face_size,
    min_confidence: float = Criteria.min_confidence,
    lipsync_models: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    ray: bool | str = False,
    timeout: float = 60.0,
    progress: Progress | None = None,
    storage_options: StorageOptions | None = None,
) -> Curation:
    """Cut uploads into segments, and write a manifest of those worth training on.

    No video is written. Running it again with the same `out` skips what is finished.

    Args:
        source: A file, folder, glob or manifest: anything that `read_manifest` takes or gives.
        out: The folder for manifest.parquet, the face tracks and report.html.
        keep: "shots" keeps every shot, and needs no model. "faces" keeps the stretches that
            show a shot's main face, with or without sound. "speaking" keeps those in which one
            face speaks the sound, and corrects their lip offset.
        min_length, max_length: Of a segment, in seconds. A longer one is split at pauses.
        min_face_size: The longer side of the face, in the source's pixels.
        min_confidence: That the face speaks the sound, on the scale of `check`'s lip sync.
            A brief or unusual match needs up to 1.4 times as much.
        lipsync_models, workers, ray, timeout, progress, storage_options: As for `check`.
    """
    criteria = Criteria(keep, min_length, max_length, min_face_size, min_confidence)
    runner, folder = Runner(workers, ray, timeout), Path(out)
    manifest = as_manifest(source, storage_options, exclude=written_into(folder))
    manifest[:0].to_arrow()  # refuses media held in memory, before any work is done
    outputs = [folder / name for name in (MANIFEST, RESULTS, REPORT)]
    for output in outputs:
        refuse_overwriting(output, manifest.name)
    models = None if lipsync_models is None else os.path.abspath(lipsync_models)
    if criteria.tracks_faces:
        find_models(models)  # fails once, here, and not for every record

    job = CurateJob(criteria, models)
    ledger = Ledger(folder, job, outputs)
    results = run_job(job, manifest, ledger, runner, progress)
    with ledger.writing_outputs():
        write_outputs(folder, manifest, results, criteria.keep)
        curation = replace(Curation.load(folder), reused=results.reused)
        write_report(curation, manifest, criteria, runner)
    return curation


def written_into(folder: Path) -> list[Path]:
    """Return the files and folders that `curate` writes, so that it never takes them as input."""
    return [folder / name for name in (MANIFEST, RESULTS, REPORT, FOLDER, "parts")]
