"""What `curate` keeps of real speech, and of faces under other voices.

Usage: python -m benchmarks.curating_speakers FOLDER...    (clips, listed in each SOURCES.tsv)

Whatever is scored, its scorer was fitted without the speakers of that file.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from avsync.clips.opened import NO_DEADLINE, OpenedRecord
from avsync.content.faces.networks import load_networks
from avsync.content.lipsync import CorrelationScorer
from avsync.curating.criteria import Criteria
from avsync.curating.selection import select
from avsync.curating.watching import Observations, listen, watch
from benchmarks.harness import print_table
from benchmarks.lipsync_clips import (
    EXCERPT,
    NO_SPEECH,
    ONE_SPEAKER,
    Clip,
    add_clip_flags,
    list_clips,
    speaker_in,
)
from benchmarks.lipsync_fit import fit_mixes

# Speech that is hard to score, and speech that must not be kept, in seconds (model-labelled).
HARD = {
    "soni.mp4": [(3.3, 10)],
    "dvt_b.mp4": [(0, 2.1), (5.2, 8.2)],
    "hamilton.mp4": [(2.7, 7)],
    "opendub.mp4": [(6.8, 8.8)],
}
UNUSABLE = {
    "soni.mp4": [(0, 2.3)],  # the interviewer
    "soni_dub.mp4": [(0, 9.5)],
    "vv_interview.mp4": [(0, 11)],
    "clear_002.avi": [(0, 6)],
}

Spans = Sequence[tuple[float, float]]


def observe(path: Path, models: str | None) -> Observations:
    with OpenedRecord(path, options=NO_DEADLINE) as opened:
        frames = range(opened.segment.first, opened.segment.stop)
        return watch(opened, frames, load_networks(models), listen(opened, frames, speakers=True))


def kept_seconds(
    seen: Observations, scorer: CorrelationScorer, within: Spans = ((0, 1e9),)
) -> float:
    stretches = select(seen, range(len(seen.edges) - 1), Criteria(), scorer)
    kept = [seen.span(stretch.frames) for stretch in stretches if not stretch.cause]
    return sum(max(0, min(b, d) - max(a, c)) for a, b in kept for c, d in within)


def figures(
    clips: Sequence[Clip],
    seen: Callable[[str], Observations],
    without: Callable[[str], CorrelationScorer],
) -> Iterator[tuple[str, str]]:
    """Yield the table's rows. `seen` takes a file's name, and `without` a speaker."""
    for what, files in ("Hard speech", HARD), ("Unusable speech", UNUSABLE):
        for file, spans in files.items():
            kept = kept_seconds(seen(file), without(speaker_in(file)), spans)
            yield f"{what} kept of {file}", f"{kept:.1f} of {sum(b - a for a, b in spans):.1f} s"

    def count(faces: Sequence[Clip], voices: Sequence[Clip] = ()) -> str:
        pairs = [
            (face, voice) for face in faces for voice in voices if voice.speaker != face.speaker
        ]
        kept = [
            kept_seconds(
                replace(seen(face.path.name), speech=seen(voice.path.name).speech),
                without(face.speaker),
            )
            for face, voice in (pairs if voices else zip(faces, faces, strict=True))
        ]
        return f"{sum(map(bool, kept))} of {len(kept)}"

    single = [clip for clip in clips if clip.kind == ONE_SPEAKER]
    grid = [clip for clip in single if clip.path.name.startswith("grid_")]
    others = [clip for clip in single if clip not in grid]
    silent = [c for c in clips if c.kind == NO_SPEECH and c.path.name.startswith("live_")]
    yield "GRID clips kept", count(grid)
    yield "GRID clips kept under another GRID voice", count(grid, grid)
    yield "Other speakers kept", count(others)
    yield "Other speakers kept under another voice", count(others, single)
    yield "Silent faces kept under a voice", count(silent, single)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_clip_flags(parser)
    options = parser.parse_args()
    clips = list_clips(options.folders)
    speakers = [clip for clip in clips if clip.kind in (ONE_SPEAKER, EXCERPT)]
    for clip in speakers:
        clip.track(options.models)
    paths = {path.name: path for folder in options.folders for path in folder.iterdir()}
    seen = cache(lambda file: observe(paths[file], options.models))
    without = cache(lambda speaker: fit_mixes([c for c in speakers if c.speaker != speaker]))
    print_table(["", "measured"], figures(clips, seen, without))


if __name__ == "__main__":
    main()
