"""Filters for feature tracks, which are [steps, channels] at 100 Hz and may have holes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from avsync.arrays import Flags, Floats

RATE = 100
# Widths of Gaussians, in steps. Syllables lie between the first two.
_JITTER, _POSTURE, _PHRASE = 1.2, 14, 20
_QUIET = 0.5  # share of the mean power under which a stretch is no longer amplified
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Features:
    """Row i of `values` is at `start + i / RATE` seconds, and is zero unless `valid[i]`."""

    start: float
    values: Floats
    valid: Flags

    def excerpt(self, first: int, count: int) -> Features:
        """`count` rows from row `first`. Those that do not exist are invalid."""
        rows = np.arange(first, first + count)
        inside = np.clip(rows, 0, len(self.valid) - 1)
        valid = self.valid[inside] & (rows == inside)
        return Features(self.start + first / RATE, self.values[inside] * valid[:, None], valid)


def smoothed(values: Floats, valid: Flags, width: float) -> Floats:
    """A Gaussian mean of the valid rows only, so that edges and holes do not look like events."""
    reach = int(4 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    columns = np.column_stack([values * valid[:, None], valid]).T
    sums = np.array([np.convolve(column, kernel)[reach:-reach] for column in columns]).T
    return np.asarray(sums[:, :-1] / np.maximum(sums[:, -1:], TINY))


def syllabic(values: Floats, valid: Flags) -> Floats:
    """A band-pass filter that keeps what changes at the pace of syllables."""
    return (smoothed(values, valid, _JITTER) - smoothed(values, valid, _POSTURE)) * valid[:, None]


def valid_count(valid: Flags) -> int:
    """At least 1, so that it can be divided by."""
    return max(int(valid.sum()), 1)


def power(values: Floats, valid: Flags) -> Floats:
    """The mean square of each channel over the valid rows."""
    mean: Floats = (values**2).sum(0) / valid_count(valid) + TINY
    return mean


def levelled(values: Floats, valid: Flags) -> Floats:
    """Turn loud stretches down, since any two large events would correlate well."""
    local = smoothed((values**2).mean(1, keepdims=True), valid, _PHRASE)
    return np.asarray(values / np.sqrt(local + _QUIET * power(values, valid).mean()))


def inverse_root(covariance: Floats, ridge: float) -> Floats:
    """A whitening matrix, regularised by `ridge` times the mean variance."""
    variances, axes = np.linalg.eigh(covariance)
    root: Floats = axes / np.sqrt(variances + ridge * variances.mean() + TINY) @ axes.T
    return root
