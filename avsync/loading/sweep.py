"""List every window of every record, for an evaluation or a feature store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.clips.clip import Failure
from avsync.clips.opened import OpenedRecord
from avsync.errors import RecordError
from avsync.loading.buckets import Buckets, bucket_spec
from avsync.loading.ranks import shared_survey, survey_with_retry
from avsync.loading.source import SampleKey, SampleSource

SWEPT_TOGETHER = 8  # neighbouring windows that share a pass through their file


def sweep_windows(
    source: SampleSource[Any, Any], buckets: Buckets, indices: Sequence[int]
) -> tuple[NDArray[np.float64], list[Failure]]:
    """Return rows of (record, start) for the records `indices`, and the records that failed."""
    records = ((source.manifest[n], bucket_spec(source.spec, buckets.of(n))) for n in indices)
    rows, failures = [np.zeros((0, 2))], []
    for index, found in zip(
        indices, survey_with_retry(records, OpenedRecord.window_starts, source.timeout), strict=True
    ):
        if isinstance(found, RecordError):
            failures.append(Failure.of(index, source.name(index), found))
        else:
            rows.append(np.array([(index, start) for start in found], np.float64))
    return np.concatenate(rows), failures


def evaluation_windows(source: SampleSource[Any, Any], buckets: Buckets) -> NDArray[np.float64]:
    """Return rows of (record, start) for all records, the same on every rank."""
    records = range(len(source.manifest))

    def sweep(share: slice) -> NDArray[np.float64]:
        windows, failures = sweep_windows(source, buckets, records[share])
        # A broken record gets one window, whose load will fail in its turn.
        windows = np.vstack([windows, *((failure.index, 0) for failure in failures)])
        return np.asarray(windows[np.argsort(windows[:, 0], kind="stable")])

    if not records:
        return np.zeros((0, 2))
    return shared_survey(
        len(records),
        sweep,
        lambda: ("sweep", source.manifest.fingerprint, source.spec.fingerprint, buckets.kinds),
    )


def window_key(windows: NDArray[np.float64], number: int, buckets: Buckets) -> SampleKey:
    """Return the key of a window. A start of NaN stands for the source's own `start`.

    It is always in epoch 0, so that every pass sees the same crops.
    """
    index, start = int(windows[number, 0]), float(windows[number, 1])
    return SampleKey(index, 0, number, buckets.of(index), None if np.isnan(start) else start)
