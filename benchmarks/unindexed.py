"""What a clip costs from one-hour WebM files, which have no index of their packets.

python -m benchmarks.unindexed FOLDER
"""

from __future__ import annotations

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

import avsync
from benchmarks import harness

PIECE = Path(__file__).parents[1] / "fixtures" / "corpus" / "webm_opus.webm"
PIECE_SECONDS, FILES, ROUNDS = 8, 8, 5
SPEC = avsync.ClipSpec(num_frames=16, fps=25, gaps="fill")


def write_an_hour(path: Path) -> None:
    with av.open(PIECE) as piece, av.open(path, "w") as out:
        streams = [out.add_stream_from_template(stream, opaque=True) for stream in piece.streams]
        packets = [p for p in piece.demux() if p.size and 0 <= p.pts * p.time_base < PIECE_SECONDS]
        for lap in range(3600 // PIECE_SECONDS):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts = copy.dts = packet.pts + int(lap * PIECE_SECONDS / packet.time_base)
                copy.stream, copy.time_base = streams[packet.stream_index], packet.time_base
                copy.duration, copy.is_keyframe = packet.duration, packet.is_keyframe
                out.mux(copy)


def milliseconds(files: list[Path], first_seed: int = 0) -> float:
    """Return the CPU time of one clip from each file, on average."""
    began = time.process_time()
    for seed, file in enumerate(files, first_seed):
        avsync.load_clip(file, SPEC, "random", seed=seed, threads=1)
    return 1000 * (time.process_time() - began) / len(files)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number}.webm" for number in range(FILES)]
    if not files[-1].exists():
        write_an_hour(files[0])
        for file in files[1:]:
            shutil.copyfile(files[0], file)
    with tempfile.TemporaryDirectory() as indexes:
        os.environ["AVSYNC_INDEX_CACHE"] = indexes
        milliseconds([PIECE])  # imports
        print(f"a file's first clip ever: {milliseconds(files):.0f} ms")
        milliseconds(files)
        seeds = itertools.count(0, FILES)
        loads = {
            "single": lambda: milliseconds(files[:1] * FILES, next(seeds)),
            "among": lambda: milliseconds(files, next(seeds)),
        }
        spent = harness.take_turns(loads, ROUNDS)
        single = statistics.median(spent["single"])
        among = harness.median_ratio(spent["among"], spent["single"])
        print(f"from a single file: {single:.1f} ms; among {FILES}: {among:.2f}x")
        later = float(subprocess.check_output([sys.executable, "-m", __spec__.name, *files]))
        print(f"a file's first clip in a second process: {later / single:.2f}x")
        size = sum(entry.stat().st_size for entry in Path(indexes).iterdir())
        print(f"on disk: {size / FILES / 1e6:.1f} MB a file")


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:]))
    if len(paths) == 1:
        main(paths[0])
    else:  # the second process
        milliseconds([PIECE])
        print(statistics.median(milliseconds([path], n) for n, path in enumerate(paths)))
