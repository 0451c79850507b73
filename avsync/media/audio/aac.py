"""Decode AAC whose packets hold other channels than its header says.

That happens when streams are joined, or a broadcast that switches is put into one file. FFmpeg
keeps the header's channels, and leaves old samples in those that a packet lacks.
"""

from __future__ import annotations

from collections.abc import Callable

import av

from avsync.media.containers.packets import Packet, new_packet

_SINGLE, _PAIR, _DATA, _FILL = 0, 1, 4, 6  # the ids of syntactic elements
_MONO, _STEREO, _SURROUND = 1, 2, 6  # channel configurations
_PLAIN_OBJECT_TYPES = {1, 2, 4, 5}  # others imply stereo, or have another syntax
_LARGEST_MONO = 768 + 9  # bytes that one channel may take, and an ADTS header
_ADTS_CHANNELS = 23  # the bit at which an ADTS header has its configuration


class AacDecoder:
    """Gives each packet to a decoder that is set up for the channels in it."""

    def __init__(
        self, create: Callable[[bytes | None], av.AudioCodecContext], extradata: bytes | None
    ) -> None:
        self._create, self._extradata = create, extradata
        self._at = _channels_bit(extradata or b"")
        self._declared = _bits(extradata, self._at, 4) if extradata and self._at else 0
        self._decoders: dict[int, av.AudioCodecContext] = {}
        self._channels: int | None = None
        self._plain_element: int | None = None  # the first of packets that match the header
        self.sample_rate = 0

    def decode(self, packet: Packet) -> list[av.AudioFrame]:
        content = memoryview(packet)
        if content[0] >> 5 == self._plain_element:
            return self._decoders[self._declared].decode(packet)
        self._plain_element = None
        is_adts = len(content) > 9 and content[0] == 0xFF and content[1] >= 0xF0
        declared = _bits(content, _ADTS_CHANNELS, 3) if is_adts else self._declared
        element = _first_element(content[7 if content[1] & 1 else 9 :] if is_adts else content)
        *guesses, last = _configurations(declared, element, len(content))
        for channels in guesses:
            try:
                return self._decode_as(channels, packet, declared, is_adts)
            except av.FFmpegError:
                continue
        frames = self._decode_as(last, packet, declared, is_adts)
        if not (guesses or is_adts) and element in (_SINGLE, _PAIR):
            self._plain_element = element
        return frames

    def _decode_as(
        self, channels: int, packet: Packet, declared: int, is_adts: bool
    ) -> list[av.AudioFrame]:
        extradata = self._extradata
        if channels != declared and is_adts:
            packet = new_packet(_with_bits(bytes(packet), _ADTS_CHANNELS, 3, channels))
        if (decoder := self._decoders.get(channels)) is None:
            if extradata and self._at and channels != declared:
                extradata = _with_bits(extradata, self._at, 4, channels)
            decoder = self._decoders[channels] = self._create(extradata)
        frames = decoder.decode(packet)
        if channels != self._channels:  # the others hold the end of sound that is long past
            self._decoders, self._channels = {channels: decoder}, channels
        self.sample_rate = decoder.sample_rate
        return frames


def _configurations(declared: int, element: int | None, size: int) -> tuple[int, ...]:
    """Return those to try, in order. A decoder fails on a packet with more channels than it has."""
    if element == _SINGLE and declared == _STEREO:
        return _MONO, _SURROUND, declared
    if element == _SINGLE and declared > _STEREO and size <= _LARGEST_MONO:
        return _MONO, declared
    if element == _PAIR and declared > _STEREO:
        return _STEREO, declared
    return (declared,)


def _first_element(content: memoryview) -> int | None:
    """Return the id of the first element that is not padding or data."""
    if content and content[0] >> 5 <= _PAIR:
        return content[0] >> 5
    at = 0
    while at < 8 * len(content):
        element = _bits(content, at, 3)
        if element == _FILL:
            count, at = _bits(content, at + 3, 4), at + 7
            if count == 15:
                count, at = count + _bits(content, at, 8) - 1, at + 8
        elif element == _DATA:
            aligned, count, at = _bits(content, at + 7, 1), _bits(content, at + 8, 8), at + 16
            if count == 255:
                count, at = count + _bits(content, at, 8), at + 8
            at += -at % 8 if aligned else 0
        else:
            return element
        at += 8 * count
    return None


def _channels_bit(extradata: bytes) -> int | None:
    """Return the bit at which an AudioSpecificConfig has its channel configuration."""
    if _bits(extradata, 0, 5) not in _PLAIN_OBJECT_TYPES:
        return None
    at = 33 if _bits(extradata, 5, 4) == 15 else 9  # after a sample rate that is spelled out
    return at if at + 4 <= 8 * len(extradata) else None


def _bits(content: bytes | memoryview, first: int, count: int) -> int:
    """Return up to eight bits. Those past the end are zero."""
    pair = int.from_bytes(bytes(content[first // 8 :][:2]).ljust(2, b"\0"))
    return pair >> (16 - first % 8 - count) & ((1 << count) - 1)


def _with_bits(content: bytes, first: int, count: int, value: int) -> bytes:
    changed = (_bits(content, first, count) ^ value) << (8 * len(content) - first - count)
    return (int.from_bytes(content) ^ changed).to_bytes(len(content))
