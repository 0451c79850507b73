"""What an audio stream holds: its true format, and the exact position of every packet."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, pairwise
from typing import Any

import av
import numpy as np
from av.stream import Disposition
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.errors import CorruptMediaError, NoAudioError, UnsupportedMediaError
from avsync.limits import check_channels
from avsync.media.audio import vorbis
from avsync.media.audio.decoders import Decoder, decode_leniently, fresh_decoder, stream_decoder
from avsync.media.audio.runs import PacketRun, PlacedRun, join
from avsync.media.containers.container import BARE_SOUND_FORMATS, Container, codec_name, time_base
from avsync.media.containers.edits import Edit
from avsync.media.containers.packets import (
    Packet,
    PacketTable,
    side_data,
    undecodable,
    without_tags,
)
from avsync.media.containers.restarts import edits_of
from avsync.media.containers.seeking import packets_from
from avsync.media.containers.syncframes import MPEG_AUDIO
from avsync.timeline.anchoring import covered_ranges, place_packets
from avsync.timeline.exact import round_half_up

_FIXED_PACKET_CODECS = {*MPEG_AUDIO, "aac", "aac_latm", "ac3", "eac3", "alac", "dts"}
_SPLIT_BY_FFMPEG = {*MPEG_AUDIO, "ac3", "eac3", "dts"}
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
    extradata: bytes | None = None  # where it is not the stream's first


@dataclass(frozen=True, eq=False)
class AudioIndex:
    """Sample 0 is the first one that plays, after any encoder delay or edit."""

    stream: int
    codec: str
    rate: int  # the highest, if it changes
    channels: int
    origin: Fraction  # the time of sample 0 on the container's clock
    present: list[tuple[int, int]]
    packets: PacketTable | None  # None: the stamps count samples exactly
    placed_runs: list[PlacedRun]

    @property
    def nbytes(self) -> int:
        ranges = len(self.present) + 3 * len(self.placed_runs)
        return 100 * ranges + (2 * self.packets.nbytes if self.packets else 0)

    @property
    def positions(self) -> Ints | None:
        """Where the packets lie, up to the first restart or change of rate."""
        opening = self.placed_runs[0]
        return None if opening.run.positions is None else opening.run.positions - opening.shift

    @property
    def counts(self) -> Ints | None:
        """How many samples each of those packets holds."""
        return self.placed_runs[0].run.counts


def choose_stream(container: Container, choice: int | str | None) -> int:
    """Return the audio stream with that number or language, or the one a player picks."""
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


def build_index(container: Container, number: int) -> AudioIndex:
    opening = _read_opening(container.from_start(number), fresh_decoder(container, number))
    edits = edits_of(container, number)  # it may rewind, which replaces the stream object
    stream = container.stream(number)
    codec, unit = codec_name(stream), time_base(stream)
    packets = None
    if total := _exact_length(container, number, codec, opening):
        runs = [PacketRun(opening.rate, opening.samples, [(0, total)])]
    else:
        is_split = _has_samples_of_several_frames(container, number, codec, opening)
        packets = container.scanned(number) if is_split else container.table(number)
        runs = _runs(container, number, opening, packets, edits)
    runs[0] = runs[0].trimmed(head=opening.encoder_delay)
    runs[-1] = runs[-1].trimmed(tail=packets.end_padding if packets else 0)

    rate = max(run.rate for run in runs)
    origin, placed_runs, present = join(runs, edits, unit, rate)
    if origin is None:
        raise _no_samples()
    if container.format == "matroska":  # FFmpeg rounds the encoder delay to take it off the stamps
        delay = Fraction(opening.encoder_delay, opening.rate)
        origin += round_half_up(delay / unit) * unit - delay
    return AudioIndex(number, codec, rate, opening.channels, origin, present, packets, placed_runs)


def _runs(
    container: Container, number: int, opening: _Opening, packets: PacketTable, edits: list[Edit]
) -> list[PacketRun]:
    """Return the packets placed to the sample, split where the rate or the clock changes."""
    stream, stamps = container.stream(number), packets.stamps()
    if stamps is None:
        raise UnsupportedMediaError("its audio has no timestamps. Remux the file.")
    seconds = stamps.astype(np.float64) * float(time_base(stream))
    counts = _sample_counts(container, number, codec_name(stream), opening, packets)
    formats = _formats(container, number, opening, packets)
    lengths = np.diff([*formats, len(packets)])
    if len(formats) > 1:
        counts = np.repeat([own.samples for own in formats.values()], lengths)
    counts[packets.soundless] = 0
    if len(formats) > 1 or (packets.soundless and container.format in BARE_SOUND_FORMATS):
        durations = counts / np.repeat([own.rate for own in formats.values()], lengths)
        seconds = _counted_on(container.format, packets, seconds, durations)

    runs, own = [], opening
    edges = {*formats, *(edit.first_packet for edit in edits), len(packets)}
    for first, stop in pairwise(sorted(edges)):
        own, sizes = formats.get(first, own), counts[first:stop]
        positions = place_packets(seconds[first:stop] * own.rate, sizes, own.rate)
        present = covered_ranges(positions, sizes)
        runs.append(
            PacketRun(own.rate, own.samples, present, own.extradata, first, positions, sizes)
        )
    return runs


def _formats(
    container: Container, number: int, opening: _Opening, packets: PacketTable
) -> dict[int, _Opening]:
    """Return the sound's format, by each packet at which it changes."""
    formats, latest, codec = {0: opening}, opening, codec_name(container.stream(number))
    known: dict[int | bytes, _Opening] = {}
    for first, announced in packets.format_changes.items():
        if announced not in known:
            extradata = announced if isinstance(announced, bytes) else None
            following = packets_from(container, number, packets, first)
            opening_packets = (without_tags(codec, packet) for packet in islice(following, 1))
            try:
                own = _read_opening(opening_packets, fresh_decoder(container, number, extradata))
            except CorruptMediaError:
                continue  # damage, which a clip that holds it will report
            known[announced] = replace(own, extradata=extradata)
        own = known[announced]
        if (own.rate, own.samples, own.extradata) != (
            latest.rate,
            latest.samples,
            latest.extradata,
        ):
            formats[first] = latest = own
    return formats


def _counted_on(
    file_format: str, packets: PacketTable, seconds: NDArray[np.float64], durations: NDArray[Any]
) -> NDArray[np.float64]:
    """Return each packet's time, counted on from the timestamps that the file stores.

    FFmpeg makes up the others as if all packets lasted equally long.
    """
    if packets.places is None:
        return seconds
    stored = (packets.places >= 0) & (file_format not in BARE_SOUND_FORMATS)
    anchors = np.maximum.accumulate(np.where(stored, np.arange(len(packets)), 0))
    elapsed = np.cumsum(durations) - durations
    return np.asarray(seconds[anchors] + elapsed - elapsed[anchors])


def _no_samples() -> NoAudioError:
    return NoAudioError(f"its audio stream is empty. {_WITHOUT_SOUND}")


def _read_opening(packets: Iterator[Packet], decoder: Decoder) -> _Opening:
    tried, failure = 0, None
    for packet in islice(packets, _FIRST_SOUND_WITHIN):
        tried += 1
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            frames, failure = [], error
        for frame in frames:
            check_channels(frame.layout.nb_channels)
            skip = side_data(frame, "SKIP_SAMPLES")
            delay = 0 if skip is None else struct.unpack_from("<I", skip)[0]
            channels = frame.layout.nb_channels
            rate = decoder.sample_rate  # a first frame of MPEG audio repeats the header's
            samples = sum(each.samples for each in frames)
            return _Opening(rate, channels, samples, packet.size, delay)
    if not tried:
        raise _no_samples()
    raise undecodable("audio", failure)


def _has_samples_of_several_frames(
    container: Container, number: int, codec: str, opening: _Opening
) -> bool:
    """Return whether an MP4 sample may hold several frames, which FFmpeg gives one by one."""
    track = container.sample_table(number)
    if track is None or codec not in _SPLIT_BY_FFMPEG:
        return False
    longest = Fraction(int(track.durations[:, 1].max()), track.timescale)
    return 2 * longest * opening.rate > 3 * opening.samples


def _exact_length(container: Container, number: int, codec: str, opening: _Opening) -> int | None:
    """Return the length of an MP4 stream whose timestamps count samples, as most do."""
    track = container.sample_table(number)
    if track is None or len(track.offsets):
        return None
    per_stamp = Fraction(opening.rate, track.timescale)
    usual = 1 if codec.startswith("pcm_") else opening.samples
    counts, durations = track.durations.T
    first = int(durations[0] * per_stamp)
    is_split = opening.packet_size < container.stream(number).index_entries[0].size
    if codec in _SPLIT_BY_FFMPEG and is_split and per_stamp == 1 and first % usual == 0:
        usual = first
    body = durations[:-1] if counts[-1] == 1 else durations  # the last packet may be cut short
    if per_stamp.denominator != 1 or (body * per_stamp.numerator != usual).any():
        return None
    return min(int(counts @ durations) * per_stamp.numerator, track.samples * usual)


def _sample_counts(
    container: Container, number: int, codec: str, opening: _Opening, packets: PacketTable
) -> Ints:
    """Return how many samples each packet holds, decoding only if the codec needs it."""
    if codec in _FIXED_PACKET_CODECS:
        return np.full(len(packets), opening.samples)
    if packets.opus_samples is not None:
        return packets.opus_samples.copy()
    if codec.startswith("pcm_") and packets.sizes is not None:
        return packets.sizes * opening.samples // opening.packet_size
    stream = container.from_start(number)
    decoder, counts, tried = stream_decoder(container, number), [], {}
    for at, packet in enumerate(stream):
        counts.append(sum(frame.samples for frame in decode_leniently(decoder, packet)))
        if codec == "vorbis" and (len(packets) - at) % vorbis.TRIED_ONE_IN == vorbis.FROM_THE_END:
            tried[at] = bytes(packet)
    vorbis.check_codebooks(container, number, packets, tried)
    return np.array((counts + [0] * len(packets))[: len(packets)], np.int64)
