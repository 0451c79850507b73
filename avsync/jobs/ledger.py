"""The finished rows of a job, kept on disk in one Parquet part for each chunk."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from avsync.arrays import Ints
from avsync.errors import OutputError, StateError
from avsync.jobs.freshness import KEY_BYTES
from avsync.jobs.job import Job, Row
from avsync.jobs.stored import StoredTable, format_note
from avsync.storage.output import remove_abandoned, taking_turns
from avsync.storage.parquet.writer import table_writer

NOT_FOUND = -1

_BOOKKEEPING = [("key", pa.string()), ("files_version", pa.string()), ("retry", pa.bool_())]
_ROW_BITS = 32  # a row's address is (part number << _ROW_BITS) + row number
_KEY = np.dtype(f"S{KEY_BYTES}")
_CACHED_PARTS = 16


class Ledger:
    """A job's finished rows in the `parts` of its output folder. Several runs may add to them."""

    def __init__(self, folder: Path, job: Job, outputs: list[Path]) -> None:
        """Open the rows, and raise if `outputs`, which the job will write, are someone else's."""
        self._folder, self._job = folder / "parts", job
        self._schema = pa.schema([*job.schema, *_BOOKKEEPING])
        self._names = sorted(part.stem for part in self._folder.glob("*.parquet"))
        taken = list(filter(Path.exists, outputs))
        if taken and not self._names and not any(map(self._is_own, taken)):
            raise OutputError(
                f"exists, and is not from an earlier avsync {job.name}. Choose another folder.",
                str(taken[0]),
            )
        self._part = lru_cache(_CACHED_PARTS)(partial(_read_part, self._folder, job))
        self._keys, self._places = self._index()
        remove_abandoned(folder)
        remove_abandoned(self._folder)

    def _is_own(self, output: Path) -> bool:
        with suppress(StateError):
            StoredTable(output, self._job)
            return True
        return self._job.wrote(output)

    def writing_outputs(self) -> AbstractContextManager[None]:
        """Keep other runs from writing their outputs, so that all of them come from one run."""
        return taking_turns(self._folder.parent)

    def _index(self) -> tuple[np.ndarray, Ints]:
        """Return the stored keys, sorted, and their addresses. Of equal keys the newest is last."""
        keys, addresses = [np.zeros(0, _KEY)], [np.zeros(0, np.int64)]
        for number, name in enumerate(self._names):
            own = _read_part(self._folder, self._job, name, ["key"])["key"].to_pylist()
            keys.append(np.frombuffer(bytes.fromhex("".join(own)), _KEY))
            addresses.append((number << _ROW_BITS) + np.arange(len(own)))
        order = np.argsort(joined := np.concatenate(keys), kind="stable")
        return joined[order], np.concatenate(addresses)[order]

    def find(self, key: str) -> tuple[int, str | None]:
        """Return the address and files' version of a reusable row, or `NOT_FOUND` and None."""
        wanted = np.frombuffer(bytes.fromhex(key), _KEY)[0]
        at = self._keys.searchsorted(wanted, "right") - 1
        if at < 0 or self._keys[at] != wanted:
            return NOT_FOUND, None
        part, number = divmod(address := int(self._places[at]), 1 << _ROW_BITS)
        (row,) = self._part(self._names[part]).slice(number, 1).to_pylist()
        reusable = not row["retry"] and self._job.is_reusable(row)
        return (address, row["files_version"]) if reusable else (NOT_FOUND, None)

    def add(self, rows: list[Row]) -> dict[str, int]:
        """Save `rows`, and return the address of each key."""
        if not rows:
            return {}
        # Names always increase, so that a record's newest result is read last.
        last = int(self._names[-1]) if self._names and self._names[-1].isdecimal() else 0
        name, first = f"{max(last + 1, time.time_ns()):020}", len(self._names) << _ROW_BITS
        with table_writer(self._folder / f"{name}.parquet", format_note(self._job)) as write:
            write(pa.Table.from_pylist(rows, self._schema))
        self._names.append(name)
        return {row["key"]: address for address, row in enumerate(rows, first)}

    def rows(self, addresses: Ints) -> pa.Table:
        """Return the rows at `addresses`, in that order, with only the job's own columns."""
        order = np.argsort(addresses, kind="stable")
        parts, numbers = np.divmod(addresses[order], 1 << _ROW_BITS)
        distinct, firsts = np.unique(parts, return_index=True)
        by_part = zip(distinct, np.split(numbers, firsts[1:]), strict=False)
        pieces = (self._part(self._names[part]).take(own) for part, own in by_part)
        # Parts in an older format may lack columns, which become null.
        table = pa.concat_tables([self._schema.empty_table(), *pieces], promote_options="default")
        return table.select(self._job.schema.names).take(np.argsort(order))


def _read_part(folder: Path, job: Job, name: str, columns: list[str] | None = None) -> pa.Table:
    return StoredTable(folder / f"{name}.parquet", job).read(columns)
