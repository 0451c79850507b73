"""Find Vorbis packets that were encoded with other codebooks than their header has.

That happens when streams are joined without re-encoding. The later codebooks are lost, and FFmpeg
decodes noise without an error. But it then stops short of a packet's end, or runs past it.
"""

from __future__ import annotations

from itertools import islice

import av
import numpy as np

from avsync.arrays import Wave
from avsync.errors import CorruptMediaError
from avsync.media.audio.decoders import decode_leniently, stream_decoder
from avsync.media.containers.container import Container, time_base
from avsync.media.containers.packets import PacketTable, new_packet
from avsync.media.containers.seeking import packets_from
from avsync.timeline.exact import decimal

TRIED_ONE_IN = 48  # packets, which last about a second
_CONFIRMED_BY = 24  # packets
FROM_THE_END = _CONFIRMED_BY // 2  # where the last one is tried
_LAST_BYTES = 3  # fewer may be too few to change the samples
_AUDIBLE = 0.01  # the end of a nearly silent packet need not change them at all


def check_codebooks(
    container: Container, number: int, packets: PacketTable, tried: dict[int, bytes]
) -> None:
    """Raise if one of the packets `tried` does not fit the header, nor a third of those near it."""
    for at, packet in tried.items():
        if _fits(stream_decoder(container, number), packet):
            continue
        first = max(at - _CONFIRMED_BY // 2, 0)
        near = list(islice(packets_from(container, number, packets, first), _CONFIRMED_BY))
        decoder = stream_decoder(container, number)
        if 3 * sum(not _fits(decoder, bytes(one)) for one in near) > _CONFIRMED_BY:
            seconds = int(packets.pts[at] - packets.pts[0]) * time_base(container.stream(number))
            raise CorruptMediaError(
                f"its Vorbis audio near {decimal(seconds)} s does not fit its header and decodes "
                "as noise, as when files are joined without re-encoding. Join them again, and "
                "re-encode the audio."
            )


def _fits(decoder: av.AudioCodecContext, packet: bytes) -> bool:
    """Return whether the packet's last bytes change its samples, and bytes after it do not."""
    samples, used = _samples(decoder, packet), packet.rstrip(b"\0")  # encoders may pad it
    if np.abs(samples).max(initial=0) < _AUDIBLE:
        return True
    flipped = used[:-_LAST_BYTES] + bytes(byte ^ 0xFF for byte in used[-_LAST_BYTES:])
    longer, other = (_samples(decoder, changed) for changed in (packet + b"\xff" * 16, flipped))
    return np.array_equal(longer, samples) and not np.array_equal(other, samples)


def _samples(decoder: av.AudioCodecContext, packet: bytes) -> Wave:
    decoder.flush_buffers()
    # A block is complete only once it overlaps with another.
    frames = [frame for _ in range(2) for frame in decode_leniently(decoder, new_packet(packet))]
    return np.asarray(frames[-1].to_ndarray() if frames else [], np.float32)
