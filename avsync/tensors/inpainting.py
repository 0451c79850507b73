"""Masks for inpainting and image-to-video training. True is hidden.

These are the kinds, with the chance of each under `inpaint="mixed"`:

- `everything` (0.2) hides the whole clip.
- `after_head` (0.2) shows only the first 1 to 4 frames, and `after_first` (0) only the first.
- `between_ends` (0.2) shows only 1 to 4 frames at each end.
- `ellipse` (0.1), `circle` (0.05) and `box` (0.05) hide that shape on every frame.
- `timed_box` (0.05) hides a box over a range of frames.
- `small_boxes` (0.05) hides small boxes on some frames.
- `noise` (0.05) hides half of the pixels, and `frames` (0.05) half of the frames.
- `lower_half` (0) hides the lower half of every frame, as Wav2Lip does.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from avsync.arrays import Flags
from avsync.fields import number, one_of

Inpaint: TypeAlias = str | Mapping[str, float]


def _between(rng: Generator, low: float, high: float) -> int:
    return int(rng.integers(max(1, int(low)), max(1, int(high)), endpoint=True))


def _span(rng: Generator, size: int, least: float, most: float) -> slice:
    length = _between(rng, size * least, size * most)
    first = int(rng.integers(size - length, endpoint=True))
    return slice(first, first + length)


def _box(mask: Flags, rng: Generator, least: float = 0.25, most: float = 0.75) -> None:
    mask[:, _span(rng, mask.shape[1], least, most), _span(rng, mask.shape[2], least, most)] = True


def _everything(mask: Flags, rng: Generator) -> None:
    mask[:] = True


def _after_first(mask: Flags, rng: Generator) -> None:
    mask[1:] = True


def _after_head(mask: Flags, rng: Generator) -> None:
    mask[_between(rng, 1, min(4, len(mask) - 1)) :] = True


def _between_ends(mask: Flags, rng: Generator) -> None:
    kept = _between(rng, 1, min(4, (len(mask) - 1) // 2))
    mask[kept:-kept] = True


def _timed_box(mask: Flags, rng: Generator) -> None:
    _box(mask[_span(rng, len(mask), 0.25, 0.75)], rng)


def _noise(mask: Flags, rng: Generator) -> None:
    mask[:] = rng.integers(2, size=mask.shape, dtype=bool)


def _small_boxes(mask: Flags, rng: Generator) -> None:
    for frame in rng.choice(len(mask), _between(rng, 1, len(mask) / 2), replace=False):
        _box(mask[frame : frame + 1], rng, 0, 0.25)


def _oval(mask: Flags, rng: Generator, down: int, across: int) -> None:
    _, height, width = mask.shape
    y, x = np.ogrid[:height, :width]
    mask[:] = ((y - rng.integers(height)) / down) ** 2 + (
        (x - rng.integers(width)) / across
    ) ** 2 < 1


def _ellipse(mask: Flags, rng: Generator) -> None:
    _oval(mask, rng, *(_between(rng, size / 8, size / 4) for size in mask.shape[1:]))


def _circle(mask: Flags, rng: Generator) -> None:
    radius = _between(rng, min(mask.shape[1:]) / 8, min(mask.shape[1:]) / 4)
    _oval(mask, rng, radius, radius)


def _lower_half(mask: Flags, rng: Generator) -> None:
    mask[:, mask.shape[1] // 2 :] = True


def _frames(mask: Flags, rng: Generator) -> None:
    mask[rng.random(len(mask)) < 0.5] = True


# Each kind, and its chance under "mixed".
KINDS: dict[str, tuple[Callable[[Flags, Generator], None], float]] = {
    "box": (_box, 0.05),
    "everything": (_everything, 0.2),
    "after_head": (_after_head, 0.2),
    "between_ends": (_between_ends, 0.2),
    "timed_box": (_timed_box, 0.05),
    "noise": (_noise, 0.05),
    "small_boxes": (_small_boxes, 0.05),
    "ellipse": (_ellipse, 0.1),
    "circle": (_circle, 0.05),
    "frames": (_frames, 0.05),
    "after_first": (_after_first, 0.0),
}


# Kinds that "mixed" does not list. Saved loader states hold that list, so it cannot grow.
_UNMIXED = {"lower_half": (_lower_half, 0.0)}


def chances(inpaint: Any) -> dict[str, float]:
    """Return the chance of each kind of mask, given "mixed", one kind, or weights by kind."""
    if inpaint == "mixed":
        return {kind: chance for kind, (_, chance) in KINDS.items()}
    given = inpaint if isinstance(inpaint, Mapping) else {inpaint: 1}
    weights = {
        one_of(*KINDS, *_UNMIXED)(kind): float(number(0)(weight)) for kind, weight in given.items()
    }
    if not sum(weights.values()):
        raise ValueError("no kind has any weight")
    return {kind: weight / sum(weights.values()) for kind, weight in weights.items()}


def draw_mask(kinds: Mapping[str, float], shape: tuple[int, int, int], rng: Generator) -> Flags:
    """Return a random mask [T, 1, H, W] for a clip of `shape` (T, H, W)."""
    mask = np.zeros(shape, bool)
    (KINDS | _UNMIXED)[rng.choice(list(kinds), p=list(kinds.values()))][0](mask, rng)
    return mask[:, None]
