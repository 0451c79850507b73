"""The files that benchmarks read: the user's own, or made from them, or made from nothing."""

from __future__ import annotations

import argparse
import hashlib
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

import avsync
from avsync.media.writing.writer import Encoding, Mp4Writer
from avsync.storage.output import atomically

CORPUS = Path(__file__).parents[1] / "fixtures" / "corpus"
FPS, SECONDS, RATE = 25, 10, 48_000
ENCODERS = {
    "h264": ("libx264", {"crf": "21", "preset": "medium"}),
    "hevc": ("libx265", {"crf": "24", "preset": "fast", "x265-params": "log-level=none"}),
    "vp9": ("libvpx-vp9", {"crf": "31", "b": "0", "cpu-used": "5", "g": "128"}),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("videos", nargs="*", type=Path, help="with sound; default: synthetic 720p")
    add_work_flag(result)
    return result


def add_work_flag(parser: argparse.ArgumentParser) -> None:
    default = Path(tempfile.gettempdir()) / "avsync-benchmarks"
    parser.add_argument("--work", type=Path, default=default, help="keeps the files that are made")


class Footage:
    def __init__(self, videos: list[Path], work: Path) -> None:
        self._work = work
        self.originals = videos or [self._encode("synthetic", "h264", (720, 1280), _drifting())]
        first = self.originals[0]
        self._tag = hashlib.sha256(f"{first.name}{first.stat().st_size}".encode()).hexdigest()[:8]

    def recoded(self, codec: str, size: tuple[int, int]) -> Path:
        """Ten seconds of the first original in another codec and size."""
        return self._encode(f"{self._tag}-{size[0]}", codec, size, self._frames(size))

    def looped(self, source: Path, minutes: int) -> Path:
        """A recoded file repeated without encoding again."""
        path = source.with_stem(f"{source.stem}-{minutes}min")
        if not path.exists():
            with av.open(source) as piece, atomically(path) as partial:
                packets = [
                    p for p in piece.demux() if p.size and (p.stream_index == 0 or p.pts >= 0)
                ]
                with av.open(partial, "w", "mp4") as out:
                    _repeat(
                        packets, [out.add_stream_from_template(s) for s in piece.streams], minutes
                    )
        return path

    def _frames(self, size: tuple[int, int]) -> Iterator[np.ndarray]:
        seconds = av.open(self.originals[0]).duration // av.time_base
        spec = avsync.ClipSpec(num_frames=FPS, fps=FPS, size=size, sample_rate=None)
        for second in range(SECONDS):
            clip = avsync.load_clip(self.originals[0], spec, second % max(1, seconds - 1))
            yield from clip.video.permute(0, 2, 3, 1).contiguous().numpy()

    def _encode(
        self, name: str, codec: str, size: tuple[int, int], frames: Iterator[np.ndarray]
    ) -> Path:
        path = self._work / f"{name}-{codec}.mp4"
        if path.exists():
            return path
        with atomically(path) as partial, av.open(partial, "w", "mp4") as out:
            video = out.add_stream(ENCODERS[codec][0], FPS, ENCODERS[codec][1])
            video.height, video.width = size
            audio = out.add_stream("aac", RATE, layout="stereo")
            noise = np.random.default_rng(0).normal(0, 0.1, (2, RATE * SECONDS)).astype(np.float32)
            sound = av.AudioFrame.from_ndarray(noise, "fltp", "stereo")
            sound.sample_rate, sound.pts, sound.time_base = RATE, 0, Fraction(1, RATE)
            out.mux([*audio.encode(sound), *audio.encode(None)])
            for pixels in frames:
                out.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            out.mux(video.encode(None))
        return path


def face_crop(video: Path, spec: avsync.ClipSpec, work: Path) -> Path:
    """`video` as lip-sync pipelines write their crops: x264's defaults at CRF 13, with AAC."""
    path = work / f"{video.stem}-{video.stat().st_size}-crop.mp4"
    if not path.exists():
        clip = avsync.load_clip(video, spec)
        formats = clip.plan.geometry.size, clip.fps, (clip.sample_rate, 1), Encoding({"crf": "13"})
        with atomically(path) as partial, Mp4Writer(partial, *formats) as writer:
            writer.write_sound(0, clip.audio.numpy())
            for tick, pixels in enumerate(clip.video.numpy()):
                writer.write_frame(tick, pixels)
    return path


def _repeat(packets: list[av.Packet], streams: list[av.stream.Stream], minutes: int) -> None:
    sounds = [packet for packet in packets if packet.stream_index == 1][:-1]
    pictures = [packet for packet in packets if packet.stream_index == 0]

    def put(packet: av.Packet, shift: int) -> None:
        copy = av.Packet(bytes(packet))
        copy.pts, copy.dts = packet.pts + shift, packet.dts + shift
        copy.duration, copy.time_base = packet.duration, packet.time_base
        copy.is_keyframe, copy.stream = packet.is_keyframe, streams[packet.stream_index]
        copy.stream.container.mux(copy)

    written = 0
    for lap in range(minutes * 60 // SECONDS):
        for number, picture in enumerate(pictures, 1):
            put(picture, int(lap * SECONDS / picture.time_base))
            while written * 1024 < (lap * SECONDS + Fraction(number, FPS)) * RATE:
                sound = sounds[written % len(sounds)]
                put(sound, written * 1024 - sound.pts)
                written += 1


def _drifting() -> Iterator[np.ndarray]:
    """Two layers of texture that slide over each other, with a little grain."""
    rng = np.random.default_rng(0)

    def texture(cell: int, channels: int) -> np.ndarray:
        coarse = rng.integers(0, 256, (1100 // cell, 1900 // cell, channels), np.uint8).squeeze()
        layer = Image.fromarray(coarse).resize((1900, 1100), Image.Resampling.BICUBIC)
        return np.atleast_3d(np.asarray(layer, np.float32))

    back, front = 0.7 * texture(90, 3) + 0.15 * texture(7, 1), 0.15 * texture(25, 1)
    for n in range(FPS * SECONDS):
        picture = back[n // 2 :, n:][:720, :1280] + front[250 - n :, 2 * n :][:720, :1280]
        yield (picture + rng.random((720, 1280, 1), np.float32) * 4).clip(0, 255).astype(np.uint8)
