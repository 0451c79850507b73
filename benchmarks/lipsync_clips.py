"""The benchmark's clips, with their faces tracked once so that they can be scored many times."""

from __future__ import annotations

import csv
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from avsync.arrays import Floats
from avsync.clips.opened import OpenedRecord
from avsync.content.faces.networks import load_networks
from avsync.content.lipsync import CorrelationScorer, FaceWindow, SoundWindow
from avsync.content.lipsync.assessment import LEAST_VOICED_SECONDS, Assessment
from avsync.content.lipsync.footage import SOUND_MARGIN, Footage, Stretch
from avsync.content.lipsync.measure import scenes
from avsync.content.lipsync.mouth import mouth_features
from avsync.content.voice.spectrum import voice_features, voiced_seconds
from avsync.content.voice.window import SAMPLE_RATE

ONE_SPEAKER, SEVERAL, NO_SPEECH = "one speaker", "several speakers or noise", "no visible speech"
RELIABLE_CLOSURES = 3

# Clips that show the same person as another (model-labelled, from a frame of each). A `speaker`
# column in SOURCES.tsv takes precedence.
_SAME_SPEAKER = {
    "retalk_3.mp4": "hdtf_WDA_AlexandriaOcasioCortez_000.mp4",
    "grid_id2_vcd_swwp2s.mpg": "grid_pwij3p.mpg",
}

mouth_of, voice_of, _voiced = cache(mouth_features), cache(voice_features), cache(voiced_seconds)


@dataclass(eq=False)
class Clip:
    path: Path
    kind: str
    seconds: float
    speaker: str
    label_ms: float | None  # only where it rests on enough closures
    scenes: list[tuple[Stretch, list[FaceWindow]]] = field(default_factory=list)
    sounds: dict[Stretch, SoundWindow] = field(default_factory=dict)
    wave: Floats = field(default_factory=lambda: np.zeros(0))

    def track(self, models: str | None) -> None:
        with OpenedRecord(self.path) as opened:
            footage = Footage(opened)
            windows = footage.stretches
            self.scenes = list(scenes(footage, windows, load_networks(models)))
            self.sounds = {window: footage.sound(window) for window in windows}
            whole = footage.sound(Stretch(windows[0].indices, windows[0].start, windows[-1].end))
        self.wave = whole.samples[whole.valid]


def list_clips(folder: Path) -> list[Clip]:
    with (folder / "SOURCES.tsv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [
        Clip(
            folder / row["file"],
            row["kind"],
            float(row["seconds"]),
            row.get("speaker") or _SAME_SPEAKER.get(row["file"], row["file"]),
            float(row["lip_offset_ms"]) if int(row["closures"] or 0) >= RELIABLE_CLOSURES else None,
        )
        for row in rows
        if row["kind"] in (ONE_SPEAKER, SEVERAL, NO_SPEECH)
    ]


@cache
def _dubbed(clip: Clip, voice: Clip, window: Stretch) -> SoundWindow:
    """`voice`'s sound from the first frame of `clip` to its end, repeated if it is shorter."""
    first = round((window.start - SOUND_MARGIN) * SAMPLE_RATE)
    places = first + np.arange(len(clip.sounds[window].samples))
    valid = (places >= 0) & (places < clip.seconds * SAMPLE_RATE)
    return SoundWindow(first / SAMPLE_RATE, voice.wave[places % len(voice.wave)] * valid, valid)


@dataclass(frozen=True)
class _Remembering:
    """The same scores as `scorer`, from features that are computed once."""

    scorer: CorrelationScorer
    threshold: float

    def score(self, face: FaceWindow, sound: SoundWindow, lags: Floats) -> Floats:
        return self.scorer.correlate(mouth_of(face), voice_of(sound), lags)


def assess(clip: Clip, scorer: CorrelationScorer, voice: Clip | None = None) -> Assessment:
    """What `measure_record` gathers from `clip`, with its own sound or with that of `voice`."""
    assessment = Assessment(_Remembering(scorer, scorer.threshold))
    for window, faces in clip.scenes:
        sound = _dubbed(clip, voice, window) if voice else clip.sounds[window]
        if (voiced := _voiced(sound)) >= LEAST_VOICED_SECONDS:
            assessment.add(faces, sound, voiced)
    return assessment
