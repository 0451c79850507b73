"""What an audio stream holds: its true format, and the exact position of every packet."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any, cast

import av
import numpy as np
from av.codec.context import Flags2
from av.stream import Disposition

from avsync.errors import CorruptMediaError, NoAudioError, UnsupportedMediaError
from avsync.limits import check_channels
from avsync.media.container import Container, codec_name, time_base
from avsync.media.packets import Packet, PacketTable, side_data
from avsync.timeline.anchoring import covered_ranges, place_packets
from avsync.timeline.exact import Ints, round_half_up

_FIXED_PACKET_CODECS = {"aac", "aac_latm", "mp1", "mp2", "mp3", "ac3", "eac3", "alac", "dts"}
# These keep the state of their noise generators and window shapes.
_REMEMBER_PAST_A_FLUSH = {"aac", "ac3", "eac3", "mp2", "mp3", "opus"}
_FIRST_SOUND_WITHIN = 50  # packets
_WITHOUT_SOUND = "Give the record an `audio` sidecar, or set sample_rate=None (--no-audio)."


@dataclass(frozen=True)
class _Opening:
    """Facts from the first packet that decodes. Headers misstate the rate of HE-AAC."""

    rate: int
    channels: int
    samples: int
    packet_size: int
    encoder_delay: int


@dataclass(frozen=True, eq=False)
class AudioIndex:
    """Sample 0 is the first one that plays, after any encoder delay or edit."""

    stream: int
    codec: str
    rate: int
    channels: int
    origin: Fraction  # the time of sample 0 on the container's clock
    present: list[tuple[int, int]]
    first_sample: int  # sample 0, counted from stamp zero
    packet_samples: int
    packets: PacketTable | None  # None: the stamps count samples exactly
    positions: Ints | None
    counts: Ints | None

    @property
    def nbytes(self) -> int:
        return 100 * len(self.present) + (2 * self.packets.nbytes if self.packets else 0)


def choose_stream(container: Container, choice: int | str | None) -> int:
    """The audio stream with that number or language; by default, the one a player picks."""
    streams = container.streams("audio")
    if not streams:
        raise NoAudioError(f"it has no audio stream. {_WITHOUT_SOUND}")
    if choice is None:
        streams.sort(key=lambda stream: not stream.disposition & Disposition.default)
        return int(streams[0].index)
    for number, stream in enumerate(streams):
        if choice in (number, stream.language):
            return int(stream.index)
    present = ", ".join(f"{n} ({s.language or 'no language'})" for n, s in enumerate(streams))
    raise NoAudioError(f"it has no audio stream {choice!r}. Choose from {present}.")


def audio_decoder(container: Container, number: int) -> av.AudioCodecContext:
    """The stream's decoder. It trims nothing, so its output is the same wherever it starts."""
    decoder: av.AudioCodecContext | None = container.stream(number).codec_context
    if decoder is None:
        raise UnsupportedMediaError(
            "FFmpeg has no decoder for its audio. Give the record an `audio` sidecar."
        )
    if not decoder.is_open:
        check_channels(decoder.channels)
        decoder.flags2 |= Flags2.skip_manual
    decoder.flush_buffers()
    return decoder


def fresh_decoder(container: Container, number: int) -> av.AudioCodecContext:
    """A decoder whose output does not depend on what was decoded before."""
    used = audio_decoder(container, number)
    if codec_name(container.stream(number)) not in _REMEMBER_PAST_A_FLUSH:
        return used
    decoder: Any = av.CodecContext.create(used.name, "r")
    decoder.extradata, decoder.flags2 = used.extradata, used.flags2
    if used.sample_rate and used.channels:
        decoder.sample_rate, decoder.layout = used.sample_rate, used.layout
    return cast(av.AudioCodecContext, decoder)


def build_index(container: Container, number: int) -> AudioIndex:
    opening = _read_opening(container, number)
    stream, edit = container.stream(number), container.edit(number)
    codec, unit = codec_name(stream), time_base(stream)
    per_stamp = unit * opening.rate

    packets = positions = counts = None
    if total := _exact_length(container, number, codec, opening):
        present, begins = [(0, total)], 0
    else:
        packets = container.table(number)
        stamps = packets.stamps()
        if stamps is None:
            raise UnsupportedMediaError("its audio has no timestamps. Remux the file.")
        counts = _sample_counts(container, number, codec, opening, packets)
        positions = place_packets(
            stamps.astype(np.float64) * float(per_stamp), counts, opening.rate
        )
        present, begins = covered_ranges(positions, counts), int(positions[0])
        present[-1] = present[-1][0], present[-1][1] - packets.end_padding

    first, stop = begins + opening.encoder_delay, present[-1][1]
    if edit.first is not None:
        first = max(first, round_half_up(edit.first * per_stamp))
    if edit.stop is not None:
        stop = min(stop, round_half_up(edit.stop * per_stamp))
    present = [(max(a, first), min(b, stop)) for a, b in present]
    present = [(a - first, b - first) for a, b in present if a < b]
    if not present:
        raise _no_samples()
    origin = edit.time(0, unit) + Fraction(first, opening.rate)
    if container.format == "matroska":  # FFmpeg rounds the encoder delay to take it off the stamps
        delay = Fraction(opening.encoder_delay, opening.rate)
        origin += round_half_up(delay / unit) * unit - delay
    return AudioIndex(
        stream=number,
        codec=codec,
        rate=opening.rate,
        channels=opening.channels,
        origin=origin,
        present=present,
        first_sample=first,
        packet_samples=opening.samples,
        packets=packets,
        positions=None if positions is None else positions - first,
        counts=counts,
    )


def _no_samples() -> NoAudioError:
    return NoAudioError(f"its audio stream is empty. {_WITHOUT_SOUND}")


def _read_opening(container: Container, number: int) -> _Opening:
    packets = islice(container.from_start(number), _FIRST_SOUND_WITHIN)
    decoder, tried = audio_decoder(container, number), 0
    for packet in packets:
        tried += 1
        for frame in _decode_leniently(decoder, packet):
            check_channels(frame.layout.nb_channels)
            skip = side_data(frame, "SKIP_SAMPLES")
            delay = 0 if skip is None else struct.unpack_from("<I", skip)[0]
            channels = frame.layout.nb_channels
            return _Opening(frame.sample_rate, channels, frame.samples, packet.size, delay)
    if not tried:
        raise _no_samples()
    raise CorruptMediaError("no audio at its start can be decoded. Fetch the file again.")


def _decode_leniently(decoder: av.AudioCodecContext, packet: Packet) -> list[av.AudioFrame]:
    try:
        return decoder.decode(packet)
    except av.FFmpegError:
        return []


def _exact_length(container: Container, number: int, codec: str, opening: _Opening) -> int | None:
    """The samples in an MP4 stream whose stamps count them exactly, as nearly all do."""
    track = container.sample_table(number)
    if track is None or len(track.offsets):
        return None
    per_stamp = Fraction(opening.rate, track.timescale)
    usual = 1 if codec.startswith("pcm_") else opening.samples
    counts, durations = track.durations.T
    body = durations[:-1] if counts[-1] == 1 else durations  # the last packet may be cut short
    if per_stamp.denominator != 1 or (body * per_stamp.numerator != usual).any():
        return None
    return min(int(counts @ durations) * per_stamp.numerator, track.samples * usual)


def _sample_counts(
    container: Container, number: int, codec: str, opening: _Opening, packets: PacketTable
) -> Ints:
    """How many samples each packet decodes to, without decoding where the codec allows it."""
    if codec in _FIXED_PACKET_CODECS:
        return np.full(len(packets), opening.samples)
    if packets.opus_samples is not None:
        return packets.opus_samples
    if codec.startswith("pcm_") and packets.sizes is not None:
        return packets.sizes * opening.samples // opening.packet_size
    stream = container.from_start(number)
    decoder = audio_decoder(container, number)
    counts = [sum(f.samples for f in _decode_leniently(decoder, packet)) for packet in stream]
    return np.array((counts + [0] * len(packets))[: len(packets)], np.int64)
