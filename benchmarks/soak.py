"""Memory, descriptors and threads over thousands of loads, failing ones among them. Linux only."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import avsync
from benchmarks import harness, memory
from benchmarks.footage import CORPUS

_SPEC = avsync.ClipSpec(num_frames=4, fps=25, size=(32, 32))
_WAYS = {
    "no workers": {},
    "a worker process": {"num_workers": 1},
    "2 threads": {"num_workers": 2, "workers": "threads"},
}


class Usage(NamedTuple):
    """Of this process and its workers together."""

    megabytes: float
    descriptors: int
    threads: int


def _usage() -> Usage:
    workers = [child.pid for child in multiprocessing.active_children()]
    each = [
        (memory.resident(p), *(len(os.listdir(f"/proc/{p}/{kind}")) for kind in ("fd", "task")))
        for p in (os.getpid(), *workers)
    ]
    return Usage(*map(sum, zip(*each, strict=True)))


def soak(folder: Path, loads: int, options: dict[str, Any]) -> tuple[list[Usage], Counter[str]]:
    """The least usage in each fifth of the run, so without loads in flight, and the failures."""
    files = [Path(shutil.copy(record.video, folder)) for record in avsync.read_manifest(CORPUS)]
    os.mkfifo(folder / "silent.mp4")
    # Its one window holds the damage, which a random start would otherwise avoid.
    damaged = avsync.Record(folder / "corrupt_bytes.mp4", start=3.76, end=3.92)
    records = [*files, damaged, folder / "missing.mp4"] * 16 + [folder / "silent.mp4"]
    dataset = avsync.ClipDataset(records, _SPEC, timeout=1, max_failure_rate=0.5)
    loader = avsync.ClipLoader(dataset, 4, endless=True, persistent_workers=True, **options)
    fifths: list[list[Usage]] = [[] for _ in range(5)]
    clips = 0
    for number, batch in enumerate(loader):
        clips += len(batch)
        if (done := clips + loader.failures.total()) >= loads:
            break
        for file in files:  # as new to the cache as the files of a large corpus are
            os.utime(file)
        if number % 10 == 0:
            fifths[5 * done // loads].append(_usage())
    return [Usage(*map(min, zip(*fifth, strict=True))) for fifth in fifths], loader.failures


def _soak_afresh(loads: int, options: dict[str, Any]) -> tuple[list[Usage], Counter[str]]:
    with tempfile.TemporaryDirectory() as folder:
        return soak(Path(folder), loads, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", type=int, default=5000)
    loads = parser.parse_args().loads

    def row(name: str) -> list[str]:
        usages, failures = harness.fresh(_soak_afresh, loads, _WAYS[name])
        series = (", ".join(f"{n:.0f}" for n in values) for values in zip(*usages, strict=True))
        return [name, f"{failures.total():,} of {len(failures)} kinds", *series]

    header = ["loader", "failures", "MB in each fifth", "descriptors", "threads"]
    harness.print_table(header, map(row, _WAYS))


if __name__ == "__main__":
    main()
