"""CPU time per clip for avsync and its peers, and how many times longer each peer takes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import Colorspace, Interpolation

from benchmarks import footage, harness
from benchmarks.peers import Job, with_avsync

ROUNDS = 3
_UNTAGGED = 2
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def workloads(files: footage.Footage, everything: bool) -> Iterator[tuple[str, list[Path], tuple]]:
    """Name, files, and (frames, stride, side)."""
    long, short = (81, 1, 512), (16, 4, 256)
    yield "81 frames to 512", files.originals, long
    yield "16 frames, stride 4, to 256", files.originals, short
    yield (
        "81 frames of 5-minute 1080p",
        [files.looped(files.recoded("h264", (1080, 1920)), 5)],
        long,
    )
    if everything:
        yield "16 frames of 4K to 512", [files.recoded("h264", (2160, 3840))], (16, 1, 512)
        yield "81 frames of 224x224 faces", [files.recoded("h264", (224, 224))], (81, 1, 224)
        yield "81 frames of HEVC 720p", [files.recoded("hevc", (720, 1280))], long
        yield "81 frames of VP9 720p", [files.recoded("vp9", (720, 1280))], long


def exact_picture(job: Job) -> torch.Tensor:
    """The clip's first frame, converted at full size and resized in float with antialiasing."""
    with av.open(job.path) as file:
        frame = next(f for n, f in enumerate(file.decode(video=0)) if n == job.first)
        is_hd = frame.width >= 1280 or frame.height > 576
        matrix = Colorspace.ITU709 if is_hd and frame.colorspace == _UNTAGGED else None
        rgb = frame.reformat(
            format="rgb24", interpolation=_EXACT, src_colorspace=matrix
        ).to_ndarray()
    square = min(rgb.shape[:2])
    top, left = ((side - square) // 2 for side in rgb.shape[:2])
    crop = torch.from_numpy(rgb[top : top + square, left : left + square]).permute(2, 0, 1).float()
    size = job.side, job.side
    resized = torch.nn.functional.interpolate(crop[None], size, mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0)


def decibels(picture: torch.Tensor, exact: torch.Tensor) -> float:
    return float(10 * torch.log10(255**2 / (picture - exact).square().mean()))


def measure(processes: dict[str, Executor], jobs: list[Job]) -> dict[str, float]:
    """Return each peer's mean milliseconds per clip. Each clip counts its median round."""

    def timed(peer: str, job: Job) -> float:
        return processes[peer].submit(harness.timed, peer, job).result()

    clips = [
        harness.take_turns({peer: partial(timed, peer, job) for peer in processes}, ROUNDS)
        for job in jobs
    ]
    return {
        peer: 1000 * float(np.mean([np.median(spent[peer]) for spent in clips]))
        for peer in processes
    }


def main() -> None:
    parser = footage.parser(__doc__)
    harness.add_peer_flags(parser)
    parser.add_argument("--clips", type=int, default=6, help="per workload")
    parser.add_argument("--all", action="store_true", help="add 4K, face crops, HEVC and VP9")
    parser.add_argument(
        "--only", metavar="WORDS", help="run the workloads with these in their name"
    )
    parser.add_argument("--save", type=Path, help="write the milliseconds as JSON, for the chart")
    options = parser.parse_args()
    peers = harness.available_peers(options.decord2)
    processes: dict[str, Executor] = {
        peer: harness.one_thread_process(options.decord2 if peer == "decord2" else None)
        for peer in peers
    }
    files, results = footage.Footage(options.videos, options.work), {}

    def rows() -> Iterator[list[str]]:
        for name, paths, shape in workloads(files, options.all):
            if options.only and options.only not in name:
                continue
            # What a short clip costs depends most on where it lies, so it gets more positions.
            count = options.clips * (4 if "stride" in name else 1)
            each = [harness.jobs_in(path, -(-count // len(paths)), *shape) for path in paths]
            spent = results[name] = measure(processes, [job for jobs in each for job in jobs])
            worst = min(decibels(with_avsync(j[0])[0][0], exact_picture(j[0])) for j in each)
            others = [f"{spent[p]:.0f} ms, {spent[p] / spent['avsync']:.2f}x" for p in peers[1:]]
            yield [name, f"{spent['avsync']:.0f} ms", *others, f"{worst:.1f} dB"]

    harness.print_table(["workload", *peers, "avsync's picture"], rows())
    if options.save:
        options.save.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
