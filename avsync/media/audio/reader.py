"""The audio readers: native samples by position, decoding only the window."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from typing import Any, TypeAlias

import av
import numpy as np
import soundfile

from avsync.arrays import Flags, Ints, Wave
from avsync.caching import cached_property
from avsync.errors import CorruptMediaError, NoAudioError, UnsupportedMediaError, blaming
from avsync.limits import check_channels
from avsync.media.audio import index as audio_index
from avsync.media.audio.decoders import fresh_decoder
from avsync.media.audio.mixing import OPPOSED, correlation, mix, resample_soxr
from avsync.media.audio.runs import PacketRun, PlacedRun
from avsync.media.containers.container import Container, time_base
from avsync.media.containers.packets import Packet, in_bursts, new_packet, without_tags
from avsync.media.containers.seeking import packets_from
from avsync.storage.sources import CallbackInput, Input
from avsync.timeline.anchoring import SMALLEST_STEP
from avsync.timeline.exact import decimal

# Seconds that a decoder needs after a seek before its output is right.
_PRE_ROLL = {"aac": 0.05, "opus": 0.6, "flac": 0.0, "alac": 0.0}
_DEFAULT_PRE_ROLL = 0.4
_SBR_PRE_ROLL = 1.0  # HE-AAC repeats its high-band header about twice a second
_FILTER_MARGIN = 0.05  # seconds either side that the resampler's filter reaches
_LOSS_SHOWS_WITHIN = 1  # seconds
_PERHAPS_OPPOSED = OPPOSED / 2  # the correlation in a part of a second
_BURST = 64  # packets
_SAMPLE_BYTES = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

Piece: TypeAlias = tuple[int, Wave, Sequence[str]]  # position, samples, channel names


class Sound(ABC):
    """Anything that has samples. Sample 0 is the first that plays."""

    name: str
    codec: str
    rate: int
    channels: int
    present: Sequence[tuple[int, int]]  # the sample ranges that exist
    origin: Fraction = Fraction(0)

    @abstractmethod
    def _pieces(self, first: int, stop: int) -> Iterator[Piece]:
        """Yield pieces that together cover what exists of the range."""

    def expect(self, first: int, count: int) -> None:  # noqa: B027
        """Start fetching the bytes that `read` needs for these samples, if the file is remote."""

    def read(self, first: int, count: int, channels: int) -> tuple[Wave, Flags]:
        """Return `count` samples from `first`, and which were really decoded. The rest are zero."""
        if channels == 2 or self.channels == 1:
            return self._read(first, count, channels)
        stereo, decoded = self._read(first, count, 2)
        mono = (stereo[:1] + stereo[1:]) / 2
        # Each second is judged whole, so that a sample is the same in every clip.
        for second in range(first - first % self.rate, first + count, self.rate):
            part = slice(max(second - first, 0), second + self.rate - first)
            if correlation(stereo[:, part]) < _PERHAPS_OPPOSED:
                whole = stereo[:, part]
                if whole.shape[1] < self.rate:
                    whole = self._read(second, self.rate, 2)[0]
                if correlation(whole) < OPPOSED:
                    mono[0, part] = (stereo[0, part] - stereo[1, part]) / 2
        return mono, decoded

    def _read(self, first: int, count: int, channels: int) -> tuple[Wave, Flags]:
        wave, decoded = np.zeros((channels, count), np.float32), np.zeros(count, bool)
        begin, stop = max(first, 0), min(first + count, self.present[-1][1])
        if begin < stop:
            with blaming(self.name):
                for at, piece, names in self._pieces(begin, stop):
                    low, high = max(at, begin), min(at + piece.shape[1], stop)
                    if low < high:
                        place = slice(low - first, high - first)
                        wave[:, place] = mix(piece[:, low - at : high - at], channels, names)
                        decoded[place] = True
        return wave, decoded


class AudioStream(Sound):
    """An audio stream of a container."""

    def __init__(self, container: Container, choice: int | str | None = None) -> None:
        self.name, self._container = container.name, container
        number = audio_index.choose_stream(container, choice)
        self.index = index = container.remember(
            ("audio", number), lambda: audio_index.build_index(container.available(), number)
        )
        self.codec, self.rate, self.channels = index.codec, index.rate, index.channels
        self.present, self.origin = index.present, index.origin

    def packet_starts(self) -> Ints:
        """Return each packet's first sample, for a sound with one rate and one edit."""
        (placed,) = self.index.placed_runs
        positions = placed.run.positions
        if positions is None:
            table = self._container.table(self.index.stream)
            positions = np.arange(len(table)) * placed.run.packet_samples
        return positions - placed.shift

    def _pieces(self, first: int, stop: int) -> Iterator[Piece]:
        for placed in self.index.placed_runs:
            low, high = (max(first, placed.first), min(stop, placed.stop))
            if low >= high:
                continue
            read = self._decoded if placed.run.rate == self.rate else self._resampled
            for at, wave, names in read(placed, low + placed.shift, high + placed.shift):
                at -= placed.shift
                skipped = max(low - at, 0)
                yield at + skipped, wave[:, skipped : max(high - at, 0)], names

    def expect(self, first: int, count: int) -> None:
        container, index = self._container, self.index
        for placed in index.placed_runs if container.is_remote else ():
            run, low, high = (
                placed.run,
                max(first, placed.first),
                min(first + count, placed.stop),
            )
            if low >= high:
                continue
            low, high = ((at + placed.shift) * run.rate // self.rate for at in (low, high))
            low -= self._pre_roll(run)
            if index.packets is None or run.positions is None:
                per_stamp = self._samples_per_stamp(container, run)
                container.expect_stamps(index.stream, low // per_stamp, high // per_stamp)
            else:
                wanted = _packets_between(run.positions, low, high)
                begin, last = run.first_packet + wanted.start, run.first_packet + wanted.stop
                container.expect_packets(index.stream, index.packets, begin, last)

    def _samples_per_stamp(self, container: Container, run: PacketRun) -> int:
        return int(time_base(container.stream(self.index.stream)) * run.rate)

    def _resampled(self, placed: PlacedRun, first: int, stop: int) -> Iterator[Piece]:
        """Yield sound that is stored at another rate, converted to `self.rate`."""
        native = placed.run.rate
        ratio, margin = Fraction(self.rate, native), round(_FILTER_MARGIN * native)
        first, stop = math.floor(first / ratio) - margin, math.ceil(stop / ratio) + margin
        for at, wave, names in self._decoded(placed, first, stop):
            lead = at % ratio.denominator  # back to an instant at which both rates have a sample
            wave = resample_soxr(np.pad(wave, ((0, 0), (lead, 1))), native, self.rate)
            begins, ends = math.ceil(lead * ratio), wave.shape[1] - math.floor(ratio)
            yield int((at - lead) * ratio) + begins, wave[:, begins:ends], names

    def _decoded(self, placed: PlacedRun, first: int, stop: int) -> Iterator[Piece]:
        return joined(in_bursts(self._frames(placed, first, stop), _BURST))

    def _frames(
        self, placed: PlacedRun, first: int, stop: int
    ) -> Iterator[tuple[int, av.AudioFrame]]:
        container, run = self._container.available(), placed.run
        begin = first - self._pre_roll(run)
        packets = in_bursts(_through(stop, self._packets(container, run, begin, stop)), _BURST)
        decoder = fresh_decoder(container, self.index.stream, run.extradata)
        cursor: int | None = None
        damage: int | None = None
        for position, packet in packets:
            if damage is not None and position > first:
                break
            if position >= stop:
                return
            damage = position if packet.is_corrupt and self._is_loss(run, position) else None
            try:
                frames = decoder.decode(without_tags(self.codec, packet))
            except av.FFmpegError:
                damage, frames = position, []
            # In its speech modes Opus holds a few samples back, so its output is counted.
            lags = self.codec == "opus" and cursor is not None
            if cursor is None or not (lags and abs(cursor - position) < SMALLEST_STEP * run.rate):
                cursor = position
            for frame in frames:
                if cursor + frame.samples > first:
                    self._check_rate(placed, cursor, frame)
                    yield cursor, frame
                cursor += frame.samples
        else:
            return  # a broken last packet is a cut-off tail, which is marked as missing
        raise CorruptMediaError(
            f"the audio near {self._seconds(placed, damage)} s is damaged. "
            "Fetch the file again, or use another part of it."
        )

    def _check_rate(self, placed: PlacedRun, position: int, frame: av.AudioFrame) -> None:
        if frame.sample_rate != placed.run.rate:
            raise UnsupportedMediaError(
                f"its sample rate changes from {placed.run.rate} to {frame.sample_rate} Hz by "
                f"{self._seconds(placed, position)} s, without notice in its packets. "
                "Re-encode the audio at one rate."
            )

    def _is_loss(self, run: PacketRun, position: int) -> bool:
        """Return whether a flagged packet was lost. MPEG-TS also flags those before a join."""
        reach = position + _LOSS_SHOWS_WITHIN * run.rate
        gap_follows = any(position < stop <= reach for _, stop in run.present[:-1])
        return gap_follows or self._container.format != "mpegts"

    def _seconds(self, placed: PlacedRun, position: int) -> str:
        return decimal(position / placed.run.rate - placed.shift / self.rate)

    def _pre_roll(self, run: PacketRun) -> int:
        if self.codec.startswith("pcm_"):
            return 0
        seconds = _PRE_ROLL.get(self.codec, _DEFAULT_PRE_ROLL)
        if run.packet_samples > 1024 and self.codec == "aac":
            seconds = _SBR_PRE_ROLL
        return max(round(seconds * run.rate), 2 * run.packet_samples if seconds else 0)

    def _packets(
        self, container: Container, run: PacketRun, first: int, stop: int
    ) -> Iterator[tuple[int, Packet]]:
        """Return each packet with its position, from the one that holds sample `first`."""
        index = self.index
        if index.packets is None or run.positions is None:
            per_stamp = self._samples_per_stamp(container, run)
            packets = container.from_stamp(index.stream, max(0, first // per_stamp))
            return (((packet.pts or 0) * per_stamp, packet) for packet in packets)
        wanted = _packets_between(run.positions, first, stop)
        begin, soundless = run.first_packet + wanted.start, set(index.packets.soundless)
        packets = packets_from(container, index.stream, index.packets, begin)
        placed = zip(run.positions[wanted].tolist(), packets, strict=False)
        tags = index.packets.tag_ends
        return (
            (position, new_packet(bytes(packet)[tags[number] :]) if number in tags else packet)
            for number, (position, packet) in enumerate(placed, begin)
            if number not in soundless
        )


def _packets_between(positions: Ints, first: int, stop: int) -> slice:
    """Return the packets from the one that holds sample `first` to the one after the last."""
    reached = np.maximum.accumulate(positions)
    begin = max(0, int(np.searchsorted(reached, first, "right")) - 1)
    return slice(begin, int(np.searchsorted(reached, stop)) + 1)


def joined(frames: Iterable[tuple[int, av.AudioFrame]]) -> Iterator[Piece]:
    """Yield the frames joined into unbroken pieces. Converting each alone would be slow."""
    queue, begins, ends, kind = av.AudioFifo(), 0, None, None
    for position, frame in frames:
        own_kind = frame.format.name, frame.layout.name
        if (position, own_kind) != (ends, kind):
            if piece := queue.read():
                yield begins, *_samples(piece)
            queue, begins, kind = av.AudioFifo(), position, own_kind
        ends, frame.pts = position + frame.samples, None
        queue.write(frame)
    if piece := queue.read():
        yield begins, *_samples(piece)


def _samples(frame: av.AudioFrame) -> tuple[Wave, Sequence[str]]:
    """Return the samples from -1 to 1, and the names of the channels."""
    layout, kind = frame.layout, np.dtype(_SAMPLE_TYPES[frame.format.packed.name])
    planes: Any = frame.planes
    if frame.format.is_planar:
        raw = np.array([np.frombuffer(plane, kind, frame.samples) for plane in planes])
    else:
        raw = np.frombuffer(planes[0], kind, frame.samples * layout.nb_channels)
        raw = raw.reshape(frame.samples, -1).T
    wave = raw.astype(np.float32, copy=False)
    if kind.kind != "f":
        wave = wave / np.float32(2 ** (8 * kind.itemsize - 1)) - np.float32(kind.kind == "u")
    return wave, _channel_names(layout)


def _channel_names(layout: av.AudioLayout) -> Sequence[str]:
    return () if layout.name in ("mono", "stereo") else [one.name for one in layout.channels]


def _through(stop: int, packets: Iterator[tuple[int, Packet]]) -> Iterator[tuple[int, Packet]]:
    """Yield packets up to and including the first at or after sample `stop`."""
    for position, packet in packets:
        yield position, packet
        if position >= stop:
            return


class SoundFile(Sound):
    """A WAV, FLAC or NIST SPHERE file, which libsndfile seeks to the sample without a scan."""

    def __init__(self, data: Input) -> None:
        """Open the file. An encoding that only FFmpeg reads raises `LibsndfileError`."""
        self.name, self._input = data.label, CallbackInput(data)
        try:
            self._file = soundfile.SoundFile(self._input, "r")
        finally:
            self._input.raise_failure()
        self.codec = f"{self._file.format} {self._file.subtype}".lower()
        self.rate, self.channels = self._file.samplerate, self._file.channels
        self.present, self._data = [(0, self._file.frames)], data

    @cached_property
    def _names(self) -> Sequence[str]:
        """The channels' names, by the file's channel mask, which only FFmpeg passes on."""
        kind = self._file.format
        if kind == "NIST" or self.channels < (2 if kind == "WAVEX" else 3):
            return ()
        with closing(Container(self._data)) as container:
            decoder = container.streams("audio")[0].codec_context
            return _channel_names(decoder.layout) if decoder.channels == self.channels else ()

    @property
    def knows_length(self) -> bool:
        """False for a file that was streamed, and has a placeholder in its header."""
        return bool(0 < self._file.frames < 1 << 48)

    def close(self) -> None:
        self._file.close()

    def expect(self, first: int, count: int) -> None:
        if width := _SAMPLE_BYTES.get(self._file.subtype if self._file.format != "FLAC" else ""):
            step = width * self.channels
            around = self._data.size - step * self._file.frames  # the header, and any tags
            stop = min(around + step * (first + count), self._data.size)
            if self._data.is_remote and max(step * first, 0) < stop:
                self._data.expect(max(step * first, 0), stop)

    def check(self, choice: int | str | None) -> None:
        check_channels(self.channels)
        if choice not in (None, 0):
            raise NoAudioError(f"it has one audio stream, not {choice!r}. Drop `audio_stream`.")

    def _pieces(self, first: int, stop: int) -> Iterator[Piece]:
        try:
            self._file.seek(first)
            samples = self._file.read(stop - first, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise CorruptMediaError(
                f"the audio from {decimal(first / self.rate)} s is damaged or cut off "
                f"({error.error_string}). Fetch the file again."
            ) from error
        finally:
            self._input.raise_failure()
        yield first, samples.T, self._names
