"""Convert pictures that have an ICC profile to sRGB."""

from __future__ import annotations

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # by a profile's colour space
_MODES_OF_IMAGES = {"RGB": "RGB", "RGBA": "RGB", "P": "RGB", "L": "L", "LA": "L", "CMYK": "CMYK"}
_SAME_COLOUR = 1  # levels; the sRGB profiles of different makers differ by rounding


def changes_colours(image: Image.Image) -> bool:
    """Return whether `image` has a usable profile that is not sRGB."""
    return _transform_of(image) is not None


def _transform_of(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    transform = _transform(image.info.get("icc_profile") or b"")
    return (
        transform
        if transform and _MODES_OF_IMAGES.get(image.mode) == transform.input_mode
        else None
    )


def in_srgb(image: Image.Image) -> Image.Image:
    """Return `image` as a colour-managed viewer shows it, in RGB or RGBA if it changes."""
    if (transform := _transform_of(image)) is None:
        return image
    result = transform.apply(image.convert(transform.input_mode))
    if image.has_transparency_data:
        result.putalpha(image.convert("RGBA").getchannel("A"))
    return result


@lru_cache(maxsize=8)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES[own.profile.xcolor_space]
        transform = ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None  # viewers too show a picture with a broken profile as it is
    steps = np.linspace(0, 255, 16).astype(np.uint8)
    probe = Image.fromarray(np.stack(np.meshgrid(steps, steps, steps), -1).reshape(64, 64, 3))
    probe = probe.convert(mode)
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SAME_COLOUR else None
