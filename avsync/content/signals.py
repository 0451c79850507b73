"""Filters for feature tracks, which are [steps, channels] at 100 Hz and may have holes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from avsync.arrays import Flags, Floats

RATE = 100
# Widths of Gaussians, in steps. Syllables lie between the first two.
_JITTER, _POSTURE, _PHRASE = 1.2, 14, 20
_SLOPE_STEPS = 2.5  # a slope over this many steps is about half as large as the motion
_QUIET = 0.3  # share of the mean power under which a stretch is no longer amplified
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Features:
    """Row i of `values` is at `start + i / RATE` seconds, and is zero unless `valid[i]`."""

    start: float
    values: Floats
    valid: Flags

    def excerpt(self, first: int, count: int) -> Features:
        """Return `count` rows from row `first`. Those that do not exist are invalid."""
        rows = np.arange(first, first + count)
        inside = np.clip(rows, 0, len(self.valid) - 1)
        valid = self.valid[inside] & (rows == inside)
        return Features(self.start + first / RATE, self.values[inside] * valid[:, None], valid)


def smoothed(values: Floats, valid: Flags, width: float) -> Floats:
    """Return a Gaussian mean of the valid rows, so that edges and holes do not look like events."""
    reach = int(4 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    columns = np.column_stack([values * valid[:, None], valid]).T
    sums = np.array([np.convolve(column, kernel)[reach:-reach] for column in columns]).T
    return np.asarray(sums[:, :-1] / np.maximum(sums[:, -1:], TINY))


def syllabic(values: Floats, valid: Flags) -> Floats:
    """Return the part of `values` that changes at the pace of syllables."""
    return (smoothed(values, valid, _JITTER) - smoothed(values, valid, _POSTURE)) * valid[:, None]


def valid_count(valid: Flags) -> int:
    """Return the number of valid rows, or 1 if there are none, for use as a divisor."""
    return max(int(valid.sum()), 1)


def power(values: Floats, valid: Flags) -> Floats:
    """Return the mean square of each channel over the valid rows."""
    mean: Floats = (values**2).sum(0) / valid_count(valid) + TINY
    return mean


def with_slopes(start: float, motion: Floats, valid: Flags) -> Features:
    """Return `motion` at an even level, followed by the slope of each of its channels."""
    # Loud stretches are turned down, since any two large events would correlate well.
    local = smoothed((motion**2).mean(1, keepdims=True), valid, _PHRASE)
    level = motion / np.sqrt(local + _QUIET * power(motion, valid).mean())
    slopes = _SLOPE_STEPS * np.gradient(level, axis=0) if len(level) > 1 else 0 * level
    return Features(start, np.hstack([level, slopes * valid[:, None]]), valid)


def inverse_root(covariance: Floats, ridge: float) -> Floats:
    """Return a whitening matrix, regularised by `ridge` times the mean variance."""
    variances, axes = np.linalg.eigh(covariance)
    root: Floats = axes / np.sqrt(variances + ridge * variances.mean() + TINY) @ axes.T
    return root
