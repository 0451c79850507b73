"""Choose the records that the report lists."""

from __future__ import annotations

import json
from collections import defaultdict
from heapq import nsmallest
from itertools import chain, islice, zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from avsync.auditing.audit import Audit
from avsync.jobs import Row


def worst_rows(audit: Audit, count: int) -> dict[int, Row]:
    """Each cause takes turns, its costliest record first, so that a common one hides no other."""
    leaders: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for first, piece in audit._stored.pieces(["findings", "duration", "usable", "lipsync"]):
        codes = pc.struct_field(pc.list_flatten(piece["findings"]), "code").to_pylist()
        owners, costs = pc.list_parent_indices(piece["findings"]).to_pylist(), _costs(piece)
        for code, row in set(zip(codes, owners, strict=True)):
            leaders[code].append((-costs[row], first + row))
        for code, ranked in leaders.items():
            leaders[code] = nsmallest(count, ranked)
    turns = chain.from_iterable(zip_longest(*(leaders[cause.code] for cause in audit.causes)))
    distinct = dict.fromkeys(turn[1] for turn in turns if turn)
    worst: dict[int, Row] = {position: {} for position in islice(distinct, count)}
    for first, piece in audit._stored.pieces():
        if own := [at for at in worst if first <= at < first + len(piece)]:
            worst |= zip(own, piece.take([at - first for at in own]).to_pylist(), strict=True)
    return worst


def _costs(piece: pa.Table) -> list[float]:
    """Seconds lost. A lip offset costs no footage, so it counts with its own size."""
    lost = pc.subtract(piece["duration"].fill_null(0.0), piece["usable"]).to_pylist()
    offsets = (text and json.loads(text).get("offset_ms") for text in piece["lipsync"].to_pylist())
    return [seconds + abs(ms or 0) / 1000 for seconds, ms in zip(lost, offsets, strict=True)]
