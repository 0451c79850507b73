"""Read the Parquet files that a job wrote, checking their format and version."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from avsync.errors import StateError
from avsync.jobs.job import Job, Row
from avsync.storage.tables import rows_of


def format_note(job: type[Job] | Job) -> dict[str, str]:
    """Return the Parquet metadata that marks a file as written by `job`."""
    return {"avsync.format": job.name, "avsync.version": str(job.format_version)}


class StoredTable:
    """A file that `job` wrote. It keeps its rows even if a later run replaces the file."""

    def __init__(self, path: Path, job: type[Job] | Job) -> None:
        self._path = path
        with self._reading():
            # Windows cannot replace or delete an open file, so there it is read into memory.
            source = path if os.name == "posix" else pa.BufferReader(path.read_bytes())
            self._file = pq.ParquetFile(source)
        notes = self._file.schema_arrow.metadata or {}
        self.notes = {name.decode(): v for name, v in notes.items() if name.startswith(b"avsync.")}
        if self.notes.get("avsync.format") != job.name.encode():
            raise StateError(
                f"was not written by avsync {job.name}. Use another folder.", str(path)
            )
        if int(self.notes["avsync.version"]) > job.format_version:
            raise StateError("was written by a newer avsync. Upgrade to use it.", str(path))

    def __len__(self) -> int:
        return int(self._file.metadata.num_rows)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        with self._reading():
            return self._file.read(columns, use_threads=False).replace_schema_metadata()

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[tuple[int, pa.Table]]:
        """Yield each row group, with the number of its first row."""
        first = 0
        for group in range(self._file.num_row_groups):
            with self._reading():
                piece = self._file.read_row_group(group, columns, use_threads=False)
            yield first, piece
            first += len(piece)

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        """Yield each row as a dict, with one row group in memory at a time."""
        for _, piece in self.pieces(columns):
            yield from rows_of(piece)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            problem = f"cannot be read ({error}). Delete it, and run again."
            raise StateError(problem, str(self._path)) from None
