"""Make barcode media with PyAV, and read back what a clip says about its own time."""

import io
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

import avsync
from fixtures.synckit.score import judge, load_cases
from fixtures.synckit.signals import (
    LOCATED,
    PATCH_COLOURS,
    locate_audio,
    read_frame_number,
    render_audio,
    render_frame,
)

ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "fixtures" / "corpus"
TALK = ROOT / "fixtures" / "talk.mp4"
STORED = ROOT / "tests" / "stored"
CASES = {case["name"]: case for case in load_cases(CORPUS)}
SEED = 7
NTSC = Fraction(30000, 1001)

_VIDEO_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18", "g": "24", "bf": "3", "b_strategy": "0"},
    "libx265": {"preset": "ultrafast", "crf": "15", "x265-params": "log-level=none:keyint=24"},
    "libvpx": {"deadline": "realtime", "b": "400k", "g": "24"},
}
_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}


def video(name):
    """The path of a file in the committed corpus."""
    return CASES[name]["video"]


def write(
    path,
    *,
    seconds=4,
    fps=25,
    first=0,
    times=None,
    draw=None,
    size=(96, 160),
    codec="libx264",
    pixel_format="yuv420p",
    options=None,
    audio="aac",
    rate=48000,
    channels=1,
    wave=None,
    restamp=None,
    muxer=None,
    prepare=None,
):
    """Write a file in which frame n is numbered first + n, and return its truth for the judge.

    `restamp(n, seconds)` moves audio packet n, and `prepare(stream)` adjusts the video stream.
    """
    fps = Fraction(fps)
    unit = Fraction(1, 90000) if times else 1 / fps
    stamps = [round(t / unit) for t in times] if times else list(range(round(seconds * fps)))
    draw = draw or (lambda n: render_frame(first + n, size[1], size[0]))
    with av.open(str(path), "w", options=muxer or {}) as file:
        packets = []
        if codec:
            settings = _VIDEO_OPTIONS.get(codec, {"b": "2M", "g": "12"}) | (options or {})
            stream = file.add_stream(codec, fps, settings)
            context = stream.codec_context
            context.height, context.width = draw(0).shape[:2]
            context.pix_fmt, context.thread_count, context.time_base = pixel_format, 1, unit
            if prepare:
                prepare(stream)
        if audio:
            clean = {"aac_pns": "0", "aac_is": "0", "aac_coder": "fast"} if audio == "aac" else {}
            sound = file.add_stream(
                audio, rate, clean | {"strict": "-2"}, layout=_LAYOUTS[channels]
            )
        for n, stamp in enumerate(stamps if codec else []):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw(n)), "rgb24")
            frame.pts, frame.time_base = stamp, unit
            packets += stream.encode(frame)
        packets += stream.encode(None) if codec else []
        for packet in packets:
            packet.duration = round(1 / (fps * unit))
        if audio:
            if wave is None:
                wave = render_audio(SEED, rate, 0, round(seconds * rate), channels)
            packets += _encode_sound(sound, wave, rate, restamp)
        for packet in sorted(packets, key=lambda p: p.dts * Fraction(str(p.time_base))):
            file.mux(packet)
    return {
        "video": str(path),
        "audio": None,
        "seed": SEED,
        "fps": str(fps),
        "vfr": bool(times),
        "frame_numbers": [first + n for n in range(len(stamps))],
        "frame_times": [float(stamp * unit) for stamp in stamps],
        "audio_intervals": [(0, seconds)],
        "display_size": size[::-1],
        "tolerance_ms": 1.1 if str(path).endswith((".mkv", ".webm", ".flv")) else 0.25,
        "patch_colours": PATCH_COLOURS,
    }


def _encode_sound(stream, wave, rate, restamp):
    packets = []
    for at in range(0, wave.shape[1], 1024):
        piece = np.ascontiguousarray(wave[:, at : at + 1024].T, np.float32).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(piece, "flt", _LAYOUTS[len(wave)])
        frame.sample_rate, frame.pts, frame.time_base = rate, at, Fraction(1, rate)
        packets += stream.encode(frame)
    packets += stream.encode(None)
    for n, packet in enumerate(packets if restamp else []):
        packet.pts = packet.dts = round(restamp(n, packet.pts / rate) * rate)
    return packets


def with_edits(source, target, edits):
    """Copy an MP4 whose index comes last, giving every track `edits` of (seconds, from, speed).

    `from` is in seconds after the track's present edit begins; None makes an empty edit.
    """

    def rewrite(data, scale=None):
        out, at = b"", 0
        while at < len(data):
            size, kind = struct.unpack_from(">I4s", data, at)
            body = data[at + 8 : at + size]
            if kind == b"trak":
                body = rewrite(body, struct.unpack_from(">I", body, body.index(b"mdhd") + 16)[0])
            elif kind in (b"moov", b"edts"):
                body = rewrite(body, scale)
            elif kind == b"elst":
                (lead,) = struct.unpack_from(">i", body, len(body) - 8)
                body = struct.pack(">II", 0, len(edits))
                for seconds, start, speed in edits:
                    stamp = -1 if start is None else lead + round(start * scale)
                    body += struct.pack(">Iii", round(seconds * movie), stamp, round(speed * 65536))
            out, at = out + struct.pack(">I4s", len(body) + 8, kind) + body, at + size
        return out

    content = Path(source).read_bytes()
    (movie,) = struct.unpack_from(">I", content, content.rindex(b"mvhd") + 16)
    Path(target).write_bytes(rewrite(content))
    return target


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def png(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def pictures(frames):
    """[T, H, W, 3] numpy from [T, 3, H, W]."""
    return np.asarray(frames).transpose(0, 2, 3, 1)


def numbers(frames):
    """The number that each frame shows."""
    return [read_frame_number(frame) for frame in pictures(frames)]


def heard_at(audio, rate=16_000, seed=SEED):
    """The source time that a waveform's first sample states."""
    seconds, score = locate_audio(np.asarray(audio)[:, : rate // 2], rate, seed)
    assert score > LOCATED
    return seconds


def problems(case, clip):
    wave = np.asarray(clip.audio)
    return judge(case, pictures(clip.video), wave, clip.sample_rate, clip.fps).problems


def load(source, start="first", seed=None, **spec):
    return avsync.load_clip(source, avsync.ClipSpec(**spec), start, seed=seed)
