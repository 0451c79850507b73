"""An open media file: its streams, its packet tables, and exact seeking."""

from __future__ import annotations

import errno
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import partial
from typing import Any

import av
import av.container
import numpy as np
from av.stream import Discard, Disposition, Stream

from avsync.errors import (
    CorruptMediaError,
    NotMediaError,
    NoVideoError,
    RecordError,
    TruncatedMediaError,
    UnsupportedMediaError,
)
from avsync.fields import Size
from avsync.framing.geometry import Box
from avsync.limits import MAX_FRAME_PIXELS
from avsync.media.containers import headers, mp4, ogg, other_formats
from avsync.media.containers.declared_crop import clean_aperture, pixel_crop
from avsync.media.containers.packets import STATE_THEIR_RATE, Packet, PacketLog, PacketTable
from avsync.media.containers.parameter_sets import Read
from avsync.media.containers.streamed import with_true_sizes
from avsync.storage import cache, disk_cache
from avsync.storage.deadline import check_deadline
from avsync.storage.disk_cache import Index
from avsync.storage.remote.file import SMALL_FILE
from avsync.storage.sources import CallbackInput, Input, requesting_together
from avsync.timeline.exact import decimal

# Self-contained formats only. Playlists and scripts (hls, concat, dash) name other files.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,dv,rm,ivf,yuv4mpegpipe,gif,apng,"
    "wav,w64,aiff,caf,au,flac,mp3,aac,ac3,eac3,amr,wv"
)
_GUARDS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
MPEG_FORMATS = {"mpeg", "mpegts"}
BARE_SOUND_FORMATS = {"aac", "mp3", "ac3", "eac3"}  # packets with no stamps around them
# These have no index, and stamps that can restart or that FFmpeg makes up. So they seek by byte.
_SEEK_BY_BYTE = MPEG_FORMATS | BARE_SOUND_FORMATS
# After a seek by byte, the parser gives the first packets wrong sizes and timestamps.
SETTLING_PACKETS = (24, 240)
_SHORT_SEEK = 32 << 10  # bytes
_DECLARES_DURATION = {"flv", "asf"}
_TEXT_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


def as_fraction(value: Any) -> Fraction | None:
    """Return a rational of PyAV 18 or 19 as a `Fraction`, or None if it is unset."""
    return Fraction(value.numerator, value.denominator) if value else None


def time_base(stream: Stream) -> Fraction:
    return as_fraction(stream.time_base) or Fraction(1)


def codec_name(stream: Stream) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"


class _Scan(dict[int, PacketTable]):
    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.values())


class Container:
    """Demuxes one `Input`, which stays the caller's to close.

    Streams are referred to by number, because a rewind replaces PyAV's stream objects.
    """

    def __init__(self, data: Input) -> None:
        head = data.read_at(0, headers.HEAD_BYTES)
        self.name, self._data = data.label, with_true_sizes(data, head)
        self._facts: dict[Hashable, Any] = {}
        self._tables: dict[int, PacketTable] = {}
        self._declared_size = headers.declared_size(head)
        data.check_size(self._declared_size)
        try:
            tracks = mp4.read_tracks(data) if headers.is_mp4(head) else []
        except TruncatedMediaError as error:  # images that are made of boxes have no moov either
            raise other_formats.refusal(head) or error from None
        self._tracks, self._reservations = tracks, 0
        self._has_sample_tables = bool(tracks) and not any(track.fragmented for track in tracks)
        self._spare: Container | None = None
        self._open()
        self.format = self._av.format.name.split(",")[0]
        self._track_of = self._match_tracks()

    def _match_tracks(self) -> dict[int, mp4.Mp4Track]:
        """Return each stream's MP4 track.

        They are matched from the end, since ids can repeat and an animated AVIF's poster is first.
        """
        matched, unmatched = {}, self._tracks[::-1]
        for stream in reversed(self.streams() if unmatched else []):
            track = next((track for track in unmatched if track.id == stream.id), None)
            if track and not stream.disposition & Disposition.attached_pic:
                matched[stream.index] = track
                unmatched.remove(track)
        return matched

    def _open(self) -> None:
        options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        if self._tracks:
            options["ignore_editlist"] = "1"
        if self._has_sample_tables:
            # The header says all that is needed, so FFmpeg's trial decode is switched off.
            options |= {"codec_whitelist": "none", "probesize": "32"}
        self._input = CallbackInput(self._data, short_reads=True)
        try:
            file: Any = self._input
            self._av: av.container.InputContainer = av.open(
                file, "r", options=options | _GUARDS, **_TEXT_OPTIONS
            )
        except av.FFmpegError as error:
            self._input.raise_failure()
            raise self._unopened(error) from error
        self._at_start = True

    def _unopened(self, error: av.FFmpegError) -> RecordError:
        head = self._data.read_at(0, headers.HEAD_BYTES)
        if refusal := other_formats.refusal(head):
            return refusal
        if self._tracks or self._declared_size:
            return CorruptMediaError(
                f"its header is damaged ({error.strerror}). Fetch the file again."
            )
        if error.errno == errno.EINVAL:  # FFmpeg knows the format, but it is not in `_FORMATS`
            return UnsupportedMediaError(
                f"its format, which begins with {head[:16]!r}, is not one that avsync reads. "
                "Convert it to MP4, FLAC or PNG."
            )
        return NotMediaError(
            f"not a self-contained video, sound or image: it begins with {head[:16]!r}. "
            "Fetch the file again, or leave it out."
        )

    def close(self) -> None:
        self._av.close()
        if self._spare:
            self._spare.close()

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep this demuxer for a decode that pauses between frames, so that no seek moves it."""
        self._reservations += 1
        try:
            yield
        finally:
            self._reservations -= 1

    def available(self) -> Container:
        """Return this demuxer or, while it is reserved, a second one on the same bytes."""
        if self._reservations and self._spare is None:
            self._spare = Container(self._data)
        return self._spare if self._reservations and self._spare else self

    def stream(self, number: int) -> Any:
        return self._av.streams[number]

    def streams(self, kind: str | None = None) -> list[Any]:
        """Return the "video", the "audio" or all streams. Cover art is not video."""
        if kind is None:
            return list(self._av.streams)
        return [
            stream
            for stream in self._av.streams
            if stream.type == kind and not stream.disposition & Disposition.attached_pic
        ]

    def main_video(self) -> int:
        """Return the number of the default video stream, or else of the largest."""
        streams = self.streams("video")
        if not streams:
            raise NoVideoError(
                "it has no video stream. A sound file belongs in the record's `audio`."
            )

        def merit(stream: Any) -> tuple[bool, bool, int]:
            # An animated AVIF also holds its poster, which is no track.
            moves = not self._tracks or self.mp4_track(stream.index) is not None
            decoder = stream.codec_context
            pixels = decoder.width * decoder.height if decoder else -1
            return moves, bool(stream.disposition & Disposition.default), pixels

        return int(max(streams, key=merit).index)

    def remember(self, key: Hashable, build: Callable[[], Index]) -> Index:
        """Return `build()`, which is cached for as long as the file is unchanged."""
        if key not in self._facts:
            if (identity := self._data.identity) is None:
                self._facts[key] = build()
            elif self._has_sample_tables:
                self._facts[key] = cache.indexes.get(
                    (identity, key), build, lambda fact: fact.nbytes + cache.PER_ENTRY
                )
            else:  # it has no sample table, so learning anything takes a scan of all of it
                self._facts[key] = disk_cache.remember((identity, key), build, cache.PER_ENTRY)
        fact: Index = self._facts[key]
        return fact

    def mp4_track(self, number: int) -> mp4.Mp4Track | None:
        return self._track_of.get(number)

    def check_not_encrypted(self, number: int) -> None:
        if (track := self.mp4_track(number)) and track.encrypted:
            raise UnsupportedMediaError(
                f"its {self.stream(number).type} is encrypted. Use a copy that is not."
            )

    def crop(self, number: int, stored_size: Size) -> Box | None:
        """Return the part of a decoded frame that is shown, before rotation. None is all."""
        if self.format == "matroska":
            videos = [stream.index for stream in self.streams("video")]
            return pixel_crop(self._data, videos.index(number), stored_size)
        track = self.mp4_track(number)
        return clean_aperture(track.description, stored_size) if track else None

    def sample_table(self, number: int) -> mp4.Mp4Track | None:
        """Return the stream's MP4 sample table, if it has a complete and plausible one."""
        stream, track = self.stream(number), self.mp4_track(number)
        if not track or track.fragmented or not len(stream.index_entries):
            return None
        last = stream.index_entries[len(stream.index_entries) - 1]
        self._data.check_size(last.pos + last.size)
        plausible = (
            time_base(stream) == Fraction(1, track.timescale)
            and track.samples > 0
            and (track.durations >= 0).all()
            and (track.offsets[:, 0] >= 0).all()
            and track.offsets[:, 0].sum() in (0, track.samples)
        )
        return track if plausible else None

    def table(self, number: int) -> PacketTable:
        """Return every packet of a stream, from the sample table or else from a scan."""
        if number not in self._tables:
            self._tables[number] = self._listed(number) or self.scanned(number)
        return self._tables[number]

    def scanned(self, number: int) -> PacketTable:
        """Return every packet of a stream as the demuxer gives it, from a scan of the file."""
        return self.remember("scan", self._scan)[number]

    @property
    def is_remote(self) -> bool:
        return self._data.is_remote

    @property
    def is_small(self) -> bool:
        """Whether all of the file takes about as long to fetch as a part of it."""
        return self._data.size <= SMALL_FILE

    @property
    def is_at_hand(self) -> bool:
        """Whether any part of the file can be read without a request."""
        return self._data.at_hand(0, self._data.size) == self._data.size

    def sample_readers(self, number: int, samples: list[int]) -> Iterator[Read]:
        """Yield for each of these samples of an MP4 stream a function that reads a part of it."""
        entries = self.stream(number).index_entries

        def read(start: int, size: int, at: int, count: int) -> bytes:
            return self._data.read_at(start + at, min(count, size - at))

        return (partial(read, entry.pos, entry.size) for entry in map(entries.__getitem__, samples))

    def sample_heads(
        self, number: int, samples: list[int], count: int
    ) -> Sequence[bytes | memoryview]:
        """Return `count` bytes from the start of each of these samples of an MP4 stream."""
        entries = self.stream(number).index_entries
        places = [entries[sample].pos for sample in samples]
        if self.is_small:
            low = min(places)
            span = memoryview(self._data.read_at(low, max(places) + count - low))
            return [span[place - low : place - low + count] for place in places]
        with requesting_together():
            for place in places if self.is_remote else ():
                self._data.expect(place, place + count)
        return self._data.read_each(places, count)

    def expect_first_packets(self) -> None:
        """Start fetching the first sample of each stream of a remote MP4, which opening decodes."""
        if not (self.is_remote and self._has_sample_tables):
            return
        streams = self.streams("video") + self.streams("audio")[:1]
        firsts = [stream.index_entries[0] for stream in streams if len(stream.index_entries)]
        with requesting_together():
            for entry in firsts:  # FFmpeg reads through a short gap rather than seek over it
                self._data.expect(entry.pos - _SHORT_SEEK, entry.pos + entry.size)

    def expect_packets(self, number: int, table: PacketTable, first: int, last: int) -> None:
        """Start fetching the packets from `first` to `last`, if their places are known."""
        last = min(last, len(table) - 1)
        if table.places is not None:  # the parser completes a packet only within the next
            places = table.places_filled()
            stop = places[last + 2] if last + 2 < len(table) else self._data.size
            self._data.expect(max(int(places[max(first - SETTLING_PACKETS[0], 0)]), 0), int(stop))
        elif len(entries := self.stream(number).index_entries) == len(table):
            self._data.expect(entries[first].pos, entries[last].pos + entries[last].size)

    def expect_stamps(self, number: int, first: int, last: int) -> None:
        """Start fetching the samples of an MP4 stream that hold these two timestamps or between."""
        entries = self.stream(number).index_entries
        low, high = (
            max(bisect_right(entries, stamp, key=lambda entry: entry.timestamp) - 1, 0)
            for stamp in (first, last)
        )
        # A read ends on seeing the next packet, which a parser completes only within the one after.
        high = min(high + 2, len(entries) - 1)
        self._data.expect(entries[low].pos, entries[high].pos + entries[high].size)

    def _listed(self, number: int) -> PacketTable | None:
        track, entries = self.sample_table(number), self.stream(number).index_entries
        if not track or track.samples != len(entries) or self._may_change_rate(number, track):
            return None
        table = PacketTable.from_mp4(track)
        span = entries[len(entries) - 1].timestamp - entries[0].timestamp
        return table if span == table.dts[-1] else None

    def _may_change_rate(self, number: int, track: mp4.Mp4Track) -> bool:
        """Return whether the packets' durations vary, as after a change of sample rate."""
        stream, (counts, durations) = self.stream(number), track.durations.T
        if stream.type != "audio" or not (
            self._renews_settings(number) or codec_name(stream) in STATE_THEIR_RATE
        ):
            return False
        return bool(counts[np.abs(durations - durations[0]) > durations[0] / 25].sum() > 2)

    def _renews_settings(self, number: int) -> bool:
        track = self.mp4_track(number)
        return track.has_several_descriptions if track else self.format in ("flv", "ogg")

    def _scan(self) -> _Scan:
        logs = {
            stream.index: PacketLog(
                codec_name(stream),
                stream.codec_context.extradata if stream.codec_context else None,
                by_place=self.format in _SEEK_BY_BYTE,
                is_bare=self.format in BARE_SOUND_FORMATS,
                renews_settings=self._renews_settings(stream.index),
            )
            for stream in self.streams("video") + self.streams("audio")
        }
        for packet in self.from_start(*logs):
            logs[packet.stream_index].add(packet)
        scan = _Scan({number: log.table() for number, log in logs.items()})
        for stream in self.streams("video"):
            table, track = scan[stream.index], self.mp4_track(stream.index)
            if track and track.fragmented and (table.pts != table.dts).any():
                offsets = mp4.fragment_offsets(self._data, stream.id)
                scan[stream.index] = table.with_offsets(track, offsets)
            elif self.format == "mpeg":
                scan[stream.index] = table.without_guesses_across_jumps()
        for stream in self.streams("audio") if self.format == "ogg" else ():
            if codec_name(stream) == "vorbis" and stream.index in scan:
                head = self._data.read_at(0, ogg.HEAD_BYTES)
                scan[stream.index] = ogg.with_first_page_in_place(scan[stream.index], head)
        self._check_duration(scan)
        return scan

    def _check_duration(self, scan: _Scan) -> None:
        """Raise if the data ends well before the duration that the header states.

        Most formats misstate it too often, so they are refused only if the file ends in zeros.
        """
        never_written = not any(self._data.read_at(max(0, self._data.size - 4096), 4096))
        if not self._av.duration or not (never_written or self.format in _DECLARES_DURATION):
            return
        declared = Fraction(self._av.duration, av.time_base)
        real = max(
            (
                int((table.pts + table.durations).max(initial=0)) * time_base(self.stream(number))
                for number, table in scan.items()
            ),
            default=declared,
        )
        if real < declared * Fraction(19, 20) - 1:
            raise TruncatedMediaError(
                f"its data ends at {decimal(real)} s, but its header promises "
                f"{decimal(declared)} s. Fetch it again."
            )

    def demux(self, *numbers: int) -> Iterator[Packet]:
        """Yield the packets of these streams, from wherever the demuxer is."""
        self._at_start = False
        for stream in self._av.streams:
            stream.discard = Discard.default if stream.index in numbers else Discard.all
        packets: Any = self._av.demux([self.stream(number) for number in numbers])
        try:
            with closing(packets):  # PyAV's generator leaks its buffer if it is merely dropped
                for packet in packets:
                    self._input.raise_failure()
                    check_deadline(self.name)
                    if packet.size:
                        yield packet
        except av.FFmpegError as error:
            self._input.raise_failure()
            if isinstance(error, av.error.PatchWelcomeError):
                raise UnsupportedMediaError(
                    "it uses a feature of its format that FFmpeg does not implement. Convert it "
                    "with a program that plays it."
                ) from error
            raise CorruptMediaError(
                f"its packets cannot be read ({error.strerror}). Fetch the file again."
            ) from error

    def from_start(self, *numbers: int) -> Iterator[Packet]:
        """Return all packets of these streams. A seek to zero can miss the first ones."""
        if not self._at_start and not (self._tracks and self.seek(numbers[0], 0)):
            self._av.close()
            self._open()
        return self.demux(*numbers)

    def from_stamp(self, number: int, stamp: int) -> Iterator[Packet]:
        """Return the packets of an MP4 stream, from the one that holds `stamp`."""
        return self.demux(number) if self.seek(number, stamp) else self.from_start(number)

    def seek(self, number: int, target: int, *, by_byte: bool = False) -> bool:
        """Move to a keyframe near the timestamp `target`, or to that byte. False on failure."""
        stream, videos = self.stream(number), self.streams("video")
        if not (self._tracks or by_byte) and videos and stream.type == "audio":
            # Only the video is indexed.
            target = int(target * time_base(stream) / time_base(videos[0]))
            stream = videos[0]
        stream.discard = Discard.default
        self._at_start = False
        try:
            self._av.seek(target, stream=stream, unsupported_byte_offset=by_byte)
        except av.FFmpegError:
            self._input.raise_failure()
            return False
        return True
