"""Call a function in a child process that can be killed.

The child is a fresh interpreter that does not import the user's script, so callers need no
`__main__` guard. Each thread keeps one child, until it hangs or dies.
"""

from __future__ import annotations

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from avsync.errors import AVSyncError, RecordError
from avsync.jobs.freshness import unpicklable
from avsync.storage import timing

T = TypeVar("T")

_STARTUP_TIMEOUT = 120.0  # seconds; imports on a busy machine are not the first file's fault
_HEARTBEAT = 0.2
_children = threading.local()


class WorkerLost(Exception):
    """The worker hung, crashed, or raised an unexpected exception."""

    def __init__(self, reason: str, *, hung: bool = False) -> None:
        super().__init__(reason)
        self.hung = hung


def isolated(function: Callable[..., T], arguments: tuple[Any, ...], timeout: float) -> T:
    """Call `function` in a child. Kill it after `timeout` seconds with nothing read or decoded."""
    child: _Child | None = getattr(_children, "child", None)
    if child is None or not child.stop.alive:
        child = _children.child = _Child()
    result: T = child.call(function, arguments, timeout)
    return result


def _receive(stream: IO[bytes], inbox: queue.SimpleQueue[Any]) -> None:
    """Queue each message, then None when the other process ends. It runs in a thread."""
    with suppress(EOFError, OSError, pickle.UnpicklingError), stream:
        while True:
            inbox.put(pickle.load(stream))
    inbox.put(None)


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError):
        assert process.stdin is not None
        process.stdin.close()
    with suppress(subprocess.TimeoutExpired):  # a process stuck in the kernel cannot be reaped
        process.wait(5)


class _Child:
    def __init__(self) -> None:
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        command = [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.stop = weakref.finalize(self, _kill, self._process)
        arguments = self._process.stdout, self._inbox
        threading.Thread(target=_receive, args=arguments, daemon=True).start()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float) -> Any:
        assert self._process.stdin is not None
        try:
            request = pickle.dumps((function, arguments))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise unpicklable(error) from None
        with suppress(OSError):  # if it has died, the inbox says so
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
        wait = _STARTUP_TIMEOUT
        while True:
            try:
                message = self._inbox.get(timeout=wait)
            except queue.Empty:
                self.stop()
                raise WorkerLost(f"nothing was read for {wait:g} s", hung=True) from None
            if message is None:
                self.stop()
                raise WorkerLost(f"it crashed its worker (exit status {self._process.returncode})")
            kind, value = message
            if kind == "result":
                return value
            if kind == "error":
                raise value
            wait = timeout


def serve() -> None:
    """The child's main loop: answer calls, and send heartbeats while one makes progress."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library's print cannot corrupt them
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    lock = threading.Lock()

    def send(kind: str, value: Any = None) -> None:
        with lock, suppress(OSError):
            pickle.dump((kind, value), replies)
            replies.flush()

    def listen() -> None:
        _receive(sys.stdin.buffer, inbox)
        os._exit(0)  # the parent is gone, and the main thread may be stuck

    def send_heartbeats() -> None:
        seen = timing.progress()
        while True:
            time.sleep(_HEARTBEAT)
            if seen != (seen := timing.progress()) and busy.is_set():
                send("alive")

    busy = threading.Event()
    for background in (listen, send_heartbeats):
        threading.Thread(target=background, daemon=True).start()
    while (request := inbox.get()) is not None:
        try:
            function, arguments = pickle.loads(request)
        except Exception as error:
            send("error", unpicklable(error))
            continue
        send("alive")
        busy.set()
        try:
            reply = "result", function(*arguments)
        except Exception as error:
            fatal = isinstance(error, AVSyncError) and not isinstance(error, RecordError)
            reply = "error", error if fatal else WorkerLost(f"reading it raised {error!r}")
        with lock:
            busy.clear()
        send(*reply)
    threading.Event().wait()  # `listen` ends the process
