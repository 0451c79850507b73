"""What `avsync curate` costs beside plain decoding, and how its memory grows with an upload.

python -m benchmarks.curating speed UPLOAD...     # each under five minutes, with speech
python -m benchmarks.curating memory CLIP         # needs the ffmpeg command
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import get_args

import av
import numpy as np

from avsync.arrays import Floats
from avsync.content.faces.networks import load_networks
from avsync.curating.criteria import Criteria, Keep
from avsync.curating.job import CurateJob
from avsync.record import Record
from benchmarks.footage import add_work_flag
from benchmarks.harness import cpu_time, median_ratio, one_thread_process, print_table, take_turns

PLAIN = "plain decoding"
MINUTES = 6, 60


def decode(path: Path) -> None:
    """Decode every picture, with no conversion and no sound."""
    with av.open(path) as file:
        file.streams.video[0].thread_count = 1
        for _ in file.decode(video=0):
            pass


def curate_in_this_process(keep: str, path: Path) -> None:
    row = CurateJob(Criteria(keep), None).run(Record(path), "")
    if not row.get("stretches"):
        raise SystemExit(row.get("message") or f"{path} is long enough to be split.")


def time_passes(uploads: list[Path], rounds: int) -> dict[str, Floats]:
    """Return the CPU seconds of each pass in each round, in a worker that has started."""
    load_networks(None)
    passes: dict[str, Callable[[Path], None]] = {PLAIN: decode}
    passes |= {f"--keep {keep}": partial(curate_in_this_process, keep) for keep in get_args(Keep)}

    def over_all(run: Callable[[Path], None]) -> float:
        return sum(cpu_time(run, path) for path in uploads)

    return take_turns({name: partial(over_all, run) for name, run in passes.items()}, rounds)


def speed(options: argparse.Namespace) -> None:
    with one_thread_process() as process:
        spent = process.submit(time_passes, options.uploads, options.rounds).result()
    rows = (
        (name, f"{np.median(seconds):.2f}", f"{median_ratio(seconds, spent[PLAIN]):.2f}x")
        for name, seconds in spent.items()
    )
    print_table(["pass", "CPU seconds", "of plain decoding"], rows)


def looped(clip: Path, minutes: int, fps: int, work: Path) -> Path:
    """Return the clip repeated, at a small size. Memory that grows with time ignores the size."""
    work.mkdir(parents=True, exist_ok=True)
    small = work / f"{clip.stem}-{fps}fps.mp4"
    long = small.with_stem(f"{small.stem}-{minutes}min")
    ffmpeg = ["ffmpeg", "-v", "error", "-y"]
    if not long.exists():
        shrink = ["-vf", f"fps={fps},scale=-2:240", "-ar", "16000", "-ac", "1"]
        subprocess.run([*ffmpeg, "-i", clip, *shrink, small], check=True)
        repeat = ["-stream_loop", "-1", "-i", small, "-c", "copy", "-t", str(60 * minutes)]
        subprocess.run([*ffmpeg, *repeat, long], check=True)
    return long


def peak_megabytes(command: list[str]) -> tuple[float, float]:
    """Return the peak memory of the command itself, and of the largest of its workers."""
    process, peaks = subprocess.Popen(command), {}
    while process.poll() is None:
        with suppress(OSError):  # a process or a thread has just ended
            lists = Path(f"/proc/{process.pid}/task").glob("*/children")
            for member in (
                process.pid,
                *(int(n) for one in lists for n in one.read_text().split()),
            ):
                status = Path(f"/proc/{member}/status").read_text()
                for size in re.findall(r"VmHWM:\s+(\d+) kB", status):
                    peaks[member] = 1024e-6 * int(size)
        time.sleep(0.1)
    return peaks.pop(process.pid), max(peaks.values())


def growth(options: argparse.Namespace) -> None:
    rows = []
    for minutes in MINUTES:
        upload = looped(options.clip, minutes, options.fps, options.work)
        with tempfile.TemporaryDirectory() as out:
            flags = [f"--out={out}", f"--keep={options.keep}", f"--workers={options.workers}"]
            peaks = peak_megabytes([sys.executable, "-m", "avsync", "curate", str(upload), *flags])
        rows.append((f"{minutes} min", *(f"{peak:.0f}" for peak in peaks)))
    print_table(["upload", "command, MB", "worker, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    timing, growing = commands.add_parser("speed"), commands.add_parser("memory")
    timing.add_argument("uploads", nargs="+", type=Path)
    timing.add_argument("--rounds", type=int, default=3)
    timing.set_defaults(run=speed)
    growing.add_argument("clip", type=Path, help="of a speaker; it is repeated")
    growing.add_argument("--keep", default="speaking")
    growing.add_argument("--fps", type=int, default=25)
    growing.add_argument("--workers", type=int, default=os.cpu_count())
    add_work_flag(growing)
    growing.set_defaults(run=growth)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
