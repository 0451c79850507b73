"""Save frames and their sound as an MP4 that is in sync."""

from __future__ import annotations

import math
import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Wave
from avsync.errors import LimitError, OutputError, SpecError
from avsync.fields import checked, number, one_of, optional, positive_rate, whole
from avsync.media.writing.user_arrays import (
    as_frames,
    as_pixels,
    as_wave,
    axis_order,
    black_and_white,
    check_levels,
)
from avsync.media.writing.writer import AAC_RATES, VIEWING, Mp4Writer
from avsync.storage.output import atomically
from avsync.timeline.audio import sample_count
from avsync.timeline.exact import Number, decimal

AudioCodec: TypeAlias = Literal["aac", "flac"]

_FPS_LIMITS = 0.01, 1000
_SAMPLE_RATE_LIMITS = 1000, 384_000
_BEST_PLAYABLE_CRF = 1.0  # below it x264 is lossless, in a profile that many players refuse
_LARGEST_DENOMINATOR = 10_000  # turns 30000 / 1001 back into that fraction


class _AbandonedError(Exception):
    """Unwinds a writer in place of the user's own error, which has to reach them unchanged."""


class ClipWriter:
    """Saves consecutive windows as one MP4, holding none of them in memory.

    Use it in a `with` block. The file appears when the block ends. If the block fails, an older
    file at `path` stays as it was.

    The file holds H.264 in limited-range BT.709, and its sound begins with its first frame, to the
    sample. A side may have 16,384 pixels. An odd width or height needs 4:4:4, which some players
    cannot show.

    Args:
        path: A local file that ends in ".mp4". Missing folders are made, and a file is replaced.
        fps: From 0.01 to 1,000. Pass `clip.fps`, since 29.97 is not quite 30000/1001.
        sample_rate: Of the sound, if there is any. From 1,000 to 384,000.
        range: What black and white are in float frames, such as (-1, 1). Floats need it,
            because a bright picture from -1 to 1 cannot be told from one from 0 to 1.
        layout: Any order of "TCHW". By default that one, or "THWC" if only that fits.
        crf: x264's quality, from 0 to 51. Lower is better and larger. Under 1 counts as 1,
            since many players refuse x264's lossless profile.
        audio_codec: By default "aac", or the lossless "flac" at a sample rate that AAC lacks.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fps: Number,
        sample_rate: int | None = None,
        range: tuple[float, float] | None = None,
        layout: str | None = None,
        crf: float = 16,
        audio_codec: AudioCodec | None = None,
    ) -> None:
        self._path = _local_mp4(path)
        self._fps: Fraction = checked("fps", fps, _frame_rate)
        self._sample_rate = checked("sample_rate", sample_rate, optional(_sample_rate))
        self._range = checked("range", range, optional(black_and_white))
        self._layout = checked("layout", layout, optional(axis_order))
        quality = {"crf": str(max(float(checked("crf", crf, number(0, 51))), _BEST_PLAYABLE_CRF))}
        self._encoding = replace(
            VIEWING,
            video_options={**VIEWING.video_options, **quality},
            audio_codec=_choose_codec(audio_codec, self._sample_rate),
            threads=0,
        )
        self._closing: ExitStack | None = None  # None outside the block, and after a failure
        self._writer: Mp4Writer | None = None
        self._format = ""
        self._frames = 0

    def __enter__(self) -> Self:
        self._closing, self._writer, self._frames = ExitStack(), None, 0
        return self

    def write(self, video: Any, audio: Any = None) -> None:
        """Add the next window, which may differ from the others in length but not in size.

        Args:
            video: A tensor or array [T, 3, H, W] of uint8 or floats, or a list of frames. One
                channel is grey. Floats slightly outside `range` are clipped.
            audio: [C, S], [S, C] or [S], mono or stereo, as floats from -1 to 1 or as int16. If it
                is shorter or longer than the frames by less than a frame, its end is padded or cut.

        Raises:
            SpecError: The sound's length is off by a frame or more, a value is NaN or infinite,
                float sound exceeds 16, or over 1% of the pixels lie half a range outside `range`.
                Nothing of the window has then been written.
        """
        if self._closing is None:
            raise OutputError("its writer is not open. Write in a `with` block.", str(self._path))
        try:
            frames = as_frames(video, self._layout)
            check_levels(frames, self._range)
            wave = None if audio is None else self._fit(as_wave(audio), len(frames))
            self._check_format(frames, wave)
        except (SpecError, LimitError) as error:
            error.source = str(self._path)
            raise
        if not len(frames):
            return
        closing, self._closing = self._closing, None
        with closing:  # a failure from here on removes the file
            if self._writer is None:
                partial = closing.enter_context(atomically(self._path))
                size = frames.shape[2], frames.shape[3]
                sound = None if wave is None else (self._sample_rate, len(wave))
                writer = Mp4Writer(partial, size, self._fps, sound, self._encoding)
                self._writer = closing.enter_context(writer)
            self._encode(self._writer, frames, wave)
            self._closing = closing.pop_all()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        closing, self._closing = self._closing, None
        if failure is None and closing and self._frames:
            closing.close()
            return
        with suppress(_AbandonedError, OutputError), closing or ExitStack():
            raise _AbandonedError
        if failure is None:
            cause = "it was given no frames" if closing else "an earlier write failed"
            raise OutputError(f"was not written, because {cause}.", str(self._path))

    def _samples_before(self, frame: int) -> int:
        return sample_count(frame, self._fps, self._sample_rate)

    def _fit(self, wave: Wave, frames: int) -> Wave:
        """Return `wave` padded or cut, so that the next window begins with its first frame."""
        if self._sample_rate is None:
            raise SpecError("there is audio, but no sample_rate. Give its rate.")
        given, seconds = wave.shape[1], frames / self._fps
        excess = abs(given - seconds * self._sample_rate)
        is_near = excess <= 1 or (frames and excess < self._sample_rate / self._fps)
        if not is_near or (frames and not given):
            raise SpecError(
                f"{frames} frames at {decimal(self._fps)} fps last {decimal(seconds)} s, which is "
                f"{self._samples_before(frames)} samples at {self._sample_rate} Hz, but the audio "
                f"has {given} ({decimal(given / self._sample_rate)} s). They may differ by less "
                "than a frame. Check both rates, or cut the longer one to fit."
            )
        needed = self._samples_before(self._frames + frames) - self._samples_before(self._frames)
        if needed <= given:
            return wave[:, :needed]
        # A sample that rounding leaves out is repeated, since a zero there would click.
        return np.pad(wave, ((0, 0), (0, needed - given)), "edge" if excess <= 1 else "constant")

    def _check_format(self, frames: NDArray[Any], wave: Wave | None) -> None:
        sound = "no" if wave is None else ("mono", "stereo")[len(wave) - 1]
        described = f"{frames.shape[3]}x{frames.shape[2]} with {sound} sound"
        if self._frames and described != self._format:
            raise SpecError(
                f"this window is {described}, but the first was {self._format}. Make them the same."
            )
        self._format = described

    def _encode(self, writer: Mp4Writer, frames: NDArray[Any], wave: Wave | None) -> None:
        """Write sound and frames by turns of a second, so that they lie together in the file."""
        first, second = self._frames, math.ceil(self._fps)
        for tick, frame in enumerate(frames, first):
            if wave is not None and (tick - first) % second == 0:
                origin, start, stop = map(self._samples_before, (first, tick, tick + second))
                writer.write_sound(start, wave[:, start - origin : stop - origin])
            writer.write_frame(tick, as_pixels(frame, self._range))
        self._frames += len(frames)


def save_clip(
    path: str | os.PathLike[str],
    video: Any,
    audio: Any = None,
    *,
    fps: Number,
    sample_rate: int | None = None,
    range: tuple[float, float] | None = None,
    layout: str | None = None,
    crf: float = 16,
    audio_codec: AudioCodec | None = None,
) -> None:
    """Save frames and their sound as an MP4, whole or not at all.

    `ClipWriter` describes the other arguments, and saves what is too long for memory.

    Args:
        video: A tensor or array [T, 3, H, W], of uint8 or of floats in `range`.
        audio: [C, S], which lasts as long as the frames. If it is short or long by less than a
            frame, its end is padded with silence or cut.
    """
    with ClipWriter(
        path,
        fps=fps,
        sample_rate=sample_rate,
        range=range,
        layout=layout,
        crf=crf,
        audio_codec=audio_codec,
    ) as writer:
        writer.write(video, audio)


def _local_mp4(path: str | os.PathLike[str]) -> Path:
    if "://" in str(path):
        raise OutputError("A clip is saved to a local file, not a URL. Save it, then upload it.")
    local = checked("path", path, Path)
    if local.suffix.lower() != ".mp4":
        raise OutputError("a clip is saved as .mp4. Change the suffix.", str(local))
    return Path(local.absolute())


def _choose_codec(codec: AudioCodec | None, sample_rate: int | None) -> str:
    codec = checked("audio_codec", codec, optional(one_of("aac", "flac")))
    has_aac = sample_rate is None or sample_rate in AAC_RATES
    if codec == "aac" and not has_aac:
        raise SpecError(f'AAC has no rate of {sample_rate} Hz. Resample, or use "flac".')
    return codec or ("aac" if has_aac else "flac")


def _frame_rate(value: Any) -> Fraction:
    rate = positive_rate(value)
    number(*_FPS_LIMITS)(value)
    return rate.limit_denominator(_LARGEST_DENOMINATOR)


def _sample_rate(value: Any) -> int:
    number(*_SAMPLE_RATE_LIMITS)(value)
    return int(whole(1)(value))
