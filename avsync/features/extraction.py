"""`write_features`: run encoders over a dataset once, and store what they give."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.clips.clip import ARRAY_FIELDS, Failure, map_arrays
from avsync.errors import SpecError, StateError
from avsync.features.layout import NUMERIC_KINDS
from avsync.features.planning import plan_work
from avsync.features.weights import weights_digest
from avsync.features.writer import StoreWriter, plan_as_json
from avsync.fields import Size, checked, instance_of, number, one_of, whole
from avsync.jobs.freshness import Versions
from avsync.loading import state
from avsync.loading.buckets import Buckets
from avsync.loading.dataset import ClipDataset, source_of
from avsync.loading.failures import FailureBudget
from avsync.loading.fetcher import Fetched, Fetcher, WorkerTask
from avsync.loading.ranks import place_in_world
from avsync.loading.sweep import SWEPT_TOGETHER, window_key
from avsync.loading.workers.pool import Workers
from avsync.spec import ClipSpec
from avsync.spec.stored import fingerprints_before_0_3
from avsync.tensors.batch import Batch, BatchMemory, collate_in
from avsync.tensors.clip import Clip

Encoder = Callable[[Batch], Any]


@dataclass(frozen=True)
class Extraction:
    """What one call of `write_features` did on its rank.

    Attributes:
        written, kept: The samples that it wrote, and those that were there already.
        failures: The records and windows that did not load. The next call tries them again.
    """

    written: int
    kept: int
    failures: tuple[Failure, ...]


def write_features(
    dataset: ClipDataset,
    folder: str | os.PathLike[str],
    encoders: Mapping[str, Encoder],
    *,
    sweep: bool = True,
    tag: str = "",
    batch_size: int = 1,
    sizes: Sequence[Size] | None = None,
    frame_counts: Sequence[int] | None = None,
    buckets: Sequence[tuple[int, int, int]] | None = None,
    max_failure_rate: float = 0.5,
    rank: int | None = None,
    world_size: int | None = None,
    num_workers: int = 0,
    workers: Literal["processes", "threads"] = "processes",
    multiprocessing_context: Any = None,
    progress: Callable[[int, int], object] | None = None,
) -> Extraction:
    """Encode the clips that `folder` lacks, and those whose files have changed since.

    A record that fails is listed in the result, and is not replaced by another.

    Args:
        encoders: For each feature, a function from a `Batch` to one tensor or array per clip.
            It runs in this process, without gradients. Its batches are never padded.
        sweep: Take every window of every record. False takes one clip at the dataset's `start`,
            and numbers samples by their rows.
        tag: Names the encoders and their weights. A store is continued only under its own tag.
            Without one, it is continued only with the same weights in the encoders' torch modules.
        progress: Called after each batch with the samples done and the samples in all.
        buckets, sizes, frame_counts: As for `ClipLoader`. Each record goes to its largest bucket.
        batch_size, max_failure_rate, rank, world_size: As for `ClipLoader`. They may change
            between calls.
        num_workers, workers, multiprocessing_context: Likewise.
    """
    checked("dataset", dataset, instance_of(ClipDataset))
    checked("batch_size", batch_size, whole(1))
    checked("num_workers", num_workers, whole(0))
    checked("workers", workers, one_of("processes", "threads"))
    checked("max_failure_rate", max_failure_rate, number(0, 1))
    rank, world_size = place_in_world(rank, world_size)
    source = source_of(dataset)
    bucketing = source.buckets(sizes, frame_counts, buckets)
    run = source.identity() | {
        "spec_fingerprint": source.spec.fingerprint,
        "buckets": [[kind.size, kind.num_frames] for kind in bucketing.kinds],
        "sweep": bool(sweep),
        "tag": str(tag),
        "weights": {} if tag else {name: weights_digest(one) for name, one in encoders.items()},
    }
    writer = StoreWriter(folder, list(encoders), run)
    _refuse_another_run(writer, source.spec, os.fspath(folder))
    records = range(rank, len(source.manifest), world_size)
    work = plan_work(source, bucketing, writer, records, sweep=sweep)
    kept, failures, unwritten = work.total - len(work.missing), work.failures, set(work.missing)
    # A rerun begins with all that failed before, so the rate is judged over the whole store.
    budget = FailureBudget(max_failure_rate, replacing=False, planned=work.total + len(failures))
    budget.charge(Fetched(None, [], failures, []))
    pool = Workers(
        Fetcher(source, replacing=False, threads=1 if num_workers else None, collate=_unpadded),
        num_workers,
        threads=workers == "threads",
        prefetch=1,
        pin=False,
        multiprocessing_context=multiprocessing_context,
    )
    with closing(pool.run(_tasks(work.windows, work.missing, bucketing, batch_size))) as results:
        for fetched in results:
            budget.charge(fetched)
            failures += fetched.failures
            for places, batch in fetched.batch or ():
                samples = [fetched.keys[n].draw for n in places]
                _encode_and_write(writer, encoders, samples, batch, work.versions)
                unwritten.difference_update(samples)
            if progress:
                progress(work.total - len(unwritten), work.total)
    for sample in unwritten:  # it may have some of its features from an earlier run
        writer.remove(int(sample))
    if failures:
        warnings.warn(
            f"{len(failures):,} loads failed, and are not in the store. The result's `failures` "
            f"lists them. The first: {failures[0].message}",
            stacklevel=2,
        )
    return Extraction(len(work.missing) - len(unwritten), kept, tuple(failures))


def _refuse_another_run(writer: StoreWriter, spec: ClipSpec, folder: str) -> None:
    stored, wanted = writer.metadata, writer.wanted
    if stored["version"] == 1:
        unknown = ["version", "weights"]
        if stored["spec_fingerprint"] in fingerprints_before_0_3(spec):
            unknown += ["spec", "spec_fingerprint"]
        stored = {name: wanted[name] if name in unknown else stored.get(name) for name in wanted}
    if changes := state.differences(stored, wanted):
        raise StateError(
            f"it is from another run: {'; '.join(changes)}. Use the same settings, or another "
            "folder.",
            folder,
        )


def _tasks(
    windows: NDArray[np.float64], samples: Ints, buckets: Buckets, batch_size: int
) -> Iterator[WorkerTask]:
    """Yield tasks of neighbouring windows, which share one pass through their file."""
    by_bucket = np.argsort(buckets.of_record[windows[samples, 0].astype(np.int64)], kind="stable")
    samples, step = samples[by_bucket], batch_size * max(1, SWEPT_TOGETHER // batch_size)
    for first in range(0, len(samples), step):
        keys = [window_key(windows, n, buckets) for n in samples[first : first + step].tolist()]
        yield [keys[at : at + batch_size] for at in range(0, len(keys), batch_size)]


def _unpadded(clips: Sequence[Clip], memory: BatchMemory) -> list[tuple[list[int], Batch]]:
    """Return one batch for each shape, with the places of its clips among `clips`."""
    alike: dict[str, list[int]] = {}
    for place, clip in enumerate(clips):
        shapes = map_arrays([getattr(clip, name) for name in ARRAY_FIELDS], lambda t: t.shape)
        alike.setdefault(repr(shapes), []).append(place)
    return [(own, collate_in([clips[n] for n in own], memory)) for own in alike.values()]


def _encode_and_write(
    writer: StoreWriter,
    encoders: Mapping[str, Encoder],
    samples: list[int],
    batch: Batch,
    versions: Mapping[int, Versions],
) -> None:
    with torch.no_grad():
        encoded = {name: _per_clip(name, run(batch), len(batch)) for name, run in encoders.items()}
    for n, sample in enumerate(samples):
        notes = {
            "id": batch.ids[n],
            "text": batch.texts[n],
            "record": batch.indices[n],
            "file_versions": versions[batch.indices[n] or 0],
            "plan": plan_as_json(batch.plans[n]),
        }
        writer.write(sample, {name: arrays[n] for name, arrays in encoded.items()}, notes)


def _per_clip(name: str, result: Any, count: int) -> list[NDArray[Any]]:
    stacked = isinstance(result, torch.Tensor | np.ndarray) and result.ndim > 0
    arrays = list(map(_as_array, result)) if stacked or isinstance(result, list | tuple) else []
    if len(arrays) != count or any(array.dtype.kind not in NUMERIC_KINDS for array in arrays):
        shape = f" of shape {list(result.shape)}" if stacked else ""
        raise SpecError(
            f"The encoder {name!r} gave a {type(result).__name__}{shape} for {count} clips. Return "
            "numbers: a tensor or array whose first axis is the batch, or a list with one per clip."
        )
    return arrays


def _as_array(value: Any) -> NDArray[Any]:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    # .npy has no bfloat16 or float8, and float32 holds all of their values.
    foreign = value.is_floating_point() and value.itemsize < 4 and value.dtype != torch.float16
    return (value.float() if foreign else value).numpy(force=True)
