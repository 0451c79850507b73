"""The numbers behind the charts. `charts.html` draws them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

Bars: TypeAlias = list[tuple[str, int]]  # each bar's label and count


def most_common(counts: Counter[str], limit: int = 7) -> Bars:
    """The `limit` largest counts, and one bar for all the others."""
    top = counts.most_common(limit)
    rest = counts.total() - sum(count for _, count in top)
    return [*top, ("others", rest)] if rest else top


class Histogram:
    """Counts values between fixed edges, so that two reports can be compared."""

    def __init__(self, edges: Sequence[float]) -> None:
        self._edges, self.counts = edges, [0] * (len(edges) + 1)

    def add(self, value: float) -> None:
        self.counts[bisect_right(self._edges, value)] += 1

    def bars(self) -> Bars:
        between = (f"{low:g} to {high:g}" for low, high in pairwise(self._edges))
        labels = [f"under {self._edges[0]:g}", *between, f"{self._edges[-1]:g} or more"]
        return list(zip(labels, self.counts, strict=True))


def ticks(low: float, high: float) -> list[float]:
    """Up to nine round values for an axis from `low` to `high`."""
    rough = (high - low) / 8
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
