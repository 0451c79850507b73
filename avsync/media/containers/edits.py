"""Which parts of a stream play, and when."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from avsync.errors import UnsupportedMediaError
from avsync.timeline.exact import round_half_up

_NORMAL_SPEED = 1 << 16
_MILLISECOND = Fraction(1, 1000)


@dataclass(frozen=True)
class Edit:
    """The stream plays from its stamp `first`, from time `delay` up to time `until`.

    Where a clock restarts, stamps repeat. So an edit also names the packets that it is about.
    """

    delay: Fraction = Fraction(0)
    first: int | None = None  # None: nothing is trimmed, and stamp zero plays at `delay`
    until: Fraction | None = None  # None: to the end
    rounding: Fraction = Fraction(0)  # how far the file may have rounded `until`
    first_packet: int = 0
    stop_packet: int | None = None

    @property
    def packets(self) -> slice:
        return slice(self.first_packet, self.stop_packet)

    def time(self, stamp: int, time_base: Fraction) -> Fraction:
        return self.delay + (stamp - (self.first or 0)) * time_base

    def stamp(self, time: Fraction, time_base: Fraction) -> int:
        return (self.first or 0) + round_half_up((time - self.delay) / time_base)


class ListEntry(NamedTuple):
    """A row of an MP4 edit list."""

    duration: int  # in the movie's time scale
    first: int  # in the track's; negative for an empty edit, during which nothing plays
    speed: int


def from_edit_list(
    entries: Sequence[ListEntry], movie_scale: int, track_scale: int, *, fragmented: bool
) -> list[Edit]:
    """Return an MP4 edit list's edits in playing order, with adjoining ones merged."""
    unit, rounding = Fraction(1, track_scale), min(Fraction(1, movie_scale), 2 * _MILLISECOND)
    edits: list[Edit] = []
    time = Fraction(0)
    for number, (duration, first, speed) in enumerate(entries, 1):
        begins, time = time, time + Fraction(duration, movie_scale)
        # A writer that cannot know the length yet gives its last edit none.
        open_ended = number == len(entries) and (fragmented or not (duration or edits))
        if first < 0 or not (duration or open_ended):
            continue
        if speed != _NORMAL_SPEED:
            raise UnsupportedMediaError(
                "its edit list has a speed change, which avsync does not reproduce. "
                "Re-encode the file, which applies the edits."
            )
        until = None if open_ended else time
        follows = edits and edits[-1].until == begins
        if follows and abs(edits[-1].time(first, unit) - begins) <= max(rounding, _MILLISECOND):
            edits[-1] = replace(edits[-1], until=until)
        else:
            edits.append(Edit(begins, first, until, rounding))
    return edits or [Edit()]
