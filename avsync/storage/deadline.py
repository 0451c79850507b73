"""One deadline around a whole load.

Readers call `check_deadline` between packets, so a slow load stops by itself and closes its own
files. func-timeout is for a read that never returns, which PyAV's own timeout does not end.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import TypeVar

from func_timeout import FunctionTimedOut, func_timeout

from avsync.errors import ReadTimeoutError

T = TypeVar("T")

DEFAULT_TIMEOUT = 60.0
MAX_STUCK_THREADS = 32


@dataclass
class _Deadline:
    seconds: float
    expires: float
    source: str  # the file last touched, which is the one to blame
    thread: threading.Thread | None = None

    def error(self) -> ReadTimeoutError:
        return ReadTimeoutError(
            f"the load did not finish within {self.seconds:g} s. Check the disk or the "
            "connection, or raise `timeout`.",
            self.source,
        )


class _Running(threading.local):
    deadline: _Deadline | None = None


_running = _Running()
_stuck: list[threading.Thread] = []
_cancelled = contextvars.ContextVar[threading.Event | None]("cancelled", default=None)


def cancel_loads_on(event: threading.Event) -> None:
    """Once `event` is set, this thread's loads raise `CancelledError`: nobody waits for them."""
    _cancelled.set(event)


def _check_cancelled() -> None:
    if (event := _cancelled.get()) and event.is_set():
        raise CancelledError


def check_deadline(source: str) -> None:
    """Raise if the running load, now working on `source`, is out of time."""
    _check_cancelled()
    if deadline := _running.deadline:
        deadline.source = source
        if time.monotonic() > deadline.expires:
            raise deadline.error()


def seconds_left() -> float | None:
    """The time that the running load still has. None if there is no deadline."""
    deadline = _running.deadline
    return deadline.expires - time.monotonic() if deadline else None


def run_guarded(work: Callable[[], T], timeout: float | None, source: str) -> T:
    """Run `work`, or raise `ReadTimeoutError` after `timeout` seconds, while it may still run."""
    _check_cancelled()
    if timeout is None or _running.deadline:
        return work()
    _stuck[:] = [thread for thread in _stuck if thread.is_alive()]
    if len(_stuck) >= MAX_STUCK_THREADS:
        raise ReadTimeoutError(
            f"not tried, because {len(_stuck)} earlier reads in this process are still blocked. "
            "Check the disk or the connection.",
            source,
        )
    grace = min(0.25, timeout / 10)  # lets the cooperative check come first
    deadline = _Deadline(timeout, time.monotonic() + timeout - grace, source)
    failures: list[Exception] = []

    def guarded() -> T | None:
        deadline.thread, _running.deadline = threading.current_thread(), deadline
        try:
            return work()
        except Exception as error:  # func-timeout would re-raise it without its cause
            failures.append(error)
            return None

    try:
        result: T = func_timeout(timeout, contextvars.copy_context().run, (guarded,))
    except FunctionTimedOut:
        if deadline.thread:
            _stuck.append(deadline.thread)
        raise deadline.error() from None
    if failures:
        raise failures.pop()
    return result
