"""`write_features`."""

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
from avsync.errors import RecordError, SpecError, StateError
from avsync.features.layout import NUMERIC_KINDS
from avsync.features.writer import StoreWriter, plan_as_json
from avsync.fields import Size, checked, instance_of, number, one_of, whole
from avsync.loading import state
from avsync.loading.buckets import Buckets
from avsync.loading.dataset import ClipDataset, source_of
from avsync.loading.fetcher import FailureBudget, Fetched, Fetcher, Task
from avsync.loading.ranks import place_in_world
from avsync.loading.source import SampleSource
from avsync.loading.sweep import SWEPT_TOGETHER, sweep_windows, window_key
from avsync.loading.workers.pool import Workers
from avsync.tensors.batch import Batch, BatchMemory, collate_in
from avsync.tensors.clip import Clip

Encoder = Callable[[Batch], Any]

# Release 0.1.0 misread some manifests, and so gave them other fingerprints. Its stores lack this
# mark, and only they may be continued under such a fingerprint.
_MANIFEST_READING = {"manifest_reading": 2}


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
    max_failure_rate: float = 0.5,
    rank: int | None = None,
    world_size: int | None = None,
    num_workers: int = 0,
    workers: Literal["processes", "threads"] = "processes",
    multiprocessing_context: Any = None,
    progress: Callable[[int, int], object] | None = None,
) -> Extraction:
    """Encode the clips that `folder` does not hold yet. No record is replaced by another.

    Args:
        encoders: For each feature, a function from a `Batch` to one tensor or array per clip.
            It runs in this process, without gradients. Its batches are never padded.
        sweep: Take every window of every record. False takes one clip at the dataset's `start`,
            and numbers samples by their rows.
        tag: Names the encoders and their weights. A store is continued only under its own tag.
        progress: Called after each batch with the samples done and the samples in all.
        sizes, frame_counts: As for `ClipLoader`.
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
    buckets = source.buckets(sizes, frame_counts)
    run = source.identity() | {
        "spec_fingerprint": source.spec.fingerprint,
        "buckets": [[kind.size, kind.num_frames] for kind in buckets.kinds],
        "sweep": bool(sweep),
        "tag": str(tag),
        **_MANIFEST_READING,
    }
    writer = StoreWriter(folder, list(encoders), run)
    stored = writer.metadata
    if not stored.keys() >= _MANIFEST_READING.keys():
        stored = source.upgraded(stored) | _MANIFEST_READING
    if changes := state.differences(stored, writer.wanted):
        raise StateError(
            f"it is from another run: {'; '.join(changes)}. Use the same settings, or another "
            "folder.",
            os.fspath(folder),
        )
    if _record_count(writer.metadata) != _record_count(stored):
        warnings.warn(
            f"{os.fspath(folder)} is kept as it is. avsync 0.1.0 numbered this manifest's records "
            "otherwise, so nothing can be added. Write to a new folder to get today's records.",
            stacklevel=2,
        )
        return Extraction(0, writer.count_written() if rank == 0 else 0, ())

    windows, failures = _windows(source, buckets, writer, sweep, rank, world_size)
    own = np.flatnonzero(windows[:, 0] % world_size == rank)  # a record stays on one rank
    missing = writer.missing(own)
    kept, written = len(own) - len(missing), 0
    # A rerun begins with all that failed before, so the rate is judged over the whole store.
    budget = FailureBudget(max_failure_rate, replacing=False, planned=len(own) + len(failures))
    budget.charge(Fetched(None, [], failures, []))
    pool = Workers(
        Fetcher(source, replacing=False, threads=1 if num_workers else None, collate=_unpadded),
        num_workers,
        threads=workers == "threads",
        prefetch=1,
        pin=False,
        multiprocessing_context=multiprocessing_context,
    )
    with closing(pool.run(_tasks(windows, missing, buckets, batch_size))) as results:
        for fetched in results:
            budget.charge(fetched)
            failures += fetched.failures
            for places, batch in fetched.batch or ():
                _encode_and_write(writer, encoders, [fetched.keys[n].draw for n in places], batch)
            written += len(fetched.keys)
            if progress:
                progress(kept + written, len(own))
    if failures:
        warnings.warn(
            f"{len(failures):,} loads failed, and are not in the store. The result's `failures` "
            f"lists them. The first: {failures[0].message}",
            stacklevel=2,
        )
    return Extraction(written, kept, tuple(failures))


def _record_count(metadata: Mapping[str, Any]) -> int:
    return int(metadata["manifest"].split()[0])


def _windows(
    source: SampleSource[Clip, Batch],
    buckets: Buckets,
    writer: StoreWriter,
    sweep: bool,
    rank: int,
    world_size: int,
) -> tuple[NDArray[np.float64], list[Failure]]:
    """The (record, start) of each sample, and this rank's records that cannot be swept."""
    records = range(len(source.manifest))
    if not sweep:
        return writer.windows(lambda: np.column_stack([records, [np.nan] * len(records)])), []
    windows = writer.windows(lambda: sweep_windows(source, buckets, records)[0])
    unlisted = np.setdiff1d(records[rank::world_size], windows[:, 0]).tolist()
    recovered, failures = sweep_windows(source, buckets, unlisted)
    if len(recovered) and world_size == 1:
        writer.extend_windows(windows := np.concatenate([windows, recovered]))
    elif len(recovered):  # ranks cannot agree on new numbers without talking
        problem = (
            "it failed when the store was planned, and loads now. Write the store once with "
            "world_size=1 to add it."
        )
        names = {index: source.name(index) for index in map(int, recovered[:, 0])}
        failures += [Failure.of(n, name, RecordError(problem, name)) for n, name in names.items()]
    return windows, failures


def _tasks(
    windows: NDArray[np.float64], samples: Ints, buckets: Buckets, batch_size: int
) -> Iterator[Task]:
    """Neighbouring windows are in one task, so that they share a pass through their file."""
    by_bucket = np.argsort(buckets.of_record[windows[samples, 0].astype(np.int64)], kind="stable")
    samples, step = samples[by_bucket], batch_size * max(1, SWEPT_TOGETHER // batch_size)
    for first in range(0, len(samples), step):
        keys = [window_key(windows, n, buckets) for n in samples[first : first + step].tolist()]
        yield [keys[at : at + batch_size] for at in range(0, len(keys), batch_size)]


def _unpadded(clips: Sequence[Clip], memory: BatchMemory) -> list[tuple[list[int], Batch]]:
    """One batch for each shape, with the places of its clips among `clips`."""
    alike: dict[str, list[int]] = {}
    for place, clip in enumerate(clips):
        shapes = map_arrays([getattr(clip, name) for name in ARRAY_FIELDS], lambda t: t.shape)
        alike.setdefault(repr(shapes), []).append(place)
    return [(own, collate_in([clips[n] for n in own], memory)) for own in alike.values()]


def _encode_and_write(
    writer: StoreWriter, encoders: Mapping[str, Encoder], samples: list[int], batch: Batch
) -> None:
    with torch.no_grad():
        encoded = {name: _per_clip(name, run(batch), len(batch)) for name, run in encoders.items()}
    for n, sample in enumerate(samples):
        notes = {
            "id": batch.ids[n],
            "text": batch.texts[n],
            "record": batch.indices[n],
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
