"""Add the stored index to an MP4 file that `pack` has just written."""

from __future__ import annotations

import json
import shutil
import zlib
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from avsync.arrays import Ints
from avsync.errors import LimitError
from avsync.media.audio.reader import AudioStream
from avsync.media.containers.boxes import children, walk
from avsync.media.containers.container import Container
from avsync.media.packs import stored_index
from avsync.media.packs.peaks import Peaks
from avsync.media.packs.stored_index import COLUMN_TYPE, HEADER_BYTES, StoredPackets
from avsync.media.video.stream import VideoStream
from avsync.storage.output import atomically
from avsync.storage.sources import Input, open_input

_CHUNK_OFFSETS = {b"stco": ">u4", b"co64": ">u8"}
_TABLE_SLACK = 32  # bytes; another checksum in the JSON changes the compressed size a little


def add_index(
    path: Path,
    peaks: Peaks,
    delay: Fraction = Fraction(0),
    present: list[tuple[int, int]] | None = None,
) -> None:
    """Store what the general readers find in a file of FLAC, and of video without B-frames.

    Args:
        delay: Seconds to add to the sound's timestamps, which cannot hold a fraction of a sample.
        present: The ranges of samples that are real, if silence was written for the others.
    """
    with open_input(path) as data:
        boxes = {kind: (start, stop) for kind, start, stop in walk(data.read_at, 0, data.size)}
        at, movie_end = boxes[b"ftyp"][1], boxes[b"moov"][1]
        facts, streams = _described(data, at, peaks)
        if sound := facts["audio"]:
            sound |= {"origin": sound["origin"] + delay, "present": present or sound["present"]}
        facts["packets"] = {name: len(packets.starts) for name, packets in streams.items()}
        columns = b"".join(map(_stored_columns, streams.values()))

        def table_for(movie: bytes) -> bytes:
            own = facts | {"movie_checksum": zlib.crc32(movie)}
            text = json.dumps(own, default=Fraction.as_integer_ratio).encode()
            # Apart, so that a change to the text cannot change how the columns compress.
            deflater = zlib.compressobj(9)
            first = deflater.compress(text + b"\n") + deflater.flush(zlib.Z_FULL_FLUSH)
            return first + deflater.compress(columns) + deflater.flush()

        # The `moov` box depends on the table's size, and the table holds that box's checksum.
        movie = data.read_at(at, movie_end - at)
        table_size = len(table_for(movie)) + _TABLE_SLACK
        box_size = HEADER_BYTES + table_size + peaks.blocks.tell()
        movie = _with_chunks_moved(movie, box_size)
        table = table_for(movie).ljust(table_size, b"\0")
        header = (
            data.read_at(0, at)
            + stored_index.OPENING.pack(
                box_size, stored_index.SIGNATURE, stored_index.FORMAT_VERSION
            )
            + stored_index.SIZES.pack(data.size + box_size, table_size, len(movie))
        )
        with atomically(path) as partial, partial.open("wb") as out:
            out.write(header + zlib.crc32(header + table).to_bytes(4) + table)
            peaks.blocks.seek(0)
            shutil.copyfileobj(peaks.blocks, out)
            out.write(movie)
            data.seek(movie_end)
            shutil.copyfileobj(data, out)


def _described(
    data: Input, at: int, peaks: Peaks
) -> tuple[dict[str, Any], dict[str, StoredPackets]]:
    """Return the JSON and the packets, for an index that is to be inserted at byte `at`."""
    facts: dict[str, Any] = {"video": None, "audio": None}
    streams = {}

    def add(name: str, number: int, starts: Ints, keyframes: Ints, **own: Any) -> None:
        stream = container.stream(number)
        entries = [(entry.pos, entry.size) for entry in stream.index_entries]
        checksums = np.array([zlib.crc32(data.read_at(*entry)) for entry in entries], np.int64)
        places, sizes = np.array(entries, np.int64).T
        streams[name] = StoredPackets(starts, places - at, sizes, checksums, keyframes)
        facts[name] = own | {"settings": (stream.codec_context.extradata or b"").hex()}

    with closing(Container(data)) as container:
        if container.streams("video"):
            index = VideoStream(container).index
            times, picture = index.times, index.picture
            add(
                "video",
                index.stream,
                times.stamps,
                index.keyframes,
                codec=picture.codec,
                size=picture.stored_size,
                pixel_format=picture.pixel_format,
                origin=index.origin,
                **{name: getattr(times, name) for name in ("time_base", "end", "rate", "rounding")},
            )
        if container.streams("audio"):
            sound = AudioStream(container)
            own = {name: getattr(sound, name) for name in ("rate", "channels", "origin", "present")}
            add("audio", sound.index.stream, sound.packet_starts(), np.zeros(0, np.int64), **own)
            if loud := peaks.packets(round(sound.origin * sound.rate)):
                streams["peaks"] = loud
    return facts, streams


def _too_large() -> LimitError:
    return LimitError(
        "its packed copy is beyond the reach of the index's 32-bit numbers. Split the record into "
        "shorter segments."
    )


def _stored_columns(packets: StoredPackets) -> bytes:
    columns = stored_index.as_columns(packets)
    stored = columns.astype(COLUMN_TYPE)
    if (stored != columns).any():
        raise _too_large()
    return stored.tobytes()


def _with_chunks_moved(movie: bytes, distance: int) -> bytes:
    """Return the `moov` box for media that lies `distance` bytes later in the file."""
    moved = bytearray(movie)
    ((_, body),) = children(memoryview(moved))
    for track in (box for kind, box in children(body) if kind == b"trak"):
        for kind, table in children(track):
            if kind in _CHUNK_OFFSETS:
                offsets = np.frombuffer(table, _CHUNK_OFFSETS[kind], offset=8)
                if int(offsets.max()) + distance > np.iinfo(offsets.dtype).max:
                    raise _too_large()
                offsets += distance
    return bytes(moved)
