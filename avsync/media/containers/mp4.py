"""Edit lists and sample tables of MP4 and QuickTime files.

FFmpeg exposes neither. It applies edits inexactly (one that starts between two frames moves the
video but not the audio), and gives presentation times only by reading every packet. So files are
opened with their edits ignored, and these tables supply both.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from avsync.arrays import Ints
from avsync.caching import cached_property
from avsync.errors import CorruptMediaError, LimitError, TruncatedMediaError, UnsupportedMediaError
from avsync.media.containers.boxes import children, walk
from avsync.media.containers.edits import Edit, ListEntry, from_edit_list
from avsync.storage.sources import Input

MAX_EDITS = 10_000
FIRST_BOXES = {b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"pnot"}
FIRST_BOXES |= {b"styp", b"sidx", b"moof"}  # of one segment of a stream

_MEDIA_BOXES = {b"moov", b"mdat", b"moof"}
_ENCRYPTED = {b"encv", b"enca", b"drmi", b"drms"}
_NOTHING = memoryview(b"")
# The flags of a `trun` box, each for a field of four bytes that is then present.
_RUN_FIELDS, _SAMPLE_FIELDS, _HAS_OFFSETS = 0x005, 0xF00, 0x800


@dataclass(frozen=True, eq=False)
class Mp4Track:
    id: int
    timescale: int
    movie_timescale: int
    edit_list: list[ListEntry]
    durations: Ints  # rows of (samples, duration of each)
    offsets: Ints  # rows of (samples, presentation minus decoding time)
    keyframes: Ints | None  # None: every sample is one
    fragmented: bool
    description: memoryview  # the body of the first sample description
    has_several_descriptions: bool
    encrypted: bool

    @cached_property
    def samples(self) -> int:
        """Without those in fragments."""
        return int(self.durations[:, 0].sum())

    def edits(self) -> list[Edit]:
        scales = self.movie_timescale, self.timescale
        return from_edit_list(self.edit_list, *scales, fragmented=self.fragmented)


def read_tracks(data: Input) -> list[Mp4Track]:
    movie, has_fragments = None, False
    for kind, start, stop in walk(data.read_at, 0, data.size):
        if kind in _MEDIA_BOXES:
            data.check_size(stop)
        if kind == b"moov" and movie is None:
            movie = data.read_at(start, stop - start)
        has_fragments |= kind == b"moof"
    if movie is None and has_fragments:
        raise UnsupportedMediaError(
            "it is a segment of a DASH or HLS stream, which cannot be read without the stream's "
            "initialisation segment. Join that and the segments into one file."
        )
    if movie is None:
        raise TruncatedMediaError(
            "the MP4 has no index (moov box), so writing or downloading it stopped early. "
            "Fetch it again."
        )
    with _reporting_damage():
        boxes = children(memoryview(movie))
        kinds = dict(boxes)
        if b"cmov" in kinds or (b"rmra" in kinds and b"trak" not in kinds):
            raise UnsupportedMediaError(
                "it is an old QuickTime movie whose index is compressed or only names other "
                "files, which avsync does not read. Remux it with FFmpeg."
            )
        scale, fragmented = _after_dates(kinds[b"mvhd"]) or 1, b"trex" in kinds
        tracks = [_track(body, scale, fragmented) for kind, body in boxes if kind == b"trak"]
        if has_fragments and any(track.id >= 1 << 31 for track in tracks):
            raise ValueError("FFmpeg never returns from opening a file with such a track id")
        return tracks


def fragment_offsets(data: Input, track_id: int) -> Ints:
    """Return presentation minus decoding time, for each sample in a track's fragments."""
    runs: list[Ints] = [np.empty(0, np.int64)]
    with _reporting_damage():
        for kind, start, stop in walk(data.read_at, 0, data.size):
            if kind == b"moof":
                fragment = memoryview(data.read_at(start, stop - start))
                runs += [_run_offsets(run, data.size) for run in _runs(fragment, track_id)]
    return np.concatenate(runs)


def _runs(fragment: memoryview, track_id: int) -> Iterator[memoryview]:
    for kind, body in children(fragment):
        boxes = children(body) if kind == b"traf" else []
        if boxes and struct.unpack_from(">I", dict(boxes)[b"tfhd"], 4)[0] == track_id:
            yield from (run for kind, run in boxes if kind == b"trun")


def _run_offsets(run: memoryview, file_size: int) -> Ints:
    flags, count = struct.unpack_from(">II", run)
    if not flags & _HAS_OFFSETS:
        return np.zeros(min(count, file_size), np.int64)
    start, columns = 8 + 4 * (flags & _RUN_FIELDS).bit_count(), (flags & _SAMPLE_FIELDS).bit_count()
    return np.frombuffer(run, ">i4", count * columns, start)[columns - 1 :: columns]


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, ValueError, struct.error) as error:
        raise CorruptMediaError("the MP4's index is damaged. Fetch the file again.") from error


def _after_dates(header: memoryview) -> int:
    """Return the field after the dates: the time scale of mvhd and mdhd, or the id of tkhd."""
    return int(struct.unpack_from(">I", header, 20 if header[0] else 12)[0])


def _rows(table: memoryview | None, columns: int) -> Ints:
    if table is None:
        return np.empty((0, columns), np.int64)
    count = min(struct.unpack_from(">I", table, 4)[0], (len(table) - 8) // (4 * columns))
    return np.frombuffer(table, ">i4", count * columns, 8).astype(np.int64).reshape(-1, columns)


def _edit_list(elst: memoryview | None) -> list[ListEntry]:
    if elst is None:
        return []
    entry = struct.Struct(">Qqi" if elst[0] else ">Iii")
    count = min(struct.unpack_from(">I", elst, 4)[0], (len(elst) - 8) // entry.size)
    if count > MAX_EDITS:
        raise LimitError(
            f"its edit list has {count:,} entries, over the limit of {MAX_EDITS:,}. "
            "Re-encode the file, which applies the edits."
        )
    return [ListEntry(*row) for row in entry.iter_unpack(elst[8 : 8 + count * entry.size])]


def _track(trak: memoryview, movie_scale: int, fragmented: bool) -> Mp4Track:
    boxes = dict(children(trak))
    descriptions = children(boxes.get(b"stsd", _NOTHING)[8:])
    coding, description = descriptions[0] if descriptions else (b"", _NOTHING)
    return Mp4Track(
        id=_after_dates(boxes[b"tkhd"]),
        timescale=_after_dates(boxes[b"mdhd"]) or movie_scale,
        movie_timescale=movie_scale,
        edit_list=_edit_list(boxes.get(b"elst")),
        durations=_rows(boxes.get(b"stts"), 2),
        offsets=_rows(boxes.get(b"ctts"), 2),
        keyframes=_rows(boxes[b"stss"], 1)[:, 0] - 1 if b"stss" in boxes else None,
        fragmented=fragmented,
        description=description,
        has_several_descriptions=len(descriptions) > 1,
        encrypted=coding in _ENCRYPTED,
    )
