"""Look at many records without decoding their clips."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import islice
from typing import TypeVar

from avsync.clips.plan import Planner
from avsync.clips.probe import probe
from avsync.clips.read import ReadOptions, usable_cores, with_files
from avsync.errors import RecordError
from avsync.media.files import Files
from avsync.record import Record
from avsync.spec import ClipSpec

T = TypeVar("T")

_QUEUED = 512


def survey(
    jobs: Iterable[tuple[Record, Callable[[Files], T]]], timeout: float | None
) -> Iterator[T | None]:
    """Each job's result in order, or None for a record that fails. Loading it will say why."""

    def run(job: tuple[Record, Callable[[Files], T]]) -> T | None:
        try:
            return with_files(job[0].video, ReadOptions(timeout), job[1])
        except RecordError:
            return None

    jobs = iter(jobs)
    with ThreadPoolExecutor(min(16, 2 * usable_cores())) as pool:
        while chunk := list(islice(jobs, _QUEUED)):
            yield from pool.map(run, chunk)


def sweep_starts(record: Record, spec: ClipSpec, files: Files) -> list[Fraction]:
    return Planner(record, spec, probe(files, record, spec)).sweep()
