"""Turn decoded frames into upright, cropped, scaled RGB."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from fractions import Fraction
from time import perf_counter
from typing import Any, TypeAlias

import av
import numpy as np
from numpy.typing import NDArray

from avsync.errors import UnsupportedMediaError
from avsync.fields import Size
from avsync.framing.geometry import Box, Geometry
from avsync.media.pictures import channels
from avsync.media.pictures.colour_tags import BT2020, FULL_RANGE, YCGCO, ColourTags
from avsync.media.pictures.filters import FilterChain, Step, plane_arrays
from avsync.media.pictures.gamut import GamutMapper
from avsync.media.pictures.picture_format import PictureFormat, Rendering, is_untagged
from avsync.media.pictures.tone_mapping import BlockToneMapper, ToneMap, blank_result, hdr_kind
from avsync.storage import timing

_Stage: TypeAlias = Callable[[av.VideoFrame], av.VideoFrame]

_GBR_CHANNELS = (1, 2, 0)  # FFmpeg's planar RGB is green, blue, red
_EXACT_RGB: list[Step] = [
    ("scale", "flags=bilinear+accurate_rnd+full_chroma_int"),
    ("format", "gbrp"),
]
_SUBSAMPLED = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv420p10le", "yuv422p10le"}
_PLANAR_BYTES = re.compile(r"yuv[aj]?4\d\dp")
# In a small or much shrunk picture chroma detail matters, and scaling straight to RGB costs little.
_SMALL_PICTURE = 320 * 320
_STRONG_SHRINK = 6
_ROUGH_ROWS = 128  # the fewest that a rough conversion reads, so that a thumbnail still averages
_CHROMA_SHRINK = 4  # shrunk to a quarter of its pixels, 4:2:0 has a colour for each of them
_BLOCK_SPEEDUP = 2  # of tone mapping by blocks, against pixel by pixel


class Converter:
    """Writes frames through one geometry, and keeps the filters for each kind of frame."""

    dtype = np.uint8

    def __init__(
        self, geometry: Geometry, picture: PictureFormat, rendering: Rendering, *, mask: bool
    ) -> None:
        self.shape = (1 if mask else 3, *geometry.size)
        self.converts_gamut = rendering.convert_gamut and not mask
        self._geometry, self._picture, self._rendering = geometry, picture, rendering
        self._mask = mask
        self._plain_kind: tuple[object, ...] = ()  # of the frames that go straight to `_stages`
        self._built_for: tuple[object, ...] = ()
        self._stages: list[_Stage] = []

    def write(self, frame: av.VideoFrame, pixel_aspect: Fraction, out: NDArray[Any]) -> None:
        """Fill `out`, which is [channels, height, width]."""
        began, converted = perf_counter(), frame
        try:
            if _kind(frame) != self._plain_kind:
                converted = self._prepared(frame, pixel_aspect)
            for stage in self._stages:
                converted = stage(converted)
        except av.FFmpegError as error:
            raise UnsupportedMediaError(
                f"its {frame.format.name} frames with colour matrix {frame.colorspace} cannot be "
                "converted to RGB. Re-encode the file."
            ) from error
        out = inside_padding(out, self._geometry)
        order = (0,) if self._mask else _GBR_CHANNELS
        for channel, plane in zip(order, plane_arrays(converted), strict=False):
            out[channel] = plane
        timing.charge("convert", began)

    def _prepared(self, frame: av.VideoFrame, pixel_aspect: Fraction) -> av.VideoFrame:
        """Return the frame's colours or its mask, and set up the stages that convert them."""
        ColourTags.of(frame).for_swscale().put_on(frame)
        if self._mask:
            prepared = channels.mask(frame, by_alpha=self._picture.transparent)
        else:
            prepared = channels.colours(frame, self._matrix_steps(frame))
        kind = _kind(prepared)
        if kind != self._built_for:
            self._stages, self._built_for = self._plan(prepared, pixel_aspect), kind
        is_plain = prepared is frame and not channels.may_be_transparent(frame)
        self._plain_kind = kind if is_plain else ()
        return prepared

    def _plan(self, frame: av.VideoFrame, pixel_aspect: Fraction) -> list[_Stage]:
        box = self._picture.stored_box(self._geometry, (frame.height, frame.width), pixel_aspect)
        size = self._geometry.content.size
        stored_size = (size[1], size[0]) if self._picture.orientation.transposed else size
        turn = self._turning_steps()
        if self._mask:  # its levels are labels, so its colour tags mean nothing
            known: list[Step] = [("setparams", "colorspace=bt709")] * (frame.colorspace == YCGCO)
            to_grey = _rough_grey_steps if self._rendering.rough else _mask_steps
            return [FilterChain([*known, *to_grey(box, stored_size), *turn])]

        matrix, precise = self._matrix_steps(frame), self._rendering.precise
        # A rough picture is only measured, for which its gamut does not matter.
        tone_map = ToneMap.of(frame, self.converts_gamut and not self._rendering.rough)
        if tone_map is None and self._rendering.rough and frame.format.name in _SUBSAMPLED:
            return [FilterChain([*matrix, *_rough_steps(frame, box, stored_size), *turn])]
        if tone_map is None:
            return [FilterChain([*matrix, *_sdr_steps(frame, box, stored_size, precise), *turn])]

        if not (hdr_kind(frame) or precise) and frame.format.name.startswith(("yuv", "nv")):
            return _gamut_stages(frame, box, stored_size, tone_map, matrix, turn)
        blocks = None if precise else _plan_blocks(frame, box, stored_size)
        if blocks is None:
            steps = [*_crop_and_scale(frame, box, stored_size), *tone_map.rgb_steps()]
            return [FilterChain([*matrix, *steps, *turn])]
        part, (height, width), rest = blocks
        steps = _crop_and_scale(frame, part, (height, width), ":out_range=limited")
        return [
            FilterChain([*matrix, *steps, ("format", "yuv420p10le")]),
            BlockToneMapper(tone_map),
            FilterChain([*_sdr_steps(blank_result(width, height), rest, stored_size), *turn]),
        ]

    def _matrix_steps(self, frame: av.VideoFrame) -> list[Step]:
        """Return the steps that give an untagged frame its matrix. FFmpeg would assume BT.601."""
        if not is_untagged(frame):
            return []
        if hdr_kind(frame) or (frame.color_primaries == BT2020 and self.converts_gamut):
            return [("setparams", "colorspace=bt2020nc")]
        choice = self._rendering.untagged_matrix
        bt709 = choice == "bt709" or (choice == "by_size" and self._picture.is_hd)
        return [("setparams", "colorspace=bt709")] if bt709 else []

    def _turning_steps(self) -> list[Step]:
        orientation = self._picture.orientation
        steps: list[Step] = [("transpose", "cclock_flip")] if orientation.transposed else []
        # FFmpeg's vflip only negates the row stride, which the buffer protocol cannot express.
        if orientation.upended:
            steps += [("vflip", ""), ("copy", "")]
        if orientation.mirrored != self._geometry.flipped:
            steps.append(("hflip", ""))
        return steps


def _kind(frame: av.VideoFrame) -> tuple[object, ...]:
    tags = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
    return frame.width, frame.height, frame.format.name, tags


def inside_padding(out: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
    """Return the part of `out` that the picture fills, after zeroing the padding around it."""
    top, left, height, width = geometry.content
    if (height, width) == geometry.size:
        return out
    out[:] = 0
    return out[:, top : top + height, left : left + width]


def _crop(box: Box) -> Step:
    return "crop", f"{box.width}:{box.height}:{box.left}:{box.top}:exact=1"


def _plan_blocks(frame: av.VideoFrame, box: Box, size: Size) -> tuple[Box, Size, Box] | None:
    """Plan tone mapping by blocks of 2x2 pixels, where that is faster and loses no chroma.

    Returns:
        The part of the frame to map, the even size to map it at, and the part of the result
        that is then scaled to `size`.
    """
    shrink = box.height * box.width / (size[0] * size[1])
    if frame.format.name not in _SUBSAMPLED or shrink >= _CHROMA_SHRINK:
        return None
    if shrink > 1 and not (size[0] | size[1]) % 2:
        return box, size, Box(0, 0, *size)
    if shrink > _BLOCK_SPEEDUP or (frame.height | frame.width) % 2:
        return None
    rest = Box(box.top % 2, box.left % 2, *box.size)
    height, width = (
        2 * math.ceil(side / 2) for side in (rest.top + box.height, rest.left + box.width)
    )
    return Box(box.top - rest.top, box.left - rest.left, height, width), (height, width), rest


def _gamut_stages(
    frame: av.VideoFrame,
    box: Box,
    size: Size,
    tone_map: ToneMap,
    first: list[Step],
    last: list[Step],
) -> list[_Stage]:
    """Return the stages for wide-gamut SDR in YUV, between the steps `first` and `last`."""
    blocks = _plan_blocks(frame, box, size)
    part, (height, width), rest = blocks or (box, size, Box(0, 0, *size))
    mapped = av.VideoFrame(width, height, "yuv420p" if blocks else "yuv444p")
    is_full = frame.color_range == FULL_RANGE
    mapped.color_range = FULL_RANGE if is_full else 0
    options = f":out_range={'full' if is_full else 'limited'}"
    steps = [
        *_crop_and_scale(frame, part, (height, width), options),
        ("format", mapped.format.name),
    ]
    if frame.format.name == mapped.format.name and part.size == (height, width):
        steps = [_crop(part)]  # which copies nothing
    return [
        FilterChain([*first, *steps]),
        GamutMapper(tone_map, mapped),
        FilterChain([*_sdr_steps(mapped, rest, size), *last]),
    ]


def _mask_steps(box: Box, size: Size) -> list[Step]:
    # Grey first, so that a palette or chroma cannot blend into the levels.
    grey = [("scale", "out_range=full:sws_dither=none"), ("format", "gray")]
    return [*grey, _crop(box), ("scale", f"{size[1]}:{size[0]}:flags=neighbor")]


def _crop_and_scale(frame: av.VideoFrame, box: Box, size: Size, options: str = "") -> list[Step]:
    """Return steps that end in a "scale" with `options`. The next step chooses the pixel format."""
    resize = f"{size[1]}:{size[0]}:flags=bilinear{options}"
    pixel_format = frame.format
    shares_chroma = pixel_format.chroma_width(2) == 1
    if box.left % 2 and shares_chroma and not _PLANAR_BYTES.fullmatch(pixel_format.name):
        # FFmpeg would begin the chroma at an odd byte, inside a sample, and give garbage.
        wider = Box(box.top - box.top % 2, box.left - 1, box.height + box.top % 2, box.width + 1)
        full_chroma = [("scale", "flags=bilinear"), ("format", "yuv444p10le")]
        rest = Box(box.top % 2, 1, *box.size)
        return [_crop(wider), *full_chroma, _crop(rest), ("scale", resize)]
    if pixel_format.name in _SUBSAMPLED:  # a crop from an odd pixel starts within a chroma sample
        if box.left % 2:
            resize += ":in_h_chr_pos=-128"
        if box.top % 2 and "420" in pixel_format.name:
            resize += ":in_v_chr_pos=-128"
    return [_crop(box), ("scale", resize)]


def _rough_steps(frame: av.VideoFrame, box: Box, size: Size) -> list[Step]:
    *crop, scale = _crop_and_scale(frame, box, size)
    return [*crop, *_row_skipping_steps(box, size), scale, ("format", "gbrp")]


def _rough_grey_steps(box: Box, size: Size) -> list[Step]:
    """Return steps that average the levels, for a mask that is only measured."""
    scale = "scale", f"{size[1]}:{size[0]}:flags=area:out_range=full"
    return [_crop(box), *_row_skipping_steps(box, size), scale, ("format", "gray")]


def _row_skipping_steps(box: Box, size: Size) -> list[Step]:
    """Return steps that drop rows at no cost, since scaling costs by the rows that it reads."""
    return [("field", "")] * max(0, (box.height // max(size[0], _ROUGH_ROWS)).bit_length() - 1)


def _sdr_steps(frame: av.VideoFrame, box: Box, size: Size, precise: bool = False) -> list[Step]:
    crop, (height, width) = _crop(box), size
    if box.size == size and precise:
        # The writer averages each block's chroma, so interpolating it would blur every copy.
        # At any other chroma location, a neighbouring block's sample can be as near as its own.
        repeat = "flags=neighbor+accurate_rnd+full_chroma_int:in_chroma_loc=center"
        return [("scale", repeat), ("format", "gbrp"), crop]
    if box.size == size:
        steps = _to_rgb(frame.format.name, frame.height, frame.width)
        return steps if size == (frame.height, frame.width) else [*steps, crop]
    pixels = height * width
    cheap = pixels <= _SMALL_PICTURE or box.height * box.width >= _STRONG_SHRINK * pixels
    if cheap or precise or (height | width) % 2 or frame.format.name not in _SUBSAMPLED:
        rgb_first = _EXACT_RGB if frame.format.has_palette else []
        return [*rgb_first, *_crop_and_scale(frame, box, size), ("format", "gbrp")]
    # Scaling in YUV and converting after is twice as fast. Through 4:2:2 it costs no more
    # than through 4:2:0, and is up to 5 dB closer to an exact resize.
    levels = "full" if frame.color_range == FULL_RANGE else "limited"
    in_yuv = _crop_and_scale(frame, box, size, f":out_range={levels}:out_h_chr_pos=128")
    return [*in_yuv, ("format", "yuv422p"), *_to_rgb("yuv422p", height, width)]


def _to_rgb(pixel_format: str, height: int, width: int) -> list[Step]:
    if pixel_format not in _SUBSAMPLED or (height | width) % 2:
        return _EXACT_RGB
    steps: list[Step] = [("scale", "flags=bilinear"), ("format", "gbrp")]
    if width % 16:  # swscale's fast conversion leaves the columns after the last 16 black
        return [
            ("pad", f"{width + -width % 16}:{height}"),
            *steps,
            ("crop", f"{width}:{height}:0:0"),
        ]
    return steps
