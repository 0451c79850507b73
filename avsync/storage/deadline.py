"""One deadline around a whole load.

Readers call `check_deadline` between packets, so a slow load stops by itself and closes its own
files. A guard thread is for a read that never returns, which PyAV's own timeout does not end: the
caller stops waiting, and func-timeout's stoppable thread raises in the load once it moves again.
"""

from __future__ import annotations

import contextvars
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from func_timeout import StoppableThread

from avsync.errors import ReadTimeoutError

T = TypeVar("T")

DEFAULT_TIMEOUT = 60.0
MAX_STUCK_THREADS = 32
_MOST_IDLE_GUARDS = 16


@dataclass
class _Deadline:
    seconds: float
    expires: float
    source: str  # the file last touched, which is the one to blame

    def error(self) -> ReadTimeoutError:
        return ReadTimeoutError(
            f"the load did not finish within {self.seconds:g} s. Check the disk or the "
            "connection, or raise `timeout`.",
            self.source,
        )


class _Running(threading.local):
    deadline: _Deadline | None = None


class _Abandoned(BaseException):
    """Raised in a load that nobody waits for. No handler of ordinary errors may swallow it."""


class _Guard:
    """A thread that runs one load after another. Starting one costs a tenth of a small load."""

    def __init__(self) -> None:
        self._loads: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self.thread = StoppableThread(target=self._serve, name="avsync guard", daemon=True)
        self.thread.start()

    def run(self, load: Callable[[], Any], timeout: float) -> tuple[Any, BaseException | None]:
        """The result or the error of `load`. Raises `queue.Empty` after `timeout` seconds."""
        self._loads.put(load)
        return self._outcomes.get(timeout=min(timeout, threading.TIMEOUT_MAX))

    def retire(self) -> None:
        """End the thread after its present load."""
        self._loads.put(None)

    def _serve(self) -> None:
        with suppress(_Abandoned):
            while load := self._loads.get():
                try:
                    self._outcomes.put((load(), None))
                except BaseException as error:
                    self._outcomes.put((None, error))
                del load  # or an idle thread would keep the last clip's memory


_idle: list[_Guard] = []
if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_idle.clear)
_running = _Running()
_stuck: list[threading.Thread] = []
_cancelled = contextvars.ContextVar[threading.Event | None]("cancelled", default=None)


def cancel_loads_on(event: threading.Event) -> None:
    """Once `event` is set, this thread's loads raise `CancelledError`: nobody waits for them."""
    _cancelled.set(event)


def _check_cancelled() -> None:
    if (event := _cancelled.get()) and event.is_set():
        raise CancelledError


def check_deadline(source: str = "") -> None:
    """Raise if the running load, now working on `source`, is out of time."""
    _check_cancelled()
    if deadline := _running.deadline:
        deadline.source = source or deadline.source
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
    context = contextvars.copy_context()

    def guarded() -> T:
        _running.deadline = deadline
        return context.run(work)

    try:
        guard = _idle.pop()
    except IndexError:
        guard = _Guard()
    try:
        result, failure = guard.run(guarded, timeout)
    except queue.Empty:
        guard.retire()
        guard.thread.stop(_Abandoned)
        _stuck.append(guard.thread)
        raise deadline.error() from None
    except BaseException:  # Ctrl-C. The load ends at its next check, and closes its own files
        deadline.expires = 0.0
        guard.retire()
        raise
    if len(_idle) < _MOST_IDLE_GUARDS:
        _idle.append(guard)
    else:
        guard.retire()
    try:
        if failure:
            raise failure
    finally:
        del failure  # or it would form a cycle with its traceback, which holds the load's memory
    return cast(T, result)
