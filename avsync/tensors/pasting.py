"""`paste_back`: blend generated faces into the frames that they were cut from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avsync.arrays import Floats
from avsync.clips.plan import ClipPlan
from avsync.errors import SpecError, SyncError
from avsync.fields import checked, number, optional
from avsync.framing.geometry import Box, Geometry
from avsync.media.writing.user_arrays import black_and_white
from avsync.tensors.batch import Batch
from avsync.tensors.blending import Placement, blend
from avsync.tensors.clip import Clip
from avsync.timeline.exact import decimal


class _Target(NamedTuple):
    """Frames [T, 3, H, W] or a batch of them, and where each face goes, in the same order."""

    frames: Tensor
    placements: list[Placement | None]


def paste_back(
    frames: Clip | Batch | Tensor,
    faces: Tensor,
    transforms: Clip | Batch | Tensor,
    *,
    mask: Tensor | None = None,
    feather: float = 0.1,
    range: tuple[float, float] | None = None,
) -> Tensor:
    """Return a clip's frames with a generated face blended into each.

    Call it as `paste_back(whole_clip, faces, face_clip)`. The two clips must show the same source
    frames, which is checked, and may have any crops, sizes and flips. Two batches work too.

    Args:
        frames: The clip to paste into. It is left as it is.
        faces: The model's output, shaped as `face_clip.video`, on any device.
        transforms: The clip that the model was given.
        mask: How much of each face pixel to use, from 0 to 1. It broadcasts to [T, 1, h, w].
        feather: The share of the window's shorter side over which its edge fades out.
        range: What black and white are in `faces`, if they are floats and the frames uint8.

    In place of the clips, it also takes a tensor of whole, unscaled source frames and the face
    clip's `follow_transforms`. Nothing can then be checked.
    """
    checked("feather", feather, number(0, 0.5))
    checked("range", range, optional(black_and_white))
    if isinstance(frames, Tensor) and isinstance(transforms, Tensor):
        target = _target_of_tensors(frames, faces, transforms)
    elif isinstance(frames, Clip | Batch) and isinstance(transforms, Clip | Batch):
        target = _target_of_clips(frames, faces, transforms)
    else:
        raise SpecError(
            f"paste_back got a {type(frames).__name__} and a {type(transforms).__name__}. Give it "
            "the two clips: paste_back(whole_clip, faces, face_clip)."
        )
    layers = _layers(faces, mask, target.frames, range).flatten(0, -4)
    originals = target.frames.flatten(0, -4)
    pasted = originals.clone()
    for n, placement in enumerate(target.placements):
        if placement:
            blend(originals[n], layers[n], placement, feather, out=pasted[n])
    return pasted.view(target.frames.shape)


def _layers(
    faces: Tensor, mask: Tensor | None, frames: Tensor, levels: tuple[float, float] | None
) -> Tensor:
    """Return float32 faces on the frames' scale and device, with the mask as a last channel."""
    colours = faces.to(frames.device, torch.float32)
    if levels and faces.is_floating_point() and not frames.is_floating_point():
        colours = (colours - levels[0]) * (255 / (levels[1] - levels[0]))
    elif faces.is_floating_point() != frames.is_floating_point():
        raise SpecError(
            f"The faces are {faces.dtype} and the frames {frames.dtype}. Convert one, or say what "
            "black and white are in float faces: range=(-1, 1) or range=(0, 1)."
        )
    shape = (*faces.shape[:-3], 1, *faces.shape[-2:])
    weights = colours.new_ones(()) if mask is None else mask.to(frames.device, torch.float32)
    try:
        weights = weights.expand(shape)
    except RuntimeError:
        raise SpecError(
            f"The mask {list(weights.shape)} does not broadcast to {list(shape)}."
        ) from None
    return torch.cat([colours, weights], -3)


def _target_of_tensors(frames: Tensor, faces: Tensor, transforms: Tensor) -> _Target:
    count = len(frames)
    if (frames.ndim, faces.ndim) != (4, 4) or faces.shape[:2] != frames.shape[:2]:
        raise SpecError(f"Faces {list(faces.shape)} do not go with frames {list(frames.shape)}.")
    if transforms.shape != (count, 2, 3):
        raise SpecError(
            f"{count} frames need transforms [{count}, 2, 3], not {list(transforms.shape)}."
        )
    if transforms.itemsize < 4:
        raise SpecError(
            f"The transforms are {transforms.dtype}, which has rounded them by up to several "
            "pixels. Give the two clips instead: paste_back(whole_clip, faces, face_clip)."
        )
    picture, window = Box(0, 0, *frames.shape[2:]), Box(0, 0, *faces.shape[2:])
    matrices = _square(transforms.numpy(force=True))
    return _Target(frames, [Placement(m, np.eye(3), window, picture, picture) for m in matrices])


def _target_of_clips(whole: Clip | Batch, faces: Tensor, face: Clip | Batch) -> _Target:
    if faces.shape != face.video.shape:
        raise SpecError(
            f"The faces are {list(faces.shape)}, but the face clip's video is "
            f"{list(face.video.shape)}. Give them its shape."
        )
    if whole.video.shape[:-2] != face.video.shape[:-2]:
        raise SyncError(
            f"The clip to paste into is {list(whole.video.shape)}, and the face clip "
            f"{list(face.video.shape)}. Load both with the same number of frames."
        )
    placements: list[Placement | None] = []
    for (into, _), (plan, name) in zip(_plans(whole), _plans(face), strict=True):
        _check_same_frames(into, plan, name)
        _check_size(into, whole.video, name)
        _check_size(plan, face.video, name)
        count = len(plan.frame_indices)
        placements += place_faces(plan.geometry, into.geometry, count)
        placements += [None] * (face.video.shape[-4] - count)  # a batch's padding
    return _Target(whole.video, placements)


def place_faces(face: Geometry, whole: Geometry, count: int) -> list[Placement]:
    """Return where each of `count` frames cut by `face` lies in the frame cut by `whole`."""
    matrices = zip(_square(face.to_source(count)), _square(whole.to_source(count)), strict=True)
    return [Placement(*pair, face.content, face.crop, whole.crop) for pair in matrices]


def _plans(clips: Clip | Batch) -> Sequence[tuple[ClipPlan, str]]:
    if isinstance(clips, Clip):
        return [(clips.plan, clips.id)]
    return list(zip(clips.plans, clips.ids, strict=True))


def _check_same_frames(whole: ClipPlan, face: ClipPlan, name: str) -> None:
    if whole.geometry.source_size != face.geometry.source_size:
        raise SyncError(
            f"the faces are from a video of {face.geometry.source_size} pixels, and the frames "
            f"from one of {whole.geometry.source_size}. Load both clips from the same file, not "
            "one from a pack and one from its original.",
            name,
        )
    if whole.file and face.file and not _is_same_file(whole.file, face.file):
        raise SyncError(
            f"the faces are from {face.file}, and the frames from {whole.file}. Load both clips "
            "from the same file, and keep two batches in the same order.",
            name,
        )
    if whole.frame_times != face.frame_times:
        ours, theirs = (
            f"{len(plan.frame_times)} frames from {decimal(plan.start)} s at "
            f"{decimal(plan.fps)} fps"
            for plan in (face, whole)
        )
        raise SyncError(
            f"the faces ({ours}) are not from the source frames that they would be pasted into "
            f"({theirs}). Load both clips from the same record, with the same start and `fps`, "
            "or use avsync.dub.",
            name,
        )


def _is_same_file(one: str, other: str) -> bool:
    try:
        return one == other or os.path.samefile(*map(os.path.expanduser, (one, other)))
    except OSError:  # a URL, a place in a shard, or a file that is gone
        return os.path.basename(one) == os.path.basename(other)


def _check_size(plan: ClipPlan, video: Tensor, name: str) -> None:
    if video.shape[-2:] != plan.geometry.size:
        raise SpecError(
            f"the clip was loaded at {plan.geometry.size} and is now {tuple(video.shape[-2:])}, so "
            "its place in the source is unknown. Set the size in the spec, not in a transform.",
            name,
        )


def _square(matrices: Floats) -> Floats:
    """Return affine maps [T, 2, 3] as float64 [T, 3, 3], which can be inverted and multiplied."""
    square = np.tile(np.eye(3), (len(matrices), 1, 1))
    square[:, :2] = matrices
    return square
