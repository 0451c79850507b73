"""Decide which samples a call of `write_features` has to compute."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.clips.clip import Failure
from avsync.errors import RecordError
from avsync.features import layout
from avsync.features.writer import StoreWriter
from avsync.jobs.freshness import Versions, file_versions, has_changed, is_older_than
from avsync.loading.buckets import Buckets
from avsync.loading.source import SampleSource
from avsync.loading.sweep import sweep_windows
from avsync.storage.threads import map_ahead
from avsync.tensors.batch import Batch
from avsync.tensors.clip import Clip

_FILES_AT_ONCE = 32  # whose versions are asked for


@dataclass(frozen=True)
class Work:
    """One rank's share of a store.

    Attributes:
        windows: The (record, start) of every sample of the store.
        total: The number of this rank's samples.
        missing: Those that are absent, or are from files that have changed since.
        versions: Of each of its records' files, taken before any of them is read.
        failures: Its records whose windows cannot be listed.
    """

    windows: NDArray[np.float64]
    total: int
    missing: Ints
    versions: dict[int, Versions]
    failures: list[Failure]


def plan_work(
    source: SampleSource[Clip, Batch],
    buckets: Buckets,
    writer: StoreWriter,
    records: range,
    *,
    sweep: bool,
) -> Work:
    """Return the work on `records`, and remove their samples that are from replaced files.

    A record whose file has changed may get other windows.
    """
    everything, is_new = range(len(source.manifest)), not writer.has_windows
    versions = dict(zip(records, _versions(source, records), strict=True))
    if sweep:
        windows = writer.windows(lambda: sweep_windows(source, buckets, everything)[0])
    else:
        windows = writer.windows(lambda: np.column_stack([everything, [np.nan] * len(everything)]))

    def keep_if_current(sample: int) -> bool:
        index = int(windows[sample, 0])
        if (notes := writer.notes(sample)) is None:
            return False
        if "file_versions" in notes:
            is_stale = has_changed(notes["file_versions"], versions[index])
        else:  # format 1 has no versions, so only the times of the files can tell
            written = writer.written_at(sample)
            is_stale = any(versions[index]) and not is_older_than(source.manifest[index], written)
        if is_stale:
            writer.remove(sample)  # now, so that a run which is stopped does not leave it
        return not is_stale

    own = np.flatnonzero(np.isin(windows[:, 0], records))  # a record stays on one rank
    current = [sample for sample in own.tolist() if keep_if_current(sample)]
    failures: list[Failure] = []
    if sweep:
        unlisted = np.setdiff1d(records, windows[:, 0])
        unfinished = [] if is_new else windows[np.setdiff1d(own, current), 0]
        unsettled = np.union1d(unlisted, unfinished).astype(np.int64).tolist()
        found, failures = sweep_windows(source, buckets, unsettled)
        # The loads of a listed record will fail by themselves.
        failures = [failure for failure in failures if failure.index in unlisted]
        if not np.array_equal(_renumbered(windows, found), windows):
            before, windows = windows, writer.change_windows(lambda now: _renumbered(now, found))
            current = [n for n in current if np.array_equal(before[n], windows[n])]
            own = np.flatnonzero(np.isin(windows[:, 0], records))
    return Work(
        windows, len(own), np.setdiff1d(own, np.array(current, np.int64)), versions, failures
    )


def _versions(source: SampleSource[Clip, Batch], records: Sequence[int]) -> list[Versions]:
    def of(index: int) -> Versions:
        try:
            return file_versions(source.manifest[index])
        except RecordError:  # with several roots, making a record asks a server for its file
            return []

    return list(map_ahead(of, records, _FILES_AT_ONCE, 4 * _FILES_AT_ONCE))


def _renumbered(windows: NDArray[np.float64], found: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `windows` with the `found` ones in place of those of the same records.

    A window that stays keeps its number. A new one takes a number that its record no longer needs,
    or else goes to the end.
    """
    new, windows = dict.fromkeys(map(tuple, found.tolist())), windows.copy()
    spare: dict[float, list[int]] = defaultdict(list)
    for number in np.flatnonzero(np.isin(windows[:, 0], found[:, 0])).tolist():
        if (window := tuple(windows[number].tolist())) in new:
            del new[window]
        else:
            spare[window[0]].append(number)
            windows[number] = layout.RETIRED, 0
    appended = []
    for window in new:
        if spare[window[0]]:
            windows[spare[window[0]].pop(0)] = window
        else:
            appended.append(window)
    return np.vstack([windows, *appended])
