"""Fades to and from black or white."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from avsync.arrays import Floats
from avsync.content.shots.dissolves import SLOWEST, reach
from avsync.content.shots.thumbnails import BLACK, Span, Thumbnails

_REPEAT_SECONDS = 0.15  # no pace is taken over less, since frames may repeat
_BLANK_CONTRAST = 2.0
_WHITE = 230


def find_fades(thumbnails: Thumbnails, cuts: Sequence[int]) -> Iterator[Span]:
    """Yield each run of black or white frames, with the ramps of contrast on either side."""
    brightness, contrast = thumbnails.brightness, thumbnails.contrast
    blank = (contrast < _BLANK_CONTRAST) & ((brightness < BLACK) | (brightness > _WHITE))
    runs = np.flatnonzero(np.diff(blank, prepend=False, append=False)).reshape(-1, 2)
    repeats = thumbnails.frames_in(_REPEAT_SECONDS)
    for first, stop in runs.tolist():
        low, high = reach(thumbnails, cuts, first, stop - 1)
        fading_out = _ramp_length(contrast[low : first + 1][::-1], repeats)
        yield first - fading_out, stop + _ramp_length(contrast[stop - 1 : high + 1], repeats)


def _ramp_length(contrast: Floats, repeats: int) -> int:
    """Return how many frames after the first, which is blank, lack their full contrast."""
    frames = np.arange(len(contrast))
    pace = ((contrast - contrast[0]) / np.maximum(frames, repeats)).max()
    return max(0, int((contrast - SLOWEST * pace * frames).argmax()) - 1)
