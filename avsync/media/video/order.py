"""Which packets of a video stream give a frame, and in what order the decoder gives them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import cast

import av
import numpy as np
from av.codec.context import Flags as CodecFlags
from av.video.frame import PictureType

from avsync.arrays import Flags, Ints
from avsync.errors import CorruptMediaError, UnsupportedMediaError
from avsync.limits import MAX_FRAME_PIXELS, check_frame_size
from avsync.media.containers import parameter_sets
from avsync.media.containers.container import Container, codec_name
from avsync.media.containers.edits import Edit
from avsync.media.containers.packets import CHECK_CRC, UNSET, Packet, PacketTable
from avsync.media.containers.seeking import packets_from

# WebM stores alpha beside each packet, where only libvpx looks for it.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_HAVE_A_CRC = {"png", "apng"}
_LONGEST_REFRESH = 600  # packets
WORTH_THREADS = 640 * 360  # pixels; in smaller frames, handing work over costs more than it saves


@dataclass(frozen=True, eq=False)
class OutputOrder:
    packets: Ints  # the numbers of those that give a frame, in display order
    keyframes: Flags  # by packet
    verified: bool  # whether it was seen in a full decode


def video_decoder(
    container: Container, number: int, threads: int, *, new: bool = False
) -> av.VideoCodecContext:
    """Return a decoder with no frames left in it. Only a `new` one has no old settings either."""
    container.check_not_encrypted(number)
    stream = container.stream(number)
    decoder: av.VideoCodecContext | None = stream.codec_context
    if decoder is None:
        raise UnsupportedMediaError("FFmpeg has no decoder for its video. Re-encode the file.")
    if decoder.name in _ALPHA_DECODERS and _declares_alpha(stream):
        decoder = _new_decoder(_ALPHA_DECODERS[decoder.name], decoder)
    elif new and codec_name(stream) in parameter_sets.CODECS:
        decoder = _new_decoder(decoder.name, decoder)
    if not decoder.is_open:
        set_up(decoder, threads)
    decoder.flush_buffers()
    decoder.skip_frame = "DEFAULT"
    return decoder


def _declares_alpha(stream: av.VideoStream) -> bool:
    return any(key.lower() == "alpha_mode" and on == "1" for key, on in stream.metadata.items())


def _new_decoder(name: str, like: av.VideoCodecContext) -> av.VideoCodecContext:
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))
    decoder.extradata, decoder.height, decoder.width = like.extradata, like.height, like.width
    decoder.reorder_depth, decoder.codec_tag = like.reorder_depth, like.codec_tag
    return decoder


def set_up(decoder: av.VideoCodecContext, threads: int) -> None:
    """Set the threads and limits of an unopened decoder, and make it report damage."""
    check_frame_size(decoder.height, decoder.width)
    decoder.thread_count = threads if decoder.height * decoder.width >= WORTH_THREADS else 1
    decoder.thread_type = "AUTO"
    decoder.flags |= CodecFlags.output_corrupt
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    if decoder.name == "hevc":  # it conceals broken slices without flagging the frame
        decoder.options["err_detect"] = "explode"
    elif decoder.name in _HAVE_A_CRC:
        decoder.options |= CHECK_CRC


def damaged(problem: str) -> CorruptMediaError:
    return CorruptMediaError(f"{problem}. Fetch the file again, or use another part of it.")


def stamped_order(
    packets: PacketTable, edits: list[Edit], field_period: Fraction | None
) -> OutputOrder:
    """Return the order by timestamps. `field_period` is for a stream that may hold fields."""
    stamps = packets.stamps()
    if stamps is None:
        raise UnsupportedMediaError("its frames have no timestamps. Remux it with a frame rate.")
    clocks = {edit.first_packet: edit.packets for edit in edits}
    order = np.concatenate(
        [first + np.argsort(stamps[part], kind="stable") for first, part in clocks.items()]
    )
    if field_period:
        order = order[~_second_fields(packets, float(field_period))[order]]
    return OutputOrder(order, packets.keyframes, verified=False)


def _second_fields(packets: PacketTable, period: float) -> Flags:
    """Return which packets hold the second field of an H.264 frame.

    The second follows the first by one field period, or has no stamp of its own. The next frame
    may follow just as closely, so every other packet of such a series is a second field.
    """
    stamped = packets.pts != UNSET
    steps = np.diff(np.where(stamped, packets.pts, 0))
    close = ~stamped[1:] | (stamped[:-1] & (steps >= 0) & (steps < 1.5 * period))
    follows = np.r_[False, close & stamped.any()]
    follows[packets.keyframes.argmax()] = False  # a capture may begin with half a frame
    numbers = np.arange(len(packets))
    return np.asarray((numbers - np.maximum.accumulate(np.where(follows, 0, numbers))) % 2 == 1)


def decoded_order(container: Container, number: int, threads: int) -> OutputOrder:
    """Return the order that a full decode gives, for streams whose timestamps mislead."""
    packets = container.table(number)
    keyframes = np.zeros(len(packets), bool)
    order: list[int] = []
    stream = container.from_start(number)
    decoder = video_decoder(container, number, threads, new=True)
    try:
        for frame in _decode_numbered(decoder, stream, 0):
            if frame.pts is None or (frame.is_corrupt and order):
                raise damaged(f"frame {len(order)} is damaged")
            if not frame.is_corrupt:
                order.append(frame.pts)
                keyframes[frame.pts] = frame.key_frame and packets.keyframes[frame.pts]
    except av.FFmpegError as error:
        raise damaged(f"frame {len(order)} does not decode ({error.strerror})") from error
    return OutputOrder(np.array(list(dict.fromkeys(order)), np.int64), keyframes, verified=True)


def count_leading_pictures(
    container: Container, number: int, threads: int, keyframe: int, before: Ints
) -> int:
    """Return how many of the packets shown just `before` a keyframe decode from it.

    Those of a closed GOP do. Those of an open one refer to frames that the file does not have,
    and only the decoder can tell the two apart.
    """
    leading = before[before > keyframe]
    if not len(leading):
        return 0
    count = int(leading.max()) + 2 - keyframe  # one more, which may be a second field
    packets = islice(packets_from(container, number, container.table(number), keyframe), count)
    decoder = video_decoder(container, number, threads)
    try:
        whole = {f.pts for f in _decode_numbered(decoder, packets, keyframe) if not f.is_corrupt}
    except av.FFmpegError:
        return 0
    return next((n for n, packet in enumerate(before[::-1]) if packet not in whole), len(before))


def first_complete_picture(container: Container, number: int, threads: int, keyframe: int) -> int:
    """Return the first packet that gives a whole picture when decoding starts at `keyframe`.

    With intra refresh, a keyframe renews only a part of the picture, and later frames the rest.
    """
    packets = packets_from(container, number, container.table(number), keyframe)
    decoder = video_decoder(container, number, threads)
    with suppress(av.FFmpegError):
        # The decoder is never flushed, since it would not flag the incomplete frames that come out.
        for at, packet in enumerate(islice(packets, _LONGEST_REFRESH), keyframe):
            packet.pts = at
            for frame in decoder.decode(packet):
                if frame.pts == keyframe and frame.pict_type == PictureType.I:
                    return keyframe
                if frame.pts is not None and not frame.is_corrupt:
                    return frame.pts
    return keyframe  # it is damaged, which a read will report


def _decode_numbered(
    decoder: av.VideoCodecContext, packets: Iterable[Packet], first: int
) -> Iterator[av.VideoFrame]:
    for number, packet in enumerate(packets, first):
        packet.pts = number
        yield from decoder.decode(packet)
    yield from decoder.decode(None)
