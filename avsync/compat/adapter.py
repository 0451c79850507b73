"""The base of all adapters: it loads a row under a spec, and returns the original's dict."""

from __future__ import annotations

import logging
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from copy import copy
from typing import Any, TypeAlias

import torch
from torch.utils.data import Dataset, get_worker_info

from avsync import errors
from avsync.compat.rows import Row, RowDicts, with_rows
from avsync.loading.dataset import ClipDataset
from avsync.loading.failures import LEAST_LOADS, BrokenRecords
from avsync.loading.fetcher import Fetcher
from avsync.manifests import Manifest
from avsync.record import Source
from avsync.spec import ClipSpec
from avsync.tensors.clip import Clip, load_clip

SampleDict: TypeAlias = dict[str, Any]

# The originals retry for ever, and corpora that a frame-rate gate mostly refuses rely on that.
_MAX_REPLACEMENTS = 100
_MOST_WORKERS = 256
_CODES = [
    kind.code
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.RecordError)
]
_log = logging.getLogger("avsync.compat")


class Adapter(Dataset[SampleDict], ABC):
    """Another project's dataset. It draws from Python's `random`, which scripts seed by worker.

    Attributes:
        max_failure_rate: The share of broken rows beyond which loading stops. None is a tenth.
    """

    max_failure_rate: float | None = None
    _broken: BrokenRecords | None = None

    def __init__(self, manifest: Manifest, spec: ClipSpec, **options: Any) -> None:
        """`options` are passed to `ClipDataset`."""
        self.manifest, self.spec = manifest, spec
        self.source = ClipDataset(
            manifest, spec, max_replacements=_MAX_REPLACEMENTS, **options
        ).source
        # Shared memory with a row for each worker, so that counting needs no lock.
        self._failed = torch.zeros(1 + _MOST_WORKERS, len(_CODES), dtype=torch.int64)
        self._failed.share_memory_()  # type: ignore[no-untyped-call]

    @abstractmethod
    def _sample(self, clip: Clip, index: int) -> SampleDict:
        """Return the original's dict for `clip`, which is from row `index`."""

    def _row_number(self, index: int) -> int:
        """Return the number by which the script knows this adapter's row `index`."""
        return index

    def __len__(self) -> int:
        return len(self.manifest)

    def __getitem__(self, index: int) -> SampleDict:
        clip = Fetcher(self.source).sample(index, random.getrandbits(62))
        worker = get_worker_info()
        row = 0 if worker is None else 1 + worker.id % _MOST_WORKERS
        for failure in clip.failures:
            self._failed[row, _CODES.index(failure.code)] += 1
            _log.warning(
                "Row %d was replaced: %s", self._row_number(failure.index), failure.message
            )
        assert clip.index is not None
        if clip.failures:  # only the replacements count, since they are drawn at random
            self._broken = self._broken or BrokenRecords(len(self), self.max_failure_rate)
            self._broken.charge([clip.index], clip.failures[1:], min(len(self), LEAST_LOADS))
        return self._sample(clip, clip.index)

    @property
    def failures(self) -> Counter[str]:
        """Replaced rows so far, in this process and its workers, by error code."""
        return +Counter(dict(zip(_CODES, self._failed.sum(0).tolist(), strict=True)))


def rows_attribute(view: type[RowDicts] = RowDicts) -> Any:
    """Return a property that shows an adapter's rows as dicts, and takes a slice or a list."""

    def assign(adapter: Adapter, rows: Iterable[Row]) -> None:
        adapter.source = copy(adapter.source)  # a copy of the adapter may share it
        adapter.manifest = adapter.source.manifest = with_rows(adapter.manifest, rows)
        adapter._broken = None  # noqa: SLF001

    return property(lambda adapter: view(adapter.manifest), assign)


def draw_clip(source: Source, spec: ClipSpec) -> Clip:
    """Load one random clip outside any dataset, seeded from Python's `random`."""
    return load_clip(source, spec, start="random", seed=random.getrandbits(62))
