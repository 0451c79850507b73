"""The audio readers: native samples by position, decoding only the window."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np
import soundfile

from avsync.errors import (
    CorruptMediaError,
    NoAudioError,
    UnsupportedMediaError,
    blaming,
)
from avsync.limits import check_channels
from avsync.media import audio_index
from avsync.media.container import Container, time_base
from avsync.media.mixing import Wave, mix
from avsync.media.packets import Packet, in_bursts
from avsync.storage.sources import CallbackInput, Input
from avsync.timeline.anchoring import SMALLEST_STEP
from avsync.timeline.exact import Flags, decimal

# Seconds that a decoder needs after a seek before its output is right.
_PRE_ROLL = {"aac": 0.05, "opus": 0.6, "flac": 0.0, "alac": 0.0}
_DEFAULT_PRE_ROLL = 0.4
_SBR_PRE_ROLL = 1.0  # HE-AAC repeats its high-band header about twice a second
_BURST = 64  # packets
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class Sound(ABC):
    """Anything that has samples. Sample 0 is the first that plays."""

    name: str
    codec: str
    rate: int
    channels: int
    present: Sequence[tuple[int, int]]  # the sample ranges that exist
    origin: Fraction = Fraction(0)

    @abstractmethod
    def _pieces(self, first: int, stop: int) -> Iterator[tuple[int, Wave, Sequence[str]]]:
        """(position, samples, channel names) that together cover what exists of the range."""

    def read(self, first: int, count: int, channels: int) -> tuple[Wave, Flags]:
        """`count` samples from `first`, and which were really decoded. The rest are zero."""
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

    def _pieces(self, first: int, stop: int) -> Iterator[tuple[int, Wave, Sequence[str]]]:
        """Unbroken runs, joined in C: converting frame by frame costs as much as decoding."""
        run, begins, ends, kind = av.AudioFifo(), 0, None, None
        for position, frame in in_bursts(self._frames(first, stop), _BURST):
            own_kind = frame.sample_rate, frame.format.name, frame.layout.name
            if (position, own_kind) != (ends, kind):
                if joined := run.read():
                    yield begins, *self._samples(joined, begins)
                run, begins, kind = av.AudioFifo(), position, own_kind
            ends, frame.pts = position + frame.samples, None
            run.write(frame)
        if joined := run.read():
            yield begins, *self._samples(joined, begins)

    def _frames(self, first: int, stop: int) -> Iterator[tuple[int, av.AudioFrame]]:
        container, begin = self._container.available(), first - self._pre_roll()
        packets = in_bursts(_through(stop, self._packets(container, begin, stop)), _BURST)
        decoder = audio_index.fresh_decoder(container, self.index.stream)
        cursor: int | None = None
        damage: int | None = None
        for position, packet in packets:
            if damage is not None and position > first:
                break
            if position >= stop:
                return
            damage = position if packet.is_corrupt else None
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                damage, frames = position, []
            # In its speech modes Opus holds a few samples back, so its output is counted.
            lags = self.codec == "opus" and cursor is not None
            if cursor is None or not (lags and abs(cursor - position) < SMALLEST_STEP * self.rate):
                cursor = position
            for frame in frames:
                if cursor + frame.samples > first:
                    yield cursor, frame
                cursor += frame.samples
        else:
            return  # a broken last packet is a cut-off tail, which is marked as missing
        raise CorruptMediaError(
            f"the audio near {decimal(damage / self.rate)} s is damaged. "
            "Fetch the file again, or use another part of it."
        )

    def _pre_roll(self) -> int:
        if self.codec.startswith("pcm_"):
            return 0
        seconds = _PRE_ROLL.get(self.codec, _DEFAULT_PRE_ROLL)
        if self.index.packet_samples > 1024 and self.codec == "aac":
            seconds = _SBR_PRE_ROLL
        return max(round(seconds * self.rate), 2 * self.index.packet_samples if seconds else 0)

    def _packets(self, container: Container, first: int, stop: int) -> Iterator[tuple[int, Packet]]:
        """(position, packet), from the packet that holds sample `first`."""
        index = self.index
        if index.packets is None or index.positions is None:
            per_stamp = int(time_base(container.stream(index.stream)) * index.rate)
            stamp = max(0, (first + index.first_sample) // per_stamp)
            packets = container.from_stamp(index.stream, stamp)
            return (((p.pts or 0) * per_stamp - index.first_sample, p) for p in packets)
        reached = np.maximum.accumulate(index.positions)
        begin = max(0, int(np.searchsorted(reached, first, "right")) - 1)
        positions = index.positions[begin : np.searchsorted(reached, stop) + 1].tolist()
        packets = container.from_packet(index.stream, index.packets, begin)
        return zip(positions, packets, strict=False)

    def _samples(self, frame: av.AudioFrame, position: int) -> tuple[Wave, Sequence[str]]:
        if frame.sample_rate != self.rate:
            raise UnsupportedMediaError(
                f"its sample rate changes from {self.rate} to {frame.sample_rate} Hz by "
                f"{decimal(position / self.rate)} s. Re-encode the audio at one rate."
            )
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
        return wave, [channel.name for channel in layout.channels] if len(wave) > 2 else ()


def _through(stop: int, packets: Iterator[tuple[int, Packet]]) -> Iterator[tuple[int, Packet]]:
    """Up to the first packet at or after sample `stop`."""
    for position, packet in packets:
        yield position, packet
        if position >= stop:
            return


class SoundFile(Sound):
    """A WAV or FLAC file, which libsndfile seeks to the sample without a scan."""

    def __init__(self, data: Input) -> None:
        """Raises `soundfile.LibsndfileError` for an encoding that only FFmpeg reads."""
        self.name, self._input = data.label, CallbackInput(data)
        try:
            self._file = soundfile.SoundFile(self._input, "r")
        finally:
            self._input.raise_failure()
        self.codec = f"{self._file.format} {self._file.subtype}".lower()
        self.rate, self.channels = self._file.samplerate, self._file.channels
        self.present = [(0, self._file.frames)]

    @property
    def knows_length(self) -> bool:
        """False for a file that was streamed, and has a placeholder in its header."""
        return bool(0 < self._file.frames < 1 << 48)

    def close(self) -> None:
        self._file.close()

    def check(self, choice: int | str | None) -> None:
        check_channels(self.channels)
        if choice not in (None, 0):
            raise NoAudioError(f"it has one audio stream, not {choice!r}. Drop `audio_stream`.")

    def _pieces(self, first: int, stop: int) -> Iterator[tuple[int, Wave, Sequence[str]]]:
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
        yield first, samples.T, ()
