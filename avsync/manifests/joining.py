"""Several manifests as one. Each row keeps its own roots and its own choice of columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from avsync.manifests.contents import BadRow, Contents, Origin

Fields = Mapping[str, pa.ChunkedArray]


def joined(name: str, parts: Sequence[Contents], cells: pa.Table) -> Contents:
    """Return the parts as one. `cells` holds the cells of all of them."""
    if len(parts) == 1:
        return replace(parts[0], name=name, cells=cells)
    origins: dict[Origin, int] = {}
    origin_of, bad_rows, count = [], dict[int, BadRow](), 0
    for part in parts:
        numbers = [origins.setdefault(origin, len(origins)) for origin in part.origins]
        origin_of.append(np.array(numbers, np.int32)[part.origin_of])
        bad_rows |= {count + row: bad for row, bad in part.bad_rows.items()}
        count += len(part.origin_of)
    return Contents(
        name,
        cells,
        objects={},
        fields=_concatenated([part.fields for part in parts]),
        origins=tuple(origins),
        origin_of=np.concatenate(origin_of),
        bad_rows=bad_rows,
    )


def _concatenated(parts: Sequence[Fields]) -> Fields:
    """Return each field over all the parts, with null for a part that lacks it."""
    table = pa.concat_tables([pa.table(dict(part)) for part in parts], promote_options="default")
    return dict(zip(table.column_names, table.columns, strict=True))
