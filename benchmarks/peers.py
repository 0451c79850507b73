"""One clip with 16 kHz mono audio, from avsync and from each peer, on one thread.

Every call opens its file anew, as a training run over a large corpus does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class Job:
    path: str
    first: int
    frames: int
    stride: int
    side: int | None  # of the square output; None keeps the picture as it is
    fps: Fraction
    height: int
    width: int
    audio: str | None = None

    @property
    def indices(self) -> list[int]:
        return list(range(self.first, self.first + self.frames * self.stride, self.stride))

    @property
    def span(self) -> tuple[float, float]:
        return float(self.first / self.fps), float((self.indices[-1] + self.stride) / self.fps)


@lru_cache
def _spec(frames: int, stride: int, side: int | None) -> Any:
    import avsync

    return avsync.ClipSpec(num_frames=frames, stride=stride, size=side and (side, side))


def with_avsync(job: Job) -> tuple[Any, Any]:
    import avsync
    from avsync.storage import cache

    cache.indexes.clear()
    spec = _spec(job.frames, job.stride, job.side)
    clip = avsync.load_clip(avsync.Record(job.path, job.audio), spec, job.span[0], threads=1)
    return clip.video.permute(0, 2, 3, 1), clip.audio


def plain_decoding(job: Job) -> tuple[Any, Any]:
    """Seek and decode up to the clip's last frame. No conversion and no audio."""
    import av

    with av.open(job.path) as file:
        stream = file.streams.video[0]
        stream.thread_count = 1
        first, last = (
            (stream.start_time or 0) + index / job.fps / Fraction(str(stream.time_base))
            for index in (job.first, job.indices[-1] - Fraction(1, 2))
        )
        file.seek(int(first), stream=stream)
        return next(frame for frame in file.decode(stream) if frame.pts >= last), None


def torchcodec_decoder(job: Job) -> Any:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import CenterCrop, Resize

    square = min(job.height, job.width)
    steps = [CenterCrop((square, square))] if job.side and job.height != job.width else []
    steps += [Resize((job.side, job.side))] if job.side not in (None, square) else []
    return VideoDecoder(job.path, seek_mode="approximate", num_ffmpeg_threads=1, transforms=steps)


def torchcodec_audio(job: Job, start: float, stop: float) -> Any:
    from torchcodec.decoders import AudioDecoder

    decoder = AudioDecoder(job.audio or job.path, sample_rate=SAMPLE_RATE, num_channels=1)
    return decoder.get_samples_played_in_range(start, stop).data


def with_torchcodec(job: Job) -> tuple[Any, Any]:
    stop = job.indices[-1] + 1
    frames = torchcodec_decoder(job).get_frames_in_range(job.first, stop, job.stride)
    return frames.data.permute(0, 2, 3, 1), torchcodec_audio(job, *job.span)


def decord_frames(job: Job) -> Any:
    import decord

    if job.side is None:
        return decord.VideoReader(job.path, num_threads=1).get_batch(job.indices).asnumpy()
    height, width = (
        round(n * job.side / min(job.height, job.width)) for n in (job.height, job.width)
    )
    reader = decord.VideoReader(job.path, width=width, height=height, num_threads=1)
    top, left = (height - job.side) // 2, (width - job.side) // 2
    return reader.get_batch(job.indices).asnumpy()[:, top : top + job.side, left : left + job.side]


def with_decord(job: Job) -> tuple[Any, Any]:
    """As training scripts use it: frames by index, and the whole sound through librosa."""
    import librosa

    wave, _ = librosa.load(job.audio or job.path, sr=SAMPLE_RATE)
    first, stop = (round(seconds * SAMPLE_RATE) for seconds in job.span)
    return decord_frames(job), wave[None, first:stop]


def with_decord2(job: Job) -> tuple[Any, Any]:
    import decord

    reader = decord.AudioReader(job.audio or job.path, sample_rate=SAMPLE_RATE, mono=True)
    first, stop = (round(seconds * SAMPLE_RATE) for seconds in job.span)
    return decord_frames(job), reader[first:stop].asnumpy()


def with_spdl(job: Job) -> tuple[Any, Any]:
    import spdl.io

    window = job.first / job.fps, (job.indices[-1] + job.stride) / job.fps
    square = min(job.height, job.width)
    resize = f"crop={square}:{square},scale={job.side}:{job.side}:flags=bilinear," * bool(job.side)
    packets = spdl.io.demux_video(job.path, timestamp=window)
    trim = spdl.io.get_video_filter_desc(timestamp=packets.timestamp, pix_fmt=None)
    steps = f"{trim},framestep={job.stride},{resize}format=rgb24"
    frames = spdl.io.decode_packets(packets, filter_desc=steps, num_frames=job.frames)
    sound = spdl.io.demux_audio(job.audio or job.path, timestamp=window)
    mono = spdl.io.get_audio_filter_desc(
        sample_rate=SAMPLE_RATE, num_channels=1, timestamp=job.span
    )
    wave = spdl.io.convert_frames(spdl.io.decode_packets(sound, filter_desc=mono))
    return spdl.io.to_numpy(spdl.io.convert_frames(frames)), spdl.io.to_numpy(wave)


PEERS: dict[str, Callable[[Job], tuple[Any, Any]]] = {
    "avsync": with_avsync,
    "plain decoding": plain_decoding,
    "torchcodec": with_torchcodec,
    "SPDL": with_spdl,
    "decord + librosa": with_decord,
    "decord2": with_decord2,
}
