"""The part of a segment that has picture, sound and tracks.

Recorders start and stop their streams at different moments, and stutter while they do. Only such
ragged edges are cut off. A stall or a gap further in stays, for the planner to refuse or avoid.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from avsync.timeline.audio import AudioTimes
from avsync.timeline.frames import Segment

# The earliest time for a first tick, and the time that a last tick has to be before.
TickRange: TypeAlias = tuple[Fraction, Fraction]

_SETTLED = Fraction(1, 2)  # seconds; a shorter run at either end is the recorder's stutter


def covered(segment: Segment, ranges: Sequence[TickRange]) -> Segment:
    """Return the part of `segment` within all `ranges`, or `segment` itself if they leave none."""
    frames = segment.frames
    first = max([segment.first, *(frames.count_before(start) for start, _ in ranges)])
    end = min([segment.end, *(end for _, end in ranges)])
    if (first, end) == (segment.first, segment.end) or first >= segment.stop:
        return segment
    is_empty = end - frames.rounding <= frames.time(first)
    return segment if is_empty else Segment(frames, first, segment.stop, end)


def picture_range(segment: Segment, fps: Fraction, max_error: Fraction) -> TickRange:
    """Return the segment's ticks without an opening or a closing stall."""
    frames = segment.frames
    # A tick may take the next frame, but only from half a tick before it.
    stall = max_error + min(1 / (2 * fps), max_error) + frames.rounding
    steps = np.diff(frames.stamps[segment.first : segment.stop])
    breaks = (segment.first + 1 + np.flatnonzero(steps > stall // frames.time_base)).tolist()
    runs = [
        (frames.time(first), frames.time(stop - 1))
        for first, stop in zip([segment.first, *breaks], [*breaks, segment.stop], strict=True)
    ]
    start, last = _without_stutter(runs)
    ends_in_time = last == runs[-1][1] and segment.end - last <= max_error + frames.rounding
    return start, segment.end if ends_in_time else last + min(1 / frames.rate, max_error)


def sound_range(
    segment: Segment, sound: AudioTimes, fps: Fraction, max_gap: Fraction, optional: Fraction
) -> TickRange:
    """Return the ticks that have sound. An edge that lacks no more than `max_gap` is kept.

    Args:
        optional: Seconds at the end of a window that need no sound.
    """
    edges = [sound.start, *(edge for gap in sound.gaps(max_gap) for edge in gap), sound.end]
    runs = [
        (max(start, segment.start), min(end, segment.end + 1 / fps))
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if start < segment.end and end > segment.start
    ]
    if not runs:
        return segment.start, segment.end
    start, end = _without_stutter(runs)
    # The last tick needs sound for its whole period.
    last_tick = end + optional - 1 / fps + 2 * segment.frames.rounding
    return segment.start if start - segment.start <= max_gap else start, last_tick


def _without_stutter(runs: Sequence[tuple[Fraction, Fraction]]) -> tuple[Fraction, Fraction]:
    longest = max(end - start for start, end in runs)
    settled = [run for run in runs if run[1] - run[0] >= min(_SETTLED, longest)]
    return settled[0][0], settled[-1][1]
