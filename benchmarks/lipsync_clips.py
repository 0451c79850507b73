"""The benchmarks' clips, with their faces tracked once so that they can be scored many times."""

from __future__ import annotations

import argparse
import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from avsync.arrays import Floats
from avsync.clips.opened import OpenedRecord
from avsync.content.faces.networks import load_networks
from avsync.content.lipsync import CorrelationScorer, FaceWindow, SoundWindow
from avsync.content.lipsync.assessment import LEAST_VOICED_SECONDS, Assessment
from avsync.content.lipsync.footage import Footage, FrameRun
from avsync.content.lipsync.lag_curve import LAGS_MS
from avsync.content.lipsync.measure import scenes
from avsync.content.lipsync.mouth import mouth_features
from avsync.content.voice.spectrum import voice_features
from avsync.content.voice.window import SAMPLE_RATE, sound_between
from avsync.record import Record

ONE_SPEAKER, SEVERAL, NO_SPEECH = "one speaker", "several speakers or noise", "no visible speech"
EXCERPT = "a speaker in edited or noisy footage"
RELIABLE_CLOSURES = 3

# Clips that show the same person as another (model-labelled, from a frame of each). A `speaker`
# column in SOURCES.tsv takes precedence.
_SAME_SPEAKER = {
    "retalk_3.mp4": "hdtf_WDA_AlexandriaOcasioCortez_000.mp4",
    "grid_id2_vcd_swwp2s.mpg": "grid_pwij3p.mpg",
    "soni_dub.mp4": "soni.mp4",
}
# When one face of a harder file speaks, and between which shares of the width (model-labelled).
_EXCERPTS = {
    "soni.mp4": [(3.2, 10, 0, 1)],
    "hamilton.mp4": [(2.8, 6.9, 0, 1)],
    "opendub.mp4": [(0, 9.9, 0, 1)],
    "pursuit.mp4": [(2.2, 5.1, 0.55, 1), (5.2, 6.9, 0, 0.5), (7, 8.7, 0.5, 1)],
    "mer669.mp4": [(0, 7.4, 0, 1)],
    "mexca1.mp4": [(3.9, 5, 0, 1)],
    "gest_asd_sample_2.mp4": [(2.1, 6.8, 0, 0.55)],
    "vv_interview.mp4": [(0, 11, 0, 0.5), (0, 15, 0.5, 1)],
    "clear_002.avi": [(0, 5.9, 0, 0.5), (0, 5.9, 0.5, 1)],
}

mouth_of, voice_of = cache(mouth_features), cache(voice_features)


@dataclass(eq=False)
class Clip:
    record: Record
    kind: str
    seconds: float
    speaker: str
    label_ms: float | None = None  # only where it rests on enough closures
    lags_ms: Floats = field(default_factory=LAGS_MS.copy)
    scenes: list[tuple[FrameRun, list[FaceWindow]]] = field(default_factory=list)
    sounds: dict[FrameRun, SoundWindow] = field(default_factory=dict)
    wave: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def path(self) -> Path:
        return Path(str(self.record.video))

    def track(self, models: str | None) -> None:
        with OpenedRecord(self.record) as opened:
            footage = Footage(opened)
            self.scenes = list(scenes(footage, footage.runs, load_networks(models)))
            self.sounds = {run: footage.sound(run) for run in footage.runs}
            whole = sound_between(opened.soundtrack, footage.runs[0].start, footage.runs[-1].end)
        self.lags_ms, self.wave = footage.lags_ms, whole.samples[whole.valid]


def add_clip_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, help="clips, listed in a SOURCES.tsv")
    parser.add_argument("--models", help="a folder with the face models")


def speaker_in(file: str) -> str:
    return _SAME_SPEAKER.get(file, file)


def list_clips(folders: Sequence[Path]) -> list[Clip]:
    return [clip for folder in folders for clip in _clips_in(folder)]


def _clips_in(folder: Path) -> Iterator[Clip]:
    with (folder / "SOURCES.tsv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        path, speaker = folder / row["file"], row.get("speaker") or speaker_in(row["file"])
        if row.get("kind") in (ONE_SPEAKER, SEVERAL, NO_SPEECH):
            reliable = int(row["closures"] or 0) >= RELIABLE_CLOSURES
            label = float(row["lip_offset_ms"]) if reliable else None
            yield Clip(Record(path), row["kind"], float(row["seconds"]), speaker, label)
        for start, end, left, right in _EXCERPTS.get(row["file"], ()):
            record = Record(path, start=start, end=end, crop=(left, 0, right, 1))
            yield Clip(record, EXCERPT, end - start, speaker)


@cache
def _dubbed(clip: Clip, voice: Clip, run: FrameRun) -> SoundWindow:
    """Return `voice`'s sound from the first frame of `clip` to its end, repeated if need be."""
    own = clip.sounds[run]
    first = round((own.start - float(clip.record.start or 0)) * SAMPLE_RATE)
    places = first + np.arange(len(own.samples))
    valid = (places >= 0) & (places < clip.seconds * SAMPLE_RATE)
    return SoundWindow(own.start, voice.wave[places % len(voice.wave)] * valid, valid)


@dataclass(frozen=True)
class _Remembering:
    """The same scores as `scorer`, from features that are computed once."""

    scorer: CorrelationScorer
    threshold: float

    def score(self, face: FaceWindow, sound: SoundWindow, lags: Floats) -> Floats:
        return self.scorer.correlate(mouth_of(face), voice_of(sound), lags)


_voiced = {}


def assess(clip: Clip, scorer: CorrelationScorer, voice: Clip | None = None) -> Assessment:
    """Return what `measure_record` gathers from `clip`, with its own sound or that of `voice`."""
    assessment = Assessment(_Remembering(scorer, scorer.threshold), clip.lags_ms)
    for run, faces in clip.scenes:
        sound = _dubbed(clip, voice, run) if voice else clip.sounds[run]
        if sound not in _voiced:
            _voiced[sound] = assessment.voiced(sound)
        if _voiced[sound].at_any_lag >= LEAST_VOICED_SECONDS:
            assessment.add(faces, sound, _voiced[sound])
    return assessment
