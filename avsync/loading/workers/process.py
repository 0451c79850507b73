"""The parent's handle on a worker process, which it starts again when it dies.

torch's DataLoader cannot do this: its workers share one queue, and its signal handler raises a
worker's death in whatever the training loop is doing at that moment.
"""

from __future__ import annotations

import logging
import math
import os
import queue
import signal
import socket
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

from avsync.errors import WorkerError
from avsync.loading.fetcher import Fetched, Fetcher, WorkerTask
from avsync.loading.workers.lookahead import Briefing
from avsync.loading.workers.main import Parcel, Status, serve
from avsync.loading.workers.transfer import Receiver

_log = logging.getLogger("avsync")

_DEATHS_TO_BLAME_A_READ = 2
_KILLS_TO_BLAME_A_READ = 3  # a kill comes from outside, and may hit one read twice by chance
_MOST_UNEXPLAINED_DEATHS = 8  # on one task
_SECONDS_FOR_A_TRANSFORM = 60  # on top of the load's timeouts, before a worker counts as hung
_SECONDS_TO_STOP = 1.0
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _Death:
    hung_for: float = 0.0  # seconds, if the process is still there and has to be killed


_Reply: TypeAlias = list[Fetched] | Exception | _Death
Finish: TypeAlias = Callable[[list[Fetched]], list[Fetched]]


@dataclass
class _Assignment:
    """A task that was sent and is not answered yet. Reads are named as in `Status.read`."""

    task: WorkerTask
    deaths: Counter[int] = field(default_factory=Counter)
    crashed: dict[int, str] = field(default_factory=dict)  # reads not to try again, and why
    wanted: bool = True


class WorkerProcess:
    """Loads the tasks that it is given, in order.

    Args:
        finish: Applied to each result as it arrives, in a thread of this process.
    """

    def __init__(
        self, fetcher: Fetcher[Any], number: int, count: int, context: Any, finish: Finish
    ) -> None:
        self._fetcher, self._number, self._count = fetcher, number, count
        self._context, self._finish = context, finish
        self._assignments: deque[_Assignment] = deque()
        self.parent = os.getpid()  # a forked process has copies of workers that are not its own
        self._start()

    def submit(self, briefing: Briefing) -> None:
        self._assignments.append(_Assignment(briefing.task))
        self._send((briefing, {}))

    def result(self) -> list[Fetched]:
        """Return the batches of the oldest task that is still wanted."""
        while True:
            reply = self._reply()
            if isinstance(reply, _Death):
                self._restart(reply)
            elif self._assignments.popleft().wanted:
                if isinstance(reply, Exception):
                    raise reply
                return reply

    def abandon_tasks(self) -> None:
        for assignment in self._assignments:
            assignment.wanted = False

    def ask_to_stop(self) -> None:
        self._status.stopping = True
        self._send(None)

    def stop(self, seconds: float) -> None:
        """Wait this long for the process to end, and then kill it."""
        self._process.join(seconds)
        self._kill()

    def _start(self) -> None:
        self._status = self._context.RawValue(Status)
        self._messages, their_messages = self._context.Pipe()
        files, their_files = socket.socketpair()
        with their_messages, their_files, Parcel(self._fetcher) as parcel:
            arguments = parcel, self._number, self._count, self._status, their_messages, their_files
            self._process = self._context.Process(target=serve, args=arguments, daemon=True)
            self._process.start()
        self._replies: queue.SimpleQueue[_Reply] = queue.SimpleQueue()
        ours = self._messages, files, self._finish, self._replies
        thread = threading.Thread(target=_receive, args=ours, name="avsync", daemon=True)
        thread.start()
        # Also at exit, and when a loader with persistent workers is dropped.
        self._kill = weakref.finalize(self, _kill, self.parent, self._process, thread)

    def _send(self, request: object) -> None:
        with suppress(OSError):  # if the worker has died, its replies say so
            self._messages.send(request)

    def _reply(self) -> _Reply:
        """Wait for the next reply. Time is counted in polls, so a suspended job has not hung."""
        limit = 2 * (self._fetcher.source.timeout or math.inf) + _SECONDS_FOR_A_TRANSFORM
        progress, waited = 0, 0.0
        while waited < limit:
            with suppress(queue.Empty):
                return self._replies.get(timeout=_POLL_SECONDS)
            stalled = 0 < progress == self._status.progress
            progress, waited = self._status.progress, waited + _POLL_SECONDS if stalled else 0.0
        return _Death(hung_for=limit)

    def _restart(self, death: _Death) -> None:
        """Start another process on the same tasks. A read that kills it again is then failed."""
        self.stop(0 if death.hung_for else _SECONDS_TO_STOP)
        code, read = self._process.exitcode or 0, self._status.read
        cause = f"hung for {death.hung_for:g} s" if death.hung_for else _describe_exit(code)
        if not self._status.progress and code >= 0:
            raise WorkerError(
                f"Loader worker {self._number} {cause} as it started; its own error is printed "
                "above. Under spawn and forkserver a worker imports your script, so put the "
                "training under `if __name__ == '__main__':` and the transform outside it, or "
                "pass workers='threads'."
            )
        assignment = self._assignments[0]
        assignment.deaths[read] += 1
        killed = not death.hung_for and -code in (signal.SIGKILL, signal.SIGTERM)
        enough = _KILLS_TO_BLAME_A_READ if killed else _DEATHS_TO_BLAME_A_READ
        if read and assignment.deaths[read] >= enough:
            assignment.crashed[read] = cause
            del assignment.deaths[read]
        if assignment.deaths.total() >= _MOST_UNEXPLAINED_DEATHS:
            names = [self._fetcher.source.name(key.index) for key in assignment.task[0]]
            raise WorkerError(
                f"Loader worker {self._number} died {assignment.deaths.total()} times on the batch "
                f"of {', '.join(names[:4])}, with no one record to blame. The last time, it "
                f"{cause}. Look for the out-of-memory killer in `dmesg`, and lower num_workers."
            )
        _log.warning("Loader worker %d %s, and is started again.", self._number, cause)
        self._assignments = deque(one for one in self._assignments if one.wanted)
        self._start()
        # Nothing is announced again: a crash while reading ahead would be blamed on another record.
        for assignment in self._assignments:
            self._send((Briefing(assignment.task), assignment.crashed))


def stop_all(workers: Sequence[WorkerProcess]) -> None:
    workers = [worker for worker in workers if worker.parent == os.getpid()]
    for worker in workers:
        worker.ask_to_stop()
    end = time.monotonic() + _SECONDS_TO_STOP
    for worker in workers:
        worker.stop(max(0.0, end - time.monotonic()))


def _receive(
    messages: Connection, files: socket.socket, finish: Finish, replies: queue.SimpleQueue[_Reply]
) -> None:
    """Take each reply as it comes, so that the worker never waits for the training loop."""
    receiver = Receiver(messages, files)
    with files:
        while True:
            try:
                replies.put(_finished(receiver.receive(), finish))
            except EOFError:
                return replies.put(_Death())
            except Exception as error:
                replies.put(error)
                return replies.put(_Death())


def _finished(reply: list[Fetched] | Exception, finish: Finish) -> _Reply:
    return reply if isinstance(reply, Exception) else finish(reply)


def _kill(parent: int, process: Any, receiving: threading.Thread) -> None:
    if os.getpid() == parent:
        process.kill()
        process.join(_SECONDS_TO_STOP)  # one that is stuck in the kernel cannot be reaped
        if receiving is not threading.current_thread():
            receiving.join(_SECONDS_TO_STOP)


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"
