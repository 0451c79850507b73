"""The packets of one stream, in decoding order."""

from __future__ import annotations

import struct
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeAlias, TypeVar

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer

from avsync.media.mp4 import Mp4Track
from avsync.timeline.exact import Flags, Ints

Packet: TypeAlias = "av.Packet[Any]"
T = TypeVar("T")

UNSET = np.iinfo(np.int64).min
_PADDED_PACKETS = 4  # an encoder's end padding can span several packets

# Samples at 48 kHz in one Opus frame, by the configuration in the packet's first byte (RFC 6716).
_OPUS_FRAME = [480, 960, 1920, 2880] * 3 + [480, 960] * 2 + [120, 240, 480, 960] * 4


def in_bursts(items: Iterable[T], count: int) -> Iterator[T]:
    """`items`, made `count` at a time.

    Demuxing, decoding and converting by turns evicts each one's code from the processor's cache,
    which costs small frames a twentieth of their time.
    """
    items = iter(items)
    return chain.from_iterable(iter(lambda: list(islice(items, count)), [])) if count > 1 else items


def side_data(frame: av.frame.Frame, kind: str) -> bytes | None:
    # `frame.side_data` would tie the frame, and its pixels, into a reference cycle.
    found: Any = SideDataContainer(frame).get(kind)  # type: ignore[call-arg]
    return None if found is None else bytes(found)


@dataclass(frozen=True, eq=False)
class PacketTable:
    """Stamps are in the stream's time base, and `UNSET` where the container has none."""

    pts: Ints
    dts: Ints
    durations: Ints
    keyframes: Flags
    sizes: Ints | None = None  # a sample table identifies packets without them
    opus_samples: Ints | None = None
    end_padding: int = 0  # audio samples at the end that are not part of the sound

    def __len__(self) -> int:
        return len(self.pts)

    @property
    def nbytes(self) -> int:
        return 48 * len(self)

    def identity(self, number: int) -> tuple[int, int | None]:
        """What tells packet `number` from its neighbours after a seek."""
        stamp = self.dts[number] if self.pts[number] == UNSET else self.pts[number]
        return int(stamp), None if self.sizes is None else int(self.sizes[number])

    def identify(self, packet: Packet) -> tuple[int, int | None]:
        stamp = packet.dts if packet.pts is None else packet.pts
        return UNSET if stamp is None else stamp, None if self.sizes is None else packet.size

    def stamps(self, *, decoding_order: bool = False) -> Ints | None:
        """A time for every packet, counted on from its neighbour where it has none."""
        first, second = (self.dts, self.pts) if decoding_order else (self.pts, self.dts)
        stamps = np.where(first == UNSET, second, first)
        known = stamps != UNSET
        if known.all() or not known.any():
            return stamps if known.all() else None
        elapsed = np.cumsum(self.durations) - self.durations
        anchor = np.maximum.accumulate(np.where(known, np.arange(len(self)), known.argmax()))
        return np.asarray(stamps[anchor] + elapsed - elapsed[anchor])

    @classmethod
    def from_mp4(cls, track: Mp4Track) -> PacketTable:
        durations = np.repeat(track.durations[:, 1], track.durations[:, 0])
        pts = dts = np.cumsum(durations) - durations
        if len(track.offsets):
            pts = dts + np.repeat(track.offsets[:, 1], track.offsets[:, 0])
        keyframes = np.full(len(dts), track.keyframes is None)
        if track.keyframes is not None:
            keyframes[track.keyframes[(track.keyframes >= 0) & (track.keyframes < len(dts))]] = True
        return cls(pts, dts, durations, keyframes)


class PacketLog:
    """Collects a `PacketTable` during a scan."""

    def __init__(self, codec: str) -> None:
        self._rows = array("q")
        self._opus = array("q") if codec == "opus" else None
        self._last: deque[Packet] = deque(maxlen=_PADDED_PACKETS)

    def add(self, packet: Packet) -> None:
        pts, dts = (UNSET if stamp is None else stamp for stamp in (packet.pts, packet.dts))
        self._rows.extend((pts, dts, packet.duration or 0, packet.is_keyframe, packet.size))
        self._last.append(packet)
        if self._opus is not None:
            toc, count = bytes(memoryview(packet)[:2]).ljust(2, b"\0")
            self._opus.append(_OPUS_FRAME[toc >> 3] * (1, 2, 2, count & 0x3F)[toc & 3])

    def table(self) -> PacketTable:
        pts, dts, durations, keyframes, sizes = np.array(self._rows, np.int64).reshape(-1, 5).T
        padding = sum(
            struct.unpack_from("<I", bytes(packet.get_sidedata("skip_samples")), 4)[0]
            for packet in self._last
            if packet.has_sidedata("skip_samples")
        )
        opus = None if self._opus is None else np.array(self._opus, np.int64)
        return PacketTable(pts, dts, durations, keyframes.astype(bool), sizes, opus, padding)
