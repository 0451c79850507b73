"""The finished rows of a job. They stay on disk, in parts, and are known by their place."""

from __future__ import annotations

import time
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from avsync.errors import OutputError
from avsync.jobs.job import KEY_BYTES, Job, Row
from avsync.jobs.stored import StoredTable, format_note, table_writer
from avsync.storage.output import PARTIAL_SUFFIX
from avsync.timeline.exact import Ints

NOWHERE = -1

_BOOKKEEPING = [("key", pa.string()), ("files_version", pa.string()), ("retry", pa.bool_())]
_ROW_BITS = 32  # a place is a part's number, and then a row's
_KEY = np.dtype(f"S{KEY_BYTES}")
_PARTS_KEPT = 16


class Ledger:
    def __init__(self, folder: Path, job: Job, outputs: list[Path]) -> None:
        """`outputs` are the other files that the job will write into `folder`."""
        self._folder, self._job = folder / "parts", job
        self._schema = pa.schema([*job.schema, *_BOOKKEEPING])
        self._names = sorted(part.stem for part in self._folder.glob("*.parquet"))
        if not self._names and (taken := next(filter(Path.exists, outputs), None)):
            raise OutputError(
                f"exists, and is not from an earlier avsync {job.name}. Choose another folder.",
                str(taken),
            )
        self._part = lru_cache(_PARTS_KEPT)(partial(_read_part, self._folder, job))
        self._keys, self._places = self._index()
        for where in (folder, self._folder):
            for leftover in where.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)

    def _index(self) -> tuple[np.ndarray, Ints]:
        """The keys of earlier runs, sorted, and the place of each. The newest comes last."""
        keys, places = [np.zeros(0, _KEY)], [np.zeros(0, np.int64)]
        for number, name in enumerate(self._names):
            own = _read_part(self._folder, self._job, name, ["key"])["key"].to_pylist()
            keys.append(np.frombuffer(bytes.fromhex("".join(own)), _KEY))
            places.append((number << _ROW_BITS) + np.arange(len(own)))
        order = np.argsort(joined := np.concatenate(keys), kind="stable")
        return joined[order], np.concatenate(places)[order]

    def earlier(self, key: str) -> tuple[int, str | None]:
        """The place of an earlier run's row that can be reused, and the version of its files."""
        wanted = np.frombuffer(bytes.fromhex(key), _KEY)[0]
        at = self._keys.searchsorted(wanted, "right") - 1
        if at < 0 or self._keys[at] != wanted:
            return NOWHERE, None
        part, number = divmod(place := int(self._places[at]), 1 << _ROW_BITS)
        (row,) = self._part(self._names[part]).slice(number, 1).to_pylist()
        reusable = not row["retry"] and self._job.still_stands(row)
        return (place, row["files_version"]) if reusable else (NOWHERE, None)

    def add(self, rows: list[Row]) -> dict[str, int]:
        """Save `rows`, and return the place of each key."""
        if not rows:
            return {}
        # Names rise, so that the newest result of a record is the last one read.
        last = int(self._names[-1]) if self._names and self._names[-1].isdecimal() else 0
        name, first = f"{max(last + 1, time.time_ns()):020}", len(self._names) << _ROW_BITS
        with table_writer(self._folder / f"{name}.parquet", format_note(self._job)) as write:
            write(pa.Table.from_pylist(rows, self._schema))
        self._names.append(name)
        return {row["key"]: place for place, row in enumerate(rows, first)}

    def rows(self, places: Ints) -> pa.Table:
        """In the job's own columns."""
        order = np.argsort(places, kind="stable")
        parts, numbers = np.divmod(places[order], 1 << _ROW_BITS)
        distinct, firsts = np.unique(parts, return_index=True)
        shares = zip(distinct, np.split(numbers, firsts[1:]), strict=False)
        pieces = (self._part(self._names[part]).take(own) for part, own in shares)
        table = pa.concat_tables([self._schema.empty_table(), *pieces])
        return table.select(self._job.schema.names).take(np.argsort(order))


def _read_part(folder: Path, job: Job, name: str, columns: list[str] | None = None) -> pa.Table:
    return StoredTable(folder / f"{name}.parquet", job).read(columns)
