"""What tone mapping costs: a load of each HDR file, against one that takes it for 10-bit SDR.

python benchmarks/hdr.py FILE...
"""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path
from unittest import mock

import avsync

SIZES = (None, (512, 512), (256, 256))


def cpu_seconds(path: Path, spec: avsync.ClipSpec) -> float:
    began = time.process_time()
    avsync.load_clip(path, spec, threads=1)
    return time.process_time() - began


def cost_ratio(path: Path, spec: avsync.ClipSpec) -> float:
    as_hdr = cpu_seconds(path, spec)
    with mock.patch("avsync.media.pictures.converter.hdr_kind", lambda frame: None):
        return as_hdr / cpu_seconds(path, spec)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for path in args.files:
        for size in SIZES:
            spec = avsync.ClipSpec(
                num_frames=args.frames, size=size, sample_rate=None, short_clip="shorten"
            )
            ratio = statistics.median(cost_ratio(path, spec) for _ in range(args.rounds))
            print(f"{path.name} at {size or 'its own size'}: {ratio:.2f}x")


if __name__ == "__main__":
    main()
