"""Number the clips of a feature store, and load those that it lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from avsync.clips.clip import Failure
from avsync.clips.frames import allocate_private
from avsync.clips.read import ReadOptions, with_files
from avsync.clips.survey import survey, sweep_starts
from avsync.errors import RecordError
from avsync.features.writer import StoreWriter
from avsync.loading.buckets import Buckets
from avsync.loading.dataset import ClipDataset
from avsync.loading.keys import SampleKey, bucket_spec
from avsync.loading.replacing import Unfilled
from avsync.loading.sampler import SWEPT_TOGETHER, Task
from avsync.loading.workers import Loaded, TaskLoader
from avsync.media.files import Files
from avsync.tensors.batch import collate
from avsync.tensors.clip import Clip
from avsync.timeline.exact import Ints


class Windows:
    """
    Attributes:
        own: The numbers of this rank's samples. A record's windows all go to one rank.
        failures: This rank's records whose windows cannot be listed.
    """

    def __init__(
        self,
        dataset: ClipDataset,
        buckets: Buckets,
        writer: StoreWriter,
        *,
        sweep: bool,
        rank: int,
        world_size: int,
    ) -> None:
        self._dataset, self._buckets = dataset, buckets
        self.failures: list[Failure] = []
        rows = np.arange(len(dataset))
        one_each = partial(np.column_stack, [rows, np.full(len(rows), np.nan)])
        self._table = writer.windows(self._sweep if sweep else one_each)
        unlisted = np.setdiff1d(rows[rank::world_size], self._table[:, 0]).tolist()
        if len(late := self._list_again(unlisted, may_add=world_size == 1)):
            self._table = np.concatenate([self._table, late])
            writer.extend_windows(self._table)
        self._records = self._table[:, 0].astype(np.int64)
        self.own: Ints = np.flatnonzero(self._records % world_size == rank)

    def _starts(self, index: int, files: Files) -> list[Fraction]:
        bucket = self._buckets.kinds[self._buckets.of_record[index]]
        spec = bucket_spec(self._dataset.spec, bucket)
        return sweep_starts(self._dataset.manifest[index], spec, files)

    def _sweep(self) -> NDArray[np.float64]:
        jobs = ((r, partial(self._starts, n)) for n, r in enumerate(self._dataset.manifest))
        found = enumerate(survey(jobs, self._dataset._timeout))
        return np.concatenate([_rows(index, starts or []) for index, starts in found])

    def _list_again(self, records: Sequence[int], *, may_add: bool) -> NDArray[np.float64]:
        """The windows of records that have been mended, and the errors of the others."""
        found, options = [_rows(0, [])], ReadOptions(self._dataset._timeout)
        for index in records:
            name = self._dataset._name(index)
            try:
                starts = with_files(name, options, partial(self._starts, index))
                if not may_add:  # ranks cannot agree on new numbers without talking
                    raise RecordError(
                        "it failed when the store was planned, and loads now. Write the store "
                        "once with world_size=1 to add it.",
                        name,
                    )
                found.append(_rows(index, starts))
            except RecordError as error:
                self.failures.append(Failure(index, name, error.code, str(error)))
        return np.concatenate(found)

    def tasks(self, samples: Ints, batch_size: int) -> Iterator[Task]:
        """Neighbouring windows are in one task, so that they share a pass through their file."""
        samples = samples[
            np.argsort(self._buckets.of_record[self._records[samples]], kind="stable")
        ]
        step = batch_size * max(1, SWEPT_TOGETHER // batch_size)
        for first in range(0, len(samples), step):
            keys = list(map(self._key, samples[first : first + step].tolist()))
            yield [keys[at : at + batch_size] for at in range(0, len(keys), batch_size)]

    def _key(self, sample: int) -> SampleKey:
        index, start = int(self._records[sample]), float(self._table[sample, 1])
        bucket = self._buckets.kinds[self._buckets.of_record[index]]
        return SampleKey(index, 0, sample, bucket, None if np.isnan(start) else start)


def _rows(index: int, starts: Sequence[Fraction]) -> NDArray[np.float64]:
    return np.array([(index, start) for start in starts], np.float64).reshape(-1, 2)


class WindowLoader(TaskLoader):
    """Gives (sample numbers, batch), and splits a batch rather than pad it."""

    def _load(self, task: Task) -> list[Loaded]:
        keys = [key for batch in task for key in batch]
        results = iter(self._dataset._load(keys, self._pools, allocate_private, self._threads))
        loaded = []
        for batch in task:
            alike: dict[str, dict[int, Clip]] = {}
            for key, result in zip(batch, results, strict=False):
                if isinstance(result, Unfilled):
                    loaded.append(Loaded(None, 0, list(result.failures), [result]))
                else:
                    shapes = repr(result._mapped(lambda tensor: tensor.shape))
                    alike.setdefault(shapes, {})[key.draw] = result
            for clips in alike.values():
                loaded.append(Loaded((list(clips), collate([*clips.values()])), len(clips), [], []))
        return loaded
