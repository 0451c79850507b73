"""`avsync check`: its cost against plain decoding, two workers, and many records. Linux only."""

from __future__ import annotations

import shutil
import tempfile
import time
from functools import partial
from itertools import cycle, islice, starmap
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import avsync
from benchmarks import footage, harness, memory

ROUNDS = 3


def _copies(originals: list[Path], count: int, folder: Path) -> Path:
    """Make copies, so that no file's index is already in a worker's cache."""
    folder.mkdir()
    for number, path in enumerate(islice(cycle(originals), count)):
        shutil.copyfile(path, folder / f"{number:04}{path.suffix}")
    return folder


def _decode(folder: Path) -> float:
    """Return the CPU seconds to decode all pictures and sound on one thread, converting nothing."""
    began = harness.cpu_seconds()
    for path in folder.iterdir():
        with av.open(path) as file:
            file.streams.video[0].thread_count = 1
            for _ in file.decode(file.streams.video[0], *file.streams.audio[:1]):
                pass
    return harness.cpu_seconds() - began


def _check(source: Path, quick: bool, workers: int | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=source.parent) as out:
        cpu, began = harness.cpu_seconds(), time.perf_counter()
        audit = avsync.check(source, out, quick=quick, workers=workers)
        return {
            "cpu": harness.cpu_seconds() - cpu,
            "clock": time.perf_counter() - began,
            "video": 3600 * audit.hours,
            "peak": memory.peak(),
            "report": audit.report.stat().st_size / 1e6,
        }


def speed(originals: list[Path], scratch: Path) -> None:
    def row(name: str, quick: bool, count: int) -> list[str]:
        folder, runs = _copies(originals, count, scratch / name), []

        def clock(workers: int) -> float:
            runs.append(_check(folder, quick, workers))
            return runs[-1]["clock"]

        contenders = {"one": partial(clock, 1), "two": partial(clock, 2)}
        contenders |= {} if quick else {"plain": partial(_decode, folder)}
        times = harness.take_turns(contenders, ROUNDS)
        shutil.rmtree(folder)
        cpu = np.array([run["cpu"] for run in runs[::2]])
        return [
            name,
            f"{count / np.median(cpu):.1f}",
            f"{runs[0]['video'] / np.median(cpu):.0f}",
            "" if quick else f"{harness.median_ratio(cpu, times['plain']):.2f}x",
            f"{harness.median_ratio(times['one'], times['two']):.2f}x",
        ]

    per_second = ["files per CPU second", "seconds of video per CPU second"]
    header = ["avsync check", *per_second, "cost against plain decoding", "two workers against one"]
    harness.print_table(header, starmap(row, [("--quick", True, 1800), ("full", False, 36)]))


def scale(counts: list[int], scratch: Path) -> None:
    """Check the test corpus over and over, each record with an id and a caption of its own."""
    files = [record.video for record in avsync.read_manifest(footage.CORPUS)]

    def row(count: int) -> list[str]:
        columns = {
            "id": [f"clip-{n:07}" for n in range(count)],
            "video": list(islice(cycle(files), count)),
            "caption": [
                f"Speaker {n} talks to the camera, in a bright room." for n in range(count)
            ],
        }
        pq.write_table(table := pa.table(columns), manifest := scratch / f"{count}.parquet")
        run = harness.fresh(_check, manifest, True, None)
        each = f"{1000 * run['clock'] / count:.2f} ms"
        megabytes = run["peak"], table.nbytes / 1e6, run["report"]
        sizes = (f"{size:.1f} MB" for size in megabytes)
        return [f"{count:,}", f"{run['clock']:.0f} s", each, *sizes]

    header = [
        "records, --quick",
        "time",
        "per record",
        "parent's peak",
        "manifest in Arrow",
        "report",
    ]
    harness.print_table(header, map(row, counts))


def main() -> None:
    parser = footage.parser(__doc__)
    parser.add_argument("--only", choices=("speed", "scale"))
    parser.add_argument("--records", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        if options.only != "scale":
            speed(footage.Footage(options.videos, options.work).originals, Path(scratch))
        if options.only != "speed":
            scale(options.records, Path(scratch))


if __name__ == "__main__":
    main()
