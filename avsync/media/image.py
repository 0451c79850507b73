"""The image reader: a still is a video of one frame."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageOps

from avsync.errors import (
    AVSyncError,
    CorruptMediaError,
    LimitError,
    TruncatedMediaError,
    UnsupportedMediaError,
)
from avsync.media.limits import check_frame_size
from avsync.media.picture import Pixels
from avsync.media.sources import Input
from avsync.media.video import DecodedFrame, Video
from avsync.media.video_index import PictureFormat
from avsync.timeline.exact import Ints
from avsync.timeline.frames import FrameTimes

STILL_RATE = Fraction(25)  # for a spec that leaves the rate to the source
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF")


class Still(Video):
    """A picture as a viewer shows it: upright by its EXIF tag, with transparency on white."""

    is_still = True

    def __init__(self, data: Input) -> None:
        self.name = data.label
        codec, self._pixels = _read(data)
        self.picture = PictureFormat(codec, "rgb24", self._pixels.shape[:2])
        self.times = FrameTimes.constant(1, STILL_RATE)

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        if len(wanted):
            yield DecodedFrame(0, 0, av.VideoFrame.from_ndarray(self._pixels, "rgb24"))


def upright_rgb(image: Image.Image) -> Pixels:
    """[H, W, 3] of any Pillow image."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _read(data: Input) -> tuple[str, Pixels]:
    content = io.BytesIO(data.read_at(0, data.size))
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(content, formats=_FORMATS)
        check_frame_size(image.height, image.width)
        if image.format == "WEBP" and getattr(image, "is_animated", False):
            raise UnsupportedMediaError("animated WebP is not read. Convert it to a video.")
        return str(image.format).lower(), upright_rgb(image)
    except AVSyncError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{error} Scale the file down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        kind = TruncatedMediaError if "truncated" in str(error).lower() else CorruptMediaError
        raise kind(f"the image does not decode ({error}). Fetch it again.") from error
