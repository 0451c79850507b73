"""Readers for the files of a pack, whose stored index takes the place of a demuxer."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any

import av
import numpy as np

from avsync.arrays import Ints, Wave
from avsync.errors import CorruptMediaError, NoVideoError
from avsync.media.audio.reader import Piece, Sound
from avsync.media.containers.packets import Packet, new_packet
from avsync.media.packs.peaks import restore_peaks
from avsync.media.packs.stored_index import StoredIndex, StoredPackets, StoredSound, checksum_error
from avsync.media.video.order import WORTH_THREADS, set_up
from avsync.media.video.reader import DecodedFrame, Video
from avsync.storage.sources import Input
from avsync.timeline.exact import decimal

_READ_BYTES = 1 << 18
_BURST_PIXELS = 500_000
_MOST_IDLE_DECODERS = 8

# All files of a pack have the same extradata, so one load leaves its decoder to the next.
_idle: dict[tuple[object, ...], av.VideoCodecContext] = {}


class _ChecksumError(Exception):
    """A packet is not as it was written. Its reader says where that is in the clip."""


def _contents(data: Input, stored: StoredPackets, run: range) -> Iterator[memoryview]:
    """Yield the bytes of the packets with the numbers in `run`, each after verifying it."""
    stop = run.start
    while (first := stop) < run.stop:
        stop = min(int(stored.places.searchsorted(stored.places[first] + _READ_BYTES)), run.stop)
        places, sizes = stored.places[first:stop].tolist(), stored.sizes[first:stop].tolist()
        begin, end = places[0], places[-1] + sizes[-1]
        block = memoryview(data.read_at(stored.base + begin, end - begin))
        checksums = [] if stored.checksums is None else stored.checksums[first:stop].tolist()
        for n, (place, size) in enumerate(zip(places, sizes, strict=True)):
            content = block[place - begin : place - begin + size]
            if checksums and zlib.crc32(content) != checksums[n]:
                raise _ChecksumError
            yield content


def _packets(data: Input, stored: StoredPackets, run: range) -> Iterator[Packet]:
    """Yield the packets with the numbers in `run`. Each carries its number as its `pts`."""
    for number, content in enumerate(_contents(data, stored, run), run.start):
        packet = new_packet(content)
        packet.pts = number
        yield packet


def _expect(data: Input, stored: StoredPackets, run: range) -> None:
    if run:
        first, end = stored.places[run[0]], stored.places[run[-1]] + stored.sizes[run[-1]]
        data.expect(stored.base + int(first), stored.base + int(end))


class PackedVideo(Video):
    """Packet n holds frame n, and depends only on the packets since the last keyframe."""

    def __init__(self, data: Input, index: StoredIndex, threads: int) -> None:
        if (video := index.video) is None:
            raise NoVideoError("it is a packed sound, which belongs in the record's `audio`.")
        self.name, self._data, self._stored, self._threads = data.label, data, video, threads
        self.picture, self.times, self.origin = video.picture, video.times, video.origin
        self._decoder_key = video.extradata, video.picture.stored_size

    @property
    def keyframes(self) -> Ints:
        return self._stored.packets.keyframes

    @property
    def _burst(self) -> int:
        # Its decoder is so light that a burst pays only while its pictures stay in the cache.
        return min(_BURST_PIXELS // math.prod(self.picture.stored_size), super()._burst)

    def _runs(self, wanted: Ints) -> list[range]:
        """Return the frames that have to be decoded for the sorted `wanted`."""
        keys = self.keyframes[self.keyframes.searchsorted(wanted, "right") - 1]
        runs: list[range] = []
        for index, key in zip(wanted.tolist(), keys.tolist(), strict=True):
            first = runs.pop().start if runs and key <= runs[-1].stop else key
            runs.append(range(first, index + 1))
        return runs

    def expect(self, indices: Ints) -> None:
        if self._data.is_remote:
            for run in self._runs(np.unique(indices[indices >= 0])):
                _expect(self._data, self._stored.packets, run)

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        runs, decoder = self._runs(wanted), self._take_decoder()
        frames, shown = self._frames(decoder, runs), set(wanted.tolist())
        for number in chain(*runs):
            try:
                frame = next(frames, None)
            except (av.FFmpegError, _ChecksumError):
                frame = None
            if frame is None or frame.pts != number or frame.is_corrupt:
                raise checksum_error(f"the video near {decimal(self.times.time(number))} s")
            if number in shown:
                yield DecodedFrame(number, frame)
        self._leave_decoder(decoder)  # one that met damage or was interrupted is not used again

    def _take_decoder(self) -> av.VideoCodecContext:
        decoder: Any = _idle.pop(self._decoder_key, None)
        if decoder:
            decoder.flush_buffers()
        else:
            decoder = av.CodecContext.create(self.picture.codec, "r")
            decoder.extradata = self._stored.extradata
            decoder.height, decoder.width = self.picture.stored_size
            set_up(decoder, self._threads)
        return decoder  # type: ignore[no-any-return]

    def _leave_decoder(self, decoder: av.VideoCodecContext) -> None:
        if decoder.height * decoder.width < WORTH_THREADS:  # threads would not survive a fork
            if len(_idle) >= _MOST_IDLE_DECODERS:
                _idle.clear()
            _idle[self._decoder_key] = decoder

    def _frames(self, decoder: av.VideoCodecContext, runs: list[range]) -> Iterator[av.VideoFrame]:
        for run in runs:
            for packet in _packets(self._data, self._stored.packets, run):
                yield from decoder.decode(packet)
        yield from decoder.decode(None)


def _holding(stored: StoredPackets, first: int, stop: int) -> range:
    """Return the numbers of the packets that may hold the samples from `first` up to `stop`."""
    after_first, after_last = stored.starts.searchsorted([first, stop - 1], "right").tolist()
    return range(max(after_first - 1, 0), after_last)


class PackedSound(Sound):
    """FLAC, whose packets each decode alone, with its peaks put back."""

    codec = "flac"

    def __init__(self, data: Input, index: StoredIndex, sound: StoredSound) -> None:
        self.name, self._data, self._stored = data.label, data, sound
        self.rate, self.channels = sound.rate, sound.channels
        self.present, self.origin = sound.present, sound.origin

    def expect(self, first: int, count: int) -> None:
        for stored in filter(None, (self._stored.packets, self._stored.peaks)):
            _expect(self._data, stored, _holding(stored, first, first + count))

    def _pieces(self, first: int, stop: int) -> Iterator[Piece]:
        for at, wave in self._unbroken(first, stop):
            if peaks := self._stored.peaks:
                run = _holding(peaks, max(at, first), min(at + wave.shape[1], stop))
                starts = peaks.starts[run.start : run.stop].tolist()
                try:
                    for start, block in zip(starts, _contents(self._data, peaks, run), strict=True):
                        restore_peaks(wave, block, start - at)
                except _ChecksumError as error:
                    raise self._damaged(at) from error
            silence = max(self.present[0][0] - at, 0)  # which a file of sound alone may begin with
            yield at + silence, wave[:, silence:], ()

    def _unbroken(self, first: int, stop: int) -> Iterator[tuple[int, Wave]]:
        """Yield each run of packets without a gap, with its first sample."""
        stored, run = self._stored.packets, _holding(self._stored.packets, first, stop)
        decoder: Any = av.CodecContext.create("flac", "r")
        decoder.extradata, decoder.thread_count = self._stored.extradata, 1
        packets, end = _packets(self._data, stored, run), None
        runs: list[tuple[int, list[memoryview]]] = []
        for position in stored.starts[run.start : run.stop].tolist():
            try:
                (frame,) = decoder.decode(next(packets))
            except (av.FFmpegError, ValueError, _ChecksumError) as error:
                raise self._damaged(position) from error
            if position != end:
                runs.append((position, []))
            runs[-1][1].append(memoryview(frame.planes[0])[: 4 * self.channels * frame.samples])
            end = position + frame.samples
        for at, blocks in runs:  # 24 bits decode to the top of interleaved 32-bit integers
            steps = np.frombuffer(b"".join(blocks), np.int32).reshape(-1, self.channels)
            yield at, np.multiply(steps.T, 2.0**-31, dtype=np.float32)

    def _damaged(self, sample: int) -> CorruptMediaError:
        return checksum_error(f"the audio near {decimal(sample / self.rate)} s")
