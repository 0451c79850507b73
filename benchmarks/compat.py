"""CPU time per sample for `VideoSpeechDataset`, and for decord with whole-file librosa."""

from __future__ import annotations

import random
from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from benchmarks import footage, harness
from benchmarks.peers import SAMPLE_RATE, Job

ROUNDS = 3
SHAPES = [(16, 4, 512), (81, 1, 512)]  # frames, stride, short side


def with_avsync(path: str, seed: int, frames: int, stride: int, side: int) -> tuple[float, Any]:
    """The seconds, and the source frames that were drawn. Making the dataset is not counted."""
    from avsync.compat.videox_fun import VideoSpeechDataset
    from avsync.storage import cache

    class Telling(VideoSpeechDataset):
        def _sample(self, clip: Any, index: int) -> dict[str, Any]:
            return super()._sample(clip, index) | {"indices": clip.plan.frame_indices}

    dataset = Telling([{"file_path": path}], None, side, stride, frames, enable_bucket=True)
    cache.indexes.clear()
    random.seed(seed)
    began = harness.cpu_seconds()
    sample = dataset[0]
    spent = harness.cpu_seconds() - began
    if len(sample["indices"]) != frames:
        raise SystemExit(f"{path} is too short for {frames} frames at stride {stride}.")
    return spent, (sample["indices"], *sample["pixel_values"].shape[1:3])


def with_decord(path: str, indices: tuple[int, ...], height: int, width: int) -> float:
    """decord scales as it decodes, so no resize follows."""
    import decord
    import librosa

    began = harness.cpu_seconds()
    reader = decord.VideoReader(path, width=width, height=height, num_threads=1)
    reader.get_batch(list(indices)).asnumpy()
    librosa.load(path, sr=SAMPLE_RATE)
    return harness.cpu_seconds() - began


def decoding_alone(path: str, indices: tuple[int, ...], height: int, width: int) -> float:
    """Every frame up to the clip's last, with no conversion and no sound."""
    import av

    with av.open(path) as file:
        rate = Fraction(str(file.streams.video[0].guessed_rate))
    job = Job(path, indices[0], indices[-1] - indices[0] + 1, 1, None, rate, height, width)
    return harness.timed("plain decoding", job)


def main() -> None:
    parser = footage.parser(__doc__)
    parser.add_argument("--samples", type=int, default=3, help="per row")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the fastest counts")
    options = parser.parse_args()
    files = footage.Footage(options.videos, options.work)
    own, peer = harness.one_thread_process(), harness.one_thread_process()

    def rows() -> Iterator[list[str]]:
        long = [files.looped(files.recoded("h264", (720, 1280)), 5)]
        for name, paths in (("the videos", files.originals), ("5-minute 720p", long)):
            for shape in SHAPES:
                jobs = list(enumerate(paths * options.samples))
                times = np.empty((options.rounds, len(jobs), 3))
                for lap, (seed, path) in product(range(options.rounds), jobs):
                    spent, drawn = own.submit(with_avsync, str(path), seed, *shape).result()
                    decord = peer.submit(with_decord, str(path), *drawn).result()
                    alone = own.submit(decoding_alone, str(path), *drawn).result()
                    times[lap, seed] = spent, decord, alone
                ours, theirs, floor = 1000 * times.min(axis=0).mean(axis=0)
                cells = f"{ours:.0f} ms", f"{theirs:.0f} ms", f"{theirs / ours:.1f}x"
                yield [name, f"{shape[0]} frames, stride {shape[1]}", *cells, f"{floor:.0f} ms"]

    harness.print_table(
        ["rows", "sample", "avsync", "decord + librosa", "ratio", "decoding alone"], rows()
    )


if __name__ == "__main__":
    main()
