"""Accuracy, false answers and cost of the lip-sync measurement. Needs the ffmpeg command.

Usage: python -m benchmarks.lipsync FOLDER...    (clips, listed in each SOURCES.tsv)

Speakers are dealt into groups. Whatever is scored, its scorer's mixes and threshold were fitted
without the group of the face and without the group of the voice.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from avsync.content.lipsync import (
    DEFAULT_TOLERANCE_MS,
    CorrelationScorer,
    LipSync,
    measure_record,
    pool,
)
from avsync.media.files import Files
from avsync.record import Record
from benchmarks.harness import print_table
from benchmarks.lipsync_clips import (
    EXCERPT,
    NO_SPEECH,
    ONE_SPEAKER,
    Clip,
    add_clip_flags,
    assess,
    list_clips,
)
from benchmarks.lipsync_fit import fit, swaps
from fixtures.synckit.make_corpus import ffmpeg

GROUPS = 5
SHIFTS_MS = -600, -200, 200, 600
FAR_SHIFTS_MS = -2800, -1500, 1500, 2800
DRIFTS_MS_PER_S = -40, -10, 10, 40
SEGMENT_SECONDS = 1.5
_LONG_SECONDS, _DRIFT_SECONDS = 7, 15
_AT_720P = (
    "scale='if(gt(ih,iw),720,1280)':'if(gt(ih,iw),1280,720)':force_original_aspect_ratio=decrease,"
    "pad='if(gt(ih,iw),720,1280)':'if(gt(ih,iw),1280,720)':-1:-1,setsar=1"
)


class Line(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def share(what: str, flags: Sequence[bool], least: float = 0, most: float = 1) -> Line:
    rate = sum(flags) / max(len(flags), 1)
    measured = f"{sum(flags)} of {len(flags)} ({rate:.1%})"
    if not flags or (least, most) == (0, 1):
        return Line(what, measured)
    target = f"at least {least:.0%}" if least else f"at most {most:.0%}"
    return Line(what, measured, target, least <= rate <= most)


def answered(result: LipSync) -> bool:
    return result.verdict != "undetermined"


def miss(result: LipSync, expected_ms: float) -> float:
    """Return the error in milliseconds, which is infinite unless a constant offset was found."""
    found = result.offset_ms if result.correctable else None
    return np.inf if found is None else abs(found - expected_ms)


def within_20_ms(what: str, misses: Sequence[float]) -> Iterator[Line]:
    finite = [error for error in misses if np.isfinite(error)] or [np.inf]
    yield share(f"{what}: answered", np.isfinite(misses).tolist())
    yield share(f"{what}: answers within 20 ms", [error <= 20 for error in finite], least=1)
    yield Line(f"{what}: largest error", f"{max(finite):.1f} ms")


class Benchmark:
    def __init__(self, clips: list[Clip], models: str | None, work: Path) -> None:
        self.clips, self.models, self.work = clips, models, work
        self.single = [clip for clip in clips if clip.kind == ONE_SPEAKER]
        self.excerpts = [clip for clip in clips if clip.kind == EXCERPT]
        self._fitted_on = self.single + self.excerpts
        speakers = sorted({clip.speaker for clip in self._fitted_on})
        self._group = {speaker: number % GROUPS for number, speaker in enumerate(speakers)}
        self._scorers: dict[frozenset[int | None], CorrelationScorer] = {}
        self._costs: dict[str, list[tuple[float, float]]] = {}
        for clip in clips:
            clip.track(models)
        self.results = {clip: self.measure(clip, clip.record, "native") for clip in clips}

    def scorer(self, *scored: Clip) -> CorrelationScorer:
        groups = frozenset(self._group.get(clip.speaker) for clip in scored) - {None}
        if groups not in self._scorers:
            others = [clip for clip in self._fitted_on if self._group[clip.speaker] not in groups]
            self._scorers[groups] = fit(others)
        return self._scorers[groups]

    def measure(self, clip: Clip, record: Record, timed_as: str | None = None) -> LipSync:
        scorer, began = self.scorer(clip), time.process_time()
        with Files() as files:
            result = measure_record(files, record, models=self.models, scorer=scorer)
            video = files.video(record.video)
        if timed_as and clip.kind != EXCERPT and sorted(video.picture.display_size) == [720, 1280]:
            cost = time.process_time() - began, float(video.times.end)
            self._costs.setdefault(timed_as, []).append(cost)
        return result

    def baked(self, clip: Clip, audio_filter: str) -> Path:
        """Return the clip re-encoded at 720p with its sound filtered, both starting at zero."""
        picture, path = self.work / f"{clip.path.name}.mp4", self.work / "baked.mp4"
        if not picture.exists():
            ffmpeg("-threads 1 -i", clip.path, f"-an -vf {_AT_720P} -pix_fmt yuv420p",
                   "-c:v libx264 -preset veryfast -crf 21 -threads 1", picture)  # fmt: skip
        ffmpeg("-i", picture, "-i", clip.path, "-map 0:v -map 1:a:0 -c:v copy -c:a aac",
               f"-af aresample=48000:first_pts=0,{audio_filter},apad -t {clip.seconds}",
               path)  # fmt: skip
        return path

    def answers(self) -> Iterator[Line]:
        found = {clip: self.results[clip] for clip in self.single}
        long = [answered(found[clip]) for clip in found if clip.seconds >= _LONG_SECONDS]
        short = [answered(found[clip]) for clip in found if 3 <= clip.seconds < _LONG_SECONDS]
        yield share("One speaker, 7 s or more: answered", long, least=0.8)
        yield share("One speaker, 3-7 s: answered", short, least=0.6)
        harder = [answered(self.results[clip]) for clip in self.excerpts if clip.seconds >= 3]
        yield share("A speaker in edited or noisy footage, 3 s or more: answered", harder)
        errors = [
            miss(result, clip.label_ms)
            for clip, result in found.items()
            if clip.label_ms is not None and answered(result)
        ]
        yield share("Answers within 80 ms of the label", [e <= 80 for e in errors], least=0.9)
        if errors:
            yield Line("Distance from the label", f"{np.mean(errors):.0f} ms on average")
            yield Line("Largest distance from the label", f"{max(errors):.0f} ms")

    def false_answers(self) -> Iterator[Line]:
        def fooled(faces: list[Clip]) -> list[bool]:
            return [
                answered(assess(clip, self.scorer(clip, voice), voice).result(DEFAULT_TOLERANCE_MS))
                for clip, voice in swaps(faces, self.single)
            ]

        mute = [clip for clip in self.clips if clip.kind == NO_SPEECH]
        others = [clip for clip in self.clips if clip not in self._fitted_on and clip.scenes]
        yield share("Swapped audio: answered", fooled(self.single), most=0.01)
        yield share("Silent or several faces under another voice: answered", fooled(others))
        yield share("No visible speech: answered", [answered(self.results[c]) for c in mute], 0, 0)

    def shifts(self) -> Iterator[Line]:
        moved, corrected = [], []
        for clip in self.single:
            if (before := self.results[clip].offset_ms) is None:
                continue
            for shift in SHIFTS_MS:
                early = f"atrim=start={-shift / 1000},asetpts=PTS-STARTPTS"
                record = Record(self.baked(clip, f"adelay={shift}:all=1" if shift > 0 else early))
                result = self.measure(clip, record, "re-encoded")
                moved.append(miss(result, before + shift))
                if result.offset_ms is not None and result.correctable:
                    record = replace(record, audio_offset=-result.offset_ms / 1000)
                    corrected.append(miss(self.measure(clip, record), 0))
        yield from within_20_ms("Baked shifts of 200 and 600 ms", moved)
        yield from within_20_ms("Second check after correction", corrected)

    def far_shifts(self) -> Iterator[Line]:
        misses = [
            miss(self.measure(clip, Record(clip.path, audio_offset=shift / 1000)), before + shift)
            for clip in self.single
            if clip.seconds >= _LONG_SECONDS
            and (before := self.results[clip].offset_ms) is not None
            for shift in FAR_SHIFTS_MS
        ]
        yield from within_20_ms("Shifts of 1.5 and 2.8 s, in clips of 7 s or more", misses)

    def drifts(self) -> Iterator[Line]:
        errors = []
        for clip in (clip for clip in self.single if clip.seconds >= _DRIFT_SECONDS):
            for drift in DRIFTS_MS_PER_S:
                path = self.baked(
                    clip, f"asetrate={48000 / (1 + drift / 1000):.0f},aresample=48000"
                )
                slope = self.measure(clip, Record(path)).drift_ms_per_s
                errors.append(np.inf if slope is None else abs(slope - drift))
        steady = [r.correctable for r in self.results.values() if answered(r)]
        what = "Baked drift of 10 and 40 ms/s"
        yield share(f"{what}: reported as drift", np.isfinite(errors).tolist())
        yield share(f"{what}: rate within 3 ms/s", [error <= 3 for error in errors])
        yield share("Unaltered clips: answers that are one constant offset", steady)

    def pooling(self) -> Iterator[Line]:
        alone, together, errors = [], [], []
        for clip in (clip for clip in self.single if clip.seconds >= _LONG_SECONDS):
            starts = np.arange(clip.seconds // SEGMENT_SECONDS) * SEGMENT_SECONDS
            records = [Record(clip.path, start=s, end=s + SEGMENT_SECONDS) for s in starts.tolist()]
            results = [self.measure(clip, record) for record in records]
            pooled, whole = pool(results), self.results[clip].offset_ms
            alone += map(answered, results)
            together += map(answered, pooled)
            errors += [miss(r, whole) for r in pooled if answered(r) and whole is not None]
        what = f"Segments of {SEGMENT_SECONDS} s"
        yield share(f"{what}: answered alone", alone)
        yield share(f"{what}: answered when pooled", together)
        yield share(f"{what}: answers within 40 ms of the whole clip's", [e <= 40 for e in errors])

    def costs(self) -> Iterator[Line]:
        for name, costs in self._costs.items():
            spent, seconds = np.array(costs).T
            mean, rates = spent.sum() / seconds.sum(), spent / seconds
            measured = f"{mean:.3f} ({len(costs)} files, {rates.min():.3f} to {rates.max():.3f})"
            what = f"CPU seconds per video second, {name} 720p"
            yield Line(what, measured, "at most 0.15", bool(mean <= 0.15))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_clip_flags(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        run = Benchmark(list_clips(options.folders), options.models, Path(work))
        print_table(
            ["clip", "seconds", "label ms", "offset ms", "confidence", "threshold", "verdict"],
            (
                (c.path.name, c.seconds, c.label_ms, r.offset_ms, r.confidence,
                 run.scorer(c).threshold, r.verdict)
                for c, r in run.results.items()
            ),
        )  # fmt: skip
        parts = run.answers, run.false_answers, run.shifts, run.far_shifts, run.drifts
        parts += run.pooling, run.costs
        lines = [line for part in parts for line in part()]
    marks = {True: "met", False: "MISSED", None: ""}
    print_table(["", "measured", "target", ""], ((*line[:3], marks[line.met]) for line in lines))
    sys.exit(any(line.met is False for line in lines))


if __name__ == "__main__":
    main()
