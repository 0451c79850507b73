"""The packets of one stream, in decoding order."""

from __future__ import annotations

import struct
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, TypeAlias, TypeVar

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer

from avsync.arrays import Flags, Ints
from avsync.errors import CorruptMediaError, RecordError, UnsupportedMediaError
from avsync.media.containers import parameter_sets, syncframes
from avsync.media.containers.mp4 import Mp4Track
from avsync.media.containers.parameter_sets import SettingsChanges, SettingsLog

Packet: TypeAlias = "av.Packet[Any]"
T = TypeVar("T")

UNSET = np.iinfo(np.int64).min
MPEG_SECOND = 90_000  # MPEG-TS and MPEG-PS have one time base
CHECK_CRC = {"err_detect": "crccheck+explode"}  # decoder options
_PADDED_PACKETS = 4  # an encoder's end padding can span several packets

# Samples at 48 kHz in one Opus frame, by the configuration in the packet's first byte (RFC 6716).
_OPUS_FRAME = [480, 960, 1920, 2880] * 3 + [480, 960] * 2 + [120, 240, 480, 960] * 4

# In a packet's first eight bytes: the bits of its sync word, their value, and the bits of its rate.
_RATE_BITS = {
    "aac": (0xFFF6 << 48, 0xFFF0 << 48, 0x3C << 40),
    "aac_latm": (0xFFE000C0 << 32, 0x56E0 << 48, 0x0780 << 8),
    "ac3": (0xFFFF << 48, 0x0B77 << 48, 0xC0 << 24),
    "eac3": (0xFFFF << 48, 0x0B77 << 48, 0xF0 << 24),
    **dict.fromkeys(("mp1", "mp2", "mp3"), (0xFFE0 << 48, 0xFFE0 << 48, 0x1E0C << 40)),
}
STATE_THEIR_RATE = _RATE_BITS.keys() - {"aac"}  # in any container


def in_bursts(items: Iterable[T], count: int) -> Iterator[T]:
    """Return `items`, of which `count` are produced at a time.

    Demuxing, decoding and converting by turns evicts each one's code from the processor's cache,
    which costs small frames a twentieth of their time.
    """
    items = iter(items)
    return chain.from_iterable(iter(lambda: list(islice(items, count)), [])) if count > 1 else items


def new_packet(content: bytes | memoryview) -> Packet:
    """Return a copy of `content` as a packet, with the padding that decoders read into."""
    packet: Any = av.Packet(len(content))
    packet.update(content)
    return packet  # type: ignore[no-any-return]


def without_tags(codec: str, packet: Packet) -> Packet:
    """Return an audio packet without the tags that joining files left in it."""
    if codec == "aac" or codec not in syncframes.CODECS:  # FFmpeg takes them out of ADTS
        return packet
    frames = syncframes.without_tags(codec, memoryview(packet))
    return new_packet(frames) if 0 < len(frames) < packet.size else packet


def undecodable(what: str, failure: av.FFmpegError | None) -> RecordError:
    """Return the error for a stream whose start gave no `what`, by the last `failure`."""
    if isinstance(failure, av.error.PatchWelcomeError | av.error.NotImplementedError):
        return UnsupportedMediaError(
            "it uses a feature of its codec that FFmpeg does not implement. Re-encode the file "
            "with a program that plays it."
        )
    return CorruptMediaError(f"no {what} at its start can be decoded. Fetch the file again.")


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
    places: Ints | None = None  # byte offsets; -1 for a packet that shares the one before
    # Audio packets from which on the sample rate may differ, with what announces it.
    format_changes: dict[int, int | bytes] = field(default_factory=dict)
    corrected_pts: bool = False  # the demuxer gives other presentation times than these
    settings: SettingsChanges | None = None  # of a video that was scanned
    soundless: list[int] = field(default_factory=list)  # audio packets that hold no whole frame
    tag_ends: dict[int, int] = field(default_factory=dict)  # bytes of a tag that packets begin in

    def __len__(self) -> int:
        return len(self.pts)

    @property
    def nbytes(self) -> int:
        return (48 if self.places is None else 56) * len(self)

    def listed_stamp(self, number: int) -> int:
        """Return the timestamp that the demuxer should give packet `number`."""
        return int((self.dts if self.corrected_pts else self.pts)[number])

    def read_stamp(self, packet: Packet) -> int | None:
        """Return the packet's timestamp that compares with `listed_stamp`."""
        return packet.dts if self.corrected_pts else packet.pts

    def identity(self, number: int) -> tuple[int, int | None]:
        """Return the timestamp or byte offset, and the size, that identify packet `number`."""
        mark = self.listed_stamp(number)
        if self.places is not None:
            mark = UNSET if self.places[number] < 0 else int(self.places[number])
        elif mark == UNSET:
            mark = int(self.dts[number])
        return mark, None if self.sizes is None else int(self.sizes[number])

    def identify(self, packet: Packet) -> tuple[int, int | None]:
        mark = self.read_stamp(packet)
        if self.places is not None:
            mark = packet.pos
        elif mark is None:
            mark = packet.dts
        return UNSET if mark is None else mark, None if self.sizes is None else packet.size

    def places_filled(self) -> Ints:
        """Return a byte offset for every packet. One without its own gets the previous one."""
        assert self.places is not None
        return np.maximum.accumulate(self.places)

    def stamps(self, *, decoding_order: bool = False) -> Ints | None:
        """Return a timestamp for every packet, counted on from a neighbour where it has none."""
        first, second = (self.dts, self.pts) if decoding_order else (self.pts, self.dts)
        stamps = np.where(first == UNSET, second, first)
        known = stamps != UNSET
        if known.all() or not known.any():
            return stamps if known.all() else None
        elapsed = np.cumsum(self.durations) - self.durations
        anchor = np.maximum.accumulate(np.where(known, np.arange(len(self)), known.argmax()))
        return np.asarray(stamps[anchor] + elapsed - elapsed[anchor])

    def with_offsets(self, track: Mp4Track, in_fragments: Ints) -> PacketTable:
        """Return the table with the presentation times that a fragmented MP4 states.

        FFmpeg delays them by the most negative offset that it has read so far.
        """
        ahead = track.samples
        if ahead >= len(self) or not len(in_fragments):
            return self
        pts = self.pts.copy()
        if ahead + len(in_fragments) == len(self):
            pts[ahead:] = self.dts[ahead:] + in_fragments
        else:  # the demuxer left some samples out
            pts[ahead:] += self.dts[ahead] + in_fragments[0] - pts[ahead]
        if ahead and track.offsets[:, 0].sum() == ahead and (track.offsets[:, 0] >= 0).all():
            pts[:ahead] = PacketTable.from_mp4(track).pts
        return replace(self, pts=pts, corrected_pts=True)

    def without_guesses_across_jumps(self) -> PacketTable:
        """Return the table without the timestamps that FFmpeg guesses wrongly in MPEG-PS.

        Only some frames have one. FFmpeg shows any other when the next reference frame is decoded,
        which is wrong if the clock jumps between the two.
        """
        assert self.places is not None
        known, pts = self.dts != UNSET, self.pts.copy()
        steps = np.diff(np.where(known, self.dts, 0))
        jumps = known[1:] & known[:-1] & ((steps < 0) | (steps > MPEG_SECOND))
        references = np.flatnonzero(self.pts != self.dts)
        for last in np.flatnonzero(jumps).tolist():
            for reference in references[references <= last][-1:]:
                if self.places[reference] < 0:
                    pts[reference] = self.dts[last] + self.durations[last]
        return self if (pts == self.pts).all() else replace(self, pts=pts, corrected_pts=True)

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

    def __init__(
        self,
        codec: str,
        extradata: bytes | None,
        *,
        by_place: bool,
        is_bare: bool,
        renews_settings: bool,
    ) -> None:
        self._codec, self._rows = codec, array("q")
        self._places = array("q") if by_place else None
        self._opus = array("q") if codec == "opus" else None
        # AAC states its rate in each packet of a bare stream. Containers renew its settings.
        states_rate = codec in (_RATE_BITS if by_place else STATE_THEIR_RATE)
        self._heads = bytearray() if states_rate else None
        self._extradata: dict[int, int | bytes] | None = (
            {} if codec in ("aac", "vorbis") and renews_settings else None
        )
        self._video = SettingsLog(codec, extradata) if codec in parameter_sets.CODECS else None
        self._is_bare, self._renews_settings = is_bare, renews_settings
        self._soundless: list[int] = []
        self._tag_ends: dict[int, int] = {}
        self._tag_left = 0  # bytes of a tag that began in an earlier packet
        self._last: deque[Packet] = deque(maxlen=_PADDED_PACKETS)

    def add(self, packet: Packet) -> None:
        pts, dts = packet.pts, packet.dts
        pts, dts = UNSET if pts is None else pts, UNSET if dts is None else dts
        if self._renews_settings and packet.has_sidedata("new_extradata"):
            self._renew(bytes(packet.get_sidedata("new_extradata")))
        if (video := self._video) and video.syntax.may_have_settings(memoryview(packet)):
            video.add(self._count, memoryview(packet))
        self._rows.extend((pts, dts, packet.duration or 0, packet.is_keyframe, packet.size))
        self._last.append(packet)
        if self._places is not None:
            self._places.append(-1 if (place := packet.pos) is None else place)
        if self._heads is not None:
            self._heads += bytes(self._frame_in(packet)[:8]).ljust(8)
        if self._opus is not None:
            toc, count = bytes(memoryview(packet)[:2]).ljust(2, b"\0")
            self._opus.append(_OPUS_FRAME[toc >> 3] * (1, 2, 2, count & 0x3F)[toc & 3])

    @property
    def _count(self) -> int:
        return len(self._rows) // 5

    def _renew(self, extradata: bytes) -> None:
        if self._extradata is not None:
            self._extradata[self._count] = extradata
        if self._video:
            self._video.renew(self._count, extradata)

    def _frame_in(self, packet: Packet) -> memoryview:
        """Return the packet without the tags that lie between the parts of a joined file."""
        content = memoryview(packet)
        if (content[0] == 0xFF and not self._tag_left) or self._codec not in syncframes.MPEG_AUDIO:
            return content
        if not (tags := self._tag_left or syncframes.tag_bytes(content)):
            return content
        # A picture in a tag can look like frames, so the parser may cut a tag into several packets.
        frame, began_earlier = content[tags:], self._tag_left > 0
        self._tag_left = max(tags - len(content), 0)
        is_whole = 0 < syncframes.frame_bytes(self._codec, frame) <= len(frame)
        # In a container, a summary has a timestamp of its own, and plays as silence.
        if not is_whole or (self._is_bare and syncframes.is_summary(frame)):
            self._soundless.append(self._count - 1)
            return content[:0]
        if began_earlier:
            self._tag_ends[self._count - 1] = tags
        return frame

    def table(self) -> PacketTable:
        pts, dts, durations, keyframes, sizes = np.array(self._rows, np.int64).reshape(-1, 5).T
        padding = sum(
            struct.unpack_from("<I", bytes(packet.get_sidedata("skip_samples")), 4)[0]
            for packet in self._last
            if packet.has_sidedata("skip_samples")
        )
        opus = None if self._opus is None else np.array(self._opus, np.int64)
        places = None if self._places is None else np.array(self._places, np.int64)
        changes = self._extradata or self._rate_changes()
        soundless, has_headers = self._soundless, self._codec in syncframes.CODECS
        if (
            has_headers
            and self._last
            and syncframes.is_cut_off(self._codec, memoryview(self._last[-1]))
        ):
            soundless = [*soundless, len(pts) - 1]
        return PacketTable(
            *(pts, dts, durations, keyframes.astype(bool), sizes, opus, padding, places, changes),
            settings=self._video.changes if self._video else None,
            soundless=soundless,
            tag_ends=self._tag_ends,
        )

    def _rate_changes(self) -> dict[int, int | bytes]:
        if self._heads is None:
            return {}
        sync_bits, sync_word, rate_bits = map(np.uint64, _RATE_BITS[self._codec])
        heads = np.frombuffer(self._heads, ">u8")
        stating = np.flatnonzero(heads & sync_bits == sync_word)
        rates = heads[stating] & rate_bits
        changes = np.flatnonzero(rates[1:] != rates[:-1]) + 1
        return dict(zip(stating[changes].tolist(), rates[changes].tolist(), strict=True))
