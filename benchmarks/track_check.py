"""How well `check` finds shifted and swapped tracks, and what checking a track costs.

Controls are made from the given clips, encoded, and decoded to thumbnails once. Faults are planted
in those. The method was tuned on every other clip, and the figures are for the rest. `--skip` takes
them from later in each clip.
"""

from __future__ import annotations

import argparse
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np

from avsync import Record, Thresholds
from avsync.auditing.passages import Passages, grey_levels
from avsync.auditing.tracks.content import TrackComparer
from avsync.auditing.tracks.matching import Match, match_motion, match_pictures
from avsync.auditing.tracks.motion import Motion, Pair
from avsync.auditing.tracks.reading import points_around
from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.content.shots import THUMBNAIL, shot_changes
from avsync.framing.geometry import plan_geometry
from avsync.storage.places import VIDEO_SUFFIXES
from benchmarks import controls, footage, harness
from benchmarks.controls import ARRAYS, DENSE, FIRST, SPARSE

SHIFTS = range(-5, 6)
ROUNDS = 5
_MARGIN = 5  # frames kept on either side, for the shifts
_SHORTEST = 33 + 2 * _MARGIN
_NOT_FOOTAGE = "pose", "inpaint_video_mask", "soni_dub"  # two are controls, and one is a copy
_LEFT_OUT = "changes", "displaced", "unrelated", "frozen", "blank"

Clip = dict[str, np.ndarray]


def _thumbnails(path: Path, first: int = 0, channels: int = 3) -> np.ndarray:
    with OpenedRecord(path, options=NO_DEADLINE) as opened:
        geometry = plan_geometry(opened.video.picture.display_size, THUMBNAIL, "stretch")
        numbers = np.arange(first, min(first + controls.MOST_FRAMES, len(opened.video.times)))
        frames = opened.frames(numbers, geometry, channels=channels)
        return np.array([frame.pixels(rough=True) for frame in frames])


def _prepared(path: Path, work: Path) -> Clip:
    """Return the thumbnails or rows of a clip and its controls, by kind."""
    folder = work / path.stem
    if not (cached := folder / "thumbnails.npz").exists():
        controls.make_controls(path, folder)
        with OpenedRecord(path) as opened:
            clip = {"video": _thumbnails(path, FIRST), "size": opened.video.picture.display_size}
        for kind in (*DENSE, *SPARSE):
            if (own := controls.control_path(folder, kind)).exists():
                clip[kind] = np.load(own) if kind in ARRAYS else _thumbnails(own, channels=1)
        np.savez(cached, **clip)
    return dict(np.load(cached))


def _without_start(clip: Clip, frames: int) -> Clip:
    return {kind: clip[kind][frames:] for kind in ("video", *DENSE, *SPARSE) if kind in clip} | {
        "size": clip["size"]
    }


def _motion(clip: Clip, kind: str, count: int, late: int = 0) -> Motion:
    values = clip[kind][_MARGIN - late :][:count]
    if kind not in ARRAYS:
        return Motion.of_pictures(grey_levels(values))
    points = points_around(values[:, None]) if kind == "boxes" else values
    return Motion.of_points(points / clip["size"][::-1])


def _judge(video: Motion, track: Motion, kind: str) -> Match:
    pairs = [Pair(video, track)]
    if kind not in ARRAYS:
        return match_pictures(pairs, Thresholds().track_motion, may_be_still="mask" in kind)
    match = match_motion(pairs)
    return Match("unknown") if match.verdict == "unrelated" else match


def _count(clips: list[Clip], kind: str, frames: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    lengths = [min(frames, len(clip["video"]) - 2 * _MARGIN) for clip in clips]
    for clip, length in zip(clips, lengths, strict=True):
        if kind not in clip:
            continue
        video, right = _motion(clip, "video", length), _motion(clip, kind, length)
        if kind not in ARRAYS and not right.grey.any():  # no face is in view
            continue
        for late in SHIFTS:
            match = _judge(video, _motion(clip, kind, length, late), kind)
            counts["shifts"] += 1
            counts["exact"] += match.verdict == "matches" and match.shift == late
            counts["wrong"] += match.verdict == "matches" and match.shift != late
            is_rough = bool(late) and match.verdict == "displaced"
            counts["rough"] += is_rough
            counts["lost"] += match.verdict in _LEFT_OUT and not is_rough
        for other, own in zip(clips, lengths, strict=True):
            if other is not clip:
                track = right if own >= length else _motion(clip, kind, own)
                match = _judge(_motion(other, "video", min(own, length)), track, kind)
                counts["swaps"] += 1
                counts["caught"] += match.verdict in _LEFT_OUT
                counts["fooled"] += match.verdict == "matches"
        if kind not in ARRAYS:
            for fault, grey in ("frozen", right.grey[:1]), ("black", 0 * right.grey[:1]):
                still = Motion.of_pictures(grey.repeat(length, 0))
                counts[fault] += _judge(video, still, kind).verdict in _LEFT_OUT
            counts["clips"] += 1
    return counts


def accuracy(clips: list[Clip], frames: int) -> None:
    def row(name: str, counts: Counter[str]) -> list[object]:
        def share(part: str, whole: str) -> str:
            return f"{counts[part]} of {counts[whole]} ({counts[part] / (counts[whole] or 1):.0%})"

        faults = f"{counts['frozen']}, {counts['black']} of {counts['clips']}"
        shifts = share("exact", "shifts"), counts["rough"], counts["wrong"], counts["lost"]
        return [name, *shifts, share("caught", "swaps"), counts["fooled"], faults]

    def rows() -> Iterator[list[object]]:
        for group, kinds in ("all dense", DENSE), ("all sparse", SPARSE):
            total: Counter[str] = Counter()
            for kind in kinds:
                total += (counts := _count(clips, kind, frames))
                yield row(kind, counts)
            yield row(group, total)

    shifts = "exact shift", "left out as inexact", "wrong shift", "right track left out"
    swaps = "swap left out", "swap taken for a match", "frozen, black left out"
    harness.print_table([f"{len(clips)} clips, up to {frames} frames", *shifts, *swaps], rows())


def _decode(path: Path) -> None:
    with av.open(path) as file:
        file.streams.video[0].thread_count = 1
        for _ in file.decode(video=0):
            pass


def cost(pairs: list[tuple[Path, Path]]) -> None:
    """Compare what a track adds to the check of its record with plain decoding of the track."""

    def row(video: Path, track: Path) -> list[str]:
        with OpenedRecord(video, options=NO_DEADLINE) as opened:
            shot_changes(opened, (passages := Passages(opened.segment)).see)
        record, limits = Record(video, tracks={"control": track}), Thresholds()

        def check() -> float:
            with OpenedRecord(record, options=NO_DEADLINE) as opened:
                opened.segment  # noqa: B018
                return harness.cpu_time(TrackComparer(passages, limits).compare, opened, "control")

        def read() -> float:
            with OpenedRecord(track, options=NO_DEADLINE) as opened:
                return harness.cpu_time(lambda: deque(opened.frames(), 0))

        plain = partial(harness.cpu_time, _decode, track)
        times = harness.take_turns({"check": check, "read": read, "plain": plain}, ROUNDS)
        with OpenedRecord(track) as opened:
            (height, width), count = opened.video.picture.display_size, len(opened.video.times)
        ratios = (harness.median_ratio(times["check"], times[name]) for name in ("plain", "read"))
        each = f"{1000 * np.median(times['plain']) / count:.2f} ms"
        return [track.stem, f"{width}x{height}", each, *(f"{ratio:.2f}x" for ratio in ratios)]

    against = "checking it, against plain decoding", "against avsync's own decoding"
    header = "track", "size", "decoding a frame", *against
    harness.print_table(header, (row(*pair) for pair in pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="of real clips")
    parser.add_argument("--only", choices=("accuracy", "cost"))
    parser.add_argument("--frames", type=int, nargs="+", default=[81])
    parser.add_argument("--skip", type=int, default=0, help="frames to leave out at the start")
    parser.add_argument("--tuning", action="store_true", help="report on the tuning clips instead")
    footage.add_work_flag(parser)
    options = parser.parse_args()
    found = sorted(path for folder in options.folders for path in folder.iterdir())
    paths = [p for p in found if p.suffix in VIDEO_SUFFIXES and p.stem not in _NOT_FOOTAGE]
    paths, work = paths[not options.tuning :: 2], options.work / "controls"
    if options.only != "cost":
        clips = [_without_start(_prepared(path, work), options.skip) for path in paths]
        clips = [clip for clip in clips if len(clip["video"]) >= _SHORTEST]
        for frames in options.frames:
            accuracy(clips, frames)
    if options.only != "accuracy":
        cost(controls.at_full_size(paths, work))


if __name__ == "__main__":
    main()
