"""Fetch the bytes of coming loads while the present one is decoded.

A load is rehearsed in a background thread: it opens its files, makes its plan and requests the
ranges that it will read. The real load then finds those files open, with their bytes at hand, and
does whatever is still to do. So a rehearsal that fails or is dropped changes only the speed.
"""

from __future__ import annotations

import contextvars
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Self, TypeVar, cast

from avsync.record import InShard, Source
from avsync.storage import retries
from avsync.storage.deadline import cancel_loads_on, check_deadline
from avsync.storage.remote.file import RemoteFile
from avsync.storage.threads import Pool

T = TypeVar("T")

LOADS_AHEAD = 64  # enough for two round trips of 100 ms, at a few milliseconds a clip
MOST_BYTES = 128 << 20
_FIRST_AT_ONCE = 8  # rehearsals; each that ends allows one more, and throttling halves them
_POLL_SECONDS = 0.05
# fsspec gives these a connection or a cache for each thread, which another thread must not use.
_BOUND_TO_A_THREAD = re.compile(r"(^|::)(s?ftp|ssh|(simple|file|block)cache|cached)(::|://)")


class _Rehearsal:
    """The open files of one coming load."""

    def __init__(self, owner: ReadAhead, key: Hashable, work: Callable[[], object]) -> None:
        self.key, self.work, self._owner = key, work, owner
        self.files: dict[str, RemoteFile] = {}
        self.results: list[tuple[object, object]] = []
        self.requested_bytes = 0
        self.is_waited_for = self.has_succeeded = False
        self.ended, self.dropped = threading.Event(), threading.Event()

    def file(self, url: str, near: int) -> RemoteFile:
        if url not in self.files:
            self.files[url] = RemoteFile(url, near, self._before_request)
        return self.files[url]

    def wait(self, url: str) -> bool:
        """Wait until it has ended, and return whether its files and results may be used.

        If a load runs out of time here, the loads that replace it do not wait as well.
        """
        try:
            while not (self.dropped.is_set() or self.ended.wait(_POLL_SECONDS)):
                check_deadline(url)
        except BaseException:
            self.dropped.set()
            raise
        return not self.dropped.is_set()

    def hurry(self) -> None:
        """Let its requests pass the limit on bytes, since a load is waiting for it."""
        self._owner.hurry(self)

    def _before_request(self, size: int) -> None:
        self._owner.wait_for_room(self, size)

    def close_files(self) -> None:
        while self.files:
            self.files.popitem()[1].close()


# The rehearsal that this thread runs, or that its load has taken over. The flag says which.
_current = contextvars.ContextVar[tuple[_Rehearsal, bool] | None]("rehearsal", default=None)


def shared_file(url: str, near: int) -> RemoteFile | None:
    """Return the file that a rehearsal and its load share, or None if this load has no rehearsal.

    The caller must not close it.
    """
    if (current := _current.get()) is None:
        return None
    rehearsal, is_real = current
    if is_real:
        return rehearsal.files.get(url) if rehearsal.wait(url) else None
    if _BOUND_TO_A_THREAD.search(url):
        raise CancelledError
    return rehearsal.file(url, near)


def is_rehearsed(source: Source) -> bool:
    """Return whether this load's rehearsal has requested what it will read of `source`."""
    rehearsal, is_real = _current.get() or (None, False)
    url = source.container if isinstance(source, InShard) else source
    return bool(
        rehearsal
        and is_real
        and rehearsal.has_succeeded
        and isinstance(url, str)
        and url in rehearsal.files
    )


def computed_once(arguments: object, compute: Callable[[], T], name: str) -> T:
    """Return `compute()`, or what it gave in this load's rehearsal for equal `arguments`.

    The result must depend only on those and on remote files. `name` is the file that a timeout
    names. A second call in one load computes again.
    """
    if (current := _current.get()) is None:
        return compute()
    rehearsal, is_real = current
    if not is_real:
        rehearsal.results.append((arguments, result := compute()))
        return result
    for place, (known, _) in enumerate(rehearsal.results if rehearsal.wait(name) else ()):
        if known == arguments:
            return cast(T, rehearsal.results.pop(place)[1])
    return compute()


_turns: dict[Hashable, tuple[threading.Event, _Rehearsal | None]] = {}
if hasattr(os, "register_at_fork"):  # the threads whose turn it is do not survive a fork
    os.register_at_fork(after_in_child=_turns.clear)


@contextmanager
def one_at_a_time(key: Hashable) -> Iterator[None]:
    """Wait, within the load's deadline, until no other thread is in such a block for `key`."""
    rehearsal, is_real = _current.get() or (None, False)
    own = threading.Event(), None if is_real else rehearsal
    try:
        while (turn := _turns.setdefault(key, own)) is not own:
            ended, other = turn
            if other and (rehearsal is None or rehearsal.is_waited_for):
                other.hurry()
            ended.wait(_POLL_SECONDS)
            check_deadline()
        yield
    finally:
        if _turns.get(key) is own:
            del _turns[key]
        own[0].set()


class ReadAhead:
    """Rehearses loads in the order in which they are announced, within bounds.

    At most `LOADS_AHEAD` rehearsals are running or waiting to be taken, and together they request
    at most `MOST_BYTES`. No thread starts before the first is announced.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._announced: deque[_Rehearsal] = deque()
        self._started: list[_Rehearsal] = []
        self._running, self._at_once = 0, _FIRST_AT_ONCE
        self._refusals = retries.times_throttled()
        self._pool = Pool(self._rehearse, LOADS_AHEAD)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def announce(self, key: Hashable, work: Callable[[], object]) -> None:
        """Run `work` in the background, for the load that will be made in `taking(key)`."""
        with self._changed:
            self._announced.append(_Rehearsal(self, key, work))
            self._start_more()

    @contextmanager
    def taking(self, key: Hashable) -> Iterator[None]:
        """Let the loads in this block use what was fetched for `key`, if anything was."""
        with self._changed:
            rehearsal = self._withdraw(key)
        token = _current.set((rehearsal, True) if rehearsal else None)
        try:
            yield
        finally:
            _current.reset(token)
            if rehearsal:
                self._release(rehearsal)

    def drop(self, key: Hashable) -> None:
        """Forget a load that was announced and will not be made."""
        with self.taking(key):
            pass

    def clear(self) -> None:
        """Forget every load that was announced and has not been taken."""
        with self._changed:
            self._announced.clear()
            started, self._started = self._started, []
        for rehearsal in started:
            self._release(rehearsal)

    def close(self) -> None:
        self.clear()
        self._pool.cancel()

    def hurry(self, rehearsal: _Rehearsal) -> None:
        with self._changed:
            rehearsal.is_waited_for = True
            self._changed.notify_all()

    def wait_for_room(self, rehearsal: _Rehearsal, size: int) -> None:
        """Hold a request back while the bytes for coming loads are at their limit."""
        with self._changed:
            while not (rehearsal.is_waited_for or self._has_room(rehearsal, size)):
                check_deadline("reading ahead")  # raises once the rehearsal is dropped
                self._changed.wait(1)
            rehearsal.requested_bytes += size

    def _has_room(self, rehearsal: _Rehearsal, size: int) -> bool:
        """The far future may fill only half, so that it cannot keep the near future waiting."""
        total = sooner = size
        for other in self._started:
            total += other.requested_bytes
            if other is rehearsal:
                sooner = total
        return not rehearsal.dropped.is_set() and sooner <= MOST_BYTES // 2 and total <= MOST_BYTES

    def _withdraw(self, key: Hashable) -> _Rehearsal | None:
        for rehearsal in self._started:
            if rehearsal.key == key:
                self._started.remove(rehearsal)
                self.hurry(rehearsal)
                self._start_more()
                return rehearsal
        if waiting := next((one for one in self._announced if one.key == key), None):
            self._announced.remove(waiting)
        return None

    def _release(self, rehearsal: _Rehearsal) -> None:
        """Close the files, or leave that to the thread that is still using them."""
        with self._changed:
            rehearsal.dropped.set()
            self._changed.notify_all()
            if rehearsal.ended.is_set():
                rehearsal.close_files()

    def _start_more(self) -> None:
        while (
            self._announced and self._running < self._at_once and len(self._started) < LOADS_AHEAD
        ):
            self._started.append(rehearsal := self._announced.popleft())
            self._running += 1
            self._pool.submit(rehearsal)

    def _rehearse(self, rehearsal: _Rehearsal) -> None:
        def work() -> None:
            _current.set((rehearsal, False))
            cancel_loads_on(rehearsal.dropped)
            with suppress(Exception):  # the real load meets the same error, and reports it
                rehearsal.work()
                rehearsal.has_succeeded = True

        try:
            contextvars.Context().run(work)
        finally:
            with self._changed:
                rehearsal.ended.set()
                if rehearsal.dropped.is_set():
                    rehearsal.close_files()
                self._running -= 1
                self._adapt()
                self._start_more()

    def _adapt(self) -> None:
        refusals, self._refusals = self._refusals, retries.times_throttled()
        if refusals < self._refusals:
            self._at_once = max(1, self._at_once // 2)
        elif not retries.was_just_throttled():
            self._at_once = min(LOADS_AHEAD, self._at_once + 1)
