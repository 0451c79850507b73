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
from avsync.limits import check_frame_size
from avsync.media.picture import Pixels
from avsync.media.picture_format import PictureFormat
from avsync.media.video import DecodedFrame, Video
from avsync.storage.sources import Input
from avsync.timeline.exact import Ints
from avsync.timeline.frames import FrameTimes

ASSUMED_RATE = Fraction(25)  # for pictures, which have no rate of their own
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF")


class Pictures(Video):
    """RGB frames [T, H, W, 3] that are already decoded."""

    def __init__(self, name: str, frames: Pixels, codec: str = "raw") -> None:
        self.name, self._frames, self.is_still = name, frames, len(frames) == 1
        self.picture = PictureFormat(codec, "rgb24", frames.shape[1:3])
        self.times = FrameTimes.constant(len(frames), ASSUMED_RATE)

    def decode(self, wanted: Ints) -> Iterator[DecodedFrame]:
        for index in wanted.tolist():
            pixels = np.ascontiguousarray(self._frames[index])
            yield DecodedFrame(index, av.VideoFrame.from_ndarray(pixels, "rgb24"))


def upright_rgb(image: Image.Image) -> Pixels:
    """[H, W, 3] of any Pillow image."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def read_still(data: Input) -> Pictures:
    """A picture as a viewer shows it: upright by its EXIF tag, with transparency on white."""
    content = io.BytesIO(data.read_at(0, data.size))
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(content, formats=_FORMATS)
        check_frame_size(image.height, image.width)
        if image.format == "WEBP" and getattr(image, "is_animated", False):
            raise UnsupportedMediaError("animated WebP is not read. Convert it to a video.")
        return Pictures(data.label, upright_rgb(image)[None], str(image.format).lower())
    except AVSyncError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{error} Scale the file down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        kind = TruncatedMediaError if "truncated" in str(error).lower() else CorruptMediaError
        raise kind(f"the image does not decode ({error}). Fetch it again.") from error
