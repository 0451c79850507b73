"""Readers for the files of a pack, whose stored index takes the place of a demuxer."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import av

from avsync.arrays import Ints
from avsync.media.audio.reader import Piece, Sound, joined
from avsync.media.containers.packets import Packet
from avsync.media.packs.stored_index import StoredIndex, StoredPackets, StoredSound
from avsync.media.video.order import WORTH_THREADS, damaged, set_up
from avsync.media.video.reader import DecodedFrame, Video
from avsync.storage.sources import Input
from avsync.timeline.exact import decimal

_READ_BYTES = 1 << 18
_MOST_IDLE_DECODERS = 8

# All files of a pack have the same settings, so one load leaves its decoder to the next.
_idle: dict[bytes, av.VideoCodecContext] = {}


def _read_packets(data: Input, origin: int, stored: StoredPackets, run: range) -> Iterator[Packet]:
    """The packets with the numbers in `run`, which each carries as its `pts`."""
    stop = run.start
    while (first := stop) < run.stop:
        stop = min(int(stored.places.searchsorted(stored.places[first] + _READ_BYTES)), run.stop)
        places, sizes = stored.places[first:stop].tolist(), stored.sizes[first:stop].tolist()
        content = memoryview(data.read_at(origin + places[0], places[-1] + sizes[-1] - places[0]))
        for number, (place, size) in enumerate(zip(places, sizes, strict=True), first):
            own: Any = content[place - places[0] :][:size]
            packet: Packet = av.Packet(len(own))  # with the padding that decoders read into
            packet.update(own)
            packet.pts = number
            yield packet


class PackedVideo(Video):
    """Packet n holds frame n, and depends only on the packets since the last keyframe."""

    def __init__(self, data: Input, index: StoredIndex, threads: int) -> None:
        self.name, self._data, self._index, self._threads = data.label, data, index, threads
        self.picture, self.times, self.origin = index.picture, index.times, index.origin

    @property
    def keyframes(self) -> Ints:
        return self._index.keyframes

    @property
    def _burst(self) -> int:
        return 1  # its decoder is so light that keeping the pictures in the cache counts for more

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        keys = self.keyframes[self.keyframes.searchsorted(wanted, "right") - 1]
        runs: list[range] = []  # of the frames that have to be decoded
        for index, key in zip(wanted.tolist(), keys.tolist(), strict=True):
            first = runs.pop().start if runs and key <= runs[-1].stop else key
            runs.append(range(first, index + 1))
        decoder = self._take_decoder()
        frames, shown = self._frames(decoder, runs), set(wanted.tolist())
        for number in chain(*runs):
            try:
                frame = next(frames, None)
            except av.FFmpegError:
                frame = None
            if frame is None or frame.pts != number or frame.is_corrupt:
                raise damaged(f"the video near {decimal(self.times.time(number))} s is damaged")
            if number in shown:
                yield DecodedFrame(number, frame)
        self._leave_decoder(decoder)  # one that met damage or was interrupted is not used again

    def _take_decoder(self) -> av.VideoCodecContext:
        settings = self._index.packets.settings
        if decoder := _idle.pop(settings, None):
            decoder.flush_buffers()
            return decoder
        decoder = av.CodecContext.create("h264", "r")
        decoder.extradata = settings
        decoder.height, decoder.width = self.picture.stored_size
        set_up(decoder, self._threads)
        return decoder

    def _leave_decoder(self, decoder: av.VideoCodecContext) -> None:
        if decoder.height * decoder.width < WORTH_THREADS:  # threads would not survive a fork
            if len(_idle) >= _MOST_IDLE_DECODERS:
                _idle.clear()
            _idle[self._index.packets.settings] = decoder

    def _frames(self, decoder: av.VideoCodecContext, runs: list[range]) -> Iterator[av.VideoFrame]:
        index = self._index
        for run in runs:
            for packet in _read_packets(self._data, index.end, index.packets, run):
                yield from decoder.decode(packet)
        yield from decoder.decode(None)


class PackedSound(Sound):
    """FLAC, whose packets each decode alone."""

    codec = "flac"

    def __init__(self, data: Input, index: StoredIndex, sound: StoredSound) -> None:
        self.name, self._data, self._index, self._packets = data.label, data, index, sound.packets
        self.rate, self.channels = sound.rate, sound.channels
        self.present, self.origin = sound.present, sound.origin

    def _pieces(self, first: int, stop: int) -> Iterator[Piece]:
        return joined(self._frames(first, stop))

    def _frames(self, first: int, stop: int) -> Iterator[tuple[int, av.AudioFrame]]:
        starts = self._packets.starts
        decoder: Any = av.CodecContext.create("flac", "r")
        decoder.extradata, decoder.thread_count = self._packets.settings, 1
        after_first, after_last = starts.searchsorted([first, stop - 1], "right").tolist()
        run = range(max(after_first - 1, 0), after_last)
        packets = _read_packets(self._data, self._index.end, self._packets, run)
        for position, packet in zip(starts[run.start : run.stop].tolist(), packets, strict=True):
            try:
                (frame,) = decoder.decode(packet)
            except (av.FFmpegError, ValueError) as error:
                seconds = decimal(position / self.rate)
                raise damaged(f"the audio near {seconds} s is damaged") from error
            yield position, frame
