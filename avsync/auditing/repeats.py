"""Find a frame rate that was raised by showing frames again, as from 25 to 30 fps."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avsync.arrays import Pixels
from avsync.auditing.passages import Passages
from avsync.auditing.timing_checks import FRAME_RATES

_NEARBY = 3  # steps on either side that a step is compared with
_REPEATED = 0.2  # of the change on both sides; an encoder touches up even a repeated frame
_MOVING = 0.05  # grey levels, on average
_FEWEST_CYCLES = 4
_REGULAR = 0.8  # the share of cycles that must have the usual length
_LONGEST_CYCLE = 26  # frames; 24 fps shown at 25 repeats one in 25
_SAME_RATE = 0.025


def true_rate(passages: Passages, rate: float) -> float:
    """Return the rate of new pictures. It is `rate` unless frames repeat at regular intervals."""
    found = [_cycles(thumbnails) for _, thumbnails in passages]
    lengths, repeats = np.concatenate([cycles for cycles, _ in found]).T
    if len(lengths) < _FEWEST_CYCLES:
        return rate
    # Unless one rate divides the other, cycles have two neighbouring lengths.
    shortest = max(np.unique(lengths), key=lambda n: np.isin(lengths, (n, n + 1)).sum())
    usual = np.isin(lengths, (shortest, shortest + 1))
    moving = sum(steps for _, steps in found)
    if (
        usual.sum() < max(_FEWEST_CYCLES, _REGULAR * len(lengths))
        or lengths[usual].sum() < 0.5 * moving
        or shortest > _LONGEST_CYCLE
    ):
        return rate
    measured = rate * float(1 - repeats[usual].sum() / lengths[usual].sum())
    nearest = min((r for r in FRAME_RATES if r < rate), key=lambda r: abs(r - measured), default=0)
    return float(nearest) if abs(nearest / measured - 1) <= _SAME_RATE else round(measured, 2)


def _cycles(thumbnails: Pixels) -> tuple[np.ndarray, int]:
    """Return the length and the repeats of each cycle, and how many steps show movement.

    A cycle runs from one repeated frame to the next that follows a new picture. Where nothing
    moves, repeats cannot be seen, so cycles that reach there are left out.
    """
    if len(thumbnails) < 2:
        return np.zeros((0, 2), np.int64), 0
    green = thumbnails[:, 1].reshape(len(thumbnails), -1).astype(np.int16)
    change = np.abs(np.diff(green, axis=0)).sum(1, np.int32) / green.shape[1]
    nearby = sliding_window_view(np.pad(change, _NEARBY), _NEARBY).max(1)
    around = np.minimum(nearby[: len(change)], nearby[_NEARBY + 1 :])
    moving = around > _MOVING
    repeated = moving & (change < _REPEATED * around)
    starts = np.flatnonzero(repeated[1:] & ~repeated[:-1]) + 1
    repeats, still = (np.diff(np.cumsum(np.r_[0, flags])[starts]) for flags in (repeated, ~moving))
    return np.c_[np.diff(starts), repeats][still == 0], int(moving.sum())
