"""The guard's thread serves load after load, unless one of them was given up."""

import contextvars
import multiprocessing
import threading
import weakref

import pytest

import avsync
from avsync.storage.deadline import run_guarded, seconds_left


def guard():
    return run_guarded(threading.current_thread, 30, "a.mp4")


def test_one_thread_serves_each_load_with_its_own_deadline_and_context():
    variable = contextvars.ContextVar("variable")
    first = guard()
    for seconds in (5, 500, 1e30):
        variable.set(seconds)
        left, value = run_guarded(lambda: (seconds_left(), variable.get()), seconds, "a.mp4")
        assert value == seconds and left == pytest.approx(seconds, rel=0.5)
    with pytest.raises(ZeroDivisionError):
        run_guarded(lambda: 1 / 0, 30, "a.mp4")
    assert guard() is first is not threading.current_thread()


def test_a_load_that_was_given_up_never_answers_a_later_one():
    release, stuck = threading.Event(), guard()
    with pytest.raises(avsync.ReadTimeoutError, match="a.mp4"):
        run_guarded(release.wait, 0.05, "a.mp4")
    release.set()
    stuck.join(30)
    assert not stuck.is_alive() and guard() is not stuck


def test_an_idle_guard_holds_no_result():
    gone = threading.Event()
    weakref.finalize(run_guarded(threading.Event, 30, "a.mp4"), gone.set)
    assert gone.wait(30)


def test_a_forked_process_starts_its_own():
    guard()
    (process := multiprocessing.get_context("fork").Process(target=guard)).start()
    process.join()
    assert process.exitcode == 0
