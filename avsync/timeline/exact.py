"""Exact numbers for times and rates."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from avsync.arrays import Flags

Number: TypeAlias = int | float | str | Fraction


def exact(value: Number) -> Fraction:
    """Return `value` as a fraction. A float goes through its decimal text, so 0.1 is 1/10."""
    if isinstance(value, Fraction):
        return value
    try:
        return _parsed(str(value))
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{value!r} is not a finite number") from None


@lru_cache(maxsize=256)  # every load converts the same few numbers of its spec
def _parsed(text: str) -> Fraction:
    return Fraction(text)


def round_half_up(value: Fraction) -> int:
    """Return the nearest integer. Unlike `round` it takes halves up, so that windows join."""
    return divide_half_up(value.numerator, value.denominator)


def divide_half_up(numerator: int, denominator: int) -> int:
    """Return the nearest integer to the quotient, halves rounded up."""
    return (2 * numerator + denominator) // (2 * denominator)


def decimal(value: Fraction | float) -> str:
    """Return `value` to at most three decimals, for messages."""
    return f"{float(value):.3f}".rstrip("0").rstrip(".")


def runs_of(flags: Flags) -> list[tuple[int, int]]:
    """Return the half-open index ranges in which `flags` is true."""
    if len(flags) and flags.all():
        return [(0, len(flags))]
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
