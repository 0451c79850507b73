"""Readers for the files of a pack, whose stored index takes the place of a demuxer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import av

from avsync.media.audio import Piece, Sound, frame_samples
from avsync.media.packets import Packet
from avsync.media.stored_index import StoredIndex, StoredPackets, StoredSound
from avsync.media.video import DecodedFrame, Video
from avsync.media.video_order import damaged, set_up
from avsync.storage.sources import Input
from avsync.timeline.exact import Ints, decimal


def _read_packet(data: Input, index: StoredIndex, packets: StoredPackets, number: int) -> Packet:
    content = data.read_at(index.end + packets.places.item(number), packets.sizes.item(number))
    packet: Packet = av.Packet(len(content))  # this way it has the padding that decoders read into
    packet.update(content)
    packet.pts = number
    return packet


class PackedVideo(Video):
    """Packet n holds frame n, and depends only on the packets since the last keyframe."""

    def __init__(self, data: Input, index: StoredIndex, threads: int) -> None:
        self.name, self._data, self._index, self._threads = data.label, data, index, threads
        self.picture, self.times, self.origin = index.picture, index.times, index.origin

    @property
    def keyframes(self) -> Ints:
        return self._index.keyframes

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        keys = self.keyframes[self.keyframes.searchsorted(wanted, "right") - 1]
        needed: list[int] = []
        for index, key in zip(wanted.tolist(), keys.tolist(), strict=True):
            needed += range(max(key, needed[-1] + 1 if needed else 0), index + 1)
        frames, shown = self._frames(needed), set(wanted.tolist())
        for number in needed:
            try:
                frame = next(frames, None)
            except av.FFmpegError:
                frame = None
            if frame is None or frame.pts != number or frame.is_corrupt:
                raise damaged(f"the video near {decimal(self.times.time(number))} s is damaged")
            if number in shown:
                yield DecodedFrame(number, frame)

    def _frames(self, numbers: Iterable[int]) -> Iterator[av.VideoFrame]:
        index = self._index
        decoder = av.CodecContext.create("h264", "r")
        decoder.extradata = index.packets.settings
        decoder.height, decoder.width = self.picture.stored_size
        set_up(decoder, self._threads)
        for number in numbers:
            yield from decoder.decode(_read_packet(self._data, index, index.packets, number))
        yield from decoder.decode(None)


class PackedSound(Sound):
    """FLAC, whose packets each decode alone."""

    codec = "flac"

    def __init__(self, data: Input, index: StoredIndex, sound: StoredSound) -> None:
        self.name, self._data, self._index, self._packets = data.label, data, index, sound.packets
        self.rate, self.channels = sound.rate, sound.channels
        self.present, self.origin = sound.present, sound.origin

    def _pieces(self, first: int, stop: int) -> Iterator[Piece]:
        starts = self._packets.starts
        decoder: Any = av.CodecContext.create("flac", "r")
        decoder.extradata, decoder.thread_count = self._packets.settings, 1
        after_first, after_last = starts.searchsorted([first, stop - 1], "right").tolist()
        for number in range(max(after_first - 1, 0), after_last):
            try:
                (frame,) = decoder.decode(
                    _read_packet(self._data, self._index, self._packets, number)
                )
            except (av.FFmpegError, ValueError) as error:
                seconds = decimal(starts[number] / self.rate)
                raise damaged(f"the audio near {seconds} s is damaged") from error
            yield starts.item(number), *frame_samples(frame)
