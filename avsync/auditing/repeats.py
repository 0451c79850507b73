"""Find a frame rate that was raised by showing frames again, as from 25 to 30 fps."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avsync.arrays import Floats, Ints, Pixels
from avsync.auditing.passages import Passages
from avsync.auditing.timing_checks import FRAME_RATES

_NEARBY = 3  # steps on either side that a step is compared with
_REPEATED = 0.2  # of the change on both sides; an encoder touches up even a repeated frame
_MOVING = 0.05  # grey levels, on average
_FEWEST_CYCLES = 4
_REGULAR = 0.8  # the share of cycles that must have the usual length
_LONGEST_CYCLE = 26  # frames; 24 fps shown at 25 repeats one in 25
_SAME_RATE = 0.025
# Shorter cycles are left to the strict test, since B-frames make a beat of two to four frames.
_BLURRED_CYCLES = 6, 5
_FOLDED_CYCLES = 8, 16  # the fewest and the usual number that are laid over each other
_DIP = math.log(1.3)


def true_rate(passages: Passages, rate: float) -> float:
    """Return the rate of new pictures. It is `rate` unless frames repeat at regular intervals."""
    changes = [_changes(thumbnails) for _, thumbnails in passages if len(thumbnails) > 1]
    if not changes:
        return rate
    if share := _share_of_plain_repeats(changes):
        return _standard(rate * (1 - share), rate) or round(rate * (1 - share), 2)
    for cycle in _BLURRED_CYCLES:
        if (lower := _standard(rate * (1 - 1 / cycle), rate)) and _dips_every(cycle, changes):
            return lower
    return rate


def _standard(measured: float, below: float) -> float | None:
    """Return the standard rate that `measured` is close to, if there is one."""
    lower = (rate for rate in FRAME_RATES if rate < below)
    nearest = min(lower, key=lambda rate: abs(rate - measured), default=0)
    return float(nearest) if abs(nearest / measured - 1) <= _SAME_RATE else None


def _changes(thumbnails: Pixels) -> Floats:
    """Return the mean change from each thumbnail to the next."""
    green = thumbnails[:, 1].reshape(len(thumbnails), -1).astype(np.int16)
    return np.asarray(np.abs(np.diff(green, axis=0)).sum(1, np.int32) / green.shape[1])


def _share_of_plain_repeats(changes: list[Floats]) -> float:
    """Return the share of frames that hardly differ from the last, if they come regularly."""
    found = list(map(_cycles, changes))
    lengths, repeats = np.concatenate([cycles for cycles, _ in found]).T
    if len(lengths) < _FEWEST_CYCLES:
        return 0.0
    # Unless one rate divides the other, cycles have two neighbouring lengths.
    shortest = max(np.unique(lengths), key=lambda n: np.isin(lengths, (n, n + 1)).sum())
    usual = np.isin(lengths, (shortest, shortest + 1))
    is_regular = (
        usual.sum() >= max(_FEWEST_CYCLES, _REGULAR * len(lengths))
        and lengths[usual].sum() >= 0.5 * sum(moving for _, moving in found)
        and shortest <= _LONGEST_CYCLE
    )
    return float(repeats[usual].sum() / lengths[usual].sum()) if is_regular else 0.0


def _cycles(change: Floats) -> tuple[Ints, int]:
    """Return the length and the repeats of each cycle, and how many steps show movement.

    A cycle runs from one repeated frame to the next that follows a new picture. Where nothing
    moves, repeats cannot be seen, so cycles that reach there are left out.
    """
    nearby = sliding_window_view(np.pad(change, _NEARBY), _NEARBY).max(1)
    around = np.minimum(nearby[: len(change)], nearby[_NEARBY + 1 :])
    moving = around > _MOVING
    repeated = moving & (change < _REPEATED * around)
    starts = np.flatnonzero(repeated[1:] & ~repeated[:-1]) + 1
    repeats, still = (np.diff(np.cumsum(np.r_[0, flags])[starts]) for flags in (repeated, ~moving))
    return np.c_[np.diff(starts), repeats][still == 0], int(moving.sum())


def _dips_every(cycle: int, changes: list[Floats]) -> bool:
    """Return whether, in most of the record, one step of each `cycle` changes less than the rest.

    That finds repeats which a coarse encoder has altered too much to be recognised one by one.
    """
    votes = []
    for change in changes:
        count = len(change) // cycle
        folded = np.log(change[: count * cycle] + _MOVING).reshape(count, cycle)
        for part in np.array_split(folded, max(1, count // _FOLDED_CYCLES[1])):
            if len(part) >= _FOLDED_CYCLES[0]:
                lowest = int(part.mean(0).argmin())
                gaps = np.delete(part - part[:, [lowest]], lowest, 1)
                least = np.maximum(_DIP, 2 * gaps.std(0) / math.sqrt(len(part)))
                votes.append((gaps.mean(0) > least).all())
    return bool(votes) and 2 * sum(votes) >= len(votes)
