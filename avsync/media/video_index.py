"""What a video stream holds: its picture format, and each frame's time and packet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.codec.context import Flags as CodecFlags
from av.stream import Disposition

from avsync.errors import CorruptMediaError, NoVideoError, UnsupportedMediaError
from avsync.limits import MAX_FRAME_PIXELS, check_frame_size
from avsync.media.container import Container, as_fraction, time_base
from avsync.media.packets import UNSET, Packet, PacketTable
from avsync.media.picture_format import PictureFormat, read_format
from avsync.timeline.exact import Flags, Ints, decimal
from avsync.timeline.frames import FrameTimes

_WORTH_THREADS = 640 * 360  # pixels; in smaller frames, handing work over costs more than it saves
_FIRST_FRAME_WITHIN = 600  # packets; a capture may begin in the middle of a long GOP


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """Packets are known by their number in decoding order, frames by theirs in display order."""

    stream: int
    picture: PictureFormat
    times: FrameTimes
    origin: Fraction  # the first frame's time on the container's clock
    packets: PacketTable
    ranks: Ints  # each packet's place in the decoder's output; -1 if it gives no frame
    frame_packets: Ints
    keyframes: Ints  # packet numbers, with rising ranks
    reordered: bool  # whether the stamps themselves show frames out of decoding order
    verified: bool  # whether the order was seen in a full decode

    @property
    def nbytes(self) -> int:
        return 2 * self.packets.nbytes


def choose_stream(container: Container) -> int:
    """The default video stream, and among several the largest."""
    streams = container.streams("video")
    if not streams:
        raise NoVideoError("it has no video stream. A sound file belongs in the record's `audio`.")

    def merit(stream: Any) -> tuple[bool, int]:
        decoder = stream.codec_context
        pixels = decoder.width * decoder.height if decoder else -1
        return bool(stream.disposition & Disposition.default), pixels

    return int(max(streams, key=merit).index)


def video_decoder(container: Container, number: int, threads: int) -> av.VideoCodecContext:
    """The stream's decoder, set up to report damage rather than hide it."""
    decoder: av.VideoCodecContext | None = container.stream(number).codec_context
    if decoder is None:
        raise UnsupportedMediaError("FFmpeg has no decoder for its video. Re-encode the file.")
    if not decoder.is_open:
        check_frame_size(decoder.height, decoder.width)
        decoder.thread_count = threads if decoder.height * decoder.width >= _WORTH_THREADS else 1
        decoder.thread_type = "AUTO"
        decoder.flags |= CodecFlags.output_corrupt
        decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        if decoder.name == "hevc":  # it conceals broken slices without flagging the frame
            decoder.options["err_detect"] = "explode"
    decoder.flush_buffers()
    decoder.skip_frame = "DEFAULT"
    return decoder


def build_index(container: Container, number: int, threads: int) -> VideoIndex:
    """From packet stamps and one decoded frame."""
    packets = container.table(number)
    picture = _first_picture(container, number, threads)
    stamps = packets.stamps()
    if stamps is None:
        raise UnsupportedMediaError("its frames have no timestamps. Remux it with a frame rate.")
    order = np.argsort(stamps, kind="stable")
    if container.format == "avi" and picture.reorder_depth and picture.codec in ("h264", "hevc"):
        return build_verified_index(container, number, threads, picture)  # its order is a guess
    return _assemble(container, number, picture, packets, order, packets.keyframes, verified=False)


def build_verified_index(
    container: Container, number: int, threads: int, picture: PictureFormat
) -> VideoIndex:
    """From decoding everything, for streams whose packets do not map to frames as stamped."""
    packets = container.table(number)
    keyframes = np.zeros(len(packets), bool)
    order: list[int] = []
    stream = container.from_start(number)
    decoder = video_decoder(container, number, threads)
    try:
        for frame in _decode_numbered(decoder, stream):
            if frame.pts is None or (frame.is_corrupt and order):
                raise damaged(f"frame {len(order)} is damaged")
            if not frame.is_corrupt:
                order.append(frame.pts)
                keyframes[frame.pts] = frame.key_frame and packets.keyframes[frame.pts]
    except av.FFmpegError as error:
        raise damaged(f"frame {len(order)} does not decode ({error.strerror})") from error
    frames = np.array(list(dict.fromkeys(order)), np.int64)
    return _assemble(container, number, picture, packets, frames, keyframes, verified=True)


def damaged(problem: str) -> CorruptMediaError:
    return CorruptMediaError(f"{problem}. Fetch the file again, or use another part of it.")


def _decode_numbered(
    decoder: av.VideoCodecContext, packets: Iterator[Packet]
) -> Iterator[av.VideoFrame]:
    for number, packet in enumerate(packets):
        packet.pts = number
        yield from decoder.decode(packet)
    yield from decoder.decode(None)


def _first_picture(container: Container, number: int, threads: int) -> PictureFormat:
    packets = container.from_start(number)
    stream = container.stream(number)
    declared_aspect = as_fraction(stream.sample_aspect_ratio) if stream.codec_context else None
    for _, packet in zip(range(_FIRST_FRAME_WITHIN), packets, strict=False):
        decoder = video_decoder(container, number, threads)
        try:
            frames = decoder.decode(packet) or decoder.decode(None)
        except av.FFmpegError:
            check_frame_size(decoder.height, decoder.width)
            continue
        if frames:
            return read_format(container, number, decoder, frames[0], declared_aspect)
    raise damaged("no frame at its start can be decoded")


def _assemble(
    container: Container,
    number: int,
    picture: PictureFormat,
    packets: PacketTable,
    order: Ints,
    keyframes: Flags,
    *,
    verified: bool,
) -> VideoIndex:
    """`order` holds the numbers of the packets that give a frame, in display order."""
    unit, edit = time_base(container.stream(number)), container.edit(number)
    stamps = _display_stamps(container, packets, order, unit)
    ranks = np.full(len(packets), -1, np.int64)
    ranks[order] = np.arange(len(order))
    keys = np.flatnonzero(keyframes & (ranks >= 0))
    if verified or not len(keys):
        keys = np.union1d(keys, [0])
    keys = keys[ranks[keys] == np.maximum.accumulate(ranks[keys])]

    # A player shows nothing that is before the first keyframe or outside the edit.
    first = 0 if verified else int(ranks[keys[0]])
    if edit.first is not None:
        first = max(first, int(np.searchsorted(stamps, edit.first)))
    stop = len(order) if edit.stop is None else int(np.searchsorted(stamps, edit.stop))
    if first >= stop:
        raise NoVideoError("its video stream shows no frame. Fetch the file again.")
    zero = int(stamps[first])
    # MP4 durations are steps between decoding times, so the last one belongs to the last frame.
    last = -1 if container.format == "mov" else order[-1]
    times = FrameTimes.from_stamps(
        stamps[first:stop] - zero,
        unit,
        last_duration=int(packets.durations[last] if stop == len(order) else 0),
        cut=None if edit.stop is None else (edit.stop - zero) * unit,
    )
    reordered = bool((np.diff(order) < 0).any())
    origin, shown = edit.time(zero, unit), order[first:stop]
    return VideoIndex(
        number, picture, times, origin, packets, ranks, shown, keys, reordered, verified
    )


def _display_stamps(
    container: Container, packets: PacketTable, order: Ints, unit: Fraction
) -> Ints:
    # AVI stores no presentation times: chunk n is on screen during frame period n.
    counted = container.format == "avi" or bool((packets.pts[order] == UNSET).any())
    stamps = packets.stamps(decoding_order=counted)
    assert stamps is not None
    reached = np.maximum.accumulate(stamps)
    setback = np.flatnonzero(stamps[packets.keyframes] < reached[packets.keyframes] - int(1 / unit))
    if len(setback):
        at = int(reached[packets.keyframes][setback[0]] - stamps[0]) * unit
        raise UnsupportedMediaError(
            f"its timestamps jump backwards after {decimal(at)} s, as in recordings joined byte "
            "by byte. Remux the file, which renumbers them."
        )
    stamps = np.sort(stamps[order], kind="stable")
    if counted and container.format != "avi" and packets.pts[order[0]] != UNSET:
        stamps += packets.pts[order[0]] - stamps[0]
    return stamps
