"""Run the model on one clip, and find what it changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from avsync.errors import SpecError
from avsync.media.writing.user_arrays import as_frames, as_pixels, check_levels
from avsync.tensors.clip import Clip

Model: TypeAlias = Callable[[Clip], Any]

_CLEAR_CHANGE = 3  # levels of 255; a smaller change is blended in by its share of this
_REACH = 5  # pixels, the side of the square around a changed pixel that counts as changed too


def generate(model: Model, clip: Clip, levels: tuple[float, float] | None) -> Tensor:
    """Return the model's faces as uint8 on the CPU, or raise if they are not the clip's shape."""
    shape = tuple(clip.video.shape)
    with torch.no_grad():
        output = model(clip)
    try:
        if tuple(getattr(output, "shape", ())) != shape:
            found = list(output.shape) if hasattr(output, "shape") else type(output).__name__
            raise SpecError(f"it is {found}. Return faces shaped as clip.video, {list(shape)}.")
        frames = as_frames(output, "TCHW")
        check_levels(frames, levels)
    except SpecError as error:
        raise SpecError(f"The model's output cannot be used: {error.message}") from None
    return torch.from_numpy(np.stack([as_pixels(frame, levels) for frame in frames]))


def with_change_mask(face: Tensor, original: Tensor) -> Tensor:
    """Return a face [3, h, w] as float32, with a fourth channel that is 1 where it has changed.

    A face is usually smaller than its place in the frame. Pasting only the changes keeps the
    frame's own detail wherever the model left the face alone, such as above the mouth.
    """
    colours = face.float()
    change = (colours - original).abs().amax(0, keepdim=True) / _CLEAR_CHANGE
    around = max_pool2d(change.clamp(max=1), _REACH, 1, _REACH // 2)
    return torch.cat([colours, avg_pool2d(around, 3, 1, 1, count_include_pad=False)])
