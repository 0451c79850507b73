"""The one pass over a record's frames. No picture outlives it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from avsync.arrays import Floats, Pixels
from avsync.clips.opened import OpenedRecord
from avsync.content.faces.networks import FaceFinder
from avsync.content.faces.pictures import DecodedPicture, Picture, analysis_geometry
from avsync.content.faces.tracking import CutDetector, Pace, TrackedFace, Tracker
from avsync.content.lipsync.footage import SHORTEST_STEP
from avsync.content.shots import CONTEXT_SECONDS, THUMBNAIL, ShotDetector, Transition
from avsync.content.voice.speech import Speech
from avsync.curating.faces import Face
from avsync.curating.samples import SAMPLE_SECONDS, PictureSample
from avsync.errors import NoAudioError
from avsync.framing.geometry import Geometry, plan_geometry

_SOUND_MARGIN = 3.0  # seconds: every lip offset, and enough to tell a pause from a silence
_CROP_SECONDS = 4.0  # of face crops that are in memory at once
# The networks are most of the cost, so they run less often here than in `check`.
_PACE = Pace(search=4.0, mesh=0.11, crowded_mesh=0.19)
# Without mouths to measure, there is time to keep up with quick moves, as dubbing needs.
_FACES_PACE = replace(_PACE, moving_mesh=0)


@dataclass(frozen=True, eq=False)
class Observations:
    """All that one pass has learnt.

    Attributes:
        edges: The time at which each frame of the video begins. One more ends the record's last.
        geometry: That of the pictures in which bars and faces were sought.
        speech: None if the record has no sound.
    """

    edges: Floats
    is_still: bool
    geometry: Geometry
    transitions: list[Transition]
    samples: list[PictureSample]
    sightings: list[Face]
    speech: Speech | None

    def span(self, frames: range) -> tuple[float, float]:
        return float(self.edges[frames.start]), float(self.edges[frames.stop])

    def times(self, frames: range) -> Floats:
        return self.edges[frames.start : frames.stop]

    def samples_in(self, frames: range) -> list[PictureSample]:
        return [sample for sample in self.samples if sample.index in frames]


def frame_edges(opened: OpenedRecord) -> Floats:
    """Return the time at which each frame begins, and then the end of the record's last."""
    times, segment = opened.video.times, opened.segment
    stamps, unit = times.stamps[: segment.stop], times.time_base
    return np.append(stamps * float(unit.numerator) / unit.denominator, float(segment.end))


def listen(opened: OpenedRecord, frames: range, *, speakers: bool) -> Speech | None:
    """Measure the sound around `frames`. A mute record gives None, unless `speakers` are sought."""
    edges = frame_edges(opened)
    # Not up to the last frame's end, since it may stall for hours.
    heard = edges[frames.start] - _SOUND_MARGIN, edges[frames.stop - 1] + _SOUND_MARGIN
    try:
        return Speech.read(opened.soundtrack, *heard, bands=speakers)
    except NoAudioError as error:
        if not speakers:
            return None
        # The loader's remedy, which follows the cause, is no option of `curate`.
        cause = error.message.partition(". ")[0]
        remedy = "Give the record a sound, or use --keep faces or --keep shots, which need none."
        raise NoAudioError(f"{cause}. {remedy}", error.source) from None


def watch(
    opened: OpenedRecord, frames: range, finder: FaceFinder | None, speech: Speech | None
) -> Observations:
    """Decode `frames`, and some around them for the shot changes.

    With a `finder`, faces are tracked. If `speech` has the bands that lips are compared with,
    that is done only while someone speaks, and their mouths are measured too.
    """
    edges, video, geometry = frame_edges(opened), opened.video, analysis_geometry(opened)
    start, end = edges[frames.start], edges[frames.stop]
    voice = speech if speech and speech.bands.size else None
    faces = _FaceWatcher(finder, geometry, voice, edges) if finder else None

    context = edges.searchsorted([start - CONTEXT_SECONDS, end + CONTEXT_SECONDS])
    indices = np.arange(*np.clip(context, opened.segment.first, opened.segment.stop))
    small = plan_geometry(geometry.source_size, THUMBNAIL, "stretch", box=opened.record.crop)
    shots, samples, sampled = ShotDetector(video.times.rate), [], _sampled(edges, frames)
    buffer = np.empty((3, *geometry.size), np.uint8)
    for frame in opened.frames(indices, small):
        shots.add(frame.index, thumbnail := frame.pixels(rough=True))
        picture = DecodedPicture(frame, geometry, buffer)
        if faces and frame.index in frames:
            faces.add(frame.index, thumbnail, picture)
        if frame.index in sampled:
            samples.append(PictureSample.of(frame.index, picture.whole, thumbnail))
    sightings = faces.finish() if faces else []
    return Observations(edges, video.is_still, geometry, shots.finish(), samples, sightings, speech)


def _sampled(edges: Floats, frames: range) -> set[int]:
    """Return the first frame in each period of `SAMPLE_SECONDS`."""
    periods = np.floor(edges[frames.start : frames.stop] / SAMPLE_SECONDS + 1e-6)
    return set((frames.start + np.flatnonzero(np.diff(periods, prepend=-1))).tolist())


class _FaceWatcher:
    """Follows faces, and reduces their crops to measures as it goes.

    Shot changes are known only after the pass. The quick cut detector here only restarts the
    search for faces, and `faces_in_shot` later joins and splits what was seen.
    """

    def __init__(
        self, finder: FaceFinder, geometry: Geometry, speech: Speech | None, edges: Floats
    ) -> None:
        self._tracker = Tracker(finder, _PACE if speech else _FACES_PACE, crops=bool(speech))
        self._cuts = CutDetector()
        self._geometry, self._edges = geometry, edges
        self._quiet = np.zeros(len(edges), bool)
        if speech:
            self._quiet = (speech.silent | ~speech.present)[speech.steps(edges)]
        self._least_frames = 2 if speech else 1  # a mouth's motion takes two
        self._sightings: list[Face] = []
        self._last_frame = self._last_flush = -math.inf

    def add(self, index: int, thumbnail: Pixels, picture: Picture) -> None:
        time = float(self._edges[index])
        if self._cuts.is_cut(thumbnail) or self._quiet[index]:
            self._keep(self._tracker.restart(), time)
        elif time - self._last_flush >= _CROP_SECONDS:
            self._keep(self._tracker.flush(), time)
        if not self._quiet[index] and time - self._last_frame >= SHORTEST_STEP:
            self._last_frame = time
            self._tracker.add(time, picture)

    def finish(self) -> list[Face]:
        self._keep(self._tracker.flush(), math.inf)
        return self._sightings

    def _keep(self, tracked: list[TrackedFace], time: float) -> None:
        usable = (face for face in tracked if face.meshes and len(face.times) >= self._least_frames)
        self._sightings += [Face.of(face, self._geometry) for face in usable]
        self._last_flush = time
