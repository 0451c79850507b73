"""Decoder settings that arrive inside a video stream, such as the SPS and PPS of H.264.

They stay in force until others replace them. So a decoder that starts at a later keyframe needs
those that it has skipped.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

Read: TypeAlias = Callable[[int, int], bytes | memoryview]  # (position, count) within a packet

_START_CODE = re.compile(rb"\0\0\x01(.)", re.DOTALL)
# The first bytes of the units that hold settings, and of those that begin the picture.
_BYTES = range(128)
_KINDS = {
    "h264": ({b for b in _BYTES if b & 31 in (7, 8)}, {b for b in _BYTES if 1 <= b & 31 <= 5}),
    "hevc": (set(range(64, 70)), set(range(64))),
    "mpeg4": ({*range(0x30), 0xB0, 0xB5}, {0xB3, 0xB6}),
    **dict.fromkeys(("mpeg1video", "mpeg2video"), ({0xB3, 0xB5}, {0x00, 0xB8})),
}
_FIRST_CODE = {
    codec: re.compile(b"\0\0\x01[" + re.escape(bytes(settings | picture)) + b"]")
    for codec, (settings, picture) in _KINDS.items()
}
CODECS = _KINDS.keys()
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}  # the byte of avcC and hvcC
_HEAD_BYTES = 1 << 14  # start codes are searched for only within these


class Syntax:
    """How the packets of one stream hold their units: after a length, or after a start code."""

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec, self._extradata = codec, extradata or b""
        self._of_settings, self._of_picture = _KINDS[codec]
        at = _LENGTH_SIZE_AT.get(codec)
        has_lengths = at and len(self._extradata) > at and self._extradata[0] == 1
        self._length_size = (self._extradata[at] & 3) + 1 if at and has_lengths else 0

    def may_have_settings(self, packet: bytes | memoryview) -> bool:
        """Return False if the packet, or its first bytes, reach a picture without any settings.

        This is much faster than `settings_in`.
        """
        if width := self._length_size:
            at = width
            while at < len(packet) and (kind := packet[at]) not in self._of_settings:
                if kind in self._of_picture:
                    return False
                at += width + int.from_bytes(packet[at - width : at])
            return True
        code = _FIRST_CODE[self._codec].search(packet)
        return code is not None and code[0][3] in self._of_settings

    def settings_in(self, read: Read) -> list[bytes]:
        """Return the units with settings that come before a packet's picture."""
        return list(self._after_lengths(read) if self._length_size else self._after_codes(read))

    def _after_lengths(self, read: Read) -> Iterator[bytes]:
        at, width = 0, self._length_size
        while len(head := read(at, width + 1)) > width and head[width] not in self._of_picture:
            size = int.from_bytes(head[:width])
            if head[width] in self._of_settings:
                yield bytes(read(at + width, min(size, _HEAD_BYTES))).rstrip(b"\0")
            at += width + size

    def _after_codes(self, read: Read) -> Iterator[bytes]:
        head, begins = read(0, _HEAD_BYTES), None
        for code in _START_CODE.finditer(head):
            if begins is not None:
                yield bytes(head[begins : code.start()])
            if code[1][0] in self._of_picture:
                return
            begins = code.start(1) if code[1][0] in self._of_settings else None

    def are_complete(self, units: list[bytes]) -> bool:
        """Return whether a decoder can start with these units alone."""
        if self._codec in _LENGTH_SIZE_AT:  # a sequence's and a picture's parameter set
            return len({unit[:1] for unit in units}) > (2 if self._codec == "hevc" else 1)
        return bool(units)

    def repeat_the_header(self, units: list[bytes]) -> bool:
        return all(unit.rstrip(b"\0") in self._extradata for unit in units)

    def joined(self, units: list[bytes]) -> bytes:
        """Return the units as the start of a packet."""
        width = self._length_size
        return b"".join(
            (len(unit).to_bytes(width) if width else b"\0\0\x01") + unit for unit in units
        )


@dataclass(frozen=True, eq=False)
class SettingsChanges:
    """The settings that differ from a stream's header, by the packet that brings them."""

    units: dict[int, list[bytes]] = field(default_factory=dict)
    extradata: dict[int, bytes] = field(default_factory=dict)  # which replaces the header

    def __bool__(self) -> bool:
        return bool(self.units or self.extradata)

    def before(self, packet: int, codec: str) -> tuple[bytes | None, list[bytes]]:
        """Return the extradata in force at `packet`, if it is new, and the units since then."""
        renewed = max((number for number in self.extradata if number <= packet), default=0)
        if codec not in _LENGTH_SIZE_AT:  # its settings have no ids, and replace all earlier ones
            latest = max((at for at in self.units if renewed <= at <= packet), default=-1)
            return self.extradata.get(renewed), self.units.get(latest, [])
        groups = [tuple(units) for at, units in self.units.items() if renewed <= at < packet]
        # A set may be needed to parse a later one, and the last of each id stays in force.
        ordered = [*dict.fromkeys(groups), *reversed(dict.fromkeys(reversed(groups)))]
        return self.extradata.get(renewed), [unit for group in ordered for unit in group]


class SettingsLog:
    """Collects `SettingsChanges` during a scan."""

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec, self.syntax = codec, Syntax(codec, extradata)
        self._latest: list[bytes] | None = None
        self.changes = SettingsChanges()

    def renew(self, number: int, extradata: bytes) -> None:
        self.changes.extradata[number] = extradata
        self.syntax, self._latest = Syntax(self._codec, extradata), None

    def add(self, number: int, packet: memoryview) -> None:
        units = self.syntax.settings_in(lambda at, count: packet[at : at + count])
        if not units or units == self._latest:
            return
        if self._latest is not None or not self.syntax.repeat_the_header(units):
            self.changes.units[number] = self._latest = units
