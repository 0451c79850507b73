"""Stream one video, with or without its sound, onto the training grid. Then read it back."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from avsync.clips.probe import PlacedSound
from avsync.errors import RecordError, ShortAudioError, SyncError
from avsync.media.files import Files
from avsync.media.geometry import Geometry, plan_geometry
from avsync.media.mixing import Wave, resample_soxr, resample_torchaudio
from avsync.media.picture import Pixels
from avsync.media.video import Video
from avsync.media.writer import Encoding, Mp4Writer, as_24_bit
from avsync.spec import ClipSpec
from avsync.timeline.audio import sample_count
from avsync.timeline.exact import Flags, Ints, runs_of

KEYFRAME_EVERY = 12
_SHORTEST_RUN = 16  # samples; FLAC has no smaller block
_COMPARED_FRAMES = 8
_WORST_DECIBELS = 15  # a picture further off than this is another picture, whatever the quality


@dataclass(frozen=True, eq=False)
class Frames:
    """Source frame `indices[n]` goes at tick `ticks[n]`."""

    video: Video
    geometry: Geometry
    ticks: Ints
    indices: Ints
    channels: int = 3


def kept_ticks(indices: Ints, close: Flags) -> Ints:
    """All but the repeats of a stalled frame, so that the stall is still one in the pack."""
    repeats = np.diff(indices, prepend=-1) == 0
    return np.flatnonzero(~(repeats & np.isin(indices, indices[~close])))


def sound_pieces(
    placed: PlacedSound, spec: ClipSpec, start: Fraction, fps: Fraction, ticks: int, until: Fraction
) -> Iterator[tuple[int, Wave]]:
    """(first output sample, samples), a few seconds at a time, leaving out what is missing."""
    assert spec.sample_rate is not None
    rate, times = spec.sample_rate, placed.times
    resample = resample_soxr if spec.resampler == "soxr" else resample_torchaudio
    whole, limit = times.span(start, ticks, fps, rate), times.sample_at(until)
    for at in range(0, sample_count(ticks, fps, rate), 2 * rate):
        span = whole.part(at, min(2 * rate, whole.count - at))
        first, count, lead = span.with_filter_margin()
        native, decoded = placed.sound.read(first, count, spec.channels)
        wave = resample(native, times.rate, rate)[:, lead : lead + span.count]
        if not np.isfinite(wave).all():
            raise SyncError("its audio is not all numbers. Re-encode it.", placed.sound.name)
        held = [(first + a, min(first + b, limit)) for a, b in runs_of(decoded)]
        for a, b in runs_of(span.mask(held)):
            if b - a >= _SHORTEST_RUN or a == 0 or b == span.count:
                yield at + a, wave[:, a:b]


def transcode(
    path: Path,
    frames: Frames,
    fps: Fraction,
    crf: float,
    sound: Iterator[tuple[int, Wave]] | None = None,
    spec: ClipSpec | None = None,
) -> None:
    # No B-frames, arithmetic coding or deblocking: each costs more to decode than it saves on disk.
    options = {"crf": str(crf), "tune": "fastdecode,psnr", "bf": "0", "g": str(KEYFRAME_EVERY)}
    if frames.channels == 1:
        encoding = Encoding({"qp": "0", "bf": "0", "g": "32"}, pixel_format="gray")
    else:
        encoding = Encoding(options | {"preset": "fast"}, "flac")
    rate = spec.sample_rate if spec and sound else None
    audio = (rate, spec.channels) if spec and rate else None
    wanted, repeats = np.unique(frames.indices, return_counts=True)
    compared = set(np.linspace(0, len(frames.ticks) - 1, _COMPARED_FRAMES).astype(int).tolist())
    samples: dict[int, Pixels] = {}
    heard = _Heard()

    with Mp4Writer(path, frames.geometry.size, fps, audio, encoding) as writer:
        number, piece = 0, next(sound, None) if sound else None
        if sound and piece is None:
            raise ShortAudioError("it has no audio within the record's segment. Leave it out.")
        pictures = frames.video.stream(wanted, frames.geometry, frames.channels)
        for (_, pixels), count in zip(pictures, repeats.tolist(), strict=True):
            for tick in frames.ticks[number : number + count].tolist():
                is_last = number == len(frames.ticks) - 1
                while sound and rate and piece and (is_last or piece[0] <= tick * rate / fps):
                    writer.write_sound(*piece)
                    heard.add(*piece)
                    piece = next(sound, None)
                writer.write_frame(tick, pixels)
                samples |= {number: pixels} if number in compared else {}
                number += 1
    try:
        _verify(path, frames, fps, samples, heard if rate else None)
    except RecordError as error:
        raise SyncError(
            f"its packed copy does not read back as written ({error.message}). "
            "Train on the original.",
            frames.video.name,
        ) from error


class _Heard:
    """Which samples exist, and a digest of them."""

    def __init__(self) -> None:
        self.held: list[tuple[int, int]] = []
        self.digest, self.channels = hashlib.sha256(), 1

    def add(self, first: int, wave: Wave) -> None:
        begins = self.held.pop()[0] if self.held and self.held[-1][1] == first else first
        self.held.append((begins, first + wave.shape[1]))
        self.channels = len(wave)
        self.digest.update(as_24_bit(wave).tobytes())


def _verify(
    path: Path, frames: Frames, fps: Fraction, samples: dict[int, Pixels], heard: _Heard | None
) -> None:
    with Files() as files:
        video = files.video(path)
        times = video.times
        if (
            len(times) != len(frames.ticks)
            or (times.stamps != frames.ticks * int(1 / (fps * times.time_base))).any()
        ):
            raise SyncError("its frames' times differ")
        for _ in video.decode(np.arange(len(times))):
            pass  # damage raises
        whole = plan_geometry(video.picture.display_size, None)
        for number, pixels in video.stream(np.array(sorted(samples)), whole, frames.channels):
            error = float(np.square(pixels - samples[number].astype(np.float32)).mean())
            if error > (0 if frames.channels == 1 else 255**2 / math.pow(10, _WORST_DECIBELS / 10)):
                raise SyncError(f"frame {number} differs")
        if heard is None:
            return
        sound, again = files.sound(path), _Heard()
        shift, step = (sound.origin - video.origin) * sound.rate, 30 * sound.rate
        for first, stop in sound.held:
            for at in range(first, stop, step):
                again.add(
                    at + round(shift), sound.read(at, min(step, stop - at), heard.channels)[0]
                )
        if again.held != heard.held or again.digest.digest() != heard.digest.digest():
            raise SyncError("its samples differ")
