"""How a video's pictures are stored and shown, and the user's choices in rendering them."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import av
from av.video.frame import PictureType
from numpy.typing import NDArray

from avsync.errors import UnsupportedMediaError
from avsync.fields import Size
from avsync.framing.geometry import Box, Geometry, same_shape
from avsync.limits import check_frame_size
from avsync.media.containers.container import Container, as_fraction, codec_name
from avsync.media.containers.packets import side_data
from avsync.media.pictures.channels import is_transparent
from avsync.media.pictures.colour_tags import UNSPECIFIED, ColourTags
from avsync.media.pictures.tone_mapping import check_base_layer, hdr_kind, is_wide_gamut
from avsync.spec.clip import Matrix


@dataclass(frozen=True)
class Rendering:
    """How frames become RGB. `ClipSpec` describes the first three fields.

    Attributes:
        precise: Give up speed, for pictures that are encoded again.
        rough: Give up some accuracy, for pictures that are only measured.
    """

    deinterlace: bool = True
    untagged_matrix: Matrix = "by_size"
    convert_gamut: bool = True
    precise: bool = False
    rough: bool = False

    def for_tracks(self) -> Rendering:
        """Return the rendering of tracks, which programs write from RGB as BT.601 at any size."""
        return replace(self, untagged_matrix="bt601") if self.untagged_matrix == "by_size" else self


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

    def shown(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Return a view of the picture `stored`, [height, width, ...], as it is displayed."""
        turned = stored.swapaxes(0, 1) if self.transposed else stored
        return turned[:: -1 if self.upended else 1, :: -1 if self.mirrored else 1]

    def stored_box(self, box: Box, shown: Size, visible: Box) -> Box:
        """Return where `box` of the displayed picture lies in the stored part `visible`."""
        top = shown[0] - box.top - box.height if self.upended else box.top
        left = shown[1] - box.left - box.width if self.mirrored else box.left
        if self.transposed:
            box, shown = Box(left, top, box.width, box.height), (shown[1], shown[0])
        else:
            box = Box(top, left, box.height, box.width)
        return box.rescaled(shown, visible)


_UPRIGHT = Orientation()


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
    transparent: bool = False
    wide_gamut: bool = False  # `Rendering.convert_gamut` changes its colours
    container_tags: ColourTags | None = None
    starts_incomplete: bool = False  # it refers to missing frames, as a cut with intra refresh does

    @property
    def display_size(self) -> Size:
        visible = self.crop.size if self.crop else self.stored_size
        return self.orientation.display_size(visible, self.pixel_aspect)

    @property
    def is_hd(self) -> bool:
        """Whether it is larger than standard definition, so that players assume BT.709."""
        return self.stored_size[1] >= 1280 or self.stored_size[0] > 576

    def visible_part(self, stored: Size) -> Box:
        """Return the shown part of a frame of size `stored`, which may change mid-stream."""
        whole = Box(0, 0, *stored)
        return self.crop.rescaled(self.stored_size, whole) if self.crop else whole

    def stored_box(self, geometry: Geometry, stored: Size, pixel_aspect: Fraction) -> Box:
        """Return the part of a frame of size `stored` that `geometry` asks for."""
        is_plain = pixel_aspect == 1 and self.crop is None and self.orientation == _UPRIGHT
        if is_plain and stored == self.stored_size == geometry.source_size:
            return geometry.crop
        visible = self.visible_part(stored)
        shown = self.orientation.display_size(visible.size, pixel_aspect)
        whole, first_size = Box(0, 0, *shown), self.display_size
        if not same_shape(shown, first_size):  # it changed mid-stream: crop, never distort
            whole = whole.covering(first_size)
        box = geometry.crop.rescaled(geometry.source_size, whole)
        return self.orientation.stored_box(box, shown, visible)


def is_untagged(frame: av.VideoFrame) -> bool:
    if frame.colorspace != UNSPECIFIED:
        return False
    pixel_format = frame.format
    return not (pixel_format.is_rgb or pixel_format.name.startswith(("gray", "ya", "pal", "mono")))


def read_format(
    container: Container,
    number: int,
    decoder: av.VideoCodecContext,
    frame: av.VideoFrame,
    declared_aspect: Fraction | None,
    declared_tags: ColourTags,
) -> PictureFormat:
    """Return the format of stream `number`, from its first frame and the container's claims."""
    declared_tags.complete(frame)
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
        wide_gamut=is_wide_gamut(frame),
        transparent=is_transparent(frame),
        container_tags=declared_tags if declared_tags.say_anything else None,
        starts_incomplete=frame.pict_type in (PictureType.P, PictureType.B),
    )
    check_frame_size(*picture.display_size)
    return picture
