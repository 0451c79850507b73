"""From a large manifest to its first batch, against pyarrow reading the same file. Linux only."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from avsync import ClipDataset, ClipLoader, ClipSpec, read_manifest
from avsync.storage.output import atomically
from avsync.storage.tables import rows_of
from benchmarks import footage, harness, memory
from benchmarks.harness import fresh

ROUNDS = 3
SPEC = ClipSpec(num_frames=16, fps=25, size=(64, 64))
BUCKETS = {"sizes": [(48, 80), (64, 64), (80, 48)], "frame_counts": [8, 16]}
_CLIP = footage.CORPUS / "mp4_25.mp4"
_FAN = 200  # links in a folder
_WORDS = 'a,the,woman,man,talks,to,camera,while,smiling,"hello",café,indoors,slowly,with,news'


def make_rows(count: int) -> pa.Table:
    """Every path is distinct, and leads through `make_links` to one small clip."""
    rng, numbers = np.random.default_rng(0), np.arange(count)

    def text(values: np.ndarray, width: int) -> pa.Array:
        return pc.utf8_lpad(pa.array(values).cast(pa.string()), width, "0")

    def phrases() -> pa.Array:
        made = [" ".join(rng.choice(_WORDS.split(","), 6)) for _ in range(5000)]
        return pa.array(made).take(rng.integers(len(made), size=count))

    steps = [text(numbers // _FAN**power % _FAN, 3) for power in (2, 1, 0)]
    start, shape = rng.integers(4000, size=count), rng.integers(3, size=count)
    return pa.table(
        {
            "id": text(numbers, 8),
            "video": pc.binary_join_element_wise("videos", *steps, "clip.mp4", "/"),
            "caption": pc.binary_join_element_wise(phrases(), phrases(), phrases(), ", "),
            "start": start / 1000,
            "end": (start + rng.integers(1000, 4000, count)) / 1000,
            "width": np.array([1280, 512, 720])[shape],
            "height": np.array([720, 512, 1280])[shape],
            "fps": rng.choice([23.976, 25, 29.97], count),
        }
    )


def make_links(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, target in {"clip.mp4": _CLIP, **{f"{n:03}": "." for n in range(_FAN)}}.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target)


def manifest_file(work: Path, count: int, kind: str, *, paths_alone: bool = False) -> Path:
    path = work / f"{'paths' if paths_alone else 'manifest'}-{count}.{kind}"
    if not path.exists():
        rows = make_rows(count).select(["video"]) if paths_alone else make_rows(count)
        with atomically(path) as unfinished:
            writers = {"parquet": pq.write_table, "csv": pa.csv.write_csv, "jsonl": _write_jsonl}
            writers[kind](rows, unfinished)
    return path


def _write_jsonl(rows: pa.Table, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows_of(rows))


def cpu_to_open(path: Path, ours: bool) -> float:
    readers = {".parquet": pq.read_table, ".csv": pa.csv.read_csv, ".jsonl": pa.json.read_json}
    pa.array([0])  # pyarrow imports pandas at its first use
    began = time.process_time()
    (read_manifest if ours else readers[path.suffix])(path)
    return time.process_time() - began


def opening(work: Path, counts: list[int]) -> Iterator[list[str]]:
    """CPU seconds to read the file alone: medians of rounds in which the readers take turns."""
    for kind, count in product(("csv", "parquet", "jsonl"), counts):
        path = manifest_file(work, count, kind)
        readers = {"arrow": False, "ours": True}
        laps = harness.take_turns(
            {name: partial(fresh, cpu_to_open, path, ours) for name, ours in readers.items()},
            ROUNDS,
        )
        arrow, ours = map(np.median, laps.values())
        yield [f"{kind}, {count:,}", f"{arrow:.2f} s", f"{ours:.2f} s, {ours / arrow:.2f}x"]


def with_pyarrow(path: Path) -> float:
    began = time.perf_counter()
    (pq.read_table if path.suffix == ".parquet" else pa.csv.read_csv)(path)
    return time.perf_counter() - began


def to_first_batch(path: Path, options: dict[str, Any]) -> tuple[float, float]:
    """Seconds, and the megabytes that this process grew by at its peak."""
    before, began = memory.resident(), time.perf_counter()
    next(batches := iter(_loader(path, **options)))
    seconds = time.perf_counter() - began
    del batches
    return seconds, memory.peak() - before


def worker_memory(path: Path, context: str) -> float:
    """Megabytes that only the larger worker holds, after 100 batches."""
    for _ in islice(batches := iter(_loader(path, context, **BUCKETS)), 100):
        pass
    largest = max(memory.private(child.pid) for child in multiprocessing.active_children())
    del batches
    return largest


def _loader(path: Path, context: str = "fork", **options: Any) -> ClipLoader[Any]:
    dataset = ClipDataset(path, SPEC)
    return ClipLoader(dataset, 4, num_workers=2, multiprocessing_context=context, **options)


def start_up(path: Path, *, buckets: bool) -> list[str]:
    """Return the medians of rounds in which the readers take turns."""
    peaks = []

    def plain_start() -> float:
        seconds, peak = fresh(to_first_batch, path, {})
        peaks.append(peak)
        return seconds

    contenders = {
        "arrow": partial(fresh, with_pyarrow, path),
        "plain": plain_start,
        "bucketed": lambda: fresh(to_first_batch, path, BUCKETS)[0] if buckets else 0,
    }
    arrow, plain, bucketed = map(np.median, harness.take_turns(contenders, ROUNDS).values())
    peak = np.median(peaks)
    ours = (f"{s:.2f} s, {s / arrow:.2f}x" if s else "" for s in (plain, bucketed))
    return [f"{path.stat().st_size / 1e6:,.0f} MB", f"{arrow:.2f} s", *ours, f"{peak:,.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    footage.add_work_flag(parser)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--opening", action="store_true", help="time only the reading, in CPU")
    options = parser.parse_args()
    if options.opening:
        titles = ["rows", "pyarrow", "read_manifest"]
        harness.print_table(titles, opening(options.work, options.rows))
        return
    make_links(options.work / "videos")

    def rows() -> Iterator[list[str]]:
        for kind in ("csv", "parquet"):
            tiny = manifest_file(options.work, 1000, kind)
            least = {context: fresh(worker_memory, tiny, context) for context in ("fork", "spawn")}
            for count in options.rows:
                path = manifest_file(options.work, count, kind)
                added = (f"{fresh(worker_memory, path, c) - mb:+.0f} MB" for c, mb in least.items())
                yield [f"{kind}, {count:,}", *start_up(path, buckets=True), ", ".join(added)]
            path = manifest_file(options.work, count, kind, paths_alone=True)
            yield [f"{kind}, {count:,} paths alone", *start_up(path, buckets=False), ""]

    times = ["pyarrow", "first batch", "with buckets"]
    harness.print_table(["rows", "file", *times, "parent", "a worker: forked, spawned"], rows())


if __name__ == "__main__":
    main()
