"""Warp one face into one frame.

Matrices are numpy's float64, and tensors are made as float32 and meet no matrix product. So
neither autocast nor torch's default dtype can round a position.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from avsync.arrays import Floats
from avsync.framing.geometry import Box

Points: TypeAlias = tuple[Tensor, Tensor]  # the x and the y of a grid of points

_FILTER_REACH = 0.75  # pixels from the picture's edge within which cutting a window mixes in black
_HALF_DIAGONAL = 0.71  # the furthest that a point lies from its pixel's centre


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a face and a frame lie in the source's displayed picture.

    Attributes:
        face_to_source, frame_to_source: Affine maps [3, 3] of (x, y, 1).
        window: The face's own pixels, without padding.
        face_shows, frame_shows: The part of the source beyond which each is black.
    """

    face_to_source: Floats
    frame_to_source: Floats
    window: Box
    face_shows: Box
    frame_shows: Box


def blend(frame: Tensor, layer: Tensor, place: Placement, feather: float, *, out: Tensor) -> None:
    """Write `frame` [3, H, W], blended with a face, to the part of `out` that the face covers.

    `layer` is the face in float32, with its mask as a fourth channel.
    """
    top, left, height, width = place.window
    face_to_source = place.face_to_source @ [[1, 0, left], [0, 1, top], [0, 0, 1]]
    face_to_frame = np.linalg.inv(place.frame_to_source) @ face_to_source
    corners = face_to_frame @ _corners(height, width)
    x0, y0 = np.floor(corners[:2].min(1)).clip(0).astype(int).tolist()
    x1, y1 = np.ceil(corners[:2].max(1)).clip(0).astype(int).tolist()
    region = frame[:, y0:y1, x0:x1]
    if not region.numel():
        return
    layer = layer[:, top : top + height, left : left + width]
    layer = _extended_past_the_edge(layer, face_to_source, place.face_shows)
    zoom = _zoom(face_to_frame)
    if zoom < 1:  # sampling alone would alias a face that is larger than its place
        smaller = [max(1, round(side * zoom)) for side in (height, width)]
        layer = interpolate(layer[None], smaller, mode="bilinear", antialias=True)[0]

    centres = _pixel_centres(Box(y0, x0, *region.shape[1:]), frame.device)
    in_face = _mapped(np.linalg.inv(face_to_frame), centres)
    in_source = _mapped(place.frame_to_source, centres)
    sampled = _sampled(layer, in_face, (height, width), "bilinear")
    fade = _depth_in(Box(0, 0, height, width), in_face) / max(feather * min(height, width), 1e-6)
    alpha = sampled[-1] * fade.clamp(0, 1)
    for shown in {place.face_shows, place.frame_shows}:
        alpha = alpha * (_depth_in(shown, in_source) > 0)
    blended = torch.lerp(region.float(), sampled[:-1], alpha)
    out[:, y0:y1, x0:x1] = blended if frame.is_floating_point() else blended.round().clamp(0, 255)


def _extended_past_the_edge(layer: Tensor, to_source: Floats, picture: Box) -> Tensor:
    """Return the face with the picture's outermost colours in place of the black beyond them.

    Otherwise that black would be interpolated into the picture's last rows, as a dark line.
    """
    height, width = layer.shape[1:]
    x, y, _ = torch.from_numpy(to_source @ _corners(height, width))
    if _depth_in(picture, (x, y)).min() > -1e-3:
        return layer
    zoom = _zoom(to_source)
    darkened = _FILTER_REACH * max(zoom, 1)
    x, y = _mapped(to_source, _pixel_centres(Box(0, 0, height, width), layer.device))
    inset = darkened + _HALF_DIAGONAL * zoom
    within = (
        x.clamp(picture.left + inset, picture.left + picture.width - inset),
        y.clamp(picture.top + inset, picture.top + picture.height - inset),
    )
    in_face = _mapped(np.linalg.inv(to_source), within)
    nearest = _sampled(layer[:-1], in_face, (height, width), "nearest")
    colours = torch.where(_depth_in(picture, (x, y)) < darkened, nearest, layer[:-1])
    return torch.cat([colours, layer[-1:]])


def _corners(height: int, width: int) -> Floats:
    return np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]], float)


def _zoom(matrix: Floats) -> float:
    return float(np.sqrt(abs(np.linalg.det(matrix))))


def _pixel_centres(box: Box, device: torch.device) -> Points:
    x = torch.arange(box.left, box.left + box.width, dtype=torch.float32, device=device)
    y = torch.arange(box.top, box.top + box.height, dtype=torch.float32, device=device)
    return x[None] + 0.5, y[:, None] + 0.5


def _mapped(matrix: Floats, points: Points) -> Points:
    x, y = (a * points[0] + (b * points[1] + c) for a, b, c in matrix[:2].tolist())
    return x, y


def _depth_in(box: Box, points: Points) -> Tensor:
    """Return each point's distance from the box's nearest side, which is negative outside."""
    x, y = points[0] - box.left, points[1] - box.top
    return torch.minimum(torch.minimum(x, box.width - x), torch.minimum(y, box.height - y))


def _sampled(layer: Tensor, points: Points, size: tuple[int, int], mode: str) -> Tensor:
    """Return `layer`'s values at `points`, which count its pixels as if it had `size`."""
    grid = torch.stack([2 * points[0] / size[1] - 1, 2 * points[1] / size[0] - 1], -1)
    return grid_sample(layer[None], grid[None], mode, "border", align_corners=False)[0]
