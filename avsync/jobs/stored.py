"""Parquet files that state their format and version, and are each whole or absent."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from avsync.errors import StateError
from avsync.jobs.job import Job
from avsync.storage.output import atomically

WritePiece: TypeAlias = Callable[[pa.Table], None]


def format_note(job: type[Job] | Job) -> dict[str, str]:
    return {"avsync.format": job.name, "avsync.version": str(job.format_version)}


@contextmanager
def table_writer(path: Path, notes: Mapping[str, str]) -> Iterator[WritePiece]:
    """Takes one or more pieces with the same columns."""
    writer = None
    with atomically(path) as partial, ExitStack() as stack:

        def write(piece: pa.Table) -> None:
            nonlocal writer
            if writer is None:
                schema = piece.schema.with_metadata(notes)
                writer = stack.enter_context(pq.ParquetWriter(partial, schema, compression="zstd"))
            writer.write_table(piece)

        yield write


class StoredTable:
    """What `job` wrote, in this release or an earlier one. A later run cannot change it."""

    def __init__(self, path: Path, job: type[Job] | Job) -> None:
        self._path = path
        with self._reading():
            # Elsewhere, an open file could be neither replaced nor deleted.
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
        """The pieces as they were written, each with the number of its first row."""
        first = 0
        for group in range(self._file.num_row_groups):
            with self._reading():
                piece = self._file.read_row_group(group, columns, use_threads=False)
            yield first, piece
            first += len(piece)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            problem = f"cannot be read ({error}). Delete it, and run again."
            raise StateError(problem, str(self._path)) from None
