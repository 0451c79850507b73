"""The frames of MPEG audio, ADTS AAC and AC-3, which have headers of their own.

Files of these are often joined byte by byte, with their tags, or cut off inside a frame.
"""

from __future__ import annotations

import re
from contextlib import suppress

MPEG_AUDIO = {"mp1", "mp2", "mp3"}
CODECS = {*MPEG_AUDIO, "aac", "ac3", "eac3"}

_HEADER_BYTES = 6  # enough to know the size of any of these frames
_ID3V1_BYTES, _APE_HEADER_BYTES = 128, 32
_TAG = re.compile(rb"ID3[\x02-\x04]|TAG|APETAGEX")
# An encoder's summary takes the place of the first frame's sound, after the side information.
_SUMMARY = re.compile(rb"\xff.{5}\0{7,32}(Xing|Info|VBRI)", re.DOTALL)

# Kilobits a second, by the header's index from 1.
_AC3_RATES = (
    32,
    40,
    48,
    56,
    64,
    80,
    96,
    112,
    128,
    160,
    192,
    224,
    256,
    320,
    384,
    448,
    512,
    576,
    640,
)
_MPEG1_RATES = {1: range(32, 480, 32), 2: (32, *_AC3_RATES[2:15]), 3: _AC3_RATES[:14]}
_MPEG2_RATES = {
    1: (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    **dict.fromkeys((2, 3), (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)),
}


def tag_bytes(packet: memoryview) -> int:
    """Return the size of the ID3 and APE tags at the start of `packet`, which may end in them."""
    at = 0
    while tag := _TAG.match(packet, at):
        header = bytes(packet[at : at + _APE_HEADER_BYTES]).ljust(_APE_HEADER_BYTES, b"\0")
        if tag[0] == b"TAG":
            at += _ID3V1_BYTES
        elif tag[0] == b"APETAGEX":
            at += _APE_HEADER_BYTES + int.from_bytes(header[12:16], "little")
        else:  # seven bits of each byte state its size, without its header and any footer
            size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(header[9:5:-1]))
            at += size + (20 if header[5] & 0x10 else 10)
    return at


def is_summary(frame: memoryview) -> bool:
    return bool(_SUMMARY.match(frame))


def without_tags(codec: str, packet: memoryview) -> memoryview:
    """Return the frames in `packet`. Parsers put a tag before MPEG audio, and after AC-3."""
    if codec in MPEG_AUDIO:
        return packet if packet[0] == 0xFF else packet[tag_bytes(packet) :]
    at = 0
    while size := frame_bytes(codec, packet[at:]):
        at += size
    return packet[:at] if at and _TAG.match(packet, at) else packet


def is_cut_off(codec: str, frame: memoryview) -> bool:
    """Return whether `frame` is shorter than its header says."""
    if len(frame) < _HEADER_BYTES and codec != "aac":  # AAC outside ADTS has no header
        return True
    return len(frame) < frame_bytes(codec, frame)


def frame_bytes(codec: str, frame: memoryview) -> int:
    """Return the size that the frame's header states, or 0 if it has no valid one."""
    head = int.from_bytes(bytes(frame[:_HEADER_BYTES]).ljust(_HEADER_BYTES, b"\0"))

    def bits(first: int, count: int) -> int:
        return head >> (8 * _HEADER_BYTES - first - count) & ((1 << count) - 1)

    with suppress(LookupError):  # a reserved code
        if codec == "aac" and bits(0, 12) == 0xFFF:
            return max(bits(30, 13), _HEADER_BYTES)
        if codec in MPEG_AUDIO and bits(0, 11) == 0x7FF:
            return _mpeg_bytes(bits(11, 2), 4 - bits(13, 2), bits(16, 4), bits(20, 2), bits(22, 1))
        if codec in ("ac3", "eac3") and bits(0, 16) == 0x0B77:
            if bits(40, 5) > 10:  # E-AC-3 states its size in words
                return 2 * (bits(21, 11) + 1)
            rate = (48_000, 44_100, 32_000)[bits(32, 2)]
            padding = bits(39, 1) if rate == 44_100 else 0
            return 2 * (96_000 * _AC3_RATES[bits(34, 5)] // rate + padding)
    return 0


def _mpeg_bytes(version: int, layer: int, bit_rate: int, sample_rate: int, padding: int) -> int:
    """Return a frame's size. The arguments are its header's codes."""
    rate = (44_100, 48_000, 32_000)[sample_rate] >> {3: 0, 2: 1, 0: 2}[version]
    kilobits = (0, *(_MPEG1_RATES if version == 3 else _MPEG2_RATES)[layer])[bit_rate]
    if layer == 1:
        return 4 * (12_000 * kilobits // rate + padding)
    return (72_000 if layer == 3 and version != 3 else 144_000) * kilobits // rate + padding
