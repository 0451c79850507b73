"""Decoding less per clip: several clips per visit, keyframe starts, packs, and whole loaders."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import avsync
from avsync.storage import cache
from benchmarks import footage, harness, peers
from benchmarks.clips import decibels, exact_picture
from benchmarks.peers import Job

SHORT, LONG = (16, 4, 256), (81, 1, 512)
VISIT = 4  # clips
ROUNDS, LOADER_ROUNDS = 5, 3


def _spec(frames: int, stride: int, side: int) -> avsync.ClipSpec:
    return avsync.ClipSpec(num_frames=frames, stride=stride, size=(side, side))


def _singly(peer: str, jobs: list[Job]) -> int:
    for job in jobs:
        harness.timed(peer, job)
    return len(jobs)


def _compare(title: str, ways: dict[str, Callable[[], int]]) -> dict[str, float]:
    """Print and return each way's milliseconds per clip. A way returns how many clips it made."""

    def milliseconds(load: Callable[[], int]) -> float:
        began = harness.cpu_seconds()
        clips = load()
        return 1000 * (harness.cpu_seconds() - began) / clips

    spent = harness.take_turns(
        {name: partial(milliseconds, way) for name, way in ways.items()}, ROUNDS
    )
    first = next(iter(spent.values()))
    medians = {name: float(np.median(own)) for name, own in spent.items()}
    rows = (
        [name, f"{medians[name]:.0f} ms", f"{harness.median_ratio(first, own):.2f}x"]
        for name, own in spent.items()
    )
    harness.print_table([title, "CPU per clip", "speed"], rows)
    return medians


def _torchcodec_sampler(jobs: list[Job]) -> int:
    from torchcodec.samplers import clips_at_random_indices

    torch.manual_seed(0)
    for job in jobs:
        clips = clips_at_random_indices(
            peers.torchcodec_decoder(job),
            num_clips=VISIT,
            num_frames_per_clip=job.frames,
            num_indices_between_frames=job.stride,
            # Its own limit is the header's frame count, which an edit list makes too large.
            sampling_range_end=1 + max(other.first for other in jobs if other.path == job.path),
        )
        for start in clips.pts_seconds[:, 0].tolist():
            peers.torchcodec_audio(job, start, start + job.span[1] - job.span[0])
    return VISIT * len(jobs)


def _avsync(paths: list[Path], start: str, clips_per_visit: int) -> int:
    loader = avsync.ClipLoader(
        avsync.ClipDataset(paths, _spec(*SHORT), start=start, threads=1),
        clips_per_visit=clips_per_visit,
        shuffle_buffer=clips_per_visit,
    )
    clips = 0
    for batch in loader:
        cache.indexes.clear()
        clips += len(batch)
    return clips


def visits(files: footage.Footage) -> None:
    paths = files.originals * -(-12 // len(files.originals))
    jobs = [j for path in files.originals for j in harness.jobs_in(path, paths.count(path), *SHORT)]
    ways = {
        "torchcodec, single clips": lambda: _singly("torchcodec", jobs),
        "avsync, single clips": lambda: _singly("avsync", jobs),
        f"torchcodec's sampler, {VISIT} clips per file": lambda: _torchcodec_sampler(jobs),
        f"avsync, {VISIT} clips per visit": lambda: _avsync(paths, "random", VISIT),
        "avsync, keyframe starts": lambda: _avsync(paths, "keyframe", 1),
    }
    _compare("16 frames, stride 4, to 256", ways)


def packs(files: footage.Footage, work: Path) -> None:
    shutil.rmtree(work / "pack", ignore_errors=True)
    began = harness.cpu_seconds()
    result = avsync.pack(
        files.originals, work / "pack", avsync.ClipSpec(size=(512, 512)), workers=1
    )
    cost = 1000 * (harness.cpu_seconds() - began) / len(files.originals)
    each = [harness.jobs_in(path, 3, *LONG) for path in files.originals]
    originals = [job for jobs in each for job in jobs]
    packed = [
        replace(job, path=str(record.video), height=512, width=512)
        for jobs, record in zip(each, avsync.read_manifest(result.manifest), strict=True)
        for job in jobs
    ]
    ways: dict[str, Callable[[], int]] = {
        f"{peer}, {where}": partial(_singly, peer, jobs)
        for where, jobs in (("originals", originals), ("pack", packed))
        for peer in ("torchcodec", "avsync")
    }
    spent = _compare("81 frames to 512", ways)
    worst = min(
        decibels(peers.with_avsync(copy)[0][0], exact_picture(job))
        for job, copy in zip(originals, packed, strict=True)
    )
    size = result.bytes / sum(path.stat().st_size for path in files.originals)
    epochs = cost / (spent["avsync, originals"] - spent["avsync, pack"])
    print(
        f"The pack's picture is {worst:.1f} dB at worst. It takes {size:.1f}x the disk, and "
        f"{cost / 1000:.1f} s of CPU per file, repaid after {epochs:.0f} clips per file.\n"
    )


class TorchcodecClips(Dataset[Any]):
    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs

    def __len__(self) -> int:
        return len(self.jobs)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        video, audio = peers.with_torchcodec(self.jobs[index])
        return video, torch.nn.functional.pad(audio, (0, 60_000 - audio.shape[1]))


def _memory_in_use() -> float:
    """Return the megabytes that the machine has in processes and shared memory. Linux only."""
    facts = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(facts[name].split()[0]) for name in ("AnonPages", "Shmem")) / 1e3


def _throughput(batches: Iterable[Any], clips: int, peaks: list[float]) -> float:
    """Return the clips per second of one epoch, and add its peak memory to `peaks`."""
    before, peak, began = _memory_in_use(), 0.0, time.perf_counter()
    for _ in batches:
        peak = max(peak, _memory_in_use() - before)
    peaks.append(peak)
    return clips / (time.perf_counter() - began)


def loaders(files: footage.Footage) -> None:
    repeats = -(-48 // len(files.originals))
    jobs = [job for path in files.originals for job in harness.jobs_in(path, repeats, *LONG)]
    jobs = [jobs[n] for n in torch.randperm(len(jobs), generator=torch.Generator().manual_seed(0))]
    # Both loaders read the very same windows.
    records = [avsync.Record(j.path, start=j.first / j.fps) for j in jobs]

    def ours(count: int, kind: Any) -> Iterable[Any]:
        dataset = avsync.ClipDataset(records, _spec(*LONG), start="first")
        return avsync.ClipLoader(dataset, 2, shuffle=False, num_workers=count, workers=kind)

    ways = {
        "DataLoader over torchcodec, 2 workers": DataLoader(
            TorchcodecClips(jobs), 2, num_workers=2
        ),
        "ClipLoader, 1 worker": ours(1, "processes"),
        "ClipLoader, 2 workers": ours(2, "processes"),
        "ClipLoader, 2 threads": ours(2, "threads"),
    }
    peaks: dict[str, list[float]] = {name: [] for name in ways}
    epochs = {name: partial(_throughput, way, len(jobs), peaks[name]) for name, way in ways.items()}
    rates = harness.take_turns(epochs, LOADER_ROUNDS)
    first = next(iter(rates.values()))
    rows = (
        [
            name,
            f"{np.median(own):.2f}",
            f"{harness.median_ratio(own, first):.2f}x",
            f"{np.median(peaks[name]):.0f} MB",
        ]
        for name, own in rates.items()
    )
    harness.print_table(["81 frames to 512", "clips per second", "speed", "peak memory"], rows)


def main() -> None:
    parser = footage.parser(__doc__)
    parts = ("visits", "packs", "loaders")
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    torch.set_num_threads(1)
    files, chosen = footage.Footage(options.videos, options.work), options.only or parts
    if "visits" in chosen:
        visits(files)
    if "packs" in chosen:
        packs(files, options.work)
    if "loaders" in chosen:
        loaders(files)


if __name__ == "__main__":
    main()
