"""What a video stream holds: its picture format, and each frame's time and packet."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice

import av
import numpy as np

from avsync.arrays import Ints
from avsync.errors import LimitError, NoVideoError, UnsupportedMediaError
from avsync.limits import check_frame_size
from avsync.media.containers.container import Container, as_fraction, time_base
from avsync.media.containers.edits import Edit
from avsync.media.containers.packets import UNSET, Packet, PacketTable, undecodable
from avsync.media.containers.restarts import edits_of
from avsync.media.pictures.colour_tags import ColourTags
from avsync.media.pictures.picture_format import PictureFormat, read_format
from avsync.media.video.order import (
    OutputOrder,
    count_leading_pictures,
    damaged,
    decoded_order,
    first_complete_picture,
    stamped_order,
    video_decoder,
)
from avsync.timeline.exact import decimal, round_half_up
from avsync.timeline.frames import FrameTimes

MAX_REPEATED_FRAMES = 1_000_000  # that an edit list may add by playing parts again
_FIRST_FRAME_WITHIN = 600  # packets; a capture may begin in the middle of a long GOP
_FINEST_TIME_BASE = Fraction(1, 1_000_000)


@dataclass
class SettingsSurvey:
    """How far an MP4 was searched for new decoder settings."""

    plain: int = 0  # none were found before this packet


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """Packets are known by their number in decoding order, frames by theirs in display order."""

    stream: int
    picture: PictureFormat
    times: FrameTimes
    origin: Fraction  # the first frame's time on the container's clock
    packets: PacketTable
    ranks: Ints  # each packet's place in the decoder's output; -1 if it gives no frame
    frame_packets: Ints
    keyframes: Ints  # packet numbers, with rising ranks
    entry_ranks: Ints  # for each keyframe, the first rank that decodes from it
    joins: Ints  # the frames with which another edit or recording begins
    restarts: list[int]  # the packets with which another recording begins
    reordered: bool  # whether the stamps themselves show frames out of decoding order
    one_packet_each: bool  # False if some packets give no frame, as second fields do
    verified: bool  # whether the order was seen in a full decode
    survey: SettingsSurvey = field(default_factory=SettingsSurvey)  # which reads add to

    @property
    def nbytes(self) -> int:
        return 2 * self.packets.nbytes

    def closes_gop(self, keyframe: int) -> bool:
        """Return whether no frame that is decoded after `keyframe` is shown before it."""
        following = self.ranks[keyframe + 1 : keyframe + 3]  # the first may be a second field
        return not ((following >= 0) & (following < self.ranks[keyframe])).any()

    def last_packets(self, packets: Ints) -> Ints:
        """Return the last packet of each packet's frame: itself, or its second field."""
        if self.one_packet_each:
            return packets
        following = np.minimum(packets + 1, len(self.ranks) - 1)
        return np.where(self.ranks[following] < 0, following, packets)


def build_index(container: Container, number: int, threads: int) -> VideoIndex:
    """Return the index that the packets' timestamps and the first frame give."""
    container.expect_first_packets()
    packets = container.table(number)
    picture = _first_picture(container, number, threads)
    if container.format == "avi" and picture.reorder_depth and picture.codec in ("h264", "hevc"):
        return build_verified_index(container, number, threads, picture)  # its order is a guess
    edits = edits_of(container, number)
    output = stamped_order(packets, edits, _field_period(container, number, picture))
    return _assemble(container, number, threads, picture, output, edits)


def build_verified_index(
    container: Container, number: int, threads: int, picture: PictureFormat
) -> VideoIndex:
    """Return the index from a full decode, for streams whose timestamps mislead."""
    output = decoded_order(container, number, threads)
    return _assemble(container, number, threads, picture, output, edits_of(container, number))


def _first_picture(container: Container, number: int, threads: int) -> PictureFormat:
    packets = container.from_start(number)
    stream = container.stream(number)
    declared_aspect = as_fraction(stream.sample_aspect_ratio) if stream.codec_context else None
    # Until it decodes, the stream's decoder holds the container's tags.
    declared_tags = ColourTags.of(stream.codec_context or av.VideoFrame())
    held: list[Packet] = []  # a keyframe that gave no frame, since it may be half of one
    failure = None
    for packet in islice(packets, _FIRST_FRAME_WITHIN):
        decoder = video_decoder(container, number, threads)
        tried, held = [*held, packet], [packet] if packet.is_keyframe else []
        try:
            frames = [frame for each in tried for frame in decoder.decode(each)]
            frames = frames or decoder.decode(None)
        except av.FFmpegError as error:
            check_frame_size(decoder.height, decoder.width)
            held, failure = [], error
            continue
        if frames:
            return read_format(
                container, number, decoder, frames[0], declared_aspect, declared_tags
            )
    raise undecodable("frame", failure)


def _field_period(container: Container, number: int, picture: PictureFormat) -> Fraction | None:
    """Return how long a field of interlaced H.264 lasts, in the time base, or None."""
    stream = container.stream(number)
    if picture.codec != "h264" or not picture.interlaced:
        return None
    rate = as_fraction(stream.codec_context.framerate)
    return 1 / (2 * rate * time_base(stream)) if rate else None


def _assemble(
    container: Container,
    number: int,
    threads: int,
    picture: PictureFormat,
    output: OutputOrder,
    edits: list[Edit],
) -> VideoIndex:
    packets, order = container.table(number), output.packets
    unit = time_base(container.stream(number))
    ranks = np.full(len(packets), -1, np.int64)
    ranks[order] = np.arange(len(order))
    keys = np.flatnonzero(output.keyframes & (ranks >= 0))
    if output.verified or not len(keys):
        keys = np.union1d(keys, [0])
    keys = keys[ranks[keys] == np.maximum.accumulate(ranks[keys])]
    entry_ranks = np.maximum(ranks[keys], 0)
    if output.verified:
        entry_ranks[0] = 0

    # A player shows nothing that is outside the edits, or that it cannot decode.
    parts: list[_ShownFrames] = []
    for clock in _by_clock(edits):
        own = ranks[clock[0].packets]
        own = own[own >= 0]
        key = int(np.searchsorted(keys, clock[0].first_packet))
        if not len(own) or key == len(keys):
            continue
        low, high = int(own.min()), int(own.max()) + 1
        stamps = _display_stamps(container, packets, clock[0].packets, order[low:high], unit)
        spans = [_span(edit, stamps, unit, is_last=edit is edits[-1]) for edit in clock]
        wanted = low + min(first for first, _ in spans)
        keyframe = int(keys[key])
        if picture.starts_incomplete and not output.verified:
            complete = ranks[first_complete_picture(container, number, threads, keyframe)]
            entry_ranks[key:] = np.maximum(entry_ranks[key:], complete)
        if wanted < entry_ranks[key] < high and entry_ranks[key] <= max(ranks[keyframe], 0):
            before = order[wanted : entry_ranks[key]]
            entry_ranks[key] -= count_leading_pictures(container, number, threads, keyframe, before)
        for edit, (first, stop) in zip(clock, spans, strict=True):
            first = max(first, int(entry_ranks[key]) - low)
            if first < stop:
                parts.append(
                    _ShownFrames(edit, order[low + first : low + stop], stamps[first:stop])
                )
    lengths = [len(part.packets) for part in parts]
    _check_length(sum(lengths), len(order))

    shown = np.concatenate([part.packets for part in parts])
    # MP4 durations are steps between decoding times, so the last one belongs to the last frame.
    last = -1 if container.format == "mov" else order[-1]
    last_duration = int(packets.durations[last]) if shown[-1] == order[-1] else 0
    origin, times = _frame_times(parts, unit, last_duration)
    return VideoIndex(
        stream=number,
        picture=picture,
        times=times,
        origin=origin,
        packets=packets,
        ranks=ranks,
        frame_packets=shown,
        keyframes=keys,
        entry_ranks=entry_ranks,
        joins=np.cumsum(lengths)[:-1],
        restarts=[edit.first_packet for edit in edits if edit.first_packet],
        reordered=bool((np.diff(order) < 0).any()),
        one_packet_each=len(order) == len(packets),
        verified=output.verified,
    )


@dataclass(frozen=True, eq=False)
class _ShownFrames:
    """The frames that one edit shows."""

    edit: Edit
    packets: Ints
    stamps: Ints


def _by_clock(edits: list[Edit]) -> list[list[Edit]]:
    """Group the edits by clock. An edit list's share one, and each restart begins another."""
    return [edits] if edits[0].packets == edits[-1].packets else [[edit] for edit in edits]


def _span(edit: Edit, stamps: Ints, unit: Fraction, *, is_last: bool) -> tuple[int, int]:
    """Return the range of the sorted `stamps` that lies in `edit`."""
    first = 0 if edit.first is None else int(np.searchsorted(stamps, edit.first))
    if edit.until is None:
        return first, len(stamps)
    # An edit whose length was rounded up must not flash the first of the frames that it skips.
    until = edit.until if is_last else edit.until - edit.rounding
    return first, int(np.searchsorted(stamps, min(edit.stamp(until, unit), int(stamps[-1]) + 1)))


def _check_length(shown: int, stored: int) -> None:
    if not shown:
        raise NoVideoError("its video stream shows no frame. Leave the file out.")
    if shown - stored > MAX_REPEATED_FRAMES:
        raise LimitError(
            f"its edit list repeats over {MAX_REPEATED_FRAMES:,} frames, which is the limit. "
            "Leave the file out."
        )


def _frame_times(
    parts: list[_ShownFrames], unit: Fraction, last_duration: int
) -> tuple[Fraction, FrameTimes]:
    """Return the first frame's time on the container's clock, and all times from there."""
    opening, last = parts[0], parts[-1].edit
    origin = opening.edit.time(int(opening.stamps[0]), unit)
    cut = None if last.until is None else last.time(last.stamp(last.until, unit), unit) - origin
    stamps = opening.stamps - opening.stamps[0]
    if len(parts) > 1:
        stamps, finer = _joined_stamps(parts, origin, unit)
        unit, last_duration = unit / finer, last_duration * finer
    return origin, FrameTimes.from_stamps(stamps, unit, last_duration=last_duration, cut=cut)


def _joined_stamps(parts: list[_ShownFrames], origin: Fraction, unit: Fraction) -> tuple[Ints, int]:
    """Return timestamps relative to `origin`, and how many times finer than `unit` they are.

    They have to be finer where an edit begins between two of the track's own stamps.
    """
    shifts = [(each.edit.time(int(each.stamps[0]), unit) - origin) / unit for each in parts]
    finer = math.lcm(*(shift.denominator for shift in shifts))
    finer = min(finer, math.ceil(unit / _FINEST_TIME_BASE))
    if shifts[-1] * finer >= 1 << 60:
        raise damaged("its edit list lasts for years")
    stamps = [
        (part.stamps - part.stamps[0]) * finer + round_half_up(shift * finer)
        for part, shift in zip(parts, shifts, strict=True)
    ]
    return np.concatenate(stamps), finer


def _display_stamps(
    container: Container, packets: PacketTable, clock: slice, order: Ints, unit: Fraction
) -> Ints:
    """Return the sorted timestamps of the frames in `order`, whose packets lie in `clock`."""
    # AVI stores no presentation times: chunk n is on screen during frame period n.
    counted = container.format == "avi" or bool((packets.pts[order] == UNSET).any())
    stamps = packets.stamps(decoding_order=counted)
    if stamps is None:
        raise UnsupportedMediaError("its frames have no timestamps. Remux it with a frame rate.")
    own, keyframes = stamps[clock], packets.keyframes[clock]
    reached = np.maximum.accumulate(own)[keyframes]
    setback = np.flatnonzero(own[keyframes] < reached - int(1 / unit))
    if len(setback):
        at = int(reached[setback[0]] - own[0]) * unit
        raise UnsupportedMediaError(
            f"its timestamps jump backwards after {decimal(at)} s, as in recordings joined byte "
            "by byte. Remux the file, which renumbers them."
        )
    stamps = np.sort(stamps[order], kind="stable")
    if counted and container.format != "avi" and packets.pts[order[0]] != UNSET:
        stamps += packets.pts[order[0]] - stamps[0]
    return stamps
