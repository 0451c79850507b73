"""What a following window costs beside a static crop, and how steady it is.

python -m benchmarks.following CURATED/manifest.parquet
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray

import avsync
from avsync.clips.opened import OpenedRecord
from benchmarks.harness import cpu_time, median_ratio, print_table, take_turns

FOLLOWING = avsync.ClipSpec(size=(256, 256), follow=avsync.Follow())
FRAMES, POSITIONS = 16, 9


def rms(vectors: NDArray[np.float64]) -> float:
    return float(np.sqrt(np.square(vectors).sum(1).mean()))


def steadiness(record: avsync.Record) -> list[float]:
    """Return the window's shake in the source, and how the box and points wander in the crop."""
    clip = avsync.load_clip(record, FOLLOWING)
    with OpenedRecord(record) as opened:
        face = opened.read_face_track()
    transforms = clip.follow_transforms.double().numpy()
    middles = (face.boxes[:, :2] + face.boxes[:, 2:]) / 2
    times = list(map(float, clip.plan.frame_times))
    in_source = np.stack([np.interp(times, face.times, axis) for axis in middles.T], 1)
    boxes = np.linalg.solve(transforms[..., :2], (in_source - transforms[..., 2])[..., None])[
        ..., 0
    ]
    points = clip.face_points.double().numpy().mean(1)
    shake = rms(np.diff(transforms @ [128, 128, 1], 2, axis=0))
    return [shake, rms(boxes - boxes.mean(0)), rms(points - points.mean(0))]


def costs(record: avsync.Record) -> list[float]:
    """Return the CPU time over a static crop's, without and with levelling."""
    follows = None, avsync.Follow(), avsync.Follow(level=True)
    specs = [replace(FOLLOWING, num_frames=FRAMES, follow=follow) for follow in follows]

    def timed(spec: avsync.ClipSpec) -> Callable[[], float]:
        seeds, load = count(), partial(avsync.load_clip, record, spec, "random", threads=1)
        return lambda: cpu_time(partial(load, seed=next(seeds)))

    ways = dict(zip(("static", "following", "levelled"), map(timed, specs), strict=True))
    spent = take_turns(ways, POSITIONS)
    return [median_ratio(spent[way], spent["static"]) for way in ("following", "levelled")]


if __name__ == "__main__":
    figures = np.array(
        [[*costs(one), *steadiness(one)] for one in avsync.read_manifest(sys.argv[1])]
    )
    summaries = {"median": np.median(figures, 0), "worst": figures.max(0)}
    print_table(
        [f"{len(figures)} segments", "cost", "levelled", "shake", "box's wander", "points' wander"],
        ([name, *(f"{value:.2f}" for value in row)] for name, row in summaries.items()),
    )
