"""What a cold clip from a 60-minute MP4 costs, against the same clip from a 10-second one."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import footage, harness
from benchmarks.peers import Job

ROUNDS = 15


def _counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def footprint(job: Job) -> tuple[float, float]:
    """Return the megabytes that one load reads and adds to peak memory. Linux only."""
    import avsync

    avsync.load_clip  # noqa: B018  # imports are not the load's cost
    Path("/proc/self/clear_refs").write_text("5")
    resident, read = _counter("status", "VmRSS"), _counter("io", "rchar")
    harness.timed("avsync", job)
    peak, read = _counter("status", "VmHWM") - resident, _counter("io", "rchar") - read
    return read / 1e6, peak / 1e3


def times(near: Job, far: Job) -> tuple[float, float]:
    """Return the median milliseconds of `near`, and the median ratio of `far` to it."""
    loads = {
        "near": partial(harness.timed, "avsync", near),
        "far": partial(harness.timed, "avsync", far),
    }
    spent = harness.take_turns(loads, ROUNDS)
    return 1000 * median(spent["near"]), harness.median_ratio(spent["far"], spent["near"])


def main() -> None:
    options = footage.parser(__doc__).parse_args()
    files = footage.Footage(options.videos, options.work)
    short = files.recoded("h264", (720, 1280))
    long, rows = files.looped(short, 60), []
    for frames, stride, side in [(81, 1, 512), (16, 4, 256)]:
        (near,) = harness.jobs_in(short, 1, frames, stride, side)
        far = replace(near, path=str(long), first=near.first + 50 * 60 * footage.FPS)
        with harness.one_thread_process() as process:
            read, peak = process.submit(footprint, far).result()
            base, ratio = process.submit(times, near, far).result()
        size = frames * side * side * 3 / 1e6
        rows.append(
            [
                f"{frames} frames to {side}",
                f"{base:.0f} ms",
                f"{ratio:.2f}x",
                f"{read:.1f} of {long.stat().st_size / 1e6:.0f} MB",
                f"{peak:.0f} MB for a clip of {size:.0f} MB",
            ]
        )
    harness.print_table(["clip", "10 seconds", "60 minutes", "read", "peak memory added"], rows)


if __name__ == "__main__":
    main()
