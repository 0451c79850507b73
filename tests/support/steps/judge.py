"""Judge a clip by what its parts say about themselves, and a refusal by its stated reason."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

import avsync
from avsync.timeline.exact import exact
from fixtures.synckit.signals import LOCATED, locate_audio
from tests.support import media
from tests.support.steps import marker, records

_PIXELS = 2.6  # that two parts may differ by, from rounding each crop and from blurred edges
_LOCATING = 0.06  # samples; the error of `locate_audio` itself
_MILLISECOND = Fraction(1, 1000)


@dataclass(frozen=True)
class Lineage:
    """What the steps so far have done, as worked out from their specs and manifests alone.

    Attributes:
        origin: The source's time at which the present record's clock begins.
        rate: The present record's frame rate.
        span: The source's times that it covers.
        slack: Seconds that its frames may lie behind their times, after retiming.
        packs: The spec of each pack.
    """

    drawn: records.Drawn
    origin: Fraction
    rate: Fraction
    span: tuple[Fraction, Fraction]
    slack: Fraction = Fraction(0)
    packs: tuple[avsync.ClipSpec, ...] = ()

    @classmethod
    def of(cls, drawn):
        return cls(drawn, Fraction(0), drawn.scene.rate, drawn.span)

    def _frame_from(self, time):
        return self.origin + math.ceil((exact(time) - _MILLISECOND) * self.rate) / self.rate

    def narrowed(self, record):
        end = self.span[1] if record.end is None else self._frame_from(record.end)
        return replace(self, span=(self._frame_from(record.start or 0), min(end, self.span[1])))

    def retimed(self, rate):
        on_frames = (self.rate / rate).denominator == 1
        return replace(self, rate=rate, slack=self.slack + (0 if on_frames else 1 / self.rate))

    def packed(self, spec):
        retimed = self.retimed(exact(spec.fps or self.rate))
        return replace(retimed, origin=self.span[0], packs=(*self.packs, spec))

    @property
    def whole_seconds(self):
        return float(self.span[1] - max(self.span[0], self.drawn.whole_from))

    def lost(self, spec):
        """The words of each refusal that is due, because a pack has lost what `spec` asks for."""
        kept_rate = min([self.drawn.scene.rate, *(exact(p.fps) for p in self.packs if p.fps)])
        wanted_rate = min(exact(spec.fps or self.rate / spec.stride), self.drawn.scene.rate)
        due = {"fps="} if wanted_rate > kept_rate * Fraction(1002, 1000) else set()
        for pack in self.packs:
            if pack.sample_rate < min(spec.sample_rate, records.SOUND_RATE):
                due.add("sample_rate=")
            if pack.channels < spec.channels:
                due.add("channels=")
            if pack.follow and spec.follow and pack.follow != spec.follow:
                due.add("Follow(")
        return due

    def may_have_lost(self, spec):
        """The words of refusals that are true or not by a fraction of a pixel, or by a guess."""
        packs = self.packs
        possible = {"size="} if any(pack.size is not None for pack in packs) else set()
        if packs and spec.size == packs[-1].size and spec.follow == packs[-1].follow:
            possible = possible if spec.crop != packs[-1].crop else set()
        for name, kind in spec.tracks.items():
            if packs and name not in packs[0].tracks and not _is_guessed_right(name, kind):
                possible.add(f"track {name!r}")
        return possible


def _is_guessed_right(name, kind):
    """Whether a pack whose spec does not name the track has to serve it all the same."""
    return name in ("control", "mask", "ref", "stencil", "camera", "voice")


def assert_refusal_is_true(code, message, lineage, spec):
    if any(words in message for words in lineage.lost(spec) | lineage.may_have_lost(spec)):
        assert code in ("pack_mismatch", "track"), message
        return
    fps = float(spec.fps or lineage.rate / spec.stride)
    too_short = lineage.whole_seconds < (spec.num_frames + 2) / fps
    assert too_short and code in ("short_clip", "short_audio", "track", "no_window"), (
        f"{code}: {message}"
    )


def assert_clip_is_true(clip, lineage, spec):
    """Return False if a crop has cut the marker, so that nothing can be said of the pictures."""
    assert not lineage.lost(spec), f"it was served, though the pack lost {lineage.lost(spec)}"
    assert clip.frames_valid.all()
    start, rate = lineage.origin + clip.plan.start, clip.sample_rate
    sound_time = float(start) - lineage.drawn.record.audio_offset
    _assert_heard("audio", clip.audio, clip.audio_valid, rate, media.SEED, sound_time)
    tracks = {name: np.asarray(track) for name, track in clip.tracks.items()}
    if "voice" in tracks:
        valid = clip.tracks_valid["voice"]
        _assert_heard("voice", tracks.pop("voice"), valid, rate, records.VOICE_SEED, sound_time)
    if "features" in tracks:
        _assert_features(tracks.pop("features"), clip, spec.tracks["features"], sound_time)

    shown = [marker.read(frame) for frame in np.asarray(clip.video)]
    if any(reading is None or reading.at_edge for reading in shown):
        return False
    _assert_frames(shown, start, clip.fps, lineage, spec)
    size = lineage.drawn.scene.size
    for k, reading in enumerate(shown):
        frame = _Frame(k, reading, size)
        for name, track in tracks.items():
            if name != "ref" or k == 0:
                assert np.asarray(clip.tracks_valid[name]).all(), f"{name} is marked as filled"
                frame.assert_track(name, track if name == "ref" else track[k])
        if spec.face:
            assert clip.face_found[k]
            frame.assert_box("face_boxes", clip.face_boxes[k], marker.box(reading.number, size))
            frame.assert_at(
                "face_points", clip.face_points[k][4], records.nose(reading.number, size)
            )
        if spec.follow and not lineage.packs:
            centre = (reading.box[:2] + reading.box[2:]) / 2
            source = np.asarray(clip.follow_transforms[k]) @ [*centre, 1]
            frame.assert_at("follow_transforms", centre, source)
    return True


def _assert_heard(name, wave, valid, rate, seed, expected):
    assert np.asarray(valid).mean() > 0.6, f"{name} is mostly missing"
    heard, score = locate_audio(np.asarray(wave), rate, seed)
    off = (heard - expected) * rate
    assert score > LOCATED and abs(off) <= 0.5 + _LOCATING, f"{name} is {off:.2f} samples off"


def _assert_features(rows, clip, kind, sound_time):
    ticks = sound_time + (np.arange(len(rows)) - (kind.context or 0)) / float(clip.fps)
    valid = np.asarray(clip.tracks_valid["features"]).reshape(len(rows), -1)[:, 0]
    inside = valid & (ticks >= 0) & (ticks <= records.SECONDS - 1 / records.FEATURE_RATE)
    off = (rows.reshape(len(rows), -1)[:, 0] - ticks)[inside] * records.FEATURE_RATE
    assert inside.mean() > 0.4 and np.abs(off).max() <= 0.501, f"features are {off} rows off"


def _assert_frames(shown, start, fps, lineage, spec):
    numbers, source_rate = [reading.number for reading in shown], lineage.drawn.scene.rate
    assert None not in numbers, f"the video shows {numbers}"
    assert {reading.mirrored for reading in shown} == {bool(spec.flip)}
    slack = lineage.retimed(fps).slack
    for k, number in enumerate(numbers):
        time, tick = number / source_rate, start + k / fps
        assert -slack <= time - tick <= slack / 2, f"frames {numbers} from {float(start)} s"
        begins, ends = lineage.span
        assert begins - lineage.slack <= time < ends + lineage.slack / 2, f"{numbers} leave it"
        assert lineage.drawn.span[0] <= time < lineage.drawn.span[1], f"{numbers} leave the shot"


class _Frame:
    """One frame of a clip. Its marker says where any point of the source must be."""

    def __init__(self, k, reading, size):
        self._k, self._reading, self._size = k, reading, size
        self._scale = (reading.box[2:] - reading.box[:2]) / marker.SIDE

    def _in_clip(self, point):
        own, seen = marker.box(self._reading.number, self._size), self._reading.box
        relative = (np.asarray(point) - (own[:2] + own[2:]) / 2) * self._scale
        return (seen[:2] + seen[2:]) / 2 + relative * (-1 if self._reading.mirrored else 1, 1)

    def assert_at(self, name, found, source_point):
        expected = self._in_clip(source_point)
        off = np.abs(np.asarray(found) - expected).max() / max(1, self._scale.max())
        assert off <= _PIXELS, f"{name}[{self._k}] is at {found}, not at {expected}"

    def assert_box(self, name, found, source_box):
        left, top, right, bottom = source_box
        left, right = (right, left) if self._reading.mirrored else (left, right)
        self.assert_at(name, found[:2], (left, top))
        self.assert_at(name, found[2:4], (right, bottom))

    def _assert_number(self, name, found, expected):
        assert found == expected, f"{name}[{self._k}] shows {found}, not {expected}"

    def assert_track(self, name, part):
        number = self._reading.number
        if name == "camera":
            self._assert_number(name, part[0], number)
        elif name == "box":
            self._assert_number(name, part[4], number)
            self.assert_box(name, part, marker.box(number, self._size))
        elif name == "points":
            expected = np.array(records.eyes(number, self._size))
            order = [1, 0, 2] if self._reading.mirrored else [0, 1, 2]
            for found, point in zip(part, expected[order], strict=True):
                self._assert_number(name, found[2], number)
                self.assert_at(name, found[:2], point[:2])
        else:
            self._assert_picture(name, part, marker.STILL if name in ("ref", "stencil") else number)

    def _assert_picture(self, name, picture, number):
        white = records.DEPTH_WHITE if name == "depth" else 255
        if len(picture) == 1:
            levels = set(np.unique(picture).tolist())
            assert levels <= {0, white}, f"{name}[{self._k}] has the levels {sorted(levels)[:9]}"
        reading = marker.read(picture, white)
        assert reading, f"{name}[{self._k}] has no marker"
        if not (reading.at_edge and number == marker.STILL):
            self._assert_number(name, reading.number, number)
            assert reading.mirrored == self._reading.mirrored, f"{name} is flipped apart"
            self.assert_box(name, reading.box, marker.box(number, self._size))
