"""Videos made of single pictures: stills, animations, and frames that are already decoded."""

from __future__ import annotations

import copy
import io
import re
import struct
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from avsync.arrays import Ints, Pixels
from avsync.errors import AVSyncError, CorruptMediaError, LimitError, TruncatedMediaError
from avsync.limits import check_frame_size
from avsync.media.containers import mp4
from avsync.media.containers.packets import new_packet
from avsync.media.pictures import icc
from avsync.media.pictures.channels import is_transparent
from avsync.media.pictures.picture_format import Orientation, PictureFormat
from avsync.media.pictures.tone_mapping import hdr_kind, is_wide_gamut
from avsync.media.video.reader import DecodedFrame, Video
from avsync.storage.deadline import check_deadline
from avsync.storage.sources import Input
from avsync.timeline.frames import FrameTimes

ASSUMED_RATE = Fraction(25)  # for pictures, which have no rate of their own
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF")
# Pillow does not give the H.273 codes of a picture's primaries and transfer.
_COLOUR_TAGS = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
_TAGS_WITHIN = 1 << 16  # bytes
_PNG_BIT_DEPTH, _BMP_BIT_DEPTH = 24, 28  # the bytes that hold them
_EXIF_ORIENTATIONS = {
    2: Orientation(mirrored=True),
    3: Orientation(mirrored=True, upended=True),
    4: Orientation(upended=True),
    5: Orientation(transposed=True),
    6: Orientation(transposed=True, mirrored=True),
    7: Orientation(transposed=True, mirrored=True, upended=True),
    8: Orientation(transposed=True, upended=True),
}
_UNTIMED_FRAME = Fraction(1, 10)  # seconds for which browsers show a frame that has no duration
_TIME_BASES = {"webp": Fraction(1, 1000), "png": Fraction(1, 90_000), "avif": Fraction(1, 90_000)}


def at_rate(video: Video, rate: Fraction) -> Video:
    """Return `video`, which has no clock of its own, with `rate` frames a second."""
    timed = copy.copy(video)
    timed.times = FrameTimes.constant(len(video.times), rate)
    return timed


def _format_of(decoded: DecodedFrame, codec: str) -> PictureFormat:
    frame = decoded.frame
    return PictureFormat(
        codec,
        frame.format.name,
        (frame.height, frame.width),
        hdr=hdr_kind(frame),
        transparent=is_transparent(frame),
        wide_gamut=is_wide_gamut(frame) or decoded.in_srgb is not None,
    )


def grey_frame(values: NDArray[Any]) -> av.VideoFrame:
    """Return [height, width] as a frame of the smallest grey format that keeps the values."""
    if values.dtype == bool:
        values = values * np.uint8(255)
    if values.dtype == np.uint8:
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(values), "gray")
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 1 << 16:
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(values, np.uint16), "gray16le")
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(values, np.float32), "grayf32le")


class Pictures(Video):
    """RGB frames [T, H, W, 3] that are already decoded."""

    def __init__(self, name: str, frames: Pixels) -> None:
        self.name, self._frames, self.is_still = name, frames, len(frames) == 1
        self.picture = PictureFormat("raw", "rgb24", frames.shape[1:3])
        self.times, self.has_clock = FrameTimes.constant(len(frames), ASSUMED_RATE), False

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        for index in wanted.tolist():
            pixels = np.ascontiguousarray(self._frames[index])
            yield DecodedFrame(index, av.VideoFrame.from_ndarray(pixels, "rgb24"))


class StillImage(Video):
    """One picture, as a video of one frame."""

    is_still = True

    def __init__(self, name: str, decoded: DecodedFrame, codec: str) -> None:
        self.name, self._decoded = name, decoded
        self.picture = _format_of(decoded, codec)
        self.times = FrameTimes.constant(1, ASSUMED_RATE)

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        return iter([self._decoded] * len(wanted))


class Animation(Video):
    """An animation of which FFmpeg would read nothing (WebP), or lose the palette or the alpha."""

    def __init__(self, name: str, content: bytes, codec: str, seconds: Iterable[Fraction]) -> None:
        self.name, self._content, unit = name, content, _TIME_BASES[codec]
        durations = [round((each or _UNTIMED_FRAME) / unit) for each in seconds]
        stamps = np.cumsum([0, *durations[:-1]])
        self.times = FrameTimes.from_stamps(stamps, unit, last_duration=durations[-1])
        self.picture = _format_of(next(self.decode(np.zeros(1, np.int64))), codec)

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        with _reporting_damage():
            image = _opened(self._content)
            poster = int(image.info.get("default_image", False))  # which is not a frame
            for index in wanted.tolist():
                while image.tell() < index + poster:
                    check_deadline(self.name)
                    image.seek(image.tell() + 1)
                    image.load()
                yield replace(_decoded(image, self._content), index=index)


def _webp_durations(content: bytes) -> Iterator[Fraction]:
    """Yield each frame's seconds. Pillow gives them only by decoding the frames."""
    at = 12
    while at + 8 <= len(content):
        kind, size = struct.unpack_from("<4sI", content, at)
        if kind == b"ANMF":
            yield Fraction(int.from_bytes(content[at + 20 : at + 23], "little"), 1000)
        at += 8 + size + size % 2


def _png_durations(content: bytes) -> Iterator[Fraction]:
    for kind, body in _png_chunks(content):
        if kind == b"fcTL":
            numerator, denominator = struct.unpack_from(">HH", body, 20)
            yield Fraction(numerator, denominator or 100)


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type and body. Pillow does not check the CRC of the pixels."""
    at, kind = 8, b""
    while at + 12 <= len(content) and kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", content, at)
        chunk, at = memoryview(content)[at + 4 : at + 8 + size], at + 12 + size
        if at > len(content):
            raise ValueError("the file is truncated")
        if zlib.crc32(chunk) != int.from_bytes(content[at - 4 : at]):
            raise ValueError("a checksum is wrong")
        yield kind, chunk[4:]


def read_image(data: Input) -> Video:
    """Return a still or an animation, upright by its EXIF tag."""
    content = data.read_at(0, data.size)
    if content[4:8] == b"ftyp":  # Pillow knows AVIF only by some of the brands that may come first
        content = content[:8] + b"avif" + content[12:]
    with _reporting_damage():
        image = _opened(content)
        codec = str(image.format).lower()
        if codec == "png":
            deque(_png_chunks(content), maxlen=0)
        if codec in ("png", "webp") and getattr(image, "is_animated", False):
            seconds = _webp_durations(content) if codec == "webp" else _png_durations(content)
            return Animation(data.label, content, codec, seconds)
        return StillImage(data.label, _decoded(image, content), codec)


def read_transparent_avif(data: Input) -> Video | None:
    """Return an animated AVIF if it has alpha, which is a second track that FFmpeg leaves out."""
    tracks = mp4.read_tracks(data)
    if len(tracks) < 2:
        return None
    content, (counts, durations) = data.read_at(0, data.size), tracks[0].durations.T
    with _reporting_damage():
        image = _opened(content)
        if not image.has_transparency_data or counts.sum() != getattr(image, "n_frames", 1):
            return None
        seconds = (
            Fraction(each, tracks[0].timescale) for each in durations.repeat(counts).tolist()
        )
        return Animation(data.label, content, "avif", seconds)


def upright_rgb(image: Image.Image) -> Pixels:
    """Return any Pillow image as a viewer shows it, as [H, W, 3]."""
    image = icc.in_srgb(ImageOps.exif_transpose(image))
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _opened(content: bytes) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    check_frame_size(image.height, image.width)
    return image


def _decoded(image: Image.Image, content: bytes) -> DecodedFrame:
    """Return the upright picture with all that it stores: its alpha, its palette or its 16 bits."""
    kind, by_ffmpeg = str(image.format), _pillow_drops_bits(image, content) and not image.tell()
    upright = image if by_ffmpeg else ImageOps.exif_transpose(image)
    frame = _decoded_by_ffmpeg(image, content) if by_ffmpeg else _as_frame(upright)
    if kind in _COLOUR_TAGS and (tags := _COLOUR_TAGS[kind].search(content, 0, _TAGS_WITHIN)):
        frame.color_primaries, frame.color_trc = ord(tags[1]), ord(tags[2])
    if hdr_kind(frame) or is_wide_gamut(frame) or not icc.changes_colours(image):
        return DecodedFrame(0, frame)

    @cache
    def in_srgb() -> av.VideoFrame:
        with _reporting_damage():
            return _as_frame(icc.in_srgb(ImageOps.exif_transpose(image) if by_ffmpeg else upright))

    return DecodedFrame(0, frame, in_srgb=in_srgb)


def _as_frame(image: Image.Image) -> av.VideoFrame:
    if image.mode == "P":
        # Transparency may be stated apart from the palette, so Pillow looks each entry up.
        entries = image.resize((256, 1))
        entries.frombytes(bytes(range(256)))
        palette = np.roll(np.asarray(entries.convert("RGBA"))[0], 1, axis=1)
        return av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")  # type: ignore[arg-type]
    if image.mode.startswith(("I", "F")):
        return grey_frame(np.asarray(image))
    if image.has_transparency_data:
        return av.VideoFrame.from_ndarray(np.asarray(image.convert("RGBA")), "rgba")
    if image.mode in ("1", "L"):
        return grey_frame(np.asarray(image.convert("L")))
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return av.VideoFrame.from_ndarray(pixels, "rgb24")


def _pillow_drops_bits(image: Any, content: bytes) -> bool:
    """Return whether it has 16-bit colours, in which renderers save depth, or is BMP with alpha."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "BMP":
        return image.mode == "RGB" and content[_BMP_BIT_DEPTH] == 32
    if image.format == "TIFF":
        return image.tag_v2.get(ExifTags.Base.BitsPerSample, (8,))[0] == 16  # type: ignore[no-any-return]
    return image.format == "PNG" and content[_PNG_BIT_DEPTH] == 16


def _decoded_by_ffmpeg(image: Image.Image, content: bytes) -> av.VideoFrame:
    decoder: Any = av.CodecContext.create(str(image.format).lower(), "r")
    orientation = _EXIF_ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    try:
        (frame,) = decoder.decode(new_packet(content)) + decoder.decode(None)
    except (av.FFmpegError, ValueError):  # Pillow reads more kinds of TIFF, and names the damage
        return _as_frame(ImageOps.exif_transpose(image))
    deep_format = "rgb48le" if image.mode == "RGB" else "rgba64le"
    pixel_format = "rgba" if image.format == "BMP" else deep_format
    pixels = (orientation or Orientation()).shown(frame.to_ndarray(format=pixel_format))
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), pixel_format)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except AVSyncError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{error} Scale the file down.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        kind = TruncatedMediaError if "truncated" in str(error).lower() else CorruptMediaError
        raise kind(f"the image does not decode ({error}). Fetch it again.") from error
