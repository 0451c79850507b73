"""Edit lists and sample tables of MP4 and QuickTime files.

FFmpeg exposes neither. It applies edits inexactly (one that starts between two frames moves the
video but not the audio), and gives presentation times only by reading every packet. So files are
opened with their edits ignored, and these tables supply both.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from avsync.errors import CorruptMediaError, TruncatedMediaError, UnsupportedMediaError
from avsync.media.boxes import children, walk
from avsync.storage.sources import Input
from avsync.timeline.exact import Ints, round_half_up

FIRST_BOXES = {b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"styp"}
_MEDIA_BOXES = {b"moov", b"mdat", b"moof"}
_NORMAL_SPEED = 1 << 16
_NOTHING = memoryview(b"")


@dataclass(frozen=True)
class Edit:
    """The part of a track that plays: its stamps `first` up to `stop`, from time `delay`."""

    delay: Fraction = Fraction(0)
    first: int | None = None
    stop: int | None = None

    def time(self, stamp: int, time_base: Fraction) -> Fraction:
        return self.delay + (stamp - (self.first or 0)) * time_base


@dataclass(frozen=True, eq=False)
class Mp4Track:
    timescale: int
    edits: list[tuple[Fraction, int, int]]  # seconds, first stamp or -1, speed
    durations: Ints  # rows of (samples, duration of each)
    offsets: Ints  # rows of (samples, presentation minus decoding time)
    keyframes: Ints | None  # None: every sample is one
    fragmented: bool
    description: memoryview  # the body of the first sample description

    @property
    def samples(self) -> int:
        return int(self.durations[:, 0].sum())

    def edit(self) -> Edit:
        """The edit list as one stretch. Anything that needs more is refused."""
        edits = [e for e in self.edits if e[0]] or self.edits[-1:]
        while edits and edits[-1][1] < 0:
            edits.pop()
        delay = Fraction(0)
        while edits and edits[0][1] < 0:
            delay += edits.pop(0)[0]
        if not edits:
            return Edit()
        first, seconds = edits[0][1], Fraction(0)
        for duration, stamp, speed in edits:
            joins = abs(Fraction(stamp - first, self.timescale) - seconds) <= Fraction(1, 1000)
            if speed != _NORMAL_SPEED or stamp < 0 or not joins:
                feature = f"{len(edits)} segments" if speed == _NORMAL_SPEED else "a speed change"
                raise UnsupportedMediaError(
                    f"its edit list has {feature}, which avsync does not reproduce. "
                    "Re-encode the file, which applies the edits."
                )
            seconds += duration
        open_ended = self.fragmented or not seconds
        stop = None if open_ended else first + round_half_up(seconds * self.timescale)
        return Edit(delay, first, stop)


def read_tracks(data: Input) -> dict[int, Mp4Track]:
    """The file's tracks by id."""
    movie = None
    for kind, start, stop in walk(data.read_at, 0, data.size):
        if kind in _MEDIA_BOXES:
            data.check_size(stop)
        if kind == b"moov" and movie is None:
            movie = data.read_at(start, stop - start)
    if movie is None:
        raise TruncatedMediaError(
            "the MP4 has no index (moov box), so writing or downloading it stopped early. "
            "Fetch it again."
        )
    try:
        boxes = list(children(memoryview(movie)))
        scale = _after_dates(dict(boxes)[b"mvhd"]) or 1
        fragmented = any(kind == b"trex" for kind, _ in boxes)
        return dict(_track(body, scale, fragmented) for kind, body in boxes if kind == b"trak")
    except (KeyError, IndexError, ValueError, struct.error) as error:
        raise CorruptMediaError("the MP4's index is damaged. Fetch the file again.") from error


def _after_dates(header: memoryview) -> int:
    """The time scale of mvhd and mdhd, and the id of tkhd."""
    return int(struct.unpack_from(">I", header, 20 if header[0] else 12)[0])


def _rows(table: memoryview | None, columns: int) -> Ints:
    if table is None:
        return np.empty((0, columns), np.int64)
    count = min(struct.unpack_from(">I", table, 4)[0], (len(table) - 8) // (4 * columns))
    return np.frombuffer(table, ">i4", count * columns, 8).astype(np.int64).reshape(-1, columns)


def _track(trak: memoryview, movie_scale: int, fragmented: bool) -> tuple[int, Mp4Track]:
    boxes = dict(children(trak))
    edits = []
    if (elst := boxes.get(b"elst")) is not None:
        entry = struct.Struct(">Qqi" if elst[0] else ">Iii")
        count = min(struct.unpack_from(">I", elst, 4)[0], (len(elst) - 8) // entry.size)
        for duration, stamp, speed in entry.iter_unpack(elst[8 : 8 + count * entry.size]):
            edits.append((Fraction(duration, movie_scale), stamp, speed))
    descriptions = children(boxes.get(b"stsd", _NOTHING)[8:])
    _, description = next(descriptions, (b"", _NOTHING))
    return _after_dates(boxes[b"tkhd"]), Mp4Track(
        timescale=_after_dates(boxes[b"mdhd"]) or movie_scale,
        edits=edits,
        durations=_rows(boxes.get(b"stts"), 2),
        offsets=_rows(boxes.get(b"ctts"), 2),
        keyframes=_rows(boxes[b"stss"], 1)[:, 0] - 1 if b"stss" in boxes else None,
        fragmented=fragmented,
        description=description,
    )
