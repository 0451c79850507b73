"""Put generated faces back where a following window took them from."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from avsync.errors import SpecError
from avsync.fields import checked, number


def paste_back(
    frames: Tensor,
    faces: Tensor,
    transforms: Tensor,
    *,
    mask: Tensor | None = None,
    feather: float = 0.1,
) -> Tensor:
    """A copy of `frames` with each of `faces` blended in at its window.

    Args:
        frames: [T, 3, H, W], the whole displayed picture: the same clip without `size` or `crop`.
        faces: [T, 3, h, w] at the size of the following clip, with the dtype and range of `frames`.
        transforms: [T, 2, 3], that clip's `follow_transforms`.
        mask: How much of each face pixel to use, from 0 to 1. It broadcasts to [T, 1, h, w].
        feather: The share of the window's shorter side over which its edge fades out.
    """
    checked("feather", feather, number(0, 0.5))
    count = len(frames)
    if (frames.ndim, faces.ndim) != (4, 4) or faces.shape[:2] != frames.shape[:2]:
        raise SpecError(f"Faces {list(faces.shape)} do not go with frames {list(frames.shape)}.")
    if transforms.shape != (count, 2, 3):
        raise SpecError(
            f"{count} frames need transforms [{count}, 2, 3], not {list(transforms.shape)}."
        )
    if faces.is_floating_point() != frames.is_floating_point():
        raise SpecError(f"The faces are {faces.dtype} and the frames {frames.dtype}. Convert one.")
    weights = torch.ones(1, device=faces.device) if mask is None else mask.float()
    layers = torch.cat([faces.float(), weights.expand(count, 1, *faces.shape[2:])], 1)
    pasted = frames.clone()
    for frame, layer, transform in zip(pasted, layers.to(frames.device), transforms, strict=True):
        _blend(frame, layer, transform.to(frames.device, torch.float32), feather)
    return pasted


def _blend(frame: Tensor, layer: Tensor, transform: Tensor, feather: float) -> None:
    """`layer` is a face with its mask as one more channel."""
    linear, shift = transform[:, :2], transform[:, 2]
    size = transform.new_tensor([layer.shape[2], layer.shape[1]])
    corners = transform.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]]) * size @ linear.T + shift
    left, top = corners.amin(0).floor().clamp(min=0).long().tolist()
    right, bottom = corners.amax(0).ceil().clamp(min=0).long().tolist()
    region = frame[:, top:bottom, left:right]
    if not region.numel():
        return
    ys, xs = (torch.arange(length, device=frame.device) + 0.5 for length in region.shape[1:])
    centres = torch.stack(torch.meshgrid(xs + left, ys + top, indexing="xy"), -1)
    places = (centres - shift) @ linear.inverse().T  # in the face's pixels
    zoom = float(linear.det().abs().sqrt())
    if zoom < 1:  # sampling alone would alias a face that is larger than its place
        smaller = [max(1, round(side * zoom)) for side in layer.shape[1:]]
        layer = interpolate(layer[None], smaller, mode="bilinear", antialias=True)[0]
    grid = (2 * places / size - 1)[None]
    sampled = grid_sample(layer[None], grid, padding_mode="border", align_corners=False)[0]
    to_edge = torch.minimum(places, size - places).amin(-1)
    alpha = sampled[-1] * (to_edge / max(feather * float(size.min()), 1e-6)).clamp(0, 1)
    blended = torch.lerp(region.float(), sampled[:-1], alpha)
    region.copy_(blended if frame.is_floating_point() else blended.round())
