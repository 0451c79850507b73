"""A distributed run in which everything goes wrong, and which must still be right. Linux only.

A fifth of the records are bad, and one crashes its worker. Workers are killed at random. Every
so often all ranks are killed, and the run resumes from its state under another world size.
"""

from __future__ import annotations

import argparse
import ctypes
import faulthandler
import itertools
import logging
import multiprocessing
import os
import random
import re
import resource
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import torch
import torch.distributed as dist

import avsync
from avsync import ClipLoader
from benchmarks import harness, memory

GLOBAL_BATCH = 24
WORLD_SIZES = (2, 3, 2, 1)  # in turn. The last life, which is also the longest, has two ranks.
CRASHING = 3  # the record's id
_SPEC = avsync.ClipSpec(num_frames=1, size=(64, 64), sample_rate=None)  # enough to use /dev/shm
_BAD_FILES = ("missing.mp4", "empty.mp4", "text.mp4", "cut.mp4")
_SECONDS_TO_CALL_IT_HUNG = 120


@dataclass(frozen=True)
class Chaos:
    loads: int = 100_000
    records: int = 5000
    restarts: int = 24
    kill_chance: float = 0.02  # of a worker, on each rank at each step
    seed: int = 0


class Life(NamedTuple):
    """The run from one start until it is killed."""

    number: int
    world_size: int
    state: dict[str, Any] | None
    meeting: Path  # the file through which its ranks find each other


class Usage(NamedTuple):
    """Of a rank and its workers together."""

    megabytes: float
    descriptors: int
    shared_megabytes: float


class Step(NamedTuple):
    """What one rank reports after one batch."""

    state: dict[str, Any]
    drawn: list[int]  # the batch's records, without the replacements
    failures: list[str]
    killed_a_worker: bool
    usage: Usage


@dataclass
class Outcome:
    loads: int = 0
    worker_kills: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    drawn: dict[int, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    usage: list[Usage] = field(default_factory=list)  # rank 0's, in the last life

    def wrong_epochs(self, records: int) -> list[int]:
        """Finished epochs that did not draw each good record exactly once."""
        good = Counter(n for n in range(records) if not is_bad(n) and n != CRASHING)
        return [epoch for epoch in range(max(self.drawn)) if self.drawn[epoch] != good]

    def usage_by_fifths(self) -> list[Usage]:
        return [Usage(*np.median(fifth, 0)) for fifth in np.array_split(np.array(self.usage), 5)]


def is_bad(record: int) -> bool:
    return record % 5 == 2


def write_files(folder: Path) -> None:
    with av.open(folder / "good.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 25, width=32, height=32)
        for shade in range(4):
            pixels = np.full((32, 32, 3), 60 * shade, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    (folder / "empty.mp4").touch()
    (folder / "text.mp4").write_text("<html>Not found</html>")
    (folder / "cut.mp4").write_bytes((folder / "good.mp4").read_bytes()[:100])


def _crash_on_one(clip: avsync.Clip, rng: np.random.Generator) -> avsync.Clip:
    if clip.index == CRASHING:
        ctypes.string_at(0)
    return clip


def _dataset(folder: Path, chaos: Chaos) -> avsync.ClipDataset:
    names = [_BAD_FILES[n // 5 % 4] if is_bad(n) else "good.mp4" for n in range(chaos.records)]
    manifest = avsync.read_manifest(names, root=folder)
    # The deadline's thread would be a large part of so small a load. `soak` covers timeouts.
    dataset = avsync.ClipDataset(
        manifest, _SPEC, seed=chaos.seed, start="first", transform=_crash_on_one, timeout=None
    )
    collate = dataset.source.collate

    def marking_replacements(clips: Sequence[avsync.Clip], *memory: Any) -> avsync.Batch:
        for clip in clips:
            clip.extra = {"is_replacement": bool(clip.failures)}
        return collate(clips, *memory)

    dataset.source.collate = marking_replacements
    return dataset


def _usage() -> Usage:
    total = np.zeros(3)
    for process in (os.getpid(), *(child.pid for child in multiprocessing.active_children())):
        try:
            maps = Path(f"/proc/{process}/maps").read_text()
            spans = re.findall(r"^(\w+)-(\w+) .* /dev/shm/", maps, re.MULTILINE)
            shared = sum(int(end, 16) - int(start, 16) for start, end in spans) / 1e6
            total += memory.resident(process), len(os.listdir(f"/proc/{process}/fd")), shared
        except (OSError, IndexError):  # it has just died
            pass
    return Usage(*total)


def _rank(
    dataset: avsync.ClipDataset, chaos: Chaos, life: Life, rank: int, report: Connection
) -> None:
    torch.set_num_threads(1)
    faulthandler.disable()
    logging.getLogger("avsync").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", life.meeting.as_uri(), rank=rank, world_size=life.world_size)
    loader = ClipLoader(
        dataset,
        GLOBAL_BATCH // life.world_size,
        elastic=True,
        endless=True,
        max_failure_rate=0.5,
        num_workers=2,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    if life.state:
        loader.load_state_dict(life.state)
    rng = random.Random(f"{chaos.seed} {life.number} {rank}")
    for batch in loader:
        dist.all_reduce(torch.tensor(len(batch)))  # ranks that disagreed would hang here
        marks = zip(batch.indices, batch.extras, strict=True)
        drawn = [index for index, extra in marks if not extra["is_replacement"]]
        usage, workers = _usage(), multiprocessing.active_children()
        if kill := bool(workers and rng.random() < chaos.kill_chance):
            rng.choice(workers).kill()
        codes = [failure.code for failure in batch.failures]
        report.send(Step(loader.state_dict(), drawn, codes, kill, usage))
        report.recv()


def _steps(dataset: avsync.ClipDataset, chaos: Chaos, life: Life) -> Iterator[list[Step]]:
    """Each step of all ranks. Closing it kills them, wherever they are."""
    fork, ranks, pipes = multiprocessing.get_context("fork"), [], []
    try:
        for rank in range(life.world_size):
            ours, theirs = fork.Pipe()
            arguments = dataset, chaos, life, rank, theirs
            ranks.append(fork.Process(target=_rank, args=arguments))
            ranks[-1].start()
            theirs.close()
            pipes.append(ours)
        while True:
            if not all(pipe.poll(_SECONDS_TO_CALL_IT_HUNG) for pipe in pipes):
                raise TimeoutError(f"a rank hung in life {life.number}")
            steps = [pipe.recv() for pipe in pipes]
            yield steps
            for pipe in pipes:
                pipe.send(None)
    finally:
        for process in ranks:
            process.kill()
        for process in ranks:
            process.join()


def run(chaos: Chaos, progress: Callable[[str], object] = str) -> Outcome:
    """The restarts fall at random in the first half, so that usage can level off in the second."""
    rng, outcome, state = random.Random(chaos.seed), Outcome(), None
    ends = [*sorted(rng.randrange(chaos.loads // 2) for _ in range(chaos.restarts)), chaos.loads]
    worlds = [*itertools.islice(itertools.cycle(WORLD_SIZES), chaos.restarts), 2]
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        dataset = _dataset(Path(folder), chaos)
        for number, (end, world) in enumerate(zip(ends, worlds, strict=True)):
            outcome.usage.clear()
            progress(f"life {number} with {world} ranks, after {outcome.loads:,} loads")
            life = Life(number, world, state, Path(folder, f"group{number}"))
            running = _steps(dataset, chaos, life)
            for steps in running:
                state = steps[0].state
                if any(step.state != state for step in steps):
                    raise AssertionError(f"the ranks' states differ in life {life.number}")
                for step in steps:
                    outcome.drawn[state["epoch"]].update(step.drawn)
                    outcome.failures.update(step.failures)
                    outcome.loads += len(step.drawn) + len(step.failures)
                    outcome.worker_kills += step.killed_a_worker
                outcome.usage.append(steps[0].usage)
                if outcome.loads >= end:
                    running.close()
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in vars(Chaos()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    chaos = Chaos(**vars(parser.parse_args()))
    outcome = run(chaos, partial(print, file=sys.stderr))
    wrong = outcome.wrong_epochs(chaos.records)
    print(
        f"{outcome.loads:,} loads, {outcome.worker_kills} worker kills, {chaos.restarts} restarts\n"
        f"Failures: {dict(outcome.failures)}\n"
        f"{max(outcome.drawn)} whole epochs. Those that missed or repeated a record: {wrong}\n"
    )
    rows = zip(Usage._fields, zip(*outcome.usage_by_fifths(), strict=True), strict=True)
    harness.print_table(
        ["rank 0 and its workers", "median in each fifth of the last life"],
        ([name, ", ".join(f"{value:.4g}" for value in values)] for name, values in rows),
    )
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
