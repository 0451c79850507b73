"""Write frames and sound into an MP4 whose timestamps are exact."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from avsync.arrays import Pixels, Wave
from avsync.errors import LimitError
from avsync.fields import Size

AAC_RATES = frozenset(av.Codec("aac", "w").audio_rates or ())
_BT709 = 1
_SOUND_OPTIONS = {
    "flac": {"frame_size": "2304"},  # twice the default at 16 kHz; a load pays for each packet
    "aac": {"aac_coder": "fast"},  # the default coder of FFmpeg 9.1 can loop for ever at 16 kHz
}
_LONGEST_SIDE = 16_384
# Readers repeat each chroma sample over its four pixels, so their plain mean is the best one.
_ACCURATE = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INP


@dataclass(frozen=True)
class Encoding:
    video_options: Mapping[str, str]
    audio_codec: str = "aac"
    pixel_format: str | None = None  # by default 4:2:0, or 4:4:4 for an odd size
    threads: int = 1  # 0 is one for each core
    video_codec: str = "libx264"


VIEWING = Encoding({"crf": "16", "preset": "fast"})


def as_24_bit(wave: Wave) -> NDArray[np.int32]:
    """Return [samples, channels] as FLAC stores them, in the top 24 bits of 32."""
    steps = np.clip(np.rint(wave.T * 2.0**23), -(2**23), 2**23 - 1)
    return np.ascontiguousarray(steps, np.int32) << 8


class Mp4Writer:
    """Takes frames by their tick and sound by its sample, in order. What is skipped is a gap."""

    def __init__(
        self,
        path: Path,
        size: Size | None,
        fps: Fraction,
        sound: tuple[int, int] | None = None,
        encoding: Encoding = VIEWING,
    ) -> None:
        """Open the file. `sound` is (sample rate, channels), and no `size` means no video."""
        if size and max(size) > _LONGEST_SIDE:
            raise LimitError(
                f"a picture of {size[1]}x{size[0]} is over H.264's limit of {_LONGEST_SIDE:,} "
                "pixels a side. Scale it down."
            )
        # The default movie time scale would round the edit lists to a millisecond.
        scale = math.lcm(fps.numerator, sound[0] if sound else 1)
        options = {"movflags": "+faststart", "fflags": "+bitexact"}
        options["movie_timescale"] = str(scale if scale < 1 << 24 else 90_000)
        self._file = av.open(str(path.absolute()), "w", "mp4", options)
        self._tick, self._reformatter = 1 / fps, VideoReformatter()
        self._video: Any = self._add_video(size, fps, encoding) if size else None
        self._audio: Any = None
        self._encoder: Any = None
        self._next_sample: int | None = None
        if sound:
            self._rate, self._layout = sound[0], ("mono", "stereo")[sound[1] - 1]
            self._audio = self._file.add_stream(
                encoding.audio_codec, self._rate, layout=self._layout
            )
            self._audio.codec_context.options = dict(_SOUND_OPTIONS[encoding.audio_codec])
            if encoding.audio_codec == "flac":
                self._audio.codec_context.format = "s32"

    def _add_video(self, size: Size, fps: Fraction, encoding: Encoding) -> Any:
        stream: Any = self._file.add_stream(encoding.video_codec, fps, dict(encoding.video_options))
        context = stream.codec_context
        context.height, context.width = size
        odd = size[0] % 2 or size[1] % 2
        self._format = context.pix_fmt = encoding.pixel_format or ("yuv444p" if odd else "yuv420p")
        self._levels = ColorRange.JPEG if self._format == "gray" else ColorRange.MPEG
        context.time_base, context.thread_count = self._tick, encoding.threads
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.color_range = self._levels
        return stream

    def write_frame(self, tick: int, pixels: Pixels) -> None:
        """Encode `pixels`, which is [3, H, W] RGB, or [1, H, W] for a mask."""
        if len(pixels) == 1:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[0]), "gray")
        else:
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels.transpose(1, 2, 0), "gbrp"),
                format=self._format,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=self._levels,
                interpolation=_ACCURATE,
                threads=1,
            )
        frame.pts, frame.time_base = tick, self._tick
        self._mux_frames(self._video.encode(frame))

    def write_sound(self, first: int, wave: Wave) -> None:
        if first != self._next_sample:
            self._end_sound()
            # An encoder ends on a short block only once, so each unbroken run gets its own.
            template = self._audio.codec_context
            self._encoder = av.CodecContext.create(template.name, "w")
            for setting in ("sample_rate", "layout", "format"):
                setattr(self._encoder, setting, getattr(template, setting))
            self._encoder.options = dict(_SOUND_OPTIONS[template.name])
            self._encoder.time_base, self._encoder.thread_count = Fraction(1, self._rate), 1
        if self._encoder.format.name == "s32":
            frame = av.AudioFrame.from_ndarray(as_24_bit(wave).reshape(1, -1), "s32", self._layout)
        else:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(wave), "fltp", self._layout)
        frame.sample_rate, frame.pts, frame.time_base = self._rate, first, Fraction(1, self._rate)
        self._mux_sound(self._encoder.encode(frame))
        self._next_sample = first + wave.shape[1]

    def _end_sound(self) -> None:
        if self._encoder is not None:
            self._mux_sound(self._encoder.encode(None))

    def _mux_sound(self, packets: list[Any]) -> None:
        for packet in packets:
            if packet.size:
                packet.stream = self._audio
                self._file.mux(packet)

    def _mux_frames(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = 1  # without it, the last frame is never on screen
        self._file.mux(packets)

    def __enter__(self) -> Mp4Writer:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._file:
            if failure is None:
                self._mux_frames(self._video.encode(None) if self._video else [])
                self._end_sound()
