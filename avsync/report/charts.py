"""The numbers behind the charts. `charts.html` draws them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

Bars: TypeAlias = list[tuple[str, int]]  # each bar's label and count


def most_common(counts: Counter[str], limit: int = 7) -> Bars:
    """Return bars for the `limit` largest counts, and one bar for all the others."""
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


class Tick(NamedTuple):
    """A round value on an axis, and how far along the axis it lies, from 0 to 1.

    A narrow axis leaves out the labels of the ticks that are not `major`.
    """

    value: float
    position: float
    major: bool


def ticks(low: float, high: float) -> list[Tick]:
    """Return up to nine ticks for an axis from `low` to `high`."""
    if high <= low:
        return [Tick(low, 0.0, True)]
    rough = (high - low) / 8
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
    multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
    few = len(multiples) <= 4
    return [Tick(n * step, (n * step - low) / (high - low), few or n % 2 == 0) for n in multiples]
