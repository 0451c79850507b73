"""Turn decoded frames into upright, cropped, scaled RGB."""

from __future__ import annotations

import gc
import math
import struct
import weakref
from dataclasses import dataclass
from fractions import Fraction
from time import perf_counter
from typing import Any, TypeAlias

import av
import av.filter
import numpy as np
from numpy.typing import NDArray

from avsync.errors import UnsupportedMediaError
from avsync.fields import Size
from avsync.media.geometry import Box, Geometry, same_shape
from avsync.media.packets import side_data
from avsync.storage import timing

Pixels: TypeAlias = NDArray[np.uint8]

_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
_GBR_CHANNELS = (1, 2, 0)  # FFmpeg's planar RGB is green, blue, red
_FULL_RANGE = 2
_EXACT_RGB = [("scale", "flags=bilinear+accurate_rnd+full_chroma_int"), ("format", "gbrp")]
_SUBSAMPLED = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv420p10le", "yuv422p10le"}
# In a small or much shrunk picture chroma detail matters, and scaling straight to RGB costs little.
_SMALL_PICTURE = 320 * 320
_STRONG_SHRINK = 6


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
        height, width = stored[0], max(1, round(stored[1] * pixel_aspect))
        return (width, height) if self.transposed else (height, width)

    def stored_box(self, box: Box, shown: Size, stored: Size) -> Box:
        """Where `box` of the displayed picture lies in the stored one."""
        top = shown[0] - box.top - box.height if self.upended else box.top
        left = shown[1] - box.left - box.width if self.mirrored else box.left
        if self.transposed:
            box, shown = Box(left, top, box.width, box.height), (shown[1], shown[0])
        else:
            box = Box(top, left, box.height, box.width)
        return box.rescaled(shown, Box(0, 0, *stored))


def hdr_kind(frame: av.VideoFrame) -> str | None:
    return _HDR_TRANSFERS.get(frame.color_trc)


def refuse_hdr(kind: str | None) -> None:
    if kind:
        raise UnsupportedMediaError(
            f"the video is HDR ({kind}), and would look washed out as 8-bit RGB. "
            "Tone-map it to BT.709 first."
        )


class Converter:
    """Writes frames through one geometry, keeping one filter graph for as long as they match."""

    def __init__(
        self,
        geometry: Geometry,
        orientation: Orientation,
        first_size: Size,
        *,
        mask: bool,
        precise: bool = False,
    ) -> None:
        """`precise` gives up speed for pictures that will be encoded again."""
        self._precise = precise
        self.shape = (1 if mask else 3, *geometry.size)
        self._geometry, self._orientation = geometry, orientation
        self._first_size, self._mask = first_size, mask
        self._built_for: tuple[object, ...] = ()

    def write(self, frame: av.VideoFrame, pixel_aspect: Fraction, out: Pixels) -> None:
        """Fill `out`, which is [channels, height, width]."""
        began = perf_counter()
        kind = (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range)
        if kind != self._built_for:
            refuse_hdr(hdr_kind(frame))
            self._graph, self._built_for = self._build(frame, pixel_aspect), kind
        self._graph.vpush(frame)
        planes: Any = self._graph.vpull().planes
        top, left, height, width = self._geometry.content
        if (height, width) != self._geometry.size:
            out[:] = 0
        content = out[:, top : top + height, left : left + width]
        for channel, plane in zip((0,) if self._mask else _GBR_CHANNELS, planes, strict=False):
            content[channel] = np.ndarray((height, width), np.uint8, plane, 0, (plane.line_size, 1))
        timing.charge("convert", began)

    def _build(self, frame: av.VideoFrame, pixel_aspect: Fraction) -> av.filter.Graph:
        graph = av.filter.Graph()
        graph.threads = 1
        weakref.finalize(self, _unlink, graph)
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1:"
            f"pixel_aspect=1/1:colorspace={frame.colorspace}:range={frame.color_range}"
        )
        steps = [("buffer", source), *self._steps(frame, pixel_aspect), ("buffersink", "")]
        try:
            graph.link_nodes(*(graph.add(name, args or None) for name, args in steps)).configure()
        except av.FFmpegError as error:
            raise UnsupportedMediaError(
                f"its {frame.format.name} frames with colour matrix {frame.colorspace} cannot be "
                "converted to RGB. Re-encode the file."
            ) from error
        return graph

    def _steps(self, frame: av.VideoFrame, pixel_aspect: Fraction) -> list[tuple[str, str]]:
        geometry, orientation = self._geometry, self._orientation
        stored = frame.height, frame.width
        shown = orientation.display_size(stored, pixel_aspect)
        whole = Box(0, 0, *shown)
        if not same_shape(shown, self._first_size):  # it changed mid-stream: crop, never distort
            whole = whole.covering(self._first_size)
        box = geometry.crop.rescaled(geometry.source_size, whole)
        box = orientation.stored_box(box, shown, stored)
        height, width = geometry.content.size[:: -1 if orientation.transposed else 1]

        steps = self._crop_and_scale(frame, box, height, width)
        if orientation.transposed:
            steps.append(("transpose", "cclock_flip"))
        # FFmpeg's vflip only negates the row stride, which the buffer protocol cannot express.
        if orientation.upended:
            steps += [("vflip", ""), ("copy", "")]
        if orientation.mirrored != geometry.flipped:
            steps.append(("hflip", ""))
        return steps

    def _crop_and_scale(
        self, frame: av.VideoFrame, box: Box, height: int, width: int
    ) -> list[tuple[str, str]]:
        crop = ("crop", f"{box.width}:{box.height}:{box.left}:{box.top}:exact=1")
        if self._mask:
            # Grey first, so that a palette or chroma cannot blend into the levels.
            grey = [("scale", "out_range=full:sws_dither=none"), ("format", "gray"), crop]
            return [*grey, ("scale", f"{width}:{height}:flags=neighbor")]
        if box.size == (height, width) and self._precise:
            return [*_EXACT_RGB, crop]
        if box.size == (height, width):
            return [*_to_rgb(frame.format.name, frame.height, frame.width), crop]
        resize = f"{width}:{height}:flags=bilinear"
        if frame.format.name not in _SUBSAMPLED:
            rgb_first = _EXACT_RGB if frame.format.has_palette else []
            return [*rgb_first, crop, ("scale", resize), ("format", "gbrp")]
        # A crop from an odd pixel starts halfway through a chroma sample.
        if box.left % 2:
            resize += ":in_h_chr_pos=-128"
        if box.top % 2 and "420" in frame.format.name:
            resize += ":in_v_chr_pos=-128"
        pixels = height * width
        cheap = pixels <= _SMALL_PICTURE or box.height * box.width >= _STRONG_SHRINK * pixels
        if cheap or self._precise or (height | width) % 2:
            return [crop, ("scale", resize), ("format", "gbrp")]
        # Scaling in YUV and converting after is twice as fast. Through 4:2:2 it costs no more
        # than through 4:2:0, and is up to 5 dB closer to an exact resize.
        levels = "full" if frame.color_range == _FULL_RANGE else "limited"
        in_yuv = [
            ("scale", f"{resize}:out_range={levels}:out_h_chr_pos=128"),
            ("format", "yuv422p"),
        ]
        return [crop, *in_yuv, *_to_rgb("yuv422p", height, width)]


def _unlink(graph: av.filter.Graph) -> None:
    """Break PyAV's cycle of graph and filters, or its frame buffers wait for the collector."""
    for filters in gc.get_referents(graph):
        if isinstance(filters, dict | list):
            filters.clear()


def _to_rgb(pixel_format: str, height: int, width: int) -> list[tuple[str, str]]:
    if pixel_format not in _SUBSAMPLED or (height | width) % 2:
        return _EXACT_RGB
    steps = [("scale", "flags=bilinear"), ("format", "gbrp")]
    if width % 16:  # swscale's fast conversion leaves the columns after the last 16 black
        return [
            ("pad", f"{width + -width % 16}:{height}"),
            *steps,
            ("crop", f"{width}:{height}:0:0"),
        ]
    return steps
