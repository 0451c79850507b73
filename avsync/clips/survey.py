"""Look at many records without decoding their clips."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import chain, islice
from typing import TypeVar

from avsync.clips.opened import OpenedRecord, ReadOptions, usable_cores
from avsync.errors import RecordError
from avsync.record import Record
from avsync.spec import ClipSpec
from avsync.storage.threads import map_ahead
from avsync.storage.urls import is_remote

T = TypeVar("T")

_QUEUED = 512
_REMOTE_THREADS = 64  # they mostly wait for a server


def survey(
    records: Iterable[tuple[Record, ClipSpec]],
    work: Callable[[OpenedRecord], T],
    timeout: float | None,
) -> Iterator[T | RecordError]:
    """Yield the result of `work` on each record under its spec, in order, or else its error."""

    def look(item: tuple[Record, ClipSpec]) -> T | RecordError:
        try:
            with OpenedRecord(*item, ReadOptions(timeout)) as opened:
                return opened.run(work)
        except RecordError as error:
            return copy(error)  # without the traceback, which holds the record's indexes

    records = iter(records)
    first = list(islice(records, _REMOTE_THREADS))
    waits = any(is_remote(record) for record, _ in first)
    threads = _REMOTE_THREADS if waits else min(16, 2 * usable_cores())
    return map_ahead(look, chain(first, records), threads, _QUEUED)
