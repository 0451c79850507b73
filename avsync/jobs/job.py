"""`Job`, and how a runner applies it to one chunk of records."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, TypeAlias

import pyarrow as pa

from avsync.errors import ReadTimeoutError, UnreadableFileError
from avsync.jobs.isolation import WorkerLost, isolated
from avsync.record import Record, Source, source_name
from avsync.storage import places

Row: TypeAlias = dict[str, Any]

KEY_BYTES = 12
CRASHED = "crashed"
# These may be the machine's fault and not the file's, so a rerun tries the record again.
TRANSIENT_CODES = {CRASHED, ReadTimeoutError.code, UnreadableFileError.code}


class Job(ABC):
    """What to do with one record. It is pickled to reach the workers."""

    name: ClassVar[str]
    format_version: ClassVar[int]
    schema: ClassVar[pa.Schema]

    @abstractmethod
    def settings(self) -> str:
        """Text that changes whenever a record's result might."""

    @abstractmethod
    def run(self, record: Record, key: str) -> Row:
        """The record's row, computed in a worker. Set its "retry" to have a rerun redo it."""

    @abstractmethod
    def lost(self, record: Record, code: str, message: str) -> Row:
        """The row for a record that hung or crashed its worker."""

    def finish_chunk(self, rows: list[Row]) -> None:  # noqa: B027
        """Runs once on the new rows of each chunk, before they are saved."""

    def is_reusable(self, row: Row) -> bool:
        """Whether an earlier run's row is still valid, given that its inputs are unchanged."""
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
        """The row of one part, computed in a worker."""


@dataclass(frozen=True)
class Item:
    """One record of a chunk, or one part of a record."""

    position: int
    key: str
    record: Record
    known_version: str | None  # the version of its files when an earlier run finished it
    part: Part | None = None


def _sources(record: Record) -> list[Source]:
    listed = [record.video, record.audio, *record.tracks.values()]
    return [s for s in (*listed, *(r.path for r in record.references)) if s is not None]


def record_key(record: Record, settings: str) -> str:
    """Identifies a record under a job's settings, from one run to the next."""
    plain = [f.name for f in fields(record) if f.name not in ("extra", "references", "tracks")]
    described = [settings, list(record.tracks), [getattr(record, name) for name in plain]]
    text = json.dumps([described, list(map(source_name, _sources(record)))], default=str)
    return hashlib.sha256(text.encode()).hexdigest()[: 2 * KEY_BYTES]


def _files_version(record: Record) -> str:
    def version(source: Source) -> str:
        try:
            return places.version(source)
        except Exception:  # reading it will say what is wrong
            return "absent"

    return " ".join(map(version, _sources(record)))


def _run_item(job: Job, item: Item) -> Row | None:
    version = _files_version(item.record)  # taken first, so a change during the read is seen later
    if version == item.known_version:
        return None
    if item.part and isinstance(job, SplittingJob):
        return job.run_part(item.record, item.part) | {"files_version": version}
    return job.run(item.record, item.key) | {"files_version": version}


def run_chunk(job: Job, items: Iterable[Item], timeout: float) -> list[Row]:
    """Rows for the items that are new or changed. A hang or a crash fails only its own item."""
    rows = []
    for item in items:
        if (row := _run_isolated(job, item, timeout)) is not None:
            rows.append(row | {"key": item.key})
    job.finish_chunk(rows)
    return rows


def _run_isolated(job: Job, item: Item, timeout: float, retries: int = 1) -> Row | None:
    try:
        return isolated(_run_item, (job, item), timeout)
    except WorkerLost as loss:
        if loss.hung:
            code = ReadTimeoutError.code
            advice = "Check the disk or the connection, or raise `timeout`."
        elif retries:  # something other than this file may have killed the worker
            return _run_isolated(job, item, timeout, retries - 1)
        else:
            code, advice = CRASHED, "Re-encode the file, or leave it out."
        message = f"{source_name(item.record.video)}: {loss}. {advice}"
        return job.lost(item.record, code, message) | {"retry": True}
