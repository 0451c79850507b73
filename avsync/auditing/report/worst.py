"""Choose the records that the report lists."""

from __future__ import annotations

import json
from collections import defaultdict
from heapq import nsmallest
from itertools import chain, islice, zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from avsync.auditing.audit import Cause
from avsync.jobs import Row
from avsync.jobs.stored import StoredTable


def worst_rows(results: StoredTable, causes: list[Cause], count: int) -> dict[int, Row]:
    """Return up to `count` rows by position, worst first.

    The causes take turns to list their costliest record, so a common cause hides no rare one.
    """
    costliest: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for first, piece in results.pieces(["findings", "duration", "usable", "lipsync"]):
        codes = pc.struct_field(pc.list_flatten(piece["findings"]), "code").to_pylist()
        owners, costs = pc.list_parent_indices(piece["findings"]).to_pylist(), _costs(piece)
        for code, row in set(zip(codes, owners, strict=True)):
            costliest[code].append((-costs[row], first + row))
        for code, ranked in costliest.items():
            costliest[code] = nsmallest(count, ranked)
    turns = chain.from_iterable(zip_longest(*(costliest[cause.code] for cause in causes)))
    distinct = dict.fromkeys(turn[1] for turn in turns if turn)
    worst: dict[int, Row] = {position: {} for position in islice(distinct, count)}
    for first, piece in results.pieces():
        if own := [at for at in worst if first <= at < first + len(piece)]:
            worst |= zip(own, piece.take([at - first for at in own]).to_pylist(), strict=True)
    return worst


def _costs(piece: pa.Table) -> list[float]:
    """Return the seconds that each row loses, plus the size of its lip offset."""
    lost = pc.subtract(piece["duration"].fill_null(0.0), piece["usable"]).to_pylist()
    offsets = (text and json.loads(text).get("offset_ms") for text in piece["lipsync"].to_pylist())
    return [seconds + abs(ms or 0) / 1000 for seconds, ms in zip(lost, offsets, strict=True)]
