"""Audio decoders that trim nothing, report damage, and give the same samples from any start."""

from __future__ import annotations

from typing import Any, TypeAlias, cast

import av
from av.codec.context import Flags2

from avsync.errors import UnsupportedMediaError
from avsync.limits import check_channels
from avsync.media.audio.aac import AacDecoder
from avsync.media.containers.container import Container, codec_name
from avsync.media.containers.packets import CHECK_CRC, Packet
from avsync.media.containers.syncframes import MPEG_AUDIO

Decoder: TypeAlias = av.AudioCodecContext | AacDecoder

# These keep the state of their noise generators and window shapes.
_REMEMBER_PAST_A_FLUSH = {*MPEG_AUDIO, "aac", "ac3", "eac3", "opus"}
# MP3 may have a CRC too, but widespread encoders have written wrong ones.
_HAVE_A_CRC = {"flac", "ac3", "eac3", "wavpack"}


def stream_decoder(container: Container, number: int) -> av.AudioCodecContext:
    """Return the stream's own decoder, flushed."""
    container.check_not_encrypted(number)
    decoder: av.AudioCodecContext | None = container.stream(number).codec_context
    if decoder is None:
        raise UnsupportedMediaError(
            "FFmpeg has no decoder for its audio. Give the record an `audio` sidecar."
        )
    if not decoder.is_open:
        check_channels(decoder.channels)
        _set_up(decoder)
    decoder.flush_buffers()
    return decoder


def fresh_decoder(container: Container, number: int, extradata: bytes | None = None) -> Decoder:
    """Return a decoder whose output does not depend on what was decoded before."""
    used = stream_decoder(container, number)
    if (codec := codec_name(container.stream(number))) not in _REMEMBER_PAST_A_FLUSH:
        return used
    name, rate, layout = used.name, used.sample_rate, used.layout if used.channels else None

    def create(extradata: bytes | None) -> av.AudioCodecContext:
        decoder: Any = av.CodecContext.create(name, "r")
        decoder.extradata = extradata
        _set_up(decoder)
        # An MPEG audio decoder would label its first frame with this rate, whatever it holds.
        if rate and layout and codec not in MPEG_AUDIO:
            decoder.sample_rate, decoder.layout = rate, layout
        return cast(av.AudioCodecContext, decoder)

    extradata = extradata or used.extradata
    return AacDecoder(create, extradata) if codec == "aac" else create(extradata)


def decode_leniently(decoder: av.AudioCodecContext, packet: Packet) -> list[av.AudioFrame]:
    """Return the packet's frames, or none if it is damaged."""
    try:
        return decoder.decode(packet)
    except av.FFmpegError:
        return []


def _set_up(decoder: av.AudioCodecContext) -> None:
    decoder.flags2 |= Flags2.skip_manual
    if decoder.name in _HAVE_A_CRC:
        decoder.options = dict(CHECK_CRC)
