"""What tone mapping costs: each HDR file against the same bitstream tagged as SDR.

python benchmarks/hdr.py FILE...
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import av
from av.bitstream import BitStreamFilterContext

import avsync

SIZES = (None, (512, 512), (256, 256))


def copy_as_sdr(source: Path, target: Path) -> None:
    with av.open(source) as old, av.open(target, "w") as new:
        video = old.streams.video[0]
        copy = new.add_stream_from_template(video, opaque=True)
        copy.codec_context.color_trc = 1
        retag = f"{video.codec_context.codec.canonical_name}_metadata=transfer_characteristics=1"
        bitstream = BitStreamFilterContext(retag, video, copy)
        for packet in old.demux(video):
            for retagged in bitstream.filter(packet if packet.size else None):
                retagged.stream = copy
                new.mux(retagged)


def cpu_seconds(path: Path, spec: avsync.ClipSpec, *, hdr: bool) -> float:
    began = time.process_time()
    clip = avsync.load_clip(path, spec, threads=1)
    assert bool(clip.plan.tone_mapped) == hdr
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for path in args.files:
        with tempfile.TemporaryDirectory() as folder:
            copy_as_sdr(path, sdr := Path(folder) / f"sdr{path.suffix}")
            for size in SIZES:
                spec = avsync.ClipSpec(num_frames=args.frames, size=size, sample_rate=None)
                ratios = [
                    cpu_seconds(path, spec, hdr=True) / cpu_seconds(sdr, spec, hdr=False)
                    for _ in range(args.rounds)
                ]
                print(f"{path.name} at {size or 'its own size'}: {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
