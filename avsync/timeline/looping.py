"""Show a video for longer than it lasts."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from avsync.arrays import Ints

ShortVideo: TypeAlias = Literal["hold", "loop"]


def shown_ticks(ticks: Ints, available: int, how: ShortVideo) -> Ints:
    """Return which of `available` ticks each of `ticks` shows. A loop runs back and forth."""
    last = available - 1
    if how == "hold" or not last:
        return np.minimum(ticks, last)
    return np.asarray(last - np.abs(ticks % (2 * last) - last))
