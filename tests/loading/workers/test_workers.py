"""Workers that die, hang or cannot start, and what they hold on to."""

import gc
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from itertools import count, islice
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch.utils.data import get_worker_info

import avsync
from avsync import ClipDataset, ClipLoader
from avsync.loading.workers import process as worker_process
from benchmarks import chaos
from tests.support.media import ROOT, numbers
from tests.support.training import (
    SPEC,
    CrashOn,
    clips,
    draw_from_global_generators,
    loader,
    on_ranks,
    records,
    seen,
    segfault,
)

pytestmark = pytest.mark.slow

LARGE = replace(SPEC, num_frames=2, size=(96, 160), crop="center")  # goes through shared memory


def failing_on(name):
    def transform(clip, rng):
        if clip.id == name:
            raise avsync.CorruptMediaError("bad")
        return clip

    return transform


@pytest.fixture
def workers():
    """Gives the processes that the test has started."""
    before = set(multiprocessing.active_children())
    return lambda: list(set(multiprocessing.active_children()) - before)


@pytest.mark.parametrize("options", [{}, {"clips_per_visit": 2}], ids=str)
def test_a_record_that_crashes_is_replaced_like_any_other_bad_one(options):
    crashing = loader(6, transform=CrashOn("3"), num_workers=2, **options)
    batches = list(crashing)
    assert seen(batches) == seen(loader(6, transform=failing_on("3"), **options))
    failures = [failure for batch in batches for failure in batch.failures]
    assert {(failure.id, failure.code) for failure in failures} == {("3", "crashed")}
    assert "Segmentation fault" in failures[0].message
    assert crashing.failures == {"crashed": len(failures)}


def test_an_evaluation_names_the_record_that_crashes():
    items = [replace(record, end=0.04) for record in records(2)]
    with pytest.raises(avsync.CrashError, match="^1: each worker"):
        list(loader(items, transform=CrashOn("1"), num_workers=1, evaluate=True))


@pytest.mark.parametrize("persistent", [False, True])
def test_killed_workers_leave_the_batches_as_they_were(workers, persistent):
    unbroken, got = loader(12, spec=LARGE), []
    killed = loader(12, spec=LARGE, num_workers=2, persistent_workers=persistent)
    for _ in range(2):
        for number, batch in enumerate(killed):
            got.append((clips(batch), numbers(batch.video[:, 0])))
            if number in (0, 5):
                for worker in workers():
                    worker.kill()
    expected = [*unbroken, *unbroken]
    assert got == [(clips(batch), numbers(batch.video[:, 0])) for batch in expected]
    assert not killed.failures


def test_a_transform_that_always_crashes_stops_the_run_by_name():
    dataset = ClipDataset(records(9), SPEC, transform=lambda *_: segfault(), max_replacements=2)
    with pytest.raises(avsync.FailureBudgetError, match="crashed.*Segmentation fault"):
        list(ClipLoader(dataset, 2, num_workers=1))


def test_deaths_with_no_record_to_blame_stop_the_run_by_name(workers):
    dying = loader(4, num_workers=1, shuffle=False)
    dying.dataset.source.collate = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(avsync.WorkerError, match="died 8 times on the batch of 0, 1.*Killed"):
        list(dying)
    assert not workers()


def test_a_record_that_hangs_its_worker_is_replaced(monkeypatch):
    monkeypatch.setattr(worker_process, "_SECONDS_FOR_A_TRANSFORM", -118)  # so 2 s in all

    def hang(clip, rng):
        return time.sleep(1000) if clip.id == "1" else clip

    (batch,) = islice(loader(3, transform=hang, num_workers=1, shuffle=False), 1)
    assert batch.ids == ["0", "2"] and "hung for 2 s" in batch.failures[0].message


def test_a_transforms_own_error_keeps_its_type_and_traceback():
    def transform(clip, rng):
        raise ZeroDivisionError(
            f"in worker {get_worker_info().id} of {get_worker_info().num_workers}"
        )

    with pytest.raises(ZeroDivisionError, match="in worker 0 of 2") as raised:
        list(loader(4, transform=transform, num_workers=2))
    assert "in transform" in raised.value.__notes__[0]


def test_persistent_workers_outlive_an_abandoned_pass_but_not_their_loader(workers):
    persistent = loader(12, num_workers=2, persistent_workers=True)
    first = seen(islice(persistent, 1))
    started = set(workers())
    assert first + seen(persistent) == seen(loader(12))
    assert len(started) == 2 and set(workers()) == started
    del persistent
    gc.collect()
    assert not workers()


def test_a_forked_child_leaves_its_parents_persistent_workers_alone(workers):
    persistent, plain = loader(12, num_workers=2, persistent_workers=True), loader(12)
    first, second, third = seen(plain), seen(plain), seen(plain)
    assert seen(persistent) == first
    started = set(workers())

    def in_the_child(rank, join):
        persistent.set_epoch(2)
        return seen(persistent)

    assert on_ranks(1, in_the_child) == [third]
    assert seen(persistent) == second and set(workers()) == started


@pytest.mark.parametrize("kind", ["processes", "threads"])
def test_a_forked_child_cannot_go_on_with_its_parents_iterator(kind):
    batches = iter(loader(12, num_workers=2, workers=kind))
    first = next(batches)

    def in_the_child(rank, join):
        with pytest.raises(avsync.SpecError, match="forked"):
            next(batches)

    on_ranks(1, in_the_child)
    assert seen([first, *batches]) == seen(loader(12))


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "workers": "threads"}]
)
def test_pinning_takes_one_thread_but_not_from_the_caller_and_is_off_on_mps(options):
    def run(rank, join):
        def pin(tensor):
            threads.add(torch.get_num_threads())
            return tensor

        threads = set()
        torch.set_num_threads(2)
        torch.Tensor.pin_memory, torch.accelerator.is_available = pin, lambda: True
        torch.accelerator.current_device_index = lambda: 0
        list(loader(2, pin_memory=True, **options))
        pinned_on, threads, torch.mps.is_available = threads, set(), lambda: True
        list(loader(2, pin_memory=True, **options))
        return pinned_on, threads, torch.get_num_threads()

    assert on_ranks(1, run) == [({1 if options else 2}, set(), 2)]


def test_tensors_of_any_kind_arrive_and_can_be_sent_on():
    extra = {
        "strided": torch.arange(60_000.0).view(200, 300).T,
        "half": torch.ones(3, dtype=torch.bfloat16),
        "scalar": torch.tensor(True),
        "empty": torch.zeros(0, 2),
    }

    def transform(clip, rng):
        clip.extra = extra
        return clip

    (batch,) = loader(2, spec=LARGE, transform=transform, num_workers=1)
    for name, tensor in extra.items():
        assert batch.extras[1][name].equal(tensor) and batch.extras[1][name].dtype == tensor.dtype
    (plain,) = loader(2, spec=LARGE)
    assert torch.equal(ForkingPickler.loads(ForkingPickler.dumps(batch.video)), plain.video)


def test_a_full_shared_memory_costs_a_copy_and_not_the_run(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full)
    (batch,), (plain,) = loader(2, spec=LARGE, num_workers=1), loader(2, spec=LARGE)
    assert torch.equal(batch.video, plain.video)


def test_batches_hold_no_descriptors():
    def run(rank, join):
        limit = max(map(int, os.listdir("/proc/self/fd"))) + 32
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        options = {"clips_per_visit": 4, "shuffle_buffer": 256, "num_workers": 1}
        batches = list(loader(20, 1, spec=LARGE, **options))
        with open("/proc/self/maps") as maps:
            return len(batches), maps.read().count("/dev/shm/") >= len(batches)

    assert on_ranks(1, run) == [(80, True)]


def test_global_generators_follow_the_seed_and_the_epoch_alone():
    def drawn(**options):
        one = loader(6, transform=draw_from_global_generators, **options)
        return [clip[3:] for _ in range(2) for batch in one for clip in clips(batch)]

    torch.manual_seed(1), random.seed(1), np.random.seed(1)
    alone = drawn()
    after = torch.rand(()), random.random(), np.random.rand()
    torch.manual_seed(1), random.seed(1), np.random.seed(1)
    assert after == (torch.rand(()), random.random(), np.random.rand())

    assert len(set(np.ravel(alone))) == 36
    assert drawn(num_workers=2) == drawn(num_workers=2, workers="threads") == alone
    assert not set(drawn(rank=0, world_size=2)) & set(drawn(rank=1, world_size=2))


def test_a_transform_that_needs_no_global_generator_runs_in_several_threads_at_once():
    calls, both = count(), threading.Barrier(2, timeout=60)

    def transform(clip, rng):
        if next(calls) in (2, 3):
            both.wait()
        return clip

    assert len(list(loader(6, 1, transform=transform, num_workers=2, workers="threads"))) == 6


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_transform_that_cannot_be_pickled_is_named(method):
    with pytest.raises(avsync.SpecError, match="top level of a module"):
        list(loader(2, transform=lambda c, _: c, num_workers=1, multiprocessing_context=method))


def test_a_forkserver_worker_is_restarted_too(workers):
    options = {"transform": draw_from_global_generators, "prefetch_factor": 1}
    batches = iter(loader(8, num_workers=1, multiprocessing_context="forkserver", **options))
    first = seen([next(batches)])
    workers()[0].kill()
    assert first + seen(batches) == seen(loader(8, **options))


def script(folder, text):
    (folder / "script.py").write_text(text)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, folder / "script.py"], env=environment, **pipes)


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    text = """
from tests.support.training import loader
list(loader(5000, num_workers=1, multiprocessing_context="spawn"))  # more than a pipe holds
"""
    _, errors = script(tmp_path, text).communicate(timeout=300)
    assert "WorkerError" in errors.splitlines()[-1] and "__main__" in errors.splitlines()[-1]


def test_the_loader_imports_and_uses_threads_without_what_windows_lacks(tmp_path):
    text = """
import os, signal, socket, sys, threading, torch
from multiprocessing import reduction

del reduction.DupFd, socket.send_fds, socket.recv_fds, socket.AF_UNIX, signal.SIGKILL
for name in "fork register_at_fork posix_fallocate sched_getaffinity pread preadv getuid".split():
    vars(os).pop(name, None)
sys.modules.update(fcntl=None, resource=None)
from avsync import InterleavedDataset, write_features
from tests.support.media import video
import avsync

def note_the_thread(clip, rng):
    clip.text = f"{os.getpid()} {threading.current_thread() is threading.main_thread()}"
    return clip

spec = avsync.ClipSpec(num_frames=2, size=(16, 16))
dataset = avsync.ClipDataset([video("mp4_25")] * 2, spec, transform=note_the_thread)
texts = [text for batch in avsync.ClipLoader(dataset, num_workers=2) for text in batch.texts]
assert texts == [f"{os.getpid()} False"] * 2, texts
"""
    process = script(tmp_path, text)
    _, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors


def test_a_script_that_ends_inside_an_epoch_logs_its_failures_and_nothing_else(tmp_path):
    text = """
from tests.support.training import loader, records
batches = iter(loader(records(8, missing=[0]), num_workers=1, shuffle=False))
next(batches)
"""
    summary, cause = script(tmp_path, text).communicate(timeout=300)[1].splitlines()
    assert summary.startswith("In epoch 0, 1 of 2 loads failed") and "missing_file" in cause


def test_ctrl_c_ends_a_run_whose_threads_are_stalled(tmp_path):
    text = """
import signal, threading, fsspec, avsync

class Stalled(fsspec.AbstractFileSystem):
    def info(self, *_, **__):
        print("stalled", flush=True)
        threading.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
fsspec.register_implementation("stalled", Stalled)
dataset = avsync.ClipDataset([avsync.Record("stalled://a.mp4")], avsync.ClipSpec(), timeout=3600)
list(avsync.ClipLoader(dataset, num_workers=2, workers="threads"))
"""
    process = script(tmp_path, text)
    try:
        assert process.stdout.readline() == "stalled\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[1].strip().endswith("KeyboardInterrupt")
    finally:
        process.kill()


def test_a_small_chaos_run():
    settings = chaos.Chaos(loads=600, records=120, restarts=3, kill_chance=0.15, seed=1)
    outcome = chaos.run(settings)
    assert max(outcome.drawn) >= 4 and outcome.wrong_epochs(settings.records) == []
    assert outcome.worker_kills >= 3 and outcome.failures["crashed"] >= 4
    half = len(outcome.usage) // 2
    early, late = np.max(outcome.usage[:half], 0), np.median(outcome.usage[half:], 0)
    assert (late <= 1.5 * early).all()
