"""Checks and containers shared by the frozen values that users build: specs and records."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, TypeAlias, TypeVar

from avsync.errors import AVSyncError, SpecError
from avsync.timeline.exact import exact

Size: TypeAlias = tuple[int, int]  # height, width
Check: TypeAlias = Callable[[Any], Any]
V = TypeVar("V")


class FrozenMap(Mapping[str, V]):
    """A read-only mapping that, unlike `MappingProxyType`, survives pickle."""

    def __init__(self, items: Mapping[str, V] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def checked(name: str, value: Any, check: Check, error: type[AVSyncError] = SpecError) -> Any:
    """Return `check(value)`. If the check fails, raise an `error` that names the argument."""
    try:
        return check(value)
    except (TypeError, ValueError) as problem:
        raise error(f"Invalid {name}: {problem}.") from None


def normalise(instance: object, error: type[AVSyncError] = SpecError, /, **checks: Check) -> None:
    """Replace fields of a frozen dataclass with their checked, canonical values."""
    for name, check in checks.items():
        label = f"{type(instance).__name__}.{name}"
        object.__setattr__(instance, name, checked(label, getattr(instance, name), check, error))


def optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def instance_of(kind: type) -> Check:
    def check(value: object) -> object:
        if not isinstance(value, kind):
            raise TypeError(f"{value!r} is not a {kind.__name__}")
        return value

    return check


def whole(least: int) -> Check:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
            raise ValueError(f"{value!r} is not a whole number of {least} or more")
        return int(value)

    return check


def one_of(*choices: object) -> Check:
    def check(value: object) -> object:
        if value not in choices:
            raise ValueError(f"{value!r} is not one of {', '.join(map(repr, choices))}")
        return choices[choices.index(value)]

    return check


def positive_rate(value: Any) -> Fraction:
    if exact(value) <= 0:
        raise ValueError(f"{value!r} is not a positive rate")
    return exact(value)


def positive_seconds(value: Any) -> Fraction:
    if exact(value) <= 0:
        raise ValueError(f"{value!r} is not a number of seconds over 0")
    return exact(value)


def number(least: float | None = None, most: float | None = None) -> Check:
    """Return a check for a number in a closed range. It gives a float unless that would round."""

    def check(value: Any) -> float | Fraction:
        amount = exact(int(value) if isinstance(value, bool) else value)
        if least is not None and amount < least:
            raise ValueError(f"{value!r} is under {least}")
        if most is not None and amount > most:
            raise ValueError(f"{value!r} is over {most}")
        return float(amount) if exact(float(amount)) == amount else amount

    return check


def picture_size(value: Any) -> int | Size:
    if not isinstance(value, tuple | list):
        return int(whole(1)(value))
    if len(value) != 2:
        raise ValueError(f"{value!r} is not (height, width)")
    return whole(1)(value[0]), whole(1)(value[1])


def height_and_width(size: int | Size) -> Size:
    """Return (height, width). One number means a square."""
    return (size, size) if isinstance(size, int) else size
