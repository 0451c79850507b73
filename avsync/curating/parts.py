"""Share a long record among workers, so that their segments neither overlap nor leave a gap.

Two neighbouring parts both watch a few seconds after their nominal border, and there choose the
same frame to hand over at: a shot change if there is one, or else a pause.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from avsync.arrays import Floats
from avsync.curating.criteria import Criteria
from avsync.curating.pauses import quietest
from avsync.curating.watching import Observations
from avsync.jobs import Part

PART_SECONDS = 300.0  # this bounds a worker's memory, and what a killed run loses
_SHORTEST_LEFTOVER = 2.0  # seconds of a shot, on either side of a handover; enough to score lips
_PAUSE_SEARCH = 2.0


def _leftover(criteria: Criteria) -> float:
    return max(criteria.min_length, _SHORTEST_LEFTOVER)


def part_count(seconds: float, criteria: Criteria) -> int:
    return math.ceil(seconds / max(PART_SECONDS, 10 * _leftover(criteria)))


@dataclass(frozen=True)
class _Border:
    """The frames among which two parts hand over, and those of them that may be a pause."""

    frames: range
    pauses: range

    def handover(self, seen: Observations) -> int:
        changes = (change.stop for change in seen.transitions if change.stop in self.frames)
        return next(changes, quietest(seen, self.pauses) if self.pauses else self.pauses.start)


class Share:
    """One part's share of a record's `frames`."""

    def __init__(self, edges: Floats, frames: range, part: Part, criteria: Criteria) -> None:
        start, end, leftover = edges[frames.start], edges[frames.stop], _leftover(criteria)

        def border(number: int) -> _Border:
            if number in (0, part.total):
                edge = frames.stop if number else frames.start
                return _Border(range(edge, edge), range(edge, edge))
            nominal = start + (end - start) * number / part.total
            times = nominal + np.cumsum([0, leftover, _PAUSE_SEARCH, leftover])
            first, early, late, stop = np.minimum(edges.searchsorted(times), frames.stop).tolist()
            return _Border(range(first, stop), range(early, late))

        self._head, self._tail = border(part.number), border(part.number + 1)

    @property
    def watched(self) -> range:
        return range(self._head.frames.start, self._tail.frames.stop)

    def owned(self, seen: Observations) -> range:
        return range(self._head.handover(seen), self._tail.handover(seen))
