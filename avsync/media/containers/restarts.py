"""Recordings joined byte by byte, in whose MPEG-TS or MPEG-PS the clock starts again.

After each restart the picture continues one frame period on, and the sound moves with it.
"""

from __future__ import annotations

from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np

from avsync.arrays import Ints
from avsync.media.containers.container import MPEG_FORMATS, Container, time_base
from avsync.media.containers.edits import Edit
from avsync.media.containers.packets import MPEG_SECOND, PacketTable

_LEAP = 10 * MPEG_SECOND  # FFmpeg's own limit; a shorter jump ahead is lost signal, and stays a gap
_LEAP_OF_ONE_STREAM = (
    3600 * MPEG_SECOND
)  # with no sound to confirm it, anything less may be a stall
_MUX_DELAY = 2 * MPEG_SECOND  # by which the jumps of picture and sound may differ
_REORDERED_WITHIN = 16  # packets


def edits_of(container: Container, number: int) -> list[Edit]:
    """Return the parts of a stream that play, by its edit list or by restarts of its clock."""
    if container.format not in MPEG_FORMATS:
        track = container.mp4_track(number)
        return track.edits() if track else [Edit()]
    is_sound = container.stream(number).type == "audio"
    leader = container.main_video() if is_sound and container.streams("video") else number
    table = container.table(leader)
    restarts = _restarts(container, leader)
    if not restarts:
        return [Edit()]

    shown, unit = table.stamps(), time_base(container.stream(leader))
    assert shown is not None
    own = restarts if leader == number else _follow(container.table(number), table, restarts)
    edits: list[Edit] = []
    time = Fraction(0)
    for (first, stop), packets in zip(
        pairwise([0, *restarts, len(table)]), pairwise([0, *own, None]), strict=True
    ):
        stamps = np.unique(shown[first + int(table.keyframes[first:stop].argmax()) : stop])
        period = int(np.median(np.diff(stamps)) if len(stamps) > 1 else table.durations[first])
        begins = int(stamps[0]) if edits else None
        delay, time = time, time + (int(stamps[-1]) + period - (begins or 0)) * unit
        until = time if stop < len(table) else None
        edits.append(
            Edit(delay, begins, until, first_packet=packets[0] or 0, stop_packet=packets[1])
        )
    return edits


def _steps(table: PacketTable) -> Ints:
    """Return how far each packet's decoding time is ahead of the one before."""
    clock = table.stamps(decoding_order=True)
    return np.zeros(len(table), np.int64) if clock is None else np.diff(clock, prepend=clock[:1])


def _restarts(container: Container, number: int) -> list[int]:
    """Return the first packet of each recording after the first."""
    table = container.table(number)
    steps, shown = _steps(table), table.stamps()
    restarts = (steps < -MPEG_SECOND) | (steps > _LEAP_OF_ONE_STREAM)
    if shown is not None and container.stream(number).type == "video":
        # However short the jump, no keyframe is shown before a frame that was decoded earlier.
        for at in np.flatnonzero((steps < 0) & table.keyframes).tolist():
            restarts[at] |= shown[at] <= shown[max(0, at - _REORDERED_WITHIN) : at].max()
        for at in np.flatnonzero(steps > _LEAP).tolist():
            sounds = [container.table(stream.index) for stream in container.streams("audio")]
            restarts[at] |= any(len(_jumps_like(int(steps[at]), _steps(s))) for s in sounds)
    return np.flatnonzero(restarts).tolist()


def _jumps_like(jump: int, steps: Ints) -> Ints:
    return np.flatnonzero((np.abs(steps - jump) < _MUX_DELAY) & (steps / jump > 0.5))


def _follow(sound: PacketTable, video: PacketTable, restarts: list[int]) -> list[int]:
    """Return the sound's packet at each of the video's `restarts`.

    Sound is stored up to a second away from its picture, so its own nearest jump decides.
    """
    places, video_places = sound.places_filled(), video.places_filled()
    steps, video_steps = _steps(sound), _steps(video)
    joins = video_places[restarts]
    packets = []
    for number, restart in enumerate(restarts):
        jumps = _jumps_like(int(video_steps[restart]), steps)
        # A recording without sound has no jump, and must not take its neighbour's.
        jumps = jumps[np.abs(places[jumps, None] - joins).argmin(axis=1) == number]
        if len(jumps):
            packets.append(int(jumps[np.abs(places[jumps] - joins[number]).argmin()]))
        else:
            packets.append(int(np.searchsorted(places, joins[number])))
    return list(accumulate(packets, max))
