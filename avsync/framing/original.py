"""Relate a pack's pixels to those of the video that it was made from."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from avsync.arrays import Floats, Ints
from avsync.framing.baked import BakedWindows
from avsync.framing.geometry import Box, Geometry, compose
from avsync.framing.moving import FollowedGeometry, MovingGeometry
from avsync.history import Original

_UNCHANGED = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


def to_original(original: Original, baked: BakedWindows | None, frames: Ints) -> Floats:
    """Return a matrix for each of a pack's `frames`, [T, 2, 3], from its pixels to the original."""
    view = np.tile(np.reshape(original.view, (2, 3)), (len(frames), 1, 1))
    return compose(view, baked.rows["transforms"][frames]) if baked else view


def in_original(
    geometry: Geometry, original: Original, baked: BakedWindows | None, frames: Ints
) -> Geometry:
    """Return the crop of the original that shows what `geometry` shows of a pack's `frames`."""
    matrices = to_original(original, baked, frames)
    visible = Box(*original.crop)
    if not baked:
        shown = _mapped(geometry.crop, matrices[0])
        visible = shown.within(visible)
        if visible == shown and not isinstance(geometry, MovingGeometry):
            return Geometry(original.size, shown, geometry.size, geometry.content, geometry.flipped)
    fixed = Geometry(
        original.size, visible, geometry.size, Box(0, 0, *geometry.size), geometry.flipped
    )
    matrices = compose(matrices, geometry.to_source(len(frames)))
    return MovingGeometry.of(fixed, matrices, np.ones(len(frames), bool))


def after_packing(original: Original | None, geometry: Geometry, *, was_followed: bool) -> Original:
    """Return the original of a pack that `geometry` crops from a video, or from another pack."""
    if original and was_followed:  # the baked windows take up this crop as well
        return original
    size = geometry.source_size
    original = original or Original(size=size, crop=(0, 0, *size), view=_UNCHANGED)
    view = np.reshape(original.view, (1, 2, 3))
    crop = _mapped(geometry.crop, view[0]).within(Box(*original.crop))
    if not isinstance(geometry, FollowedGeometry):
        view = compose(view, geometry.to_source(1))
    return replace(original, crop=tuple(crop), view=tuple(view.ravel().tolist()))  # type: ignore[arg-type]


def _mapped(box: Box, matrix: Floats) -> Box:
    """Return where `box` lies under a matrix that only scales and shifts."""
    corners = [[box.left, box.left + box.width], [box.top, box.top + box.height], [1, 1]]
    (left, right), (top, bottom) = np.rint(matrix @ corners).astype(int).tolist()
    return Box(top, left, max(1, bottom - top), max(1, right - left))
