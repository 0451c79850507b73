"""Check the frames and sound that a user gives as tensors or arrays, without importing torch."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Pixels, Wave
from avsync.errors import SpecError
from avsync.fields import number
from avsync.limits import check_frame_size

# Models overshoot their range, and that is clipped. This much is a wrong range instead.
_FAR_OUTSIDE, _SHARE_FAR_OUTSIDE = 0.5, 0.01  # of the range's width, and of the values
_LOUDEST = 16  # times full scale; more is a waveform on the scale of integers


def black_and_white(value: Any) -> tuple[float, float]:
    """Return a `range` argument as (black, white), or raise `ValueError`."""
    black, white = (float(number()(level)) for level in value)
    if black >= white:
        raise ValueError(f"{value!r} is not (black, white), with black the lower")
    return black, white


def axis_order(value: Any) -> str:
    """Return a `layout` argument, or raise `ValueError`."""
    if not isinstance(value, str) or sorted(value) != sorted("TCHW"):
        raise ValueError(f"{value!r} is not an order of the letters 'TCHW'")
    return value


def as_frames(video: Any, layout: str | None) -> NDArray[Any]:
    """Return a view [T, C, H, W] of `video`, with 1 or 3 channels."""
    frames = _as_array(video, "video")
    if frames.ndim != 4:
        raise SpecError(f"the video has shape {frames.shape}. Give one clip, as [T, 3, H, W].")
    if layout is None:
        layout = "THWC" if frames.shape[1] not in (1, 3) and frames.shape[3] in (1, 3) else "TCHW"
    ordered = frames.transpose([layout.index(axis) for axis in "TCHW"])
    if ordered.shape[1] not in (1, 3) or 0 in ordered.shape[2:]:
        raise SpecError(
            f"the video has shape {frames.shape}, which as {layout} is not pictures of 1 or 3 "
            'channels. Name the order of its axes, as in layout="CTHW".'
        )
    check_frame_size(*ordered.shape[2:])
    return ordered


def check_levels(frames: NDArray[Any], value_range: tuple[float, float] | None) -> None:
    """Refuse frames that `as_pixels` would turn into another picture than was meant."""
    if frames.dtype == np.uint8 or not frames.size:
        return
    if frames.dtype.kind != "f":
        raise SpecError(f"the video is {frames.dtype}. Give uint8 or floats.")
    least, most = float(frames.min()), float(frames.max())
    if not np.isfinite([least, most]).all():
        raise SpecError("the video has values that are NaN or infinite. Check what made it.")
    found = f"the video is floats from {least:.3g} to {most:.3g}"
    if value_range is None:
        raise SpecError(f"{found}. Say what black and white are: range=(-1, 1) or range=(0, 1).")
    black, white = value_range
    low, high = black - _FAR_OUTSIDE * (white - black), white + _FAR_OUTSIDE * (white - black)
    if least < low or most > high:
        outside = sum(np.count_nonzero((frame < low) | (frame > high)) for frame in frames)
        if outside > _SHARE_FAR_OUTSIDE * frames.size:
            raise SpecError(
                f"{found}, far outside range=({black:g}, {white:g}). Correct the range, or clamp "
                "the video to it."
            )


def as_pixels(frame: NDArray[Any], value_range: tuple[float, float] | None) -> Pixels:
    """Return uint8 RGB from one frame that has passed `check_levels`."""
    if value_range and frame.dtype != np.uint8:
        black, white = value_range
        levels = (frame.astype(np.float32) - black) * (255 / (white - black))
        frame = np.rint(levels).clip(0, 255).astype(np.uint8)
    return frame if len(frame) == 3 else frame.repeat(3, axis=0)


def as_wave(audio: Any) -> Wave:
    """Return float32 [C, S], from [C, S], [S, C] or [S] of floats or int16."""
    given = _as_array(audio, "audio")
    wave = np.atleast_2d(given)
    wave = wave.T if len(wave) > 2 else wave
    if wave.ndim != 2 or len(wave) not in (1, 2):
        raise SpecError(
            f"the audio has shape {given.shape}. Give one clip's mono or stereo sound, as [C, S]."
        )
    if wave.dtype == np.int16:
        return np.asarray(wave / 32768, np.float32)
    if wave.dtype.kind != "f":
        raise SpecError(f"the audio is {wave.dtype}. Give floats from -1 to 1, or int16.")
    peak = float(np.abs(wave).max(initial=0))
    if not np.isfinite(peak):
        raise SpecError("the audio has values that are NaN or infinite. Check what made it.")
    if peak > _LOUDEST:
        raise SpecError(f"the audio reaches {peak:.5g}. Scale it to lie between -1 and 1.")
    return wave.astype(np.float32, copy=False)


def _as_array(value: Any, name: str) -> NDArray[Any]:
    if hasattr(value, "detach"):  # a tensor, on any device
        value = value.detach().cpu()
        # numpy has no bfloat16
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
        return np.asarray(value.numpy())
    if isinstance(value, list | tuple) and any(hasattr(part, "detach") for part in value):
        value = [_as_array(part, name) for part in value]
    try:
        return np.asarray(value)
    except ValueError as error:
        raise SpecError(f"the parts of the {name} differ in shape. Make them the same.") from error
