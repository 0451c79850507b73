"""Draw records whose every part states the frame or the time that it belongs to."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

import avsync
from avsync.framing import face_track
from fixtures.synckit.signals import render_audio
from tests.support import media
from tests.support.curating import scenery
from tests.support.steps import marker

RATES = (Fraction(16), Fraction(24), Fraction(25), media.NTSC, Fraction(30), Fraction(50))
SECONDS, CUT = 3, 1.4
HEIGHT, WIDTH, BAR = 112, 144, 16
SOUND_RATE, VOICE_SEED, FEATURE_RATE = 24_000, 8, 50
DEPTH_WHITE = 40_001
NOSE_STEPS = 8  # the face's nose sinks by a step each frame, which tells the frames apart
_SEGMENTS = ((None, None), (None, None), (0.4, 2.6), (0.7, None), (None, 2.3))
_SHIFT = 3  # frames, of a track with an offset


@cache
def _wall(shot, has_bars):
    wall = scenery(int(shot), (HEIGHT, WIDTH), (30, 90) if shot else (70, 140))
    return np.pad(wall, ((BAR * has_bars,) * 2, (0, 0), (0, 0)))


@dataclass(frozen=True)
class Scene:
    rate: Fraction
    has_cut: bool
    has_bars: bool

    @property
    def size(self):
        return HEIGHT + 2 * BAR * self.has_bars, WIDTH

    @property
    def frames(self):
        return round(SECONDS * self.rate)

    def picture(self, number):
        shot = self.has_cut and CUT * self.rate <= number < marker.STILL
        return marker.draw(_wall(shot, self.has_bars), number)

    def mask(self, number, white=255, dtype=np.uint8):
        return marker.draw(np.zeros(self.size, dtype), number, white)


@dataclass(frozen=True)
class Timing:
    """How a track was made: the video's frame that each of its own shows, at `rate`."""

    name: str
    numbers: tuple[int, ...]
    rate: Fraction
    options: dict = field(default_factory=dict, compare=False)  # for the spec's track
    offset: Fraction = Fraction(0)


@dataclass(frozen=True)
class Drawn:
    """A record and the truth about it.

    Attributes:
        kinds: The spec's kind for each of its tracks.
        span: The times of the segment's first frame, and of its end.
        whole_from: The time from which it has its sound and every track.
    """

    record: avsync.Record
    scene: Scene
    kinds: dict
    span: tuple[Fraction, Fraction]
    whole_from: float


def nose(number, size):
    left, top = marker.corner(number, size)
    return left + marker.SIDE / 2, top + number % NOSE_STEPS * marker.SIDE / NOSE_STEPS


def eyes(number, size):
    """The picture's left eye and its right one, and the marker's far corner. With the number."""
    left, top, right, bottom = marker.box(number, size)
    return [[left, top, number], [right, top, number], [right, bottom, number]]


class Studio:
    """Makes each file once, in `folder`."""

    def __init__(self, folder):
        self._folder, self._made = Path(folder), {}

    def _file(self, key, suffix, write):
        if key not in self._made:
            self._made[key] = self._folder / f"{key[0]}{len(self._made)}{suffix}"
            write(self._made[key])
        return str(self._made[key])

    def draw(self, rng):
        scene = Scene(rng.choice(RATES), rng.random() < 0.5, rng.random() < 0.3)
        edges = [edge and round(edge * scene.rate) for edge in rng.choice(_SEGMENTS)]
        first, stop = edges[0] or 0, edges[1] or scene.frames
        start, end = (edge and round(float(edge / scene.rate), 3) for edge in edges)
        sidecar, audio_offset = rng.random() < 0.3, rng.choice([0, 0, 0.0371, -0.02, 0.10003])
        tracks, kinds, offsets, whole_from = {}, {}, {}, max(audio_offset, 0)
        for make in rng.sample(self._makers, rng.randint(1, 4)):
            timing = self._timing(rng, scene, first, stop)
            # Only a control shows the cut, so the other files serve twice as many records.
            shown = scene if make == self._control else replace(scene, has_cut=False)
            name, source, kind, offset = make(rng, shown, timing)
            tracks[name], kinds[name], offsets[name] = source, kind, float(offset)
            whole_from = max(whole_from, float(offset) + max(audio_offset, 0) * (name == "voice"))
        if rng.random() < 0.4:
            tracks[face_track.TRACK_NAME] = self._face(scene)
        bars = BAR / scene.size[0] * scene.has_bars
        crop = (1 / 24, bars, 1, 1 - bars) if rng.random() < 0.3 else None
        if sidecar and rng.random() < 0.25:
            every = Timing("same", tuple(range(scene.frames)), scene.rate)
            video = self._frame_folder("control", scene, every, scene.picture)
            extra = {"fps": float(scene.rate)}
        else:
            video, extra = self._video(scene, mute=sidecar), {}
        record = avsync.Record(
            video,
            audio=self._sound(media.SEED, 0, SECONDS, 2) if sidecar else None,
            id="drawn",
            start=start,
            end=end,
            audio_offset=audio_offset,
            crop=crop,
            extra=extra,
            tracks=tracks,
            track_offsets=offsets,
        )
        return Drawn(record, scene, kinds, (first / scene.rate, stop / scene.rate), whole_from)

    @property
    def _makers(self):
        pictures = self._control, self._matte, self._depth, self._reference, self._still_mask
        return *pictures, self._box, self._points, self._camera, self._features, self._voice

    @staticmethod
    def _timing(rng, scene, first, stop):
        every, rate = tuple(range(scene.frames)), scene.rate
        doubled = tuple(n for number in every for n in (number, marker.BETWEEN))
        origin = rng.choice([{}, {"origin": "segment"}])
        return rng.choice(
            [
                Timing("same", every, rate, rng.choice([{}, {"align": "frame"}])),
                Timing("rounded rate", every, Fraction(int(rate - Fraction(1, 2)))),
                Timing("doubled", doubled, 2 * rate),
                Timing("segment", every[first:stop], rate, origin),
                Timing(
                    "late", (*every[_SHIFT:], *[marker.BETWEEN] * _SHIFT), rate, {}, _SHIFT / rate
                ),
                Timing("early", (*[marker.BETWEEN] * _SHIFT, *every), rate, {}, -_SHIFT / rate),
            ]
        )

    @staticmethod
    def _without_rate(scene, timing):
        """For what has no rate of its own, and so needs one row for each frame."""
        if timing.name in ("doubled", "early"):
            return Timing("same", tuple(range(scene.frames)), scene.rate)
        return timing

    def _video(self, scene, *, mute):
        def write(path):
            options = {"preset": "ultrafast", "crf": "14", "g": "12"}
            sound = {"audio": None if mute else "flac", "rate": SOUND_RATE, "channels": 2}
            seconds, draw = scene.frames / scene.rate, scene.picture
            media.write(path, seconds=seconds, fps=scene.rate, draw=draw, options=options, **sound)

        return self._file(("video", scene, mute), ".mp4", write)

    def _sound(self, seed, start, end, channels):
        def write(path):
            first, stop = round(start * SOUND_RATE), round(end * SOUND_RATE)
            wave = render_audio(seed, SOUND_RATE, first, stop - first, channels)
            soundfile.write(path, wave.T, SOUND_RATE)

        return self._file(("sound", seed, start, end), ".wav", write)

    def _moving(self, name, scene, timing, draw, **options):
        def write(path):
            media.write(
                path,
                seconds=len(timing.numbers) / timing.rate,
                fps=timing.rate,
                draw=lambda n: draw(timing.numbers[n]),
                audio=None,
                **options,
            )

        return self._file((name, scene, timing), ".mp4", write)

    def _frame_folder(self, name, scene, timing, draw):
        def write(path):
            path.mkdir()
            for n, number in enumerate(timing.numbers):
                Image.fromarray(draw(number)).save(path / f"{n + 1}.png", compress_level=1)

        return self._file((f"{name}_frames", scene, timing), "", write)

    def _array(self, name, scene, timing, row):
        rows = np.array([row(number) for number in timing.numbers])
        return self._file((name, scene, timing), ".npy", lambda path: np.save(path, rows))

    def _control(self, rng, scene, timing):
        if rng.random() < 0.2:
            timing = self._without_rate(scene, timing)
            source = self._frame_folder("control", scene, timing, scene.picture)
        else:
            larger = tuple(side * 3 // 2 for side in scene.size[::-1])

            def draw(number):
                return np.asarray(
                    Image.fromarray(scene.picture(number)).resize(larger, Image.Resampling.BOX)
                )

            options = {"preset": "ultrafast", "crf": "14"}
            source = self._moving("control", scene, timing, draw, options=options)
        return "control", source, avsync.VideoTrack(**timing.options), timing.offset

    def _matte(self, rng, scene, timing):
        def draw(number):
            return np.dstack([scene.mask(number)] * 3)

        lossless = {"options": {"preset": "ultrafast", "crf": "0", "bf": "0"}}
        source = self._moving("matte", scene, timing, draw, **lossless)
        name = rng.choice(["mask", "matte"])
        return name, source, avsync.MaskTrack(**timing.options), timing.offset

    def _depth(self, rng, scene, timing):
        def draw(number):
            return scene.mask(number, DEPTH_WHITE, np.uint16)

        timing = self._without_rate(scene, timing)
        source = rng.choice([self._array, self._frame_folder])("depth", scene, timing, draw)
        return "depth", source, avsync.DepthTrack(**timing.options), timing.offset

    def _reference(self, rng, scene, timing):
        image = Image.fromarray(scene.picture(marker.STILL))
        suffix = rng.choice([".png", ".jpg"])
        source = self._file(
            ("ref", scene.size, suffix), suffix, lambda p: image.save(p, quality=95)
        )
        return "ref", source, avsync.ImageTrack(), 0

    def _still_mask(self, rng, scene, timing):
        image = Image.fromarray(scene.mask(marker.STILL))
        return (
            "stencil",
            self._file(("stencil", scene.size), ".png", image.save),
            avsync.MaskTrack(),
            0,
        )

    def _box(self, rng, scene, timing):
        source = self._array("box", scene, timing, lambda n: [*marker.box(n, scene.size), n])
        kind = avsync.ArrayTrack(holds="boxes", rate=timing.rate, **timing.options)
        return "box", source, kind, timing.offset

    def _points(self, rng, scene, timing):
        scale = [*scene.size[::-1], 1]
        source = self._array(
            "points", scene, timing, lambda n: np.divide(eyes(n, scene.size), scale)
        )
        kind = avsync.ArrayTrack(holds="points", normalized=True, mirror=[(0, 1)], rate=timing.rate)
        return "points", source, replace(kind, **timing.options), timing.offset

    def _camera(self, rng, scene, timing):
        timing = self._without_rate(scene, timing)
        lines = ["a clip's address", *(" ".join([str(n)] * 19) for n in timing.numbers)]
        text = "\n".join(lines)
        source = self._file(("camera", scene, timing), ".txt", lambda path: path.write_text(text))
        return "camera", source, avsync.ArrayTrack(**timing.options), timing.offset

    def _features(self, rng, scene, timing):
        """Each row holds its own time in the sound."""
        times = np.arange(SECONDS * FEATURE_RATE) / FEATURE_RATE
        source = self._file(("features",), ".npy", lambda path: np.save(path, times))
        context = rng.choice([None, 2])
        kind = avsync.ArrayTrack(rate=FEATURE_RATE, origin="audio", context=context)
        return "features", source, kind, 0

    def _voice(self, rng, scene, timing):
        start, end, options = timing.offset, SECONDS, {}
        if timing.name == "segment":
            start, end = timing.numbers[0] / scene.rate, (timing.numbers[-1] + 1) / scene.rate
            options = timing.options
        # A file begins on a sample, so its offset takes up the rest.
        rest = Fraction(round(start * SOUND_RATE), SOUND_RATE) - start
        source = self._sound(VOICE_SEED, start, end, 1)
        return "voice", source, avsync.AudioTrack(**options), timing.offset + rest

    def _face(self, scene):
        def write(path):
            numbers = range(scene.frames)
            boxes = [marker.box(n, scene.size) for n in numbers]
            points = [[nose(n, scene.size)] * len(face_track.KEY_POINTS) for n in numbers]
            times, level = np.arange(scene.frames) / float(scene.rate), np.zeros(scene.frames)
            path.write_bytes(face_track.encode_face_track(times, boxes, level, points, level == 0))

        return self._file(("face", scene), ".npy", write)
