"""What keyframes spaced for a short clip gain in load time, and cost in disk and picture.

python -m benchmarks.short_packs VIDEO...
"""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch

import avsync

SPEC = avsync.ClipSpec(fps=25, size=(256, 256))
SECONDS, ROUNDS = 3, 3
STARTS = [frame / 25 for frame in range(12, 36)]  # every distance from a keyframe


def decibels(record: avsync.Record, original: torch.Tensor) -> float:
    error = avsync.load_clip(record, SPEC).video.float() - original
    return float(10 * torch.log10(255**2 / error.square().mean()))


def speedup(usual: avsync.Manifest, suited: avsync.Manifest, spec: avsync.ClipSpec) -> float:
    """The two packs take turns load by load, so that a busy machine slows both alike."""
    seconds = [0.0, 0.0]
    for start, pair, side in product(STARTS, zip(usual, suited, strict=True), (0, 1)):
        began = time.process_time()
        avsync.load_clip(pair[side], spec, start=start, threads=1)
        seconds[side] += time.process_time() - began
    return seconds[0] / seconds[1]


def main(videos: list[str], folder: Path) -> None:
    torch.set_num_threads(1)
    records = [avsync.Record(video, end=SECONDS) for video in videos]
    originals = [avsync.load_clip(record, SPEC).video for record in records]
    packs, sizes = {}, {}
    for frames in (None, 5, 16):
        packed = avsync.pack(records, folder / str(frames), replace(SPEC, num_frames=frames))
        packs[frames], sizes[frames] = avsync.read_manifest(packed.manifest), packed.bytes
        quality = ", ".join(f"{value:.1f}" for value in map(decibels, packs[frames], originals))
        print(f"packed for {frames} frames: disk {sizes[frames] / sizes[None]:.2f}x, {quality} dB")
    for frames in (5, 16):
        spec = replace(SPEC, num_frames=frames)
        ratios = [speedup(packs[None], packs[frames], spec) for _ in range(ROUNDS)]
        print(f"{frames} frames load {statistics.median(ratios):.2f}x as fast as with 12")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1:], Path(temporary))
