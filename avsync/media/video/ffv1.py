"""The checksums of FFV1. FFmpeg checks them, but then hides the damage without a word."""

from __future__ import annotations

import zlib

_FOOTER_BYTES = 8  # after each slice: its size in 3 bytes, a status byte, and its CRC
# FFV1's CRC takes each byte's bits in the other order than zlib's.
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# A whole slice leaves the CRC at its starting value, which depends on the format's version.
_STARTS = [
    int.from_bytes(start.to_bytes(4, "little").translate(_REVERSED_BITS), "little") ^ 0xFFFFFFFF
    for start in (0, 0x7A8C4079)
]


def is_damaged(packet: bytes) -> bool:
    """Return whether the packet's slices have checksums, and one of them is wrong."""
    at = len(packet)
    while at >= _FOOTER_BYTES:
        at -= _FOOTER_BYTES + int.from_bytes(packet[at - _FOOTER_BYTES : at - _FOOTER_BYTES + 3])
    if at:  # it has no checksums, or wrong sizes, which FFmpeg does report
        return False
    content = packet.translate(_REVERSED_BITS)
    return all(zlib.crc32(content, start) != start for start in _STARTS)
