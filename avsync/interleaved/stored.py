"""Latents and ViT features that a row stores in place of pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from avsync.errors import InvalidRecordError, LimitError, SpecError
from avsync.media.array import ArrayFile
from avsync.spec import ClipSpec

CHANNELS_FIRST, CHANNELS_LAST = "CTHW", "THWC"
_USUAL_CHANNELS = (4, 8, 12, 16, 24, 32, 48, 64, 128)  # those of published VAEs
_WIDEST_PICTURE = 2.5  # its longer side over its shorter


class _Reading(NamedTuple):
    """What an array stands for under one order of its axes."""

    channels: int
    frames: int
    height: int
    width: int


@dataclass(frozen=True)
class Latents:
    """How a dataset's stored latents are read.

    Attributes:
        stride: The (frames, height, width) of pixels behind one latent.
        layout: The order of the stored axes. None assumes "CTHW", and checks that it can be.
    """

    stride: tuple[int, int, int]
    layout: str | None

    def read(self, file: ArrayFile, spec: ClipSpec, most_frames: int | None) -> dict[str, Any]:
        """Return the fields of an `Element`."""
        if len(file.shape) not in (3, 4):
            raise InvalidRecordError(
                f"latents of shape {list(file.shape)} are neither [C, T, H, W] nor [C, H, W]. "
                "Save them without a batch axis.",
                file.name,
            )
        layout, size = self.layout or CHANNELS_FIRST, _pair(spec.size)
        if self.layout is None:
            self._check_channels_first(file, size, most_frames)
        _, frames, height, width = reading = self._reading(file, layout)
        if not _fits(reading, size, most_frames):
            most = size or (height, width)
            raise LimitError(
                f"the latents stand for {frames} frames of {height}x{width}, more than the spec's "
                f"{most_frames or frames} of {most[0]}x{most[1]}. Check latent_stride and "
                "latent_layout, or widen the spec.",
                file.name,
            )
        array = _whole(file).reshape(_four_axes(file, layout))
        ordered = array.permute([layout.index(axis) for axis in CHANNELS_FIRST]).contiguous()
        return {"latents": ordered, "shape": (frames, height, width)}

    def _reading(self, file: ArrayFile, layout: str) -> _Reading:
        sizes = dict(zip(layout, _four_axes(file, layout), strict=True))
        frames = (sizes["T"] - 1) * self.stride[0] + 1
        return _Reading(
            sizes["C"], frames, sizes["H"] * self.stride[1], sizes["W"] * self.stride[2]
        )

    def _check_channels_first(
        self, file: ArrayFile, size: tuple[int, int] | None, most_frames: int | None
    ) -> None:
        """Raise unless the array can only be [C, T, H, W]."""
        first, last = self._reading(file, CHANNELS_FIRST), self._reading(file, CHANNELS_LAST)

        def evidence(reading: _Reading) -> tuple[bool, bool, bool]:
            has_the_size = (reading.height, reading.width) == size
            return _fits(reading, size, most_frames), has_the_size, _has_usual_channels(reading)

        aspect = max(last.height / last.width, last.width / last.height)
        may_be_last = _fits(last, size, most_frames) and aspect <= _WIDEST_PICTURE
        shape = f"latents of shape {list(file.shape)}"
        remedy = f"Pass latent_layout={CHANNELS_LAST!r} or latent_layout={CHANNELS_FIRST!r}."
        if may_be_last and evidence(last) > evidence(first):
            raise InvalidRecordError(
                f"{shape} seem to have their channels last. {remedy}", file.name
            )
        size_decides = (first.height, first.width) == size != (last.height, last.width)
        odd_channels = _has_usual_channels(last) and not _has_usual_channels(first)
        if _fits(first, size, most_frames) and not size_decides and (may_be_last or odd_channels):
            # The row may well be sound, so it is not to be replaced like a broken one.
            raise SpecError(f"{shape} may have their channels first or last. {remedy}", file.name)


def read_features(file: ArrayFile, most_tokens: int) -> dict[str, Any]:
    """Return the fields of an `Element`."""
    if len(file.shape) != 2:
        raise InvalidRecordError(
            f"ViT features of shape {list(file.shape)} are not [L, D]. Save one row per token.",
            file.name,
        )
    if file.shape[0] > most_tokens:
        raise LimitError(
            f"it has {file.shape[0]:,} tokens, over max_feature_tokens={most_tokens}. Raise it.",
            file.name,
        )
    return {"features": _whole(file), "vit_tokens": file.shape[0]}


def axis_order(value: Any) -> str:
    if not isinstance(value, str) or sorted(value.upper()) != sorted(CHANNELS_FIRST):
        raise ValueError(f"{value!r} is not an order of the letters {CHANNELS_FIRST!r}")
    return value.upper()


def _whole(file: ArrayFile) -> torch.Tensor:
    return torch.from_numpy(file.rows(np.arange(file.shape[0])))


def _four_axes(file: ArrayFile, layout: str) -> list[int]:
    """Return the shape, with a T of 1 added for an image's latents that have none."""
    shape = list(file.shape)
    if len(shape) == 3:
        shape.insert(layout.index("T"), 1)
    return shape


def _pair(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    return size if isinstance(size, tuple) else None


def _has_usual_channels(reading: _Reading) -> bool:
    return reading.channels in _USUAL_CHANNELS


def _fits(reading: _Reading, size: tuple[int, int] | None, most_frames: int | None) -> bool:
    small_enough = size is None or reading.height * reading.width <= size[0] * size[1]
    return small_enough and reading.frames <= (most_frames or reading.frames)
