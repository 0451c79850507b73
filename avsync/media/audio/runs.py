"""One sound from the pieces that edits, restarts and changes of rate cut a stream into."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from avsync.arrays import Ints
from avsync.media.containers.edits import Edit
from avsync.timeline.anchoring import covered_ranges
from avsync.timeline.exact import round_half_up

_ENDLESS = 1 << 60  # samples


@dataclass(frozen=True, eq=False)
class PacketRun:
    """Packets with one sample rate and one clock. Its samples are counted from stamp zero."""

    rate: int
    packet_samples: int
    present: list[tuple[int, int]]
    extradata: bytes | None = None
    first_packet: int = 0
    positions: Ints | None = None  # None: the stamps count samples exactly
    counts: Ints | None = None

    def trimmed(self, head: int = 0, tail: int = 0) -> PacketRun:
        """Return the run without that many samples at each end."""
        if not self.present:
            return self
        first = self.present[0][0] if self.positions is None else int(self.positions[0])
        stop = self.present[-1][1]
        return replace(self, present=_clipped(self.present, first + head, stop - tail))


@dataclass(frozen=True, eq=False)
class PlacedRun:
    """Samples `first` to `stop` of the sound are those of `run` that lie `shift` later."""

    first: int
    stop: int
    run: PacketRun
    shift: int  # like the other two, at the sound's rate, to which the run's is converted


def _clipped(ranges: list[tuple[int, int]], first: int, stop: int) -> list[tuple[int, int]]:
    return [(max(a, first), min(b, stop)) for a, b in ranges if max(a, first) < min(b, stop)]


def join(
    runs: list[PacketRun], edits: list[Edit], unit: Fraction, rate: int
) -> tuple[Fraction | None, list[PlacedRun], list[tuple[int, int]]]:
    """Join what the edits play of the runs into one sound at `rate`.

    Returns:
        The time of its sample 0 (None if nothing plays), its runs, and the ranges that exist.
    """
    origin: Fraction | None = None
    placed_runs: list[PlacedRun] = []
    present: list[tuple[int, int]] = []
    for edit, run in _edited_runs(runs, edits):
        ranges = [(-(-a * rate // run.rate), b * rate // run.rate) for a, b in run.present]
        zero = edit.time(0, unit)  # when the run's sample zero would play
        if origin is None:
            trimmed = (
                ranges[0][0] if edit.first is None else round_half_up(edit.first * rate * unit)
            )
            first, shift = 0, max(ranges[0][0], trimmed)
            own_origin = zero + Fraction(shift, rate)
        else:
            # Both edges are rounded on the sound's own clock, so that neighbouring edits meet.
            own_origin, shift = origin, round_half_up((origin - zero) * rate)
            first = 0 if edit.first is None else round_half_up((edit.delay - origin) * rate)
        stop = _ENDLESS if edit.until is None else round_half_up((edit.until - own_origin) * rate)
        ranges = [(a - shift, b - shift) for a, b in ranges]
        if ranges := _clipped(ranges, max(first, 0), min(stop, _ENDLESS)):
            origin = own_origin
            placed_runs.append(PlacedRun(ranges[0][0], ranges[-1][1], run, shift))
            present += ranges
    if len(placed_runs) > 1:
        firsts, stops = np.array(present).T
        present = covered_ranges(firsts, stops - firsts)
    return origin, placed_runs, present


def _edited_runs(runs: list[PacketRun], edits: list[Edit]) -> Iterator[tuple[Edit, PacketRun]]:
    for edit in edits:
        stop = math.inf if edit.stop_packet is None else edit.stop_packet
        for run in runs:
            if run.present and edit.first_packet <= run.first_packet < stop:
                yield edit, run
