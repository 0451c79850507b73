"""The finished rows of a job, in parts that are each whole or absent."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from avsync.corpus.running.job import Job, Row
from avsync.errors import OutputError, StateError
from avsync.media.output import PARTIAL_SUFFIX, atomically

_BOOKKEEPING = [("key", pa.string()), ("files_version", pa.string()), ("retry", pa.bool_())]


def write_table(path: Path, table: pa.Table, notes: Mapping[str, str]) -> None:
    with atomically(path) as partial:
        pq.write_table(table.replace_schema_metadata(notes), partial, compression="zstd")


def format_note(job: type[Job] | Job) -> dict[str, str]:
    return {"avsync.format": job.name, "avsync.version": str(job.format_version)}


def read_table(path: Path, job: type[Job] | Job) -> pa.Table:
    """A table that `job` wrote, in this release or an earlier one."""
    try:
        table = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise StateError(
            f"cannot be read ({error}). Delete it, and run again.", str(path)
        ) from None
    notes = table.schema.metadata or {}
    if notes.get(b"avsync.format") != job.name.encode():
        raise StateError(f"was not written by avsync {job.name}. Use another folder.", str(path))
    if int(notes[b"avsync.version"]) > job.format_version:
        raise StateError("was written by a newer avsync. Upgrade to use it.", str(path))
    return table


class Ledger:
    def __init__(self, folder: Path, job: Job, outputs: list[Path]) -> None:
        """`outputs` are the other files that the job will write into `folder`."""
        self._folder, self._job = folder / "parts", job
        self._schema = pa.schema([*job.schema, *_BOOKKEEPING])
        parts = sorted(self._folder.glob("*.parquet"))
        if not parts and (taken := next(filter(Path.exists, outputs), None)):
            raise OutputError(
                f"exists, and is not from an earlier avsync {job.name}. Choose another folder.",
                str(taken),
            )
        self._tables: list[pa.Table] = [self._schema.empty_table()]
        self._newest: dict[str, tuple[int, int]] = {}
        self._last_part = int(parts[-1].stem) if parts and parts[-1].stem.isdecimal() else 0
        for part in parts:
            self._adopt(read_table(part, job).replace_schema_metadata())
        for leftover in (
            *folder.glob(f".*{PARTIAL_SUFFIX}"),
            *self._folder.glob(f".*{PARTIAL_SUFFIX}"),
        ):
            leftover.unlink(missing_ok=True)

    def _adopt(self, table: pa.Table) -> None:
        number = len(self._tables)
        self._tables.append(table)
        self._newest |= {key: (number, row) for row, key in enumerate(table["key"].to_pylist())}

    def known_version(self, key: str) -> str | None:
        """The version of the files that a reusable earlier result was made from."""
        if key not in self._newest:
            return None
        table, at = self._newest[key]
        (row,) = self._tables[table].slice(at, 1).to_pylist()
        return (
            None if row["retry"] or not self._job.still_stands(row) else str(row["files_version"])
        )

    def add(self, rows: list[Row]) -> None:
        if rows:
            table = pa.Table.from_pylist(rows, self._schema)
            # Names rise, so that the newest result of a record is the last one read.
            self._last_part = max(self._last_part + 1, time.time_ns())
            write_table(
                self._folder / f"{self._last_part:020}.parquet", table, format_note(self._job)
            )
            self._adopt(table)

    def rows(self, keys: list[str]) -> pa.Table:
        """The newest row of each key, in the job's own columns."""
        starts = [0]
        for table in self._tables:
            starts.append(starts[-1] + table.num_rows)
        places = [starts[table] + row for table, row in map(self._newest.__getitem__, keys)]
        return pa.concat_tables(self._tables).take(places).select(self._job.schema.names)
