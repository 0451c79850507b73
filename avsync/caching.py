"""A cached property that takes no lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:  # type checkers and the manual's generator know the standard one
    from functools import cached_property  # noqa: TID251
else:

    class cached_property:
        """Compute an attribute on first use, and keep it in the instance's `__dict__`.

        In Python 3.11 the standard `cached_property` holds one lock for all instances of a class,
        so a record whose URL stalls would block every other thread's records.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # If two threads compute the value at once, both get the first one's result.
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
