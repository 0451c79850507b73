"""Choose where to divide a shot: where the sound is quietest."""

from __future__ import annotations

import numpy as np

from avsync.curating.watching import Observations

ROUNDING = 1e-6  # seconds; lengths this close are equal


def quietest(seen: Observations, frames: range, lag: float = 0.0) -> int:
    """Return the quietest frame, or the last of equals. The sound is `lag` seconds late."""
    if seen.speech is None:
        return frames[-1]
    loudness = seen.speech.loudness[seen.speech.steps(seen.times(frames) + lag)]
    return frames[-1 - int(loudness[::-1].argmin())]


def split_at_pauses(
    seen: Observations, frames: range, shortest: float, longest: float, lag: float = 0.0
) -> list[range]:
    """Return pieces of `shortest` to `longest` seconds. The last may have to be shorter."""
    edges, first, pieces = seen.edges, frames.start, []
    end = edges[frames.stop]

    def last_frame_by(time: float) -> int:
        return int(np.searchsorted(edges, time + ROUNDING)) - 1

    while end - edges[first] > longest + ROUNDING and first + 1 < frames.stop:
        latest = max(last_frame_by(edges[first] + longest), first + 1)
        earliest = int(
            np.clip(edges.searchsorted(edges[first] + shortest - ROUNDING), first + 1, latest)
        )
        if (leaving_enough := last_frame_by(end - shortest)) >= earliest:
            latest = min(latest, leaving_enough)
        cut = quietest(seen, range(earliest, latest + 1), lag)
        pieces.append(range(first, cut))
        first = cut
    return [*pieces, range(first, frames.stop)]
