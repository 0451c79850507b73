"""Stream one video, with or without its sound, onto the training grid. Then read it back."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from avsync.arrays import Pixels, Wave
from avsync.clips.opened import OpenedRecord
from avsync.clips.plan import Retimed
from avsync.errors import RecordError, ShortAudioError, SyncError
from avsync.media.packs.stored_index import add_index
from avsync.media.video.reader import Video
from avsync.media.writing.writer import Encoding, Mp4Writer, as_24_bit
from avsync.spec import ClipSpec
from avsync.timeline.audio import AudioSpan
from avsync.timeline.exact import runs_of

LONGEST_KEYFRAME_INTERVAL = 12
_SHORTEST_RUN = 16  # samples; FLAC has no smaller block
_PIECE_SECONDS = 2  # of sound between the frames, so that a clip's bytes lie together
_COMPARED_FRAMES = 8
_WORST_DECIBELS = 15  # a picture further off than this is another picture, whatever the quality


def keyframe_interval_for(num_frames: int | None) -> int:
    """The keyframe spacing at which a clip of `num_frames` from a random start decodes fastest.

    A load first decodes half an interval of unwanted frames, on average. Against that, a keyframe
    costs more to decode than another frame. The sum is least near the root of the frame count.
    """
    if num_frames is None:
        return LONGEST_KEYFRAME_INTERVAL
    return min(math.ceil(math.sqrt(3 * num_frames)), LONGEST_KEYFRAME_INTERVAL)


@dataclass(frozen=True)
class Coding:
    crf: float
    keyframe_interval: int

    def encoding(self, channels: int) -> Encoding:
        if channels == 1:
            return Encoding({"qp": "0", "bf": "0", "g": "32"}, pixel_format="gray")
        # No B-frames, arithmetic coding or deblocking: each costs more to decode than it saves.
        options = {"preset": "fast", "tune": "fastdecode,psnr", "bf": "0", "refs": "1"}
        if self.keyframe_interval < LONGEST_KEYFRAME_INTERVAL:
            # Short intervals lose about 0.1 dB at one CRF. Finer colour wins it back cheaply.
            options["x264-params"] = "chroma-qp-offset=-2"
        return Encoding(options | {"crf": str(self.crf), "g": str(self.keyframe_interval)}, "flac")


def transcode(
    path: Path,
    opened: OpenedRecord,
    video: Video,
    plan: Retimed,
    coding: Coding,
    *,
    channels: int = 3,
    audio: AudioSpan | None = None,
) -> None:
    """Write the record's `video`, which may be a track, and check what was written."""
    encoding = coding.encoding(channels)
    fps, sound = opened.planner.fps, _runs_of_sound(opened, audio)
    compared = set(np.linspace(0, len(plan.ticks) - 1, _COMPARED_FRAMES).astype(int).tolist())
    samples: dict[int, Pixels] = {}
    written, piece = _SoundDigest(), next(sound, None)
    if audio and piece is None and opened.spec.gaps == "error":
        raise ShortAudioError(
            "it has no audio within the record's segment. Leave it out, or set gaps='fill'."
        )
    audio = audio if piece else None

    sound_format = (audio.sample_rate, opened.spec.channels) if audio else None
    with Mp4Writer(path, plan.geometry.size, fps, sound_format, encoding) as writer:
        pictures = zip(plan.ticks.tolist(), opened.retimed(video, plan, channels), strict=True)
        for number, (tick, pixels) in enumerate(pictures):
            is_last = number == len(plan.ticks) - 1
            while audio and piece and (is_last or piece[0] <= tick * audio.sample_rate / fps):
                writer.write_sound(*piece)
                written.add(*piece)
                piece = next(sound, None)
            writer.write_frame(tick, pixels)
            samples |= {number: pixels} if number in compared else {}
    try:
        add_index(path)
        with OpenedRecord(path, ClipSpec(channels=opened.spec.channels)) as packed:
            _verify_frames(packed, plan, fps, samples)
            if audio:
                _verify_sound(packed, written)
    except RecordError as error:
        raise SyncError(
            f"its packed copy does not read back as written ({error.message}). "
            "Train on the original.",
            video.name,
        ) from error


def _runs_of_sound(opened: OpenedRecord, span: AudioSpan | None) -> Iterator[tuple[int, Wave]]:
    """(first sample, samples), leaving out what is missing."""
    if span and (soundtrack := opened.media.soundtrack):
        channels, resampler = opened.spec.channels, opened.spec.resampler
        for at, (wave, valid) in soundtrack.stream(span, channels, resampler, _PIECE_SECONDS):
            for first, stop in runs_of(valid):
                if stop - first >= _SHORTEST_RUN or first == 0 or stop == len(valid):
                    yield at + first, wave[:, first:stop]


class _SoundDigest:
    """Which samples exist, and a digest of them."""

    def __init__(self) -> None:
        self.present: list[tuple[int, int]] = []
        self.samples = hashlib.sha256()

    def add(self, first: int, wave: Wave) -> None:
        begins = self.present.pop()[0] if self.present and self.present[-1][1] == first else first
        self.present.append((begins, first + wave.shape[1]))
        self.samples.update(as_24_bit(wave).tobytes())


def _verify_frames(
    packed: OpenedRecord, plan: Retimed, fps: Fraction, samples: dict[int, Pixels]
) -> None:
    times, channels = packed.video.times, len(samples[0])
    if not np.array_equal(times.stamps, plan.ticks * int(1 / (fps * times.time_base))):
        raise SyncError("its frames' times differ")
    allowed = 0 if channels == 1 else 255**2 / math.pow(10, _WORST_DECIBELS / 10)
    for frame in packed.frames(channels=channels, precise=True):  # damage to any frame raises
        if (sample := samples.get(frame.index)) is None:
            continue
        if np.square(frame.pixels() - sample.astype(np.float32)).mean() > allowed:
            raise SyncError(f"frame {frame.index} differs")


def _verify_sound(packed: OpenedRecord, written: _SoundDigest) -> None:
    times, found = packed.soundtrack.times, _SoundDigest()
    for piece in _runs_of_sound(packed, times.between(Fraction(0), times.end)):
        found.add(*piece)
    if found.present != written.present or found.samples.digest() != written.samples.digest():
        raise SyncError("its samples differ")
