"""Tiny loaders, transforms that misbehave, and ranks that meet through a file."""

import ctypes
import faulthandler
import multiprocessing
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from multiprocessing.connection import wait

import numpy as np
import torch
import torch.distributed as dist

import avsync
from avsync import ClipDataset, ClipLoader, ClipSpec, Record
from tests.support.media import ROOT, video

SPEC = ClipSpec(num_frames=1, fps=25, size=(16, 16), crop="random", sample_rate=None)


def records(count, missing=()):
    return [
        Record(f"/no/such/{n}.mp4" if n in missing else video("mp4_25"), id=n, end=0.4)
        for n in range(count)
    ]


def loader(items, batch_size=2, *, spec=SPEC, transform=None, **options):
    items = records(items) if isinstance(items, int) else items
    return ClipLoader(ClipDataset(items, spec, transform=transform), batch_size, **options)


def uneven_loader(**options):
    """A mixture over buckets whose batch sizes differ, so its epochs could differ in length."""
    rows = [
        {"id": n, "video": video("mp4_25"), "duration": (0.08, 0.4, 0.2)[n % 3], "fps": 25}
        for n in range(14)
    ]
    dataset = ClipDataset(avsync.mix([rows[:9], rows[9:]], [1, 1], epoch_size=10), SPEC)
    budget = avsync.TokenBudget(10, (1, 16, 16), causal=False)
    return ClipLoader(dataset, budget, frame_counts=[2, 10], **options)


def clips(batch):
    """What tells each clip of a batch from any other."""
    return [
        (int(name), float(plan.start), plan.geometry.crop.left, *extra.values())
        for name, plan, extra in zip(batch.ids, batch.plans, batch.extras, strict=True)
    ]


def seen(batches):
    return list(map(clips, batches))


def draw_from_global_generators(clip, rng):
    clip.extra = {"torch": torch.rand(()).item(), "py": random.random(), "np": np.random.rand()}
    return clip


def segfault():
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


@dataclass
class CrashOn:
    """A transform that crashes on one record."""

    id: str

    def __call__(self, clip, rng):
        if clip.id == self.id:
            segfault()
        return clip


def on_ranks(world_size, function):
    """The result of `function(rank, join)` in each of several forked processes.

    `join()` starts a gloo process group on loopback, as a launcher's environment describes it.
    """
    fork = multiprocessing.get_context("fork")

    def run(rank, folder, result):
        def join():
            if world_size > 1:
                meeting = f"file://{folder}/group"
                dist.init_process_group("gloo", meeting, rank=rank, world_size=world_size)

        os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        if world_size > 1:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
            os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)))
            os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(world_size)))
        try:
            result.send((function(rank, join), None))
        except Exception:
            result.send((None, traceback.format_exc()))
        result.recv()  # a rank that left early would take the group down

    with tempfile.TemporaryDirectory() as folder:
        pipes = [fork.Pipe() for _ in range(world_size)]
        ranks = [fork.Process(target=run, args=(n, folder, p[1])) for n, p in enumerate(pipes)]
        try:
            for process in ranks:
                process.start()
            results = {}
            waiting = [ours for ours, _ in pipes]
            while len(results) < world_size:
                ready = wait([pipe for pipe in waiting if pipe not in results], 300)
                assert ready, "a rank hung"
                results[ready[0]], error = ready[0].recv()
                assert not error, error
            return [results[pipe] for pipe in waiting]
        finally:
            for process in ranks:
                process.kill()
                process.join()


def torchrun(folder, *arguments):
    """The lines that a script prints on two ranks, which meet on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
