"""The video reader: decodes the frames that it is asked for, and as little else as it can."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, islice

import av
import numpy as np
from av.video.frame import PictureType

from avsync.arrays import Ints
from avsync.errors import CorruptMediaError, SyncError
from avsync.limits import check_frame_size
from avsync.media.containers.container import Container, as_fraction
from avsync.media.containers.packets import UNSET, Packet, in_bursts, new_packet
from avsync.media.containers.parameter_sets import Syntax
from avsync.media.containers.seeking import packets_from
from avsync.media.video import ffv1
from avsync.media.video import index as video_index
from avsync.media.video.order import damaged, video_decoder
from avsync.media.video.reader import DecodedFrame, StaleIndexError, Video
from avsync.media.video.sequences import SequenceWatch
from avsync.media.video.settings import changes_for, first_needed
from avsync.timeline.exact import decimal

# Decoders that obey `skip_frame` packet by packet and leave the other frames bit-exact.
_SKIPS_EXACTLY = {"h264", "hevc", "mpeg1video", "mpeg2video"}
_FLAGGED_BEFORE_JOIN = 2  # packets
_RECOVERY_PACKETS = 300  # enough for a stream whose keyframes refresh only part of the picture


class VideoStream(Video):
    """The main video stream of a container."""

    def __init__(self, container: Container, threads: int = 1) -> None:
        self.name, self._container, self._threads = container.name, container, threads
        self._decoded_to = 0  # the last packet that the stream's decoder may have seen
        number = container.main_video()
        self._adopt(
            container.remember("video", lambda: video_index.build_index(container, number, threads))
        )

    def _adopt(self, index: video_index.VideoIndex) -> None:
        self.index = index
        self.picture, self.times, self.origin = index.picture, index.times, index.origin

    @property
    def keyframes(self) -> Ints:
        return np.flatnonzero(np.isin(self.index.frame_packets, self.index.keyframes))

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        with self._container.reserved():
            for run, key in self._runs(wanted):
                yield from self._decode_run(run, key)

    def expect(self, indices: Ints) -> None:
        if not self._container.is_remote:
            return
        index, wanted = self.index, np.unique(indices[indices >= 0])
        if self.picture.interlaced:
            wanted = self._with_neighbours(wanted)
        for run, key in self._runs(wanted):
            first = first_needed(self._container, index, int(index.keyframes[key]))
            stop = self._packet_after(run)
            self._container.expect_packets(index.stream, index.packets, first, stop - 1)

    def _runs(self, wanted: Ints) -> list[tuple[Ints, int]]:
        """Return the frames to decode without seeking, each with its keyframe's number."""
        joins = self.index.joins
        parts = np.split(wanted, np.unique(wanted.searchsorted(joins))) if len(joins) else [wanted]
        return [run for part in parts for run in self._runs_within_an_edit(part)]

    def _runs_within_an_edit(self, wanted: Ints) -> list[tuple[Ints, int]]:
        index, packets = self.index, self.index.frame_packets[wanted]
        keys = np.maximum(np.searchsorted(index.entry_ranks, index.ranks[packets], "right") - 1, 0)
        # A run goes on while the next keyframe is no jump ahead.
        reached = np.maximum.accumulate(index.last_packets(packets))
        jumps = np.flatnonzero(index.keyframes[keys[1:]] > reached[:-1] + 1) + 1
        runs = zip(np.split(wanted, jumps), np.split(keys, jumps), strict=True)
        return [(run, int(run_keys[0])) for run, run_keys in runs if len(run)]

    def _decode_run(self, wanted: Ints, key: int) -> Iterator[DecodedFrame]:
        """Decode a run quickly. On failure retry from further back, and then index it anew."""
        index, done = self.index, 0
        keyframe = int(index.keyframes[key])
        try:
            for decoded in self._decode_from(keyframe, wanted, key, careful=False):
                done += 1
                yield decoded
            return
        except CorruptMediaError:
            pass  # keyframe flags can be wrong, and HEVC layers can refer to "unreferenced" frames
        earlier = np.searchsorted(index.keyframes, keyframe - _RECOVERY_PACKETS, "right") - 1
        first = int(index.keyframes[max(int(earlier), 0)])
        try:
            yield from self._decode_from(first, wanted[done:], key, careful=True)
        except StaleIndexError as error:
            if index.verified:
                raise damaged(error.message) from None
            arguments = self._container, index.stream, self._threads, index.picture
            self._adopt(
                self._container.remember(
                    "verified video", lambda: video_index.build_verified_index(*arguments)
                )
            )
            raise

    def _decode_from(
        self, first: int, wanted: Ints, key: int, *, careful: bool
    ) -> Iterator[DecodedFrame]:
        """Decode from packet `first`. Faults before keyframe number `key` are ignored."""
        index = self.index
        keyframe, key_rank = int(index.keyframes[key]), int(index.entry_ranks[key])
        frame_of = dict(zip(index.frame_packets[wanted].tolist(), wanted.tolist(), strict=True))
        can_skip = index.one_packet_each and index.picture.codec in _SKIPS_EXACTLY
        skipping = can_skip and index.reordered and not careful
        is_ffv1, stop = index.picture.codec == "ffv1", self._packet_after(wanted)
        decoder, packets, watch = self._packets(first, stop, careful=careful)
        ranks, previous, remaining = index.ranks, key_rank - 1, len(frame_of)
        demuxed: dict[int, int | None] = {}
        # A keyframe is trusted once it proves to be one. Those of an intra-refresh stream never
        # do, but an index that calls every packet a keyframe is simply wrong.
        grounded = first == 0 or (careful and len(index.keyframes) < len(index.packets))
        # The index has seen its leading pictures decode, or the stream's first refresh complete.
        grounded |= key_rank < ranks[keyframe] or (key == 0 and key_rank > ranks[keyframe])

        for number, packet in enumerate(chain(in_bursts(packets, self._burst), [None]), first):
            frames = []
            if packet is not None:
                if packet.is_keyframe and watch.changes_at(packet) and index.closes_gop(number):
                    with suppress(av.FFmpegError):  # any frames that this loses are missed below
                        frames = decoder.decode(None)
                    decoder = video_decoder(self._container, index.stream, self._threads, new=True)
                    decoder.extradata = watch.extradata
                is_corrupt = packet.is_corrupt or (is_ffv1 and ffv1.is_damaged(bytes(packet)))
                if is_corrupt and number >= keyframe and not self._may_end_a_join(number):
                    raise damaged(f"the video {self._near(number)} is damaged")
                # The decoder hands the number back on the packet's frame.
                demuxed[number], packet.pts = index.packets.read_stamp(packet), number
                if skipping:
                    decoder.skip_frame = "DEFAULT" if number in frame_of else "NONREF"
            try:
                frames += decoder.decode(packet)
            except av.FFmpegError as error:
                check_frame_size(decoder.height, decoder.width)
                if packet is None or ranks[number] >= key_rank:
                    raise damaged(f"the video {self._near(number)} does not decode") from error
                continue
            for frame in frames:
                source = frame.pts
                grounded = grounded or frame.pict_type == PictureType.I
                if source is not None and ranks[source] < 0 <= previous and not index.verified:
                    raise StaleIndexError(f"the fields {self._near(source)} do not pair up")
                if source is None or (rank := int(ranks[source])) < key_rank:
                    continue  # it refers to frames before the keyframe, and is not wanted
                if frame.is_corrupt:
                    raise damaged(f"the video {self._near(source)} is damaged")
                if not grounded:
                    raise StaleIndexError(f"there is no keyframe {self._near(source)}")
                # Frames are left out on purpose when skipping, and by a flush before B-frames.
                unbroken = not skipping and not (packet is None and index.reordered)
                if rank <= previous or (unbroken and rank > previous + 1):
                    raise StaleIndexError(f"frames {self._near(source)} are missing or misordered")
                previous = rank
                if source in frame_of:
                    at = frame_of[source]
                    if at != wanted[-remaining]:
                        raise StaleIndexError(f"a frame {self._near(source)} is missing")
                    self._check_stamp(at, demuxed.pop(source), index.packets.listed_stamp(source))
                    if declared := self.picture.container_tags:
                        declared.complete(frame)
                    yield DecodedFrame(at, frame, self._pixel_aspect(decoder, frame))
                    remaining -= 1
                    if not remaining:
                        return
        raise StaleIndexError(f"frames {self._near(stop - 1)} are missing")

    def _packet_after(self, wanted: Ints) -> int:
        """Return the first packet that a decode of the frames `wanted` does not read."""
        index = self.index
        # Stamps that show no reordering may be hiding it. Reading on lets the decoder reveal it.
        overrun = 0 if index.reordered else index.picture.reorder_depth
        last = min(int(index.frame_packets[wanted].max()) + overrun, len(index.packets) - 1)
        return int(index.last_packets(np.array([last]))[0]) + 1

    def _packets(
        self, first: int, stop: int, *, careful: bool
    ) -> tuple[av.VideoCodecContext, Iterator[Packet], SequenceWatch]:
        """Return a decoder set up for packet `first`, the packets up to `stop`, and their watch."""
        container, index = self._container, self.index
        decoded_to, self._decoded_to = self._decoded_to, max(self._decoded_to, stop - 1)
        changes = changes_for(container, index, first, decoded_to, careful=careful)
        packets: Iterator[Packet] = packets_from(container, index.stream, index.packets, first)
        packets = islice(packets, stop - first)
        must_renew = decoded_to > 0 if changes is None else bool(changes)
        decoder = video_decoder(container, index.stream, self._threads, new=must_renew)
        codec = index.picture.codec
        units: list[bytes] = []
        if changes:
            extradata, units = changes.before(first, codec)
            decoder.extradata = extradata or decoder.extradata
            settings = Syntax(codec, decoder.extradata).joined(units)
            packets = chain((_after(settings, one) for one in islice(packets, 1)), packets)
        return decoder, packets, SequenceWatch(codec, decoder.extradata, units)

    def _may_end_a_join(self, packet: int) -> bool:
        """Return whether MPEG-TS may have flagged `packet` only because a join follows it.

        If a keyframe or a new recording follows, nothing else depends on them, and the decoder can
        judge them alone.
        """
        following = range(packet + 1, min(packet + 1 + _FLAGGED_BEFORE_JOIN, len(self.index.ranks)))
        return self._container.format == "mpegts" and any(
            self.index.packets.keyframes[number] or number in self.index.restarts
            for number in following
        )

    def _check_stamp(self, frame: int, demuxed: int | None, listed: int) -> None:
        """Raise if the demuxer gave another timestamp than the plan was made from."""
        if demuxed is not None and listed not in (demuxed, UNSET):
            planned = self.times.time(frame)
            decoded = planned + (demuxed - listed) * self.times.time_base
            raise SyncError(
                f"frame {frame} was planned at {decimal(planned)} s but decoded at "
                f"{decimal(decoded)} s. Remux the file, which rebuilds its index."
            )

    def _pixel_aspect(self, decoder: av.VideoCodecContext, frame: av.VideoFrame) -> Fraction:
        picture = self.picture
        if (frame.height, frame.width) != picture.stored_size:
            coded = as_fraction(decoder.sample_aspect_ratio)
            if coded and coded != picture.coded_aspect:
                return coded
        return picture.pixel_aspect

    def _near(self, packet: int) -> str:
        index = self.index
        packet = min(packet, len(index.ranks) - 1)
        rank = index.ranks[packet - 1 if index.ranks[packet] < 0 < packet else packet]
        frame = int(np.abs(index.ranks[index.frame_packets] - rank).argmin())
        return f"near {decimal(self.times.time(frame))} s"


def _after(settings: bytes, packet: Packet) -> Packet:
    """Return a copy of `packet` that begins with `settings`."""
    joined = new_packet(settings + bytes(packet))
    joined.pts, joined.dts, joined.is_corrupt = packet.pts, packet.dts, packet.is_corrupt
    joined.is_keyframe = packet.is_keyframe
    return joined
