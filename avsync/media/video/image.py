"""The image reader: a still is a video of one frame."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageOps

from avsync.arrays import Ints, Pixels
from avsync.errors import (
    AVSyncError,
    CorruptMediaError,
    LimitError,
    TruncatedMediaError,
    UnsupportedMediaError,
)
from avsync.limits import check_frame_size
from avsync.media.pictures.picture_format import PictureFormat
from avsync.media.pictures.tone_mapping import HDR_TRANSFERS
from avsync.media.video.reader import DecodedFrame, Video
from avsync.storage.sources import Input
from avsync.timeline.frames import FrameTimes

ASSUMED_RATE = Fraction(25)  # for pictures, which have no rate of their own
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF")
# Pillow does not give the codes of a picture's primaries and transfer, which say that it is HDR.
_COLOUR_TAGS = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
_TAGS_WITHIN = 1 << 16  # bytes
_UNSPECIFIED = 2, 2


class Pictures(Video):
    """RGB frames [T, H, W, 3] that are already decoded."""

    def __init__(
        self, name: str, frames: Pixels, codec: str = "raw", colours: tuple[int, int] = _UNSPECIFIED
    ) -> None:
        """`colours` are the H.273 codes of the primaries and the transfer."""
        self.name, self._frames, self.is_still = name, frames, len(frames) == 1
        self._colours, hdr = colours, HDR_TRANSFERS.get(colours[1])
        self.picture = PictureFormat(codec, "rgb24", frames.shape[1:3], hdr=hdr)
        self.times = FrameTimes.constant(len(frames), ASSUMED_RATE)

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        for index in wanted.tolist():
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(self._frames[index]), "rgb24")
            if self.picture.hdr:
                frame.color_primaries, frame.color_trc = self._colours
            yield DecodedFrame(index, frame)


def upright_rgb(image: Image.Image) -> Pixels:
    """[H, W, 3] of any Pillow image."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _colour_tags(content: bytes, kind: str) -> tuple[int, int]:
    tags = _COLOUR_TAGS[kind].search(content, 0, _TAGS_WITHIN) if kind in _COLOUR_TAGS else None
    return (ord(tags[1]), ord(tags[2])) if tags else _UNSPECIFIED


def read_still(data: Input) -> Pictures:
    """A picture as a viewer shows it: upright by its EXIF tag, with transparency on white."""
    content = data.read_at(0, data.size)
    if content[4:8] == b"ftyp":  # Pillow knows AVIF only by some of the brands that may come first
        content = content[:8] + b"avif" + content[12:]
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        check_frame_size(image.height, image.width)
        if image.format == "WEBP" and getattr(image, "is_animated", False):
            raise UnsupportedMediaError("animated WebP is not read. Convert it to a video.")
        codec = str(image.format)
        colours = _colour_tags(content, codec)
        return Pictures(data.label, upright_rgb(image)[None], codec.lower(), colours)
    except AVSyncError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{error} Scale the file down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        kind = TruncatedMediaError if "truncated" in str(error).lower() else CorruptMediaError
        raise kind(f"the image does not decode ({error}). Fetch it again.") from error
