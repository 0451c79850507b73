"""Take the colours, the mask or the depths out of a decoded frame."""

from __future__ import annotations

from functools import cache
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from avsync.arrays import Pixels
from avsync.errors import UnsupportedMediaError
from avsync.media.pictures.colour_tags import FULL_RANGE, YCGCO
from avsync.media.pictures.filters import FilterChain, Step, plane_arrays

_OPAQUE = 255
_OVERSHOOT = 0.5  # by which resizing may push a mask of floats out of its range
_EXACT: Step = ("scale", "flags=bilinear+accurate_rnd+full_chroma_int")
_GREY_CHROMA = 8  # the most 8-bit levels by which lossy coding tints a grey picture, on average


@cache
def _has_alpha(pixel_format: str) -> bool:
    return any(component.is_alpha for component in av.VideoFormat(pixel_format).components)


def may_be_transparent(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or _has_alpha(frame.format.name)


def _filtered(frame: av.VideoFrame, *steps: Step) -> av.VideoFrame:
    return FilterChain(steps)(frame)


def _grey(levels: NDArray[Any]) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(levels, np.uint8), "gray")


def _palette(frame: av.VideoFrame) -> tuple[Pixels, Pixels]:
    """Return each pixel's index, and the palette as rows of alpha, red, green and blue."""
    indices, palette = frame.to_ndarray()
    return indices, palette


def _alpha(frame: av.VideoFrame) -> Pixels | None:
    if frame.format.has_palette:
        indices, palette = _palette(frame)
        return None if palette[:, 0].min() == _OPAQUE else palette[:, 0][indices]
    if not _has_alpha(frame.format.name):
        return None
    steps = ("extractplanes", "a"), ("scale", "sws_dither=none"), ("format", "gray")
    return plane_arrays(_filtered(frame, *steps))[0]


def is_transparent(frame: av.VideoFrame) -> bool:
    """Return whether any pixel is less than opaque."""
    alpha = _alpha(frame)
    return alpha is not None and bool(alpha.min() < _OPAQUE)


def colours(frame: av.VideoFrame, matrix: list[Step]) -> av.VideoFrame:
    """Return an opaque frame that swscale converts correctly, with any transparency on white.

    Args:
        matrix: The filters that name the colour matrix of an untagged frame.
    """
    if frame.format.name == "grayf32le":
        return _grey(_float_levels(frame))
    if frame.colorspace == YCGCO and not frame.format.is_rgb:
        pixels = _from_ycgco(frame)
    elif is_transparent(frame):
        picture = Image.fromarray(
            _filtered(frame, *matrix, _EXACT, ("format", "rgba")).to_ndarray()
        )
        on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        pixels = np.asarray(on_white.convert("RGB"))
    else:
        return frame
    result = av.VideoFrame.from_ndarray(pixels, "rgb24")
    result.color_trc, result.color_primaries = frame.color_trc, frame.color_primaries
    return result


def _float_levels(frame: av.VideoFrame) -> NDArray[Any]:
    """Return levels up to 255. Floats that stay near 0 to 1 are shares of that."""
    values = np.nan_to_num(frame.to_ndarray())
    are_shares = values.max() <= 1 + _OVERSHOOT
    return np.asarray(np.rint(values * 255 if are_shares else values).clip(0, 255))


def _from_ycgco(frame: av.VideoFrame) -> Pixels:
    """Return RGB by H.273's equations, which swscale lacks."""
    steps = ("setparams", "colorspace=bt709"), _EXACT, ("format", "yuv444p|yuvj444p")
    full = _filtered(frame, *steps)
    luma, green, orange = (plane.astype(np.float32) for plane in plane_arrays(full))
    green, orange = green - 128, orange - 128
    rgb = np.stack([luma - green + orange, luma + green, luma - green - orange], axis=-1)
    if full.color_range != FULL_RANGE:
        rgb = (rgb - 16) * (255 / 219)
    return np.asarray(np.rint(rgb).clip(0, 255), np.uint8)


def mask(frame: av.VideoFrame, *, by_alpha: bool) -> av.VideoFrame:
    """Return a frame whose grey levels are the mask: its alpha, its palette ids or its own levels.

    Args:
        by_alpha: Use the alpha even if this frame is opaque. Many programs save every picture
            with an alpha channel, so an opaque one is otherwise ignored.
    """
    name = frame.format.name
    if frame.format.has_palette:
        indices, palette = _palette(frame)
        if _holds_ids(indices, palette):
            return _grey(indices)
    alpha = _alpha(frame)
    if alpha is not None and (by_alpha or alpha.min() < _OPAQUE):
        return _grey(alpha)
    if name == "grayf32le":
        values = np.nan_to_num(frame.to_ndarray())
        if values.min() < -_OVERSHOOT or values.max() > 255 * (1 + _OVERSHOOT):
            raise _too_wide(values)
        return _grey(_float_levels(frame))
    if name.startswith("gray16"):
        return _grey(_in_8_bits(frame.to_ndarray()))
    return frame


def _holds_ids(indices: Pixels, palette: Pixels) -> bool:
    """Return whether these are a label map's indices and palette."""
    if palette[1 : int(indices.max()) + 1, 0].min(initial=_OPAQUE) < _OPAQUE:
        return False  # only its background, id 0, may be transparent
    if (palette == palette[0]).all():  # it was saved without a palette
        return bool(indices.min() < indices.max())
    colours = palette[palette[:, 0] > 0, 1:]  # encoders reserve a transparent entry of any colour
    return bool((colours != colours[:, :1]).any())


def _in_8_bits(values: NDArray[Any]) -> NDArray[Any]:
    """Return the ids that were saved with 16 bits, or the top bits of a mask's levels."""
    if (highest := int(values.max())) <= 255:
        return values
    if highest >> 8 < 255:  # it is nowhere white
        used = np.flatnonzero(np.bincount(values.ravel()))
        if len(used) <= 256 and not np.diff(used >> 8).all():
            raise _too_wide(values)
    return np.asarray(values >> 8)


def _too_wide(values: NDArray[Any]) -> UnsupportedMediaError:
    return UnsupportedMediaError(
        f"its values go from {values.min():g} to {values.max():g}, but a mask has ids or levels "
        "from 0 to 255. Renumber or threshold them, or load the file as a DepthTrack, which keeps "
        "any values."
    )


def depths(frame: av.VideoFrame) -> NDArray[Any]:
    """Return the stored value of each pixel, as [height, width]."""
    pixel_format = frame.format
    bits = pixel_format.components[0].bits
    if pixel_format.name.startswith(("gray", "ya")):
        return _plane(frame, "y")
    if pixel_format.is_rgb or pixel_format.has_palette or pixel_format.name.startswith("mono"):
        frame = frame if bits > 8 else _filtered(frame, _EXACT, ("format", "gbrp"))
        red, green, blue = (_plane(frame, name) for name in "rgb")
        _check_grey(np.array_equal(red, green, True) and np.array_equal(green, blue, True))
        return green
    middle, unit = 1 << (bits - 1), 1 << (bits - 8)
    tint = max(np.abs(_plane(frame, name)[::4, ::4] - np.float32(middle)).mean() for name in "uv")
    _check_grey(tint <= _GREY_CHROMA * unit)
    if bits > 8:
        return _plane(frame, "y")
    # Programs write 8-bit grey as limited-range luma, which this undoes.
    steps = ("scale", "out_range=full:sws_dither=none"), ("format", "gray")
    return plane_arrays(_filtered(frame, *steps))[0]


def _plane(frame: av.VideoFrame, name: str) -> NDArray[Any]:
    is_one_plane = frame.format.name in ("gray", "gray16le", "grayf32le")
    return (frame if is_one_plane else _filtered(frame, ("extractplanes", name))).to_ndarray()


def _check_grey(is_grey: bool) -> None:
    if not is_grey:
        raise UnsupportedMediaError(
            "its pictures are in colour, so they hold no depth values. Save the depths as grey "
            "pictures or a .npy array, or load this file as a VideoTrack."
        )
