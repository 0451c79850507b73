"""`write_features`."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from avsync.clips.clip import Failure
from avsync.errors import SpecError, StateError
from avsync.features.layout import NUMERIC_KINDS
from avsync.features.windows import WindowLoader, Windows
from avsync.features.writer import StoreWriter, plan_as_json
from avsync.fields import Size, checked, instance_of, number, one_of, whole
from avsync.loading import state
from avsync.loading.dataset import ClipDataset
from avsync.loading.failures import FailureBudget
from avsync.loading.loader import place_in_world
from avsync.loading.workers import Loaded, Workers
from avsync.tensors.batch import Batch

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
        batch_size, sizes, frame_counts, max_failure_rate, rank, world_size, num_workers, workers,
            multiprocessing_context: As for `ClipLoader`. They may all change between calls,
            except the buckets.
    """
    checked("dataset", dataset, instance_of(ClipDataset))
    checked("batch_size", batch_size, whole(1))
    checked("num_workers", num_workers, whole(0))
    checked("workers", workers, one_of("processes", "threads"))
    checked("max_failure_rate", max_failure_rate, number(0, 1))
    rank, world_size = place_in_world(rank, world_size)
    buckets = dataset._buckets(sizes, frame_counts)
    run = {
        "spec": json.loads(dataset.spec.to_json()),
        "spec_fingerprint": dataset.spec.fingerprint,
        "manifest": f"{len(dataset)} records, {dataset.manifest.fingerprint}",
        "buckets": [[kind.size, kind.num_frames] for kind in buckets.kinds],
        "seed": dataset.seed,
        "sweep": bool(sweep),
        "tag": str(tag),
        **dataset._settings(),
    }
    writer = StoreWriter(folder, list(encoders), run)
    if changes := state.differences(writer.metadata, writer.wanted):
        raise StateError(
            f"it is from another run: {'; '.join(changes)}. Use the same settings, or another "
            "folder.",
            os.fspath(folder),
        )

    windows = Windows(dataset, buckets, writer, sweep=sweep, rank=rank, world_size=world_size)
    missing = writer.missing(windows.own)
    kept, written, failures = len(windows.own) - len(missing), 0, list(windows.failures)
    budget = FailureBudget(max_failure_rate, replacing=False)
    budget.charge(Loaded(None, len(windows.own) if failures else 0, failures, []))
    pool = Workers(
        WindowLoader(dataset, buckets, replacing=False, threads=1 if num_workers else None),
        num_workers,
        threads=workers == "threads",
        prefetch=1,
        pin=False,
        multiprocessing_context=multiprocessing_context,
    )
    with closing(pool.run(windows.tasks(missing, batch_size))) as results:
        for loaded in results:
            budget.charge(loaded)
            failures += loaded.failures
            if loaded.batch is not None:
                _encode_and_write(writer, encoders, *loaded.batch)
                written += loaded.samples
            if progress:
                progress(kept + written, len(windows.own))
    if failures:
        warnings.warn(
            f"{len(failures):,} loads failed, and are not in the store. The result's `failures` "
            f"lists them. The first: {failures[0].message}",
            stacklevel=2,
        )
    return Extraction(written, kept, tuple(failures))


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
