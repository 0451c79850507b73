"""How a video's pictures are stored and shown, and the user's choices in rendering them."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import av

from avsync.fields import Size
from avsync.limits import check_frame_size
from avsync.media.container import Container, as_fraction, codec_name
from avsync.media.picture import Orientation, hdr_kind
from avsync.spec.clip import Matrix


@dataclass(frozen=True)
class Rendering:
    """`ClipSpec` describes the first two. `precise` is for pictures that are encoded again."""

    deinterlace: bool = False
    untagged_matrix: Matrix = "bt601"
    precise: bool = False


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

    @property
    def display_size(self) -> Size:
        return self.orientation.display_size(self.stored_size, self.pixel_aspect)


def read_format(
    container: Container,
    number: int,
    decoder: av.VideoCodecContext,
    frame: av.VideoFrame,
    declared_aspect: Fraction | None,
) -> PictureFormat:
    """From the first `frame` that `decoder` gave for stream `number`."""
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
    )
    check_frame_size(*picture.display_size)
    return picture
