"""Where a load's time goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

_account: ContextVar[defaultdict[str, float] | None] = ContextVar("account", default=None)

_charges = 0


def progress() -> int:
    """A number that grows for as long as this process reads bytes or converts frames."""
    return _charges


def charge(stage: str, since: float) -> None:
    """Add the time from the `perf_counter` reading `since` to `stage`."""
    global _charges
    _charges += 1
    account = _account.get()
    if account is not None:
        account[stage] += perf_counter() - since


@contextmanager
def accounting() -> Iterator[dict[str, float]]:
    """Seconds for "read", "convert" and, being all the rest, "decode"."""
    account: defaultdict[str, float] = defaultdict(float)
    token, began = _account.set(account), perf_counter()
    try:
        yield account
    finally:
        _account.reset(token)
        account["decode"] = max(0.0, perf_counter() - began - account["read"] - account["convert"])
