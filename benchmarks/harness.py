"""The benchmarks' timing loop, and a process for each peer, whose builds of FFmpeg conflict."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.peers import PEERS, Job

_NEEDS = {"torchcodec": "torchcodec", "SPDL": "spdl", "decord + librosa": "decord"}
_recent: deque[Any] = deque(maxlen=2)  # a training loop still holds its last clips


def add_peer_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--decord2",
        metavar="DIR",
        help="where `pip install --no-deps --target DIR decord2` put it; it clashes with decord",
    )


def available_peers(decord2: str | None) -> list[str]:
    missing = [name for name, module in _NEEDS.items() if not find_spec(module)]
    missing += [] if decord2 else ["decord2"]
    if missing:
        print(f"Not installed, so left out: {', '.join(missing)}\n")
    return [name for name in PEERS if name not in missing]


def one_thread_process(first_on_path: str | None = None) -> ProcessPoolExecutor:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, _prepare, (first_on_path,))


def fresh(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a new process, whose allocator has no pages from an earlier round."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _prepare(first_on_path: str | None) -> None:
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the peers' FFmpeg builds log freely
    if first_on_path:
        sys.path.insert(0, first_on_path)


def take_turns(
    contenders: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, NDArray[np.float64]]:
    """Return what each contender measured in each round.

    They take turns, so that a machine which speeds up or slows down favours none of them.
    """
    laps = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, np.array(laps, np.float64).T, strict=True))


def median_ratio(these: NDArray[np.float64], those: NDArray[np.float64]) -> float:
    """Return the median over the rounds of one contender's figure divided by another's."""
    return float(np.median(these / those))


def cpu_time(work: Callable[..., object], *arguments: Any) -> float:
    """Return the CPU seconds that `work(*arguments)` takes."""
    began = cpu_seconds()
    work(*arguments)
    return cpu_seconds() - began


def cpu_seconds() -> float:
    """Includes child processes, because librosa decodes through the ffmpeg command."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(peer: str, job: Job) -> float:
    began = cpu_seconds()
    video, _ = PEERS[peer](job)
    _recent.append(video)
    spent = cpu_seconds() - began
    if peer != "plain decoding" and tuple(video.shape) != (job.frames, job.side, job.side, 3):
        raise ValueError(f"{peer} returned frames of shape {video.shape}")
    return spent


def jobs_in(path: Path, count: int, frames: int, stride: int, side: int) -> list[Job]:
    """`count` clips at seeded random positions, one in each equal part of the file."""
    from avsync.media.files import Files

    with Files() as files:
        video = files.video(path)
        room, rate = len(video.times) - frames * stride - 1, Fraction(video.times.rate)
        size = video.picture.display_size
    if room < 0:
        raise SystemExit(f"{path} is too short for {frames} frames at stride {stride}.")
    shares = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    return [
        Job(str(path), int(share * room), frames, stride, side, rate, *size) for share in shares
    ]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
