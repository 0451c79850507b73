"""Write a Parquet file piece by piece, so that it ends up whole or absent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from avsync.storage.output import atomically

WritePiece: TypeAlias = Callable[[pa.Table], None]


@contextmanager
def table_writer(path: Path, metadata: Mapping[str, str]) -> Iterator[WritePiece]:
    """Yield a function to call with one or more tables that have the same columns."""
    with atomically(path) as partial, piece_writer(partial, metadata) as write:
        yield write


@contextmanager
def piece_writer(path: Path, metadata: Mapping[str, str]) -> Iterator[WritePiece]:
    """Yield the function of `table_writer`, for a caller that makes the file atomic itself."""
    writer = None
    with ExitStack() as stack:

        def write(piece: pa.Table) -> None:
            nonlocal writer
            if writer is None:
                schema = piece.schema.with_metadata(metadata)
                writer = pq.ParquetWriter(
                    path, schema, compression="zstd", write_page_checksum=True
                )
                stack.enter_context(writer)
            writer.write_table(piece)

        yield write
