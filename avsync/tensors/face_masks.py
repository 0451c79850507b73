"""Draw a face or its lips from the key points of a face track."""

from __future__ import annotations

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from avsync.framing.face_track import KEY_POINTS

FacePart: TypeAlias = Literal["face", "lips"]

_INDEX = {name: index for index, name in enumerate(KEY_POINTS)}
_MOUTH = [index for name, index in _INDEX.items() if "lip" in name or "mouth" in name]
_EYES = [_INDEX["left_eye_outer"], _INDEX["right_eye_outer"]]

_SIDES = 16  # of the polygon that is drawn around the points
_FOREHEAD = 0.45  # its height above the eyes, over their distance from the chin
# The points are few, and the outline bulges between them. These are shares of the eyes' distance.
_MARGINS = {"face": 0.06, "lips": 0.1}


def draw_face_mask(part: FacePart, points: Tensor, size: tuple[int, int]) -> Tensor:
    """Return bool [..., 1, H, W] for key points [..., 16, 2]. Points that are NaN give nothing.

    The mask is a convex polygon around the part's points, so it turns and flips with them.
    """
    points = points.float()
    eyes, chin = points[..., _EYES, :], points[..., [_INDEX["chin"]], :]
    if part == "lips":
        outline = points[..., _MOUTH, :]
    else:
        forehead = eyes + _FOREHEAD * (eyes.mean(-2, keepdim=True) - chin)
        outline = torch.cat([points, forehead], -2)
    margin = _MARGINS[part] * (eyes[..., 0, :] - eyes[..., 1, :]).norm(dim=-1, keepdim=True)

    # The polygon is where `normal . (x, y) <= reach` for each side. No normal is quite vertical,
    # so in every row of pixels each side is a bound on x.
    angles, y, x = (torch.arange(count).to(points) + 0.5 for count in (_SIDES, *size))
    angles *= 2 * torch.pi / _SIDES
    across, down = angles.cos(), angles.sin()
    reach = (outline[..., :1] * across + outline[..., 1:] * down).amax(-2) + margin
    bounds = (reach[..., None, :] - y[:, None] * down) / across
    left = bounds.masked_fill(across > 0, -torch.inf).amax(-1, keepdim=True)
    right = bounds.masked_fill(across < 0, torch.inf).amin(-1, keepdim=True)
    return torch.logical_and(left <= x, x <= right).unsqueeze(-3)
