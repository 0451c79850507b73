"""The true rate of a stream, and the grid that a clip is sampled on."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from avsync.errors import FrameRateError
from avsync.timeline.exact import Ints, decimal

_JITTER = 0.001  # seconds; rounding alone stays under this
_NEARLY_ALL = 0.95
# Stamps on a coarser grid than this count whole frames, and are exact rather than rounded.
_COARSEST_ROUNDING = Fraction(1, 500)


def stamp_rounding(steps: Ints, time_base: Fraction) -> Fraction:
    """Stamps keep the rounding of any coarser container that they were copied from."""
    resolution = int(np.gcd.reduce(steps, initial=0)) * time_base
    return resolution if resolution <= _COARSEST_ROUNDING else Fraction(0)


def nominal_rate(stamps: Ints, time_base: Fraction) -> Fraction | None:
    """The rate that sorted `stamps` were captured at, seen through rounding, jitter and drops.

    None when they hold fewer than two distinct times.
    """
    steps = np.diff(stamps)
    steps = steps[steps > 0]
    if not steps.size:
        return None
    if steps.min() == steps.max():
        return 1 / (int(steps[0]) * time_base)

    typical = np.partition(steps, (steps.size - 1) // 2)[(steps.size - 1) // 2]
    periods = np.rint(steps / typical)
    # Where nearly all steps are alike, the rest are joins and do not speak of the rate.
    counted = np.abs(steps - typical) <= int(stamp_rounding(steps, time_base) / time_base)
    if counted.mean() < _NEARLY_ALL:
        counted = periods <= 3  # a longer stall holds an uncertain number of periods
    span, count = int(steps[counted].sum()), int(periods[counted].sum())
    rate = count / (span * time_base)
    # Each unbroken stretch of steps is uncertain by the noise of its two ends.
    jitter = float(np.std(steps[counted] - periods[counted] * span / count))
    doubt = rate * max(1.0, 2 * jitter) * math.sqrt(1 + np.count_nonzero(~counted)) / span
    ntsc = Fraction(1000, 1001)
    standards = [Fraction(round(rate)), round(rate / ntsc) * ntsc]
    if jitter * time_base < _JITTER:  # more hides a thousandth, and comes with whole rates
        standards.sort(key=lambda standard: abs(standard - rate))
    for standard in standards:
        if standard and abs(standard - rate) <= doubt:
            return standard
    return rate.limit_denominator(1001) or rate


def stride_under_cap(rate: Fraction, stride: int, max_fps: Fraction) -> int:
    """The smallest stride, from `stride` up, that samples `rate` at `max_fps` or less."""
    return max(stride, math.ceil(rate / max_fps))


def grid_rate(
    source_rate: Fraction,
    *,
    fps: Fraction | None,
    stride: int = 1,
    max_fps: Fraction | None = None,
    tolerance: Fraction | None = None,
) -> Fraction:
    """The clip's frame rate. With a `tolerance`, sources at other rates are refused."""
    if max_fps is not None:
        stride = stride_under_cap(source_rate, stride, max_fps)
    sampled = source_rate / stride
    if fps is None:
        return sampled
    if tolerance is not None and abs(sampled - fps) > tolerance:
        raise FrameRateError(
            f"{decimal(source_rate)} fps at stride {stride} gives {decimal(sampled)} fps, not "
            f"{decimal(fps)} ± {decimal(tolerance)}. Drop fps_tolerance and stride to retime "
            "any source, or leave this file out."
        )
    return fps
