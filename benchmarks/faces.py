"""Short clips of small faces, as lip-sync models train on them: one by one, and in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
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
from benchmarks.clips import decibels
from benchmarks.peers import Job

SIDE, FRAME_COUNTS = 256, (5, 16)
SPEC = avsync.ClipSpec(fps=25, size=(SIDE, SIDE))
CLIPS_PER_FILE, ROUNDS = 24, 7
BATCH_SIZE, BATCH_ROUNDS, WORKERS = 64, 3, 2
OUR_BATCHES, DECORD_BATCHES = 40, 8  # in a round, so that both run for about as long
MEL_COLUMNS_PER_FRAME = 3.2
FRAMES_ALONE = "decord, frames alone"


def packed(videos: list[Path], frames: int, work: Path) -> list[Path]:
    result = avsync.pack(videos, work / f"faces-{frames}", replace(SPEC, num_frames=frames))
    return [Path(str(record.video)) for record in avsync.read_manifest(result.manifest)]


def worst_picture(videos: list[Path], copies: list[Path]) -> float:
    """Return the lowest PSNR of a copy in decibels, over the first two seconds of each."""
    spec = replace(SPEC, num_frames=50)
    return min(
        decibels(avsync.load_clip(copy, spec).video.float(), avsync.load_clip(video, spec).video)
        for video, copy in zip(videos, copies, strict=True)
    )


def one_round(peer: str, jobs: list[Job]) -> float:
    """Return the milliseconds of CPU for a clip."""
    load = peers.decord_frames if peer == FRAMES_ALONE else peers.PEERS[peer]
    return 1000 * sum(harness.cpu_time(load, job) for job in jobs) / len(jobs)


def single_clips(
    processes: dict[str, Executor], pack: list[Path], crops: list[Path], frames: int
) -> list[str]:
    jobs = [job for path in pack for job in harness.jobs_in(path, CLIPS_PER_FILE, frames, 1, SIDE)]
    crop_of = dict(zip(map(str, pack), map(str, crops), strict=True))
    from_crops = [replace(job, path=crop_of[job.path], side=None) for job in jobs]

    def measure(peer: str) -> float:
        own = from_crops if peer == FRAMES_ALONE else jobs
        return processes[peer].submit(one_round, peer, own).result()

    rounds = harness.take_turns({peer: partial(measure, peer) for peer in processes}, 1 + ROUNDS)
    ours, *others = (own[1:] for own in rounds.values())  # the first round paid for imports
    ratios = [f"{harness.median_ratio(other, ours):.2f}x" for other in others]
    return [f"{np.median(ours):.1f} ms", *ratios]


class DecordClips(Dataset[Any]):
    """As LatentSync loads: frames by decord, and two windows of a mel that is cached on disk."""

    def __init__(self, crops: list[Path], frames: int) -> None:
        self.crops, self.frames = crops, frames

    def __len__(self) -> int:
        return BATCH_SIZE * DECORD_BATCHES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        import decord

        crop, rng = self.crops[index % len(self.crops)], np.random.default_rng(index)
        reader = decord.VideoReader(str(crop), num_threads=1)
        starts = rng.integers(len(reader) - self.frames - 1, size=2)
        video = reader.get_batch(range(starts[0], starts[0] + self.frames)).asnumpy()
        mel, columns = np.load(crop.with_suffix(".npy")), int(self.frames * MEL_COLUMNS_PER_FRAME)
        windows = [mel[:, :, int(at * MEL_COLUMNS_PER_FRAME) :][:, :, :columns] for at in starts]
        return torch.from_numpy(video), *map(torch.from_numpy, windows)


def cache_mels(crops: list[Path]) -> None:
    spec = avsync.ClipSpec(size=16, mel=avsync.Mel.preset("wav2lip"), gaps="fill")
    for crop in crops:
        np.save(crop.with_suffix(".npy"), avsync.load_clip(crop, spec).mel)


def forget_indexes(clip: avsync.Clip, rng: np.random.Generator) -> avsync.Clip:
    cache.indexes.clear()
    return clip


def epoch_milliseconds(loader: Iterable[Any]) -> float:
    """Return the CPU time for a clip, with that of the workers, which start and end within it."""
    began = harness.cpu_seconds()
    count = sum(1 for _ in loader)
    return 1000 * (harness.cpu_seconds() - began) / (BATCH_SIZE * count)


def batches(pack: list[Path], crops: list[Path], frames: int) -> list[str]:
    files = [pack[n % len(pack)] for n in range(BATCH_SIZE * OUR_BATCHES)]
    spec = avsync.ClipSpec.preset("syncnet", num_frames=frames, size=(SIDE, SIDE))
    dataset = avsync.ClipDataset(files, spec, transform=forget_indexes)
    loaders = {
        "ours": avsync.ClipLoader(dataset, BATCH_SIZE, num_workers=WORKERS),
        "decord": DataLoader(DecordClips(crops, frames), BATCH_SIZE, num_workers=WORKERS),
    }
    epochs = {name: partial(epoch_milliseconds, loader) for name, loader in loaders.items()}
    ours, theirs = harness.take_turns(epochs, BATCH_ROUNDS).values()
    return [f"{np.median(ours):.1f} ms", f"{harness.median_ratio(theirs, ours):.2f}x"]


def main() -> None:
    parser = footage.parser(__doc__)
    parser.add_argument("--only", choices=("clips", "batches"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    videos = footage.Footage(options.videos, options.work).originals
    crops = [footage.face_crop(video, SPEC, options.work) for video in videos]
    packs = {frames: packed(videos, frames, options.work) for frames in FRAME_COUNTS}

    def table(header: list[str], row: Callable[[int], list[str]]) -> None:
        harness.print_table(["frames", *header], ([n, *row(n)] for n in FRAME_COUNTS))

    def cost(frames: int) -> list[str]:
        ours, theirs = (sum(p.stat().st_size for p in paths) for paths in (packs[frames], crops))
        return [f"{worst_picture(videos, packs[frames]):.1f} dB", f"{ours / theirs:.2f}x"]

    if options.only != "batches":
        names = ["avsync", "torchcodec", FRAMES_ALONE]
        processes: dict[str, Executor] = {name: harness.one_thread_process() for name in names}
        table(names, lambda n: single_clips(processes, packs[n], crops, n))
        table(["worst picture", "disk, against the crops"], cost)
    if options.only != "clips":
        cache_mels(crops)
        header = ["ClipLoader", "DataLoader over decord"]
        table(header, lambda n: batches(packs[n], crops, n))


if __name__ == "__main__":
    main()
