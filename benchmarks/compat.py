"""CPU time per sample for VideoX-Fun's adapters, and for the same frames through decord."""

from __future__ import annotations

import random
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import avsync
from benchmarks import footage, harness
from benchmarks.peers import SAMPLE_RATE

ROUNDS = 3
SIDE = 512
SHAPES = [(16, 4), (81, 1)]  # frames and stride

Row = dict[str, str]
Drawn = tuple[tuple[int, ...], int, int]  # a sample's source frames, height and width


def edges_of(video: Path, work: Path) -> Path:
    """Return a control video that draws the video's edges, at its size and rate."""
    path = work / f"{video.stem}-{video.stat().st_size}-edges.mp4"
    if not path.exists():
        with (
            avsync.open(video, avsync.ClipSpec(num_frames=8, sample_rate=None)) as source,
            avsync.ClipWriter(path, fps=source.info.video.fps, crf=23) as writer,
        ):
            for plan in source.sweep():
                green = source.read(plan).video[: plan.real_frames, 1:2].short()
                steps = (green - green.roll(2, 2)).abs() + (green - green.roll(2, 3)).abs()
                writer.write((steps > 32).byte() * 255)
    return path


def with_avsync(row: Row, seed: int, frames: int, stride: int) -> tuple[float, Drawn]:
    """Return the seconds for one sample, and what was drawn. Making the dataset is not counted."""
    from avsync.compat.videox_fun import ImageVideoControlDataset, VideoSpeechDataset
    from avsync.compat.videox_fun.base import VideoXAdapter
    from avsync.storage import cache

    kind: Any = ImageVideoControlDataset if "control_file_path" in row else VideoSpeechDataset
    dataset = kind([row], None, SIDE, stride, frames, enable_bucket=True)
    cache.indexes.clear()
    random.seed(seed)
    # A sample does not say which frames it has, so its clip is caught on the way.
    original = VideoXAdapter._sample  # noqa: SLF001
    with patch.object(VideoXAdapter, "_sample", autospec=True, side_effect=original) as spy:
        spent = harness.cpu_time(dataset.__getitem__, 0)
    plan = spy.call_args.args[1].plan
    if len(plan.frame_indices) != frames:
        raise SystemExit(f"{row['file_path']} is too short for {frames} frames at stride {stride}.")
    return spent, (plan.frame_indices, *plan.geometry.size)


def with_decord(row: Row, indices: tuple[int, ...], height: int, width: int) -> float:
    """Return the seconds for the same frames. decord scales as it decodes, so no resize follows."""
    import decord
    import librosa

    began = harness.cpu_seconds()
    for column in row.keys() & {"file_path", "control_file_path"}:
        reader = decord.VideoReader(row[column], width=width, height=height, num_threads=1)
        reader.get_batch(list(indices)).asnumpy()
    if "control_file_path" not in row:
        librosa.load(row["file_path"], sr=SAMPLE_RATE)
    return harness.cpu_seconds() - began


def compare(
    own: Executor, peer: Executor, rows: list[Row], shape: tuple[int, int], rounds: int
) -> list[str]:
    """Return the table's cells for one sample from each of `rows`."""
    drawn: list[Drawn] = []

    def ours() -> float:
        loads = [own.submit(with_avsync, row, n, *shape).result() for n, row in enumerate(rows)]
        drawn[:] = [sample for _, sample in loads]
        return float(np.mean([spent for spent, _ in loads]))

    def theirs() -> float:
        pairs = zip(rows, drawn, strict=True)
        return float(np.mean([peer.submit(with_decord, r, *d).result() for r, d in pairs]))

    times = harness.take_turns({"avsync": ours, "decord": theirs}, rounds)
    ratio = harness.median_ratio(times["decord"], times["avsync"])
    return [*(f"{1000 * np.median(seconds):.0f} ms" for seconds in times.values()), f"{ratio:.1f}x"]


def main() -> None:
    parser = footage.parser(__doc__)
    parser.add_argument("--samples", type=int, default=3, help="per video")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the median counts")
    parser.add_argument("--only", choices=["control", "sound"])
    options = parser.parse_args()
    files = footage.Footage(options.videos, options.work)
    own, peer = harness.one_thread_process(), harness.one_thread_process()

    def corpora() -> Iterator[tuple[str, list[Row]]]:
        def row(video: Path, **cells: str) -> Row:
            return {"file_path": str(video), "type": "video", **cells}

        if options.only != "sound":
            controls = {video: str(edges_of(video, options.work)) for video in files.originals}
            yield "with a control", [row(v, control_file_path=c) for v, c in controls.items()]
        if options.only != "control":
            yield "with sound", list(map(row, files.originals))
            long = files.looped(files.recoded("h264", (720, 1280)), 5)
            yield "with sound, from 5 minutes of 720p", [row(long)]

    def table() -> Iterator[list[str]]:
        for name, rows in corpora():
            for shape in SHAPES:
                cells = compare(own, peer, rows * options.samples, shape, options.rounds)
                yield [name, f"{shape[0]} frames, stride {shape[1]}", *cells]

    harness.print_table(["sample", "clip", "avsync", "decord", "ratio"], table())


if __name__ == "__main__":
    main()
