"""CPU time per sample for `VideoSpeechDataset`, and for decord with whole-file librosa."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import footage, harness
from benchmarks.peers import SAMPLE_RATE

ROUNDS = 3
SHAPES = [(16, 4, 512), (81, 1, 512)]  # frames, stride, short side


def with_avsync(path: str, frames: int, stride: int, side: int) -> Any:
    from avsync.compat.videox_fun import VideoSpeechDataset
    from avsync.media import cache

    rows = [{"file_path": path}]
    dataset = VideoSpeechDataset(rows, None, side, stride, frames, enable_bucket=True)
    cache.indexes.clear()
    return lambda: dataset[0]["pixel_values"]


def with_decord(path: str, frames: int, stride: int, side: int) -> Any:
    """decord scales as it decodes, which is cheaper than resizing each frame afterwards."""
    import decord
    import librosa

    height, width, _ = decord.VideoReader(path, num_threads=1)[0].shape
    height, width = (n * min(side, height, width) // min(height, width) for n in (height, width))

    def load() -> Any:
        reader = decord.VideoReader(path, width=width, height=height, num_threads=1)
        first = random.randint(0, len(reader) - (frames - 1) * stride - 1)
        librosa.load(path, sr=SAMPLE_RATE)
        return reader.get_batch(range(first, first + frames * stride, stride)).asnumpy()

    return load


def timed(peer: str, seed: int, path: str, frames: int, stride: int, side: int) -> float:
    """Making the dataset is not counted; opening the file is."""
    load = {"avsync": with_avsync, "decord": with_decord}[peer](path, frames, stride, side)
    random.seed(seed)
    began = harness.cpu_seconds()
    pixels = load()
    spent = harness.cpu_seconds() - began
    if len(pixels) != frames:
        raise SystemExit(f"{path} is too short for {frames} frames at stride {stride}.")
    return spent


def main() -> None:
    parser = footage.parser(__doc__)
    parser.add_argument("--samples", type=int, default=3, help="per row")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the fastest counts")
    options = parser.parse_args()
    files = footage.Footage(options.videos, options.work)
    processes = {peer: harness.one_thread_process() for peer in ("avsync", "decord")}

    def rows() -> Iterator[list[str]]:
        long = [files.looped(files.recoded("h264", (720, 1280)), 5)]
        for name, paths in (("the videos", files.originals), ("5-minute 720p", long)):
            for shape in SHAPES:
                jobs = list(enumerate(paths * options.samples))
                times = np.empty((options.rounds, len(jobs), len(processes)))
                for lap, job, n in np.ndindex(times.shape):
                    peer, (seed, path) = list(processes)[n], jobs[job]
                    work = processes[peer].submit(timed, peer, seed, str(path), *shape)
                    times[lap, job, n] = work.result()
                ours, theirs = 1000 * times.min(axis=0).mean(axis=0)
                cells = f"{ours:.0f} ms", f"{theirs:.0f} ms", f"{theirs / ours:.1f}x"
                yield [name, f"{shape[0]} frames, stride {shape[1]}", *cells]

    harness.print_table(["rows", "sample", "avsync", "decord + librosa", "ratio"], rows())


if __name__ == "__main__":
    main()
