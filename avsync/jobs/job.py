"""`Job`, and how a runner applies it to one chunk of records."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

import pyarrow as pa

from avsync.errors import ReadTimeoutError, RecordError, UnreadableFileError
from avsync.jobs.fetching import expect_record
from avsync.jobs.freshness import files_version
from avsync.jobs.isolation import WorkerLost, isolated
from avsync.record import Record, source_name
from avsync.storage.remote.read_ahead import ReadAhead
from avsync.storage.urls import is_remote

Row: TypeAlias = dict[str, Any]

CRASHED = "crashed"
# These may be the machine's fault and not the file's, so a rerun tries the record again.
TRANSIENT_CODES = {CRASHED, ReadTimeoutError.code, UnreadableFileError.code}


def record_names(record: Record) -> Row:
    """Return the columns by which a row names its record."""
    return {"id": record.name, "video": source_name(record.video)}


class Job(ABC):
    """What to do with one record. It is pickled to reach the workers."""

    name: ClassVar[str]
    format_version: ClassVar[int]
    schema: ClassVar[pa.Schema]

    @abstractmethod
    def settings(self) -> str:
        """Return text that changes whenever a record's result might."""

    @abstractmethod
    def run(self, record: Record, key: str) -> Row:
        """Compute the record's row in a worker. A rerun redoes a row whose "retry" is true."""

    @property
    def decodes(self) -> bool:
        """Whether `run` reads all of a record, and not just its headers."""
        return True

    def lost(self, record: Record, code: str, message: str) -> Row:
        """Return the row of a record that could not be read, or that hung or crashed its worker."""
        return record_names(record) | {"code": code, "message": message}

    def failed(self, record: Record, error: RecordError) -> Row:
        """Return the row for `error`. A rerun redoes it if the file may not be at fault."""
        return self.lost(record, error.code, str(error)) | {"retry": error.code in TRANSIENT_CODES}

    def wrote(self, output: Path) -> bool:
        """Return whether an existing output is this job's, though it has no format note."""
        return False

    def finish_chunk(self, rows: list[Row]) -> None:  # noqa: B027
        """Complete the new rows of a chunk before they are saved."""

    def is_reusable(self, row: Row) -> bool:
        """Return whether a saved row is still valid, given that its inputs are unchanged."""
        return True


class Part(NamedTuple):
    """Part `number`, from 0, of a record that is split into `total`."""

    number: int
    total: int


class SplittingJob(Job):
    """A job that can share one long record among workers.

    For such a record, `run` only gives a row whose "parts" is their number.
    """

    @abstractmethod
    def run_part(self, record: Record, part: Part) -> Row:
        """Compute the row of one part in a worker."""


@dataclass(frozen=True)
class Item:
    """One record of a chunk, or one part of a record."""

    position: int
    key: str
    record: Record
    known_version: str | None  # the version of its files when an earlier run finished it
    part: Part | None = None


@cache
def _read_ahead() -> ReadAhead:
    return ReadAhead()  # one for each worker process


def _fetch_early(job: Job, item: Item) -> None:
    if files_version(item.record) != item.known_version:
        expect_record(item.record, decoding=job.decodes)


def _run_item(job: Job, item: Item, coming: Sequence[Item]) -> Row | None:
    """Compute a row in a worker, while the bytes of the `coming` items are fetched."""
    if coming:
        _read_ahead().clear()
    for other in coming:
        _read_ahead().announce(other.position, partial(_fetch_early, job, other))
    with _read_ahead().taking(item.position):
        version = files_version(item.record)  # first, so that a change during the read shows later
        if version == item.known_version:
            return None
        if item.part and isinstance(job, SplittingJob):
            return job.run_part(item.record, item.part) | {"files_version": version}
        return job.run(item.record, item.key) | {"files_version": version}


def run_chunk(
    job: Job, items: Sequence[Item], timeout: float, stopped: Callable[[], bool] = lambda: False
) -> list[Row]:
    """Return rows for the new and changed items. A hang or a crash fails only its own item."""
    rows, coming = [], [item for item in items if is_remote(item.record) and not item.part]
    for item in takewhile(lambda _: not stopped(), items):
        if (row := _run_isolated(job, item, coming, timeout)) is not None:
            rows.append(row | {"key": item.key})
        coming = []  # so after a crash nothing is read ahead, and the right item is blamed
    job.finish_chunk(rows)
    return rows


def _run_isolated(
    job: Job, item: Item, coming: Sequence[Item], timeout: float, retries: int = 1
) -> Row | None:
    try:
        return isolated(_run_item, (job, item, coming), timeout)
    except WorkerLost as loss:
        if loss.hung:
            code = ReadTimeoutError.code
            advice = "Check the disk or the connection, or raise `timeout`."
        elif retries:  # something other than this file may have killed the worker
            return _run_isolated(job, item, (), timeout, retries - 1)
        else:
            code, advice = CRASHED, "Re-encode the file, or leave it out."
        message = f"{source_name(item.record.video)}: {loss}. {advice}"
        return job.lost(item.record, code, message) | {"retry": True}
