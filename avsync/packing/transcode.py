"""Stream pictures, sound or both into one of a pack's MP4 files. Then read it back."""

from __future__ import annotations

import hashlib
import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np

from avsync.arrays import Ints, Pixels, Wave
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.clips.sound import Soundtrack
from avsync.errors import LimitError, RecordError, SyncError
from avsync.fields import Size
from avsync.media.packs.indexing import add_index
from avsync.media.packs.peaks import Peaks
from avsync.media.writing.writer import Mp4Writer, as_24_bit
from avsync.packing.coding import Coding
from avsync.spec.clip import ClipSpec, Resampler
from avsync.timeline.audio import AudioSpan
from avsync.timeline.exact import runs_of

_SHORTEST_RUN = 16  # samples; FLAC has no smaller block
_PIECE_SECONDS = 2
_COMPARED_FRAMES = 8
_WORST_DECIBELS = 15  # a picture further off than this is another picture, whatever the quality


@dataclass(frozen=True, eq=False)
class FramesToPack:
    """`pixels` yields one [channels, H, W] picture for each of the `ticks`."""

    pixels: Iterable[Pixels]
    ticks: Ints
    fps: Fraction
    size: Size
    channels: int


@dataclass(frozen=True)
class SoundToPack:
    """`span` of a soundtrack, for a file whose clock begins at the record's time `start`."""

    soundtrack: Soundtrack
    span: AudioSpan
    channels: int
    resampler: Resampler = "soxr"
    start: Fraction = Fraction(0)

    @property
    def delay(self) -> Fraction:
        """The time of the span's first sample in the file: at most half a sample from zero."""
        first = Fraction(self.span.first, self.span.sample_rate)
        return self.soundtrack.times.origin + first - self.start

    def pieces(self) -> Iterator[tuple[int, Wave]]:
        """Yield (first sample, samples), leaving out what is missing."""
        stream = self.soundtrack.stream(self.span, self.channels, self.resampler, _PIECE_SECONDS)
        for at, (wave, valid) in stream:
            for first, stop in runs_of(valid):
                if stop - first >= _SHORTEST_RUN or first == 0 or stop == len(valid):
                    yield at + first, wave[:, first:stop]


def transcode(
    path: Path, frames: FramesToPack | None, sound: SoundToPack | None, coding: Coding
) -> None:
    """Write the file with its index, and verify it. `sound` must have at least one piece."""
    with tempfile.TemporaryFile(dir=path.parent) as scratch:
        written = _Written(Peaks(scratch))
        _write(path, frames, sound, coding, written)
        try:
            delay = sound.delay if sound and frames else Fraction(0)
            add_index(path, written.peaks, delay, None if frames else written.sound.present)
            with OpenedRecord(path, ClipSpec(clock="audio"), NO_DEADLINE) as packed:
                if frames:
                    _verify_frames(packed, frames, written.frames)
                if sound:
                    _verify_sound(packed.soundtrack, sound.channels, delay, written.sound)
        except LimitError:
            raise
        except RecordError as error:
            raise SyncError(
                f"its packed copy does not read back as written ({error.message}). "
                "Train on the original."
            ) from error


class _SoundDigest:
    """Which samples exist, and a digest of the values that a pack keeps of them."""

    def __init__(self) -> None:
        self.present: list[tuple[int, int]] = []
        self.samples = hashlib.sha256()

    def add(self, first: int, wave: Wave) -> None:
        begins = self.present.pop()[0] if self.present and self.present[-1][1] == first else first
        self.present.append((begins, first + wave.shape[1]))
        kept = np.where(np.abs(wave.T) > 1, wave.T, as_24_bit(wave) / 2.0**31)
        self.samples.update(kept.tobytes())


@dataclass(frozen=True)
class _Written:
    """What went into a file. `frames` holds a few of them, by their number."""

    peaks: Peaks
    frames: dict[int, Pixels] = field(default_factory=dict)
    sound: _SoundDigest = field(default_factory=_SoundDigest)


def _write(
    path: Path,
    frames: FramesToPack | None,
    sound: SoundToPack | None,
    coding: Coding,
    written: _Written,
) -> None:
    """Write sound and pictures in the order of their times, so that a clip's bytes lie together."""
    pieces, rate = (sound.pieces(), sound.span.sample_rate) if sound else (iter(()), 1)
    piece = next(pieces, None)
    size, fps, channels = (
        (frames.size, frames.fps, frames.channels) if frames else (None, Fraction(1), 3)
    )

    def write_sound_until(sample: Fraction | float) -> None:
        nonlocal piece
        while piece and piece[0] <= sample:
            writer.write_sound(*piece)
            written.peaks.add(*piece)
            written.sound.add(*piece)
            piece = next(pieces, None)

    sound_format = (rate, sound.channels) if sound else None
    with Mp4Writer(path, size, fps, sound_format, coding.encoding(channels)) as writer:
        if frames:
            compared = np.linspace(0, len(frames.ticks) - 1, _COMPARED_FRAMES).astype(int).tolist()
            pictures = zip(frames.ticks.tolist(), frames.pixels, strict=True)
            for number, (tick, pixels) in enumerate(pictures):
                write_sound_until(tick * rate / fps)
                writer.write_frame(tick, pixels)
                if number in compared:
                    written.frames[number] = pixels
        elif piece:  # a sidecar begins with the first frame, whatever its timestamps say
            for at in range(0, piece[0], rate):
                silence = np.zeros((len(piece[1]), min(rate, piece[0] - at)), np.float32)
                writer.write_sound(at, silence)
        write_sound_until(math.inf)


def _verify_frames(packed: OpenedRecord, frames: FramesToPack, samples: dict[int, Pixels]) -> None:
    times = packed.video.times
    if not np.array_equal(times.stamps, frames.ticks * int(1 / (frames.fps * times.time_base))):
        raise SyncError("its frames' times differ")
    allowed = 0 if frames.channels == 1 else 255**2 / math.pow(10, _WORST_DECIBELS / 10)
    for frame in packed.frames(channels=frames.channels, precise=True):  # any damage raises
        if (sample := samples.get(frame.index)) is None:
            continue
        if np.square(frame.pixels() - sample.astype(np.float32)).mean() > allowed:
            raise SyncError(f"frame {frame.index} differs")


def _verify_sound(
    packed: Soundtrack, channels: int, delay: Fraction, written: _SoundDigest
) -> None:
    times, found = packed.times, _SoundDigest()
    for piece in SoundToPack(packed, times.between(delay, times.end), channels).pieces():
        found.add(*piece)
    if found.present != written.present or found.samples.digest() != written.samples.digest():
        raise SyncError("its samples differ")
