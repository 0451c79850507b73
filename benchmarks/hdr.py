"""What tone mapping or gamut conversion costs: a load of each file, against one without it.

python -m benchmarks.hdr FILE...
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from unittest import mock

import avsync
from avsync.media.pictures.tone_mapping import ToneMap
from benchmarks.harness import cpu_time, median_ratio, take_turns

SIZES = (None, (512, 512), (256, 256))


def mapped(path: Path, spec: avsync.ClipSpec) -> float:
    return cpu_time(partial(avsync.load_clip, path, spec, threads=1))


def unmapped(path: Path, spec: avsync.ClipSpec) -> float:
    with mock.patch.object(ToneMap, "of", lambda *_: None):
        return mapped(path, spec)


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
            loads = {load.__name__: partial(load, path, spec) for load in (mapped, unmapped)}
            ratio = median_ratio(*take_turns(loads, args.rounds).values())
            print(f"{path.name} at {size or 'its own size'}: {ratio:.2f}x")


if __name__ == "__main__":
    main()
