"""The true rate of a stream, and the grid that a clip is sampled on."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avsync.arrays import Flags, Ints
from avsync.errors import FrameRateError
from avsync.timeline.exact import decimal

_JITTER = 0.001  # seconds; rounding alone stays under this
_NEARLY_ALL = 0.95
_LONGEST_DROP = 3  # periods; a longer stall holds an uncertain number of them
_ROUNDS = 4
_ROUNDED_RATE = 0.005  # frames a second; 23.98 is 24000/1001
_BURST = 12  # frames over which bursts of two, three or four stamps even out
# Browsers and Windows stamp frames by a timer that ticks every 15.6 or 16 ms.
_TIMER_RATES = 61.5, 66
_FILLS_THE_TIMER = 54, 61  # the mean rates of 60 fps on such a timer, with a few frames dropped
# Stamps on a coarser grid than this count whole frames, and are exact rather than rounded.
_COARSEST_ROUNDING = Fraction(1, 500)


def stamp_rounding(steps: Ints, time_base: Fraction) -> Fraction:
    """Return the timestamps' resolution, which may be that of an earlier, coarser container."""
    resolution = int(np.gcd.reduce(steps, initial=0)) * time_base
    return resolution if resolution <= _COARSEST_ROUNDING else Fraction(0)


def nominal_rate(stamps: Ints, time_base: Fraction) -> Fraction | None:
    """Return the capture rate of sorted timestamps, despite rounding, jitter and drops.

    None when they hold fewer than two distinct times.
    """
    steps = np.diff(stamps)
    if not steps.any():
        return None
    if steps.min() == steps.max():
        return 1 / (int(steps[0]) * time_base)

    typical = _lower_median(steps[steps > 0])
    # Where nearly all steps are alike, the rest are joins and do not speak of the rate.
    counted = np.abs(steps - typical) <= int(stamp_rounding(steps, time_base) / time_base)
    periods, smoothed = np.ones(len(steps), np.int64), steps
    if counted.mean() < _NEARLY_ALL:
        periods, smoothed, counted = _count_periods(stamps, typical)
    span, count = int(smoothed[counted].sum()), int(periods[counted].sum())
    if min(span, count) <= 0:
        return 1 / (typical * time_base)
    rate = count / (span * time_base)

    if _TIMER_RATES[0] < rate < _TIMER_RATES[1]:
        # That may be the timer's rate. A frame that waits for the next tick is no dropped one.
        waits = steps < 2.5 * span / count
        mean = int(waits.sum()) / (max(int(steps[waits].sum()), 1) * time_base)
        if _FILLS_THE_TIMER[0] < mean < _FILLS_THE_TIMER[1]:
            return Fraction(60)
        if 0 < mean < _FILLS_THE_TIMER[1]:
            rate, periods, counted = mean, np.ones(len(steps), np.int64), waits
    return _standard_rate(rate, steps[counted], periods[counted], int((~counted).sum()), time_base)


def _standard_rate(
    rate: Fraction, steps: Ints, periods: Ints, stalls: int, time_base: Fraction
) -> Fraction:
    """Return the whole or NTSC rate that `rate` cannot be told from, given the noise in `steps`."""
    noise = steps - periods / float(rate * time_base)
    jitter = float(np.std(noise))
    # Each unbroken run of steps is uncertain by the noise of its two ends.
    ends = 1.0 if jitter <= 0.5 else max(2 * jitter, min(float(np.ptp(noise)), 4 * jitter))
    doubt = rate * ends * math.sqrt(1 + stalls) / max(int(steps.sum()), 1)
    ntsc = Fraction(1000, 1001)
    standards = [Fraction(round(rate)), round(rate / ntsc) * ntsc]
    if jitter * time_base < _JITTER:  # more hides a thousandth, and comes with whole rates
        standards.sort(key=lambda standard: abs(standard - rate))
    for standard in standards:
        if standard and abs(standard - rate) <= doubt:
            return standard
    return rate.limit_denominator(1001) or rate


def stated_rate(rate: Fraction) -> Fraction:
    """Return the NTSC rate that a rounded figure such as 29.97 stands for, or else `rate`."""
    ntsc = Fraction(round(rate * Fraction(1001, 1000)) * 1000, 1001)
    return ntsc if rate.denominator > 1 and abs(rate - ntsc) < _ROUNDED_RATE else rate


def _lower_median(values: Ints) -> int:
    return int(np.partition(values, (values.size - 1) // 2)[(values.size - 1) // 2])


def _count_periods(stamps: Ints, typical: int) -> tuple[Ints, Ints, Flags]:
    """Return the frame periods in each step, the smoothed steps, and which steps count.

    A dropped frame makes all later ones a period late. A coarse timer, jitter or a repeated stamp
    makes a few late or early, and a running median takes those out.
    """
    steps = np.diff(stamps)
    in_bursts = np.mean(steps < typical / 4) > 1 - _NEARLY_ALL
    if in_bursts and (spans := stamps[_BURST:] - stamps[:-_BURST]).any():
        period = _lower_median(spans[spans > 0]) / _BURST
    else:
        # The typical step is a whole number of the timer's ticks, but their mean is not.
        period = float(steps[(steps >= typical / 4) & (steps < 1.6 * typical)].mean())
    for _ in range(_ROUNDS):  # each count gives the next a better period
        lateness = stamps - period * np.arange(len(stamps))
        neighbours = sliding_window_view(np.pad(lateness, 2, "edge"), 5)
        error = np.rint(lateness - np.sort(neighbours, axis=1)[:, 2]).astype(np.int64)
        smoothed = np.diff(stamps - error * (np.abs(error) > period / 8))
        periods = np.rint(smoothed / period).astype(np.int64)
        counted = periods <= max(_LONGEST_DROP, round(typical / period) + 1)
        span, count, before = int(smoothed[counted].sum()), int(periods[counted].sum()), period
        if min(span, count) <= 0 or (period := span / count) == before:
            break
    return periods, smoothed, counted


def stride_under_cap(rate: Fraction, stride: int, max_fps: Fraction) -> int:
    """Return the smallest stride, from `stride` up, that samples `rate` at `max_fps` or less."""
    return max(stride, math.ceil(rate / max_fps))


def grid_rate(
    source_rate: Fraction,
    *,
    fps: Fraction | None,
    stride: int = 1,
    max_fps: Fraction | None = None,
    tolerance: Fraction | None = None,
) -> Fraction:
    """Return the clip's frame rate. With a `tolerance`, sources at other rates are refused."""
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
