"""The index that `pack` puts into its MP4 files, so that a load need not parse or probe them.

It is a `uuid` box between `ftyp` and `moov`, which players skip and remuxing drops. The box holds:

1. The signature and the format's version.
2. `SIZES`, and a CRC-32 of all that comes before it in the file and of the table.
3. The table, compressed with zlib: a line of JSON, then four columns of 32-bit integers for each
   stream that the JSON counts packets of. `as_columns` lays them out.
4. The blocks of samples beyond full scale, which `peaks.py` describes.

The JSON has a CRC-32 of the `moov` box, and the columns have one of each packet. So every byte that
a load reads is covered.
"""

from __future__ import annotations

import json
import struct
import uuid
import zlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from avsync.arrays import Ints
from avsync.errors import CorruptMediaError, UnsupportedMediaError
from avsync.media.pictures.picture_format import PictureFormat
from avsync.storage import cache
from avsync.storage.sources import Input, requesting_together
from avsync.timeline.frames import FrameTimes

FORMAT_VERSION = 2
SIGNATURE = b"uuid" + uuid.UUID("6176-7379-6e63-4d1b-9c52-0e7a31f48b6d").bytes
OPENING = struct.Struct(f">I{len(SIGNATURE)}sI")  # the box's size, the signature, the version
SIZES = struct.Struct(">QII")  # of the file, the table and the `moov` box
CHECKSUM_BYTES = 4
HEADER_BYTES = OPENING.size + SIZES.size + CHECKSUM_BYTES
COLUMN_TYPE = np.dtype("<u4")

_SEARCHED_BYTES = 128
_KEYFRAME = 1 << 31  # in a packet's size
# The file's size, the bytes of JSON, the bytes from here to the end of `moov`, and their CRC.
_VERSION_1_SIZES = struct.Struct(">QIQI")


class StoredPackets(NamedTuple):
    """The packets of one stream.

    Attributes:
        starts: Each packet's timestamp for video, or its first sample for sound.
        places: Offsets in bytes from the stream's `base`.
        checksums: Each packet's CRC-32. An index of version 1 has none.
        keyframes: The numbers of the packets that decode without an earlier one.
        base: An offset in the file.
    """

    starts: Ints
    places: Ints
    sizes: Ints
    checksums: Ints | None
    keyframes: Ints
    base: int = 0


@dataclass(frozen=True, eq=False)
class StoredVideo:
    packets: StoredPackets
    extradata: bytes
    picture: PictureFormat
    times: FrameTimes
    origin: Fraction


@dataclass(frozen=True, eq=False)
class StoredSound:
    packets: StoredPackets
    extradata: bytes
    rate: int
    channels: int
    origin: Fraction
    present: list[tuple[int, int]]
    peaks: StoredPackets | None


@dataclass(frozen=True, eq=False)
class StoredIndex:
    video: StoredVideo | None
    sound: StoredSound | None

    @property
    def nbytes(self) -> int:
        return sum(5 * part.packets.starts.nbytes for part in (self.video, self.sound) if part)


def as_columns(packets: StoredPackets) -> Ints:
    """Return [4, N] integers for the table. Differences are stored, since they compress well."""
    ends = np.r_[0, packets.places + packets.sizes][:-1]
    sizes = packets.sizes.copy()
    sizes[packets.keyframes] |= _KEYFRAME
    steps = np.diff(packets.starts, prepend=0)
    return np.array([steps, packets.places - ends, sizes, packets.checksums], np.int64)


def _from_columns(columns: Ints, base: int) -> StoredPackets:
    steps, skipped, flagged, checksums = columns.reshape(4, -1)
    sizes, (keyframes,) = flagged & (_KEYFRAME - 1), (flagged >= _KEYFRAME).nonzero()
    places = (skipped + sizes).cumsum() - sizes
    return StoredPackets(steps.cumsum(), places, sizes, checksums, keyframes, base)


def checksum_error(part: str) -> CorruptMediaError:
    """Return the error for a `part` of a packed file whose checksum fails."""
    return CorruptMediaError(
        f"{part} is damaged: it does not match the pack's checksum. Fetch the file again, or run "
        "`avsync pack` again, which repacks it."
    )


def read_index(data: Input, head: bytes) -> StoredIndex | None:
    """Return the index of the file that begins with `head`.

    Returns None for a file that is no pack, or that another program has rewritten. Raises
    `CorruptMediaError` for a pack that is damaged.
    """
    at = _find_box(head)
    if at is None:
        return None
    if data.identity is None:
        return _read(data, head, at)
    return cache.indexes.get(
        (data.identity, "stored"),
        lambda: _read(data, head, at),
        lambda index: cache.PER_ENTRY + (index.nbytes if index else 0),
    )


def _find_box(head: bytes) -> int | None:
    """Return the box's offset. Half its signature is enough, so that damage cannot hide it."""
    half = len(SIGNATURE) // 2
    for offset in (0, half):
        at = head.find(SIGNATURE[offset : offset + half], 0, _SEARCHED_BYTES) - offset - 4
        if at >= 0:  # an editor deletes a box by renaming it
            return None if head.startswith(b"free", at + 4) else at
    return None


def _read(data: Input, head: bytes, at: int) -> StoredIndex | None:
    table_at = at + HEADER_BYTES
    data.check_size(at + OPENING.size + _VERSION_1_SIZES.size)
    box_size, _, version = OPENING.unpack_from(head, at)
    if version == 1:
        return _read_version_1(data, head, at, box_size)
    file_size, table_size, movie_size = SIZES.unpack_from(head, at + OPENING.size)
    if data.is_remote:
        with requesting_together():
            data.expect(table_at, table_at + table_size)
            data.expect(at + box_size, at + box_size + movie_size)
    table, checksum_at = data.read_at(table_at, table_size), table_at - CHECKSUM_BYTES
    if zlib.crc32(table, zlib.crc32(head[:checksum_at])).to_bytes(4) != head[checksum_at:table_at]:
        if table_size < box_size:  # the sizes agree, so a short file is no damaged number
            data.check_size(table_at + table_size)
        raise checksum_error("its index")
    if version > FORMAT_VERSION:
        raise UnsupportedMediaError("it was packed by a newer avsync. Upgrade to read it.")
    text, _, columns = zlib.decompress(table).partition(b"\n")
    facts = json.loads(text)
    if zlib.crc32(data.read_at(at + box_size, movie_size)) != facts["movie_checksum"]:
        if data.size != file_size:  # damage keeps the size, and an editor seldom does
            return None
        raise CorruptMediaError(
            "its header does not match the pack's checksum, so it is damaged or was edited in "
            "place. Run `avsync pack` again. To keep an edit, remux the file with FFmpeg."
        )
    data.check_size(file_size)

    numbers, streams = np.frombuffer(columns, COLUMN_TYPE).astype(np.int64), {}
    for name, count in facts["packets"].items():
        base = table_at + table_size if name == "peaks" else at + box_size
        streams[name], numbers = _from_columns(numbers[: 4 * count], base), numbers[4 * count :]
    return _assembled(facts, streams)


def _read_version_1(data: Input, head: bytes, at: int, box_size: int) -> StoredIndex | None:
    """Return an index of JSON and 64-bit integers, with one checksum for it and the `moov` box."""
    file_size, text_size, covered, checksum = _VERSION_1_SIZES.unpack_from(head, at + OPENING.size)
    if file_size != data.size:
        return None
    header_size = OPENING.size + _VERSION_1_SIZES.size
    content = data.read_at(at + header_size, covered)
    if zlib.crc32(content, box_size) != checksum or content[text_size - 1 : text_size] != b"}":
        raise checksum_error("its index")
    facts = json.loads(content[:text_size])
    numbers = np.frombuffer(content[text_size : box_size - header_size], "<i8")
    counts = 3 * facts["video"]["frames"], facts["video"]["keyframes"]
    frames, keyframes, sound = np.split(numbers, np.cumsum(counts))
    streams = {}
    for name, columns in (("video", frames), ("audio", sound)):
        starts, places, sizes = columns.reshape(3, -1)
        streams[name] = StoredPackets(starts, places, sizes, None, keyframes, at + box_size)
    facts["video"]["codec"] = "h264"
    return _assembled(facts, streams)


def _assembled(facts: dict[str, Any], streams: dict[str, StoredPackets]) -> StoredIndex:
    video = sound = None
    if own := facts["video"]:
        clock = [Fraction(*own[name]) for name in ("time_base", "end", "rate", "rounding")]
        video = StoredVideo(
            packets=streams["video"],
            extradata=bytes.fromhex(own["settings"]),
            picture=PictureFormat(own["codec"], own["pixel_format"], tuple(own["size"])),
            times=FrameTimes(streams["video"].starts, *clock),
            origin=Fraction(*own["origin"]),
        )
    if own := facts["audio"]:
        sound = StoredSound(
            packets=streams["audio"],
            extradata=bytes.fromhex(own["settings"]),
            rate=own["rate"],
            channels=own["channels"],
            origin=Fraction(*own["origin"]),
            present=[(first, stop) for first, stop in own["present"]],
            peaks=streams.get("peaks"),
        )
    return StoredIndex(video, sound)
