"""How a video's pictures are stored and shown, and the user's choices in rendering them."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from fractions import Fraction

import av

from avsync.errors import UnsupportedMediaError
from avsync.fields import Size
from avsync.framing.geometry import Box
from avsync.limits import check_frame_size
from avsync.media.containers.container import Container, as_fraction, codec_name
from avsync.media.containers.packets import side_data
from avsync.media.pictures.tone_mapping import check_base_layer, hdr_kind
from avsync.spec.clip import Matrix

_UNSPECIFIED_MATRIX = 2


@dataclass(frozen=True)
class Rendering:
    """`ClipSpec` describes the first two.

    `precise` is for pictures that are encoded again, and `rough` for those that are only measured.
    """

    deinterlace: bool = False
    untagged_matrix: Matrix = "bt601"
    precise: bool = False
    rough: bool = False


@dataclass(frozen=True)
class Orientation:
    """What a player does to the stored picture, in this order."""

    transposed: bool = False
    mirrored: bool = False  # left to right
    upended: bool = False  # top to bottom

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Orientation:
        matrix = side_data(frame, "DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("=5i", matrix)
        if min(abs(a), abs(b)) > 0.02 * max(abs(a), abs(b)):
            raise UnsupportedMediaError(
                f"the picture is rotated by {math.degrees(math.atan2(b, a)):.0f} degrees, and "
                "avsync applies only quarter turns. Re-encode the file, which applies it."
            )
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    @property
    def rotation(self) -> int:
        """Degrees clockwise, after which a mirrored picture is flipped left to right."""
        return 180 * self.upended + 90 * self.transposed

    @property
    def is_mirror_image(self) -> bool:
        return self.transposed ^ self.mirrored ^ self.upended

    def display_size(self, stored: Size, pixel_aspect: Fraction) -> Size:
        height, width = stored
        if pixel_aspect != 1:
            width = max(1, round(width * pixel_aspect))
        return (width, height) if self.transposed else (height, width)

    def stored_box(self, box: Box, shown: Size, visible: Box) -> Box:
        """Where `box` of the displayed picture lies in the stored one, of which `visible` shows."""
        top = shown[0] - box.top - box.height if self.upended else box.top
        left = shown[1] - box.left - box.width if self.mirrored else box.left
        if self.transposed:
            box, shown = Box(left, top, box.width, box.height), (shown[1], shown[0])
        else:
            box = Box(top, left, box.height, box.width)
        return box.rescaled(shown, visible)


@dataclass(frozen=True)
class PictureFormat:
    """Facts from the first decoded frame."""

    codec: str
    pixel_format: str
    stored_size: Size
    pixel_aspect: Fraction = Fraction(1)
    coded_aspect: Fraction | None = None  # the bitstream's, which the container may overrule
    orientation: Orientation = Orientation()
    interlaced: bool = False
    hdr: str | None = None
    reorder_depth: int = 0
    untagged: bool = False  # it is YUV, and names no colour matrix
    crop: Box | None = None  # the part of the stored picture that the container says to show

    @property
    def display_size(self) -> Size:
        visible = self.crop.size if self.crop else self.stored_size
        return self.orientation.display_size(visible, self.pixel_aspect)

    @property
    def is_hd(self) -> bool:
        """Larger than any standard-definition picture, so players assume BT.709 for it."""
        return self.stored_size[1] >= 1280 or self.stored_size[0] > 576

    @property
    def untagged_hd(self) -> bool:
        """Whether the default matrix gives other colours than a player shows."""
        return self.untagged and self.is_hd and not self.hdr

    def visible_part(self, stored: Size) -> Box:
        """What is shown of a frame of size `stored`, which may differ from the first frame's."""
        whole = Box(0, 0, *stored)
        return self.crop.rescaled(self.stored_size, whole) if self.crop else whole


def is_untagged(frame: av.VideoFrame) -> bool:
    if frame.colorspace != _UNSPECIFIED_MATRIX:
        return False
    pixel_format = frame.format
    return not (pixel_format.is_rgb or pixel_format.name.startswith(("gray", "ya", "pal", "mono")))


def read_format(
    container: Container,
    number: int,
    decoder: av.VideoCodecContext,
    frame: av.VideoFrame,
    declared_aspect: Fraction | None,
) -> PictureFormat:
    """From the first `frame` that `decoder` gave for stream `number`."""
    check_base_layer(frame)
    coded_aspect = as_fraction(decoder.sample_aspect_ratio)
    picture = PictureFormat(
        codec=codec_name(container.stream(number)),
        pixel_format=frame.format.name,
        stored_size=(frame.height, frame.width),
        pixel_aspect=declared_aspect or coded_aspect or Fraction(1),
        coded_aspect=coded_aspect,
        orientation=Orientation.of(frame),
        interlaced=bool(frame.interlaced_frame),
        hdr=hdr_kind(frame),
        reorder_depth=decoder.reorder_depth,
        untagged=is_untagged(frame),
        crop=container.crop(number, (frame.height, frame.width)),
    )
    check_frame_size(*picture.display_size)
    return picture
