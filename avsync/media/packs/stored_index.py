"""The index that `pack` puts into its MP4 files, so that a load need not parse or probe them.

It is a `uuid` box between `ftyp` and `moov`, which players skip and remuxing drops. After `_HEADER`
come a JSON object and little-endian 64-bit integers. A checksum ties it to the `moov` box, so a
file that was edited since is read as any other MP4.
"""

from __future__ import annotations

import json
import shutil
import struct
import uuid
import zlib
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from avsync.arrays import Ints
from avsync.media.audio.reader import AudioStream
from avsync.media.containers.boxes import children, walk
from avsync.media.containers.container import Container
from avsync.media.pictures.picture_format import PictureFormat
from avsync.media.video.stream import VideoStream
from avsync.storage import cache
from avsync.storage.output import atomically
from avsync.storage.sources import Input, open_input
from avsync.timeline.frames import FrameTimes

FORMAT_VERSION = 1
_SIGNATURE = b"uuid" + uuid.UUID("6176-7379-6e63-4d1b-9c52-0e7a31f48b6d").bytes
_SIGNATURE += FORMAT_VERSION.to_bytes(4)
# Box size, signature, file size, bytes of JSON, bytes from here to the end of `moov`, their CRC.
_HEADER = struct.Struct(f">I{len(_SIGNATURE)}sQIQI")
_CHUNK_OFFSETS = {b"stco": ">u4", b"co64": ">u8"}


class StoredPackets(NamedTuple):
    """One stream. A packet's start is a stamp for video, and a sample for sound."""

    settings: bytes  # the codec's
    starts: Ints
    places: Ints  # in bytes from the end of the index
    sizes: Ints


@dataclass(frozen=True, eq=False)
class StoredSound:
    packets: StoredPackets
    rate: int
    channels: int
    origin: Fraction
    present: list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class StoredIndex:
    end: int  # of its box in the file
    packets: StoredPackets
    keyframes: Ints
    picture: PictureFormat
    times: FrameTimes
    origin: Fraction
    sound: StoredSound | None


def read_index(data: Input, head: bytes) -> StoredIndex | None:
    """None if the file that begins with `head` has no index that is still true."""
    at = int.from_bytes(head[:4])
    if head[4:8] != b"ftyp" or not head.startswith(_SIGNATURE, at + 4):
        return None
    if data.identity is None:
        return _read(data, at)
    return cache.indexes.get(
        (data.identity, "stored"),
        lambda: _read(data, at),
        lambda index: cache.PER_ENTRY + (index.end if index else 0),
    )


def _read(data: Input, at: int) -> StoredIndex | None:
    try:
        header = _HEADER.unpack(data.read_at(at, _HEADER.size))
        box_size, _, file_size, text_size, covered, checksum = header
        content = data.read_at(at + _HEADER.size, covered if file_size == data.size else 0)
        if zlib.crc32(content, box_size) != checksum:
            return None
        numbers = np.frombuffer(content[text_size : box_size - _HEADER.size], "<i8")
        return _parsed(json.loads(content[:text_size]), numbers, at + box_size)
    except (struct.error, ValueError, LookupError, TypeError, ArithmeticError):
        return None


def _parsed(facts: dict[str, Any], numbers: Ints, end: int) -> StoredIndex:
    def packets(stream: dict[str, Any], columns: Ints) -> StoredPackets:
        return StoredPackets(bytes.fromhex(stream["settings"]), *columns.reshape(3, -1))

    video, audio = facts["video"], facts["audio"]
    keyframes_at = 3 * video["frames"]
    sound_at = keyframes_at + video["keyframes"]
    frames = packets(video, numbers[:keyframes_at])
    clock = [Fraction(*video[name]) for name in ("time_base", "end", "rate", "rounding")]
    return StoredIndex(
        end=end,
        packets=frames,
        keyframes=numbers[keyframes_at:sound_at],
        picture=PictureFormat("h264", video["pixel_format"], tuple(video["size"])),
        times=FrameTimes(frames.starts, *clock),
        origin=Fraction(*video["origin"]),
        sound=audio
        and StoredSound(
            packets=packets(audio, numbers[sound_at:]),
            rate=audio["rate"],
            channels=audio["channels"],
            origin=Fraction(*audio["origin"]),
            present=[(first, stop) for first, stop in audio["present"]],
        ),
    )


def add_index(path: Path) -> None:
    """Store what the general readers find in a file of H.264 without B-frames, and FLAC."""
    with open_input(path) as data:
        boxes = {kind: (start, stop) for kind, start, stop in walk(data.read_at, 0, data.size)}
        at, movie_end = boxes[b"ftyp"][1], boxes[b"moov"][1]
        text, numbers = _described(data, at)
        box_size = _HEADER.size + len(text) + len(numbers)
        if data.size < 1 << 32 <= data.size + box_size:
            return  # its 32-bit offsets cannot move that far
        movie = _with_chunks_moved(data.read_at(at, movie_end - at), box_size)
        content = text + numbers + movie
        sizes = data.size + box_size, len(text), len(content)
        header = _HEADER.pack(box_size, _SIGNATURE, *sizes, zlib.crc32(content, box_size))
        with atomically(path) as partial, partial.open("wb") as out:
            out.write(data.read_at(0, at) + header + content)
            data.seek(movie_end)
            shutil.copyfileobj(data, out)


def _described(data: Input, at: int) -> tuple[bytes, bytes]:
    """The JSON and the integers, for an index that is to be inserted at byte `at`."""
    container = Container(data)
    columns: list[Any] = []

    def stream_facts(number: int, starts: Ints) -> dict[str, Any]:
        stream = container.stream(number)
        entries = list(stream.index_entries)
        columns.extend([starts, [e.pos - at for e in entries], [e.size for e in entries]])
        return {"settings": stream.codec_context.extradata.hex()}

    try:
        index = VideoStream(container).index
        times, picture = index.times, index.picture
        video = stream_facts(index.stream, times.stamps) | {
            "frames": len(times),
            "keyframes": len(index.keyframes),
            "size": picture.stored_size,
            "pixel_format": picture.pixel_format,
            "origin": index.origin,
            **{name: getattr(times, name) for name in ("time_base", "end", "rate", "rounding")},
        }
        columns.append(index.keyframes)
        audio = None
        if container.streams("audio"):
            sound = AudioStream(container)
            audio = stream_facts(sound.index.stream, sound.packet_starts()) | {
                name: getattr(sound, name) for name in ("rate", "channels", "origin", "present")
            }
    finally:
        container.close()
    text = json.dumps({"video": video, "audio": audio}, default=Fraction.as_integer_ratio)
    return text.encode(), np.concatenate(columns).astype("<i8").tobytes()


def _with_chunks_moved(movie: bytes, distance: int) -> bytes:
    """The `moov` box, for media that lies `distance` bytes later in the file."""
    moved = bytearray(movie)
    ((_, body),) = children(memoryview(moved))
    for track in (box for kind, box in children(body) if kind == b"trak"):
        for kind, table in children(track):
            if kind in _CHUNK_OFFSETS:
                offsets = np.frombuffer(table, _CHUNK_OFFSETS[kind], offset=8)
                offsets += distance
    return bytes(moved)
