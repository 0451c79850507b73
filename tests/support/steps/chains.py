"""Draw a chain of steps and a last spec, run them on a drawn record, and judge the result."""

import random
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import torch

import avsync
from avsync import ClipSpec, Follow
from avsync.clips.clip import ARRAY_FIELDS
from avsync.clips.opened import OpenedRecord
from avsync.framing import face_track
from tests.support.steps import marker
from tests.support.steps.judge import Lineage, assert_clip_is_true, assert_refusal_is_true

SERVED, REFUSED, CROPPED_OUT = "served", "refused", "cropped out"
_STEPS = ("check", "curate", "pack", "pack", "features")
_FRAMES = 8


class _Refused(Exception):
    """The chain ends here, for a reason that was found to be true."""


def _only_clip(batch):
    def first(part):
        if isinstance(part, dict):
            return {name: tensor[0] for name, tensor in part.items()}
        return None if part is None else part[0]

    (plan,) = batch.plans
    parts = {name: first(getattr(batch, name)) for name in ARRAY_FIELDS}
    return SimpleNamespace(**parts, plan=plan, fps=plan.fps, sample_rate=plan.audio.sample_rate)


class Chain:
    """Everything follows from `seed`. `story` tells what was drawn, for a failure's message."""

    def __init__(self, seed, studio, folder):
        self._rng, self._folder = random.Random(seed), folder
        drawn = studio.draw(self._rng)
        self._manifest = avsync.read_manifest([drawn.record])
        self._lineage = Lineage.of(drawn)
        self.story = [f"seed {seed}", drawn.scene, drawn.record]
        self.steps = self._rng.choices(_STEPS, k=self._rng.choice([0, 1, 2, 2, 3, 3]))

    def run(self):
        try:
            for number, step in enumerate(self.steps):
                getattr(self, f"_{step}")(self._folder / f"{number}-{step}")
            return self._load()
        except _Refused:
            return REFUSED

    def _spec(self, step):
        """Mostly one that the packs so far can serve, as users' specs are."""
        rng, lineage, record = self._rng, self._lineage, self._manifest[0]
        drawn, has_face = lineage.drawn, face_track.TRACK_NAME in record.tracks
        tracks = {name: kind for name, kind in drawn.kinds.items() if rng.random() < 0.9}
        gate = {"fps": drawn.scene.rate / 2, "stride": 2, "fps_tolerance": 1}
        rates = [{}, {"stride": 2}, gate, *({"fps": fps} for fps in (12, 16, 24, Fraction(25)))]
        targets = [name for name in ("box", "points") if name in tracks]
        targets += ["box"] if has_face and "box" not in drawn.kinds else []
        framing = {
            "size": rng.choice([None, 96, (96, 96), (96, 96), (84, 96), (80, 80)]),
            "crop": rng.choice(
                ["center", "pad", "stretch", "center" if step == "pack" else "random"]
            ),
        }
        if targets and rng.random() < 0.45:
            follow = Follow(
                track=rng.choice(targets),
                scale=rng.choice([2.2, 3.2]),
                smoothing=rng.choice([0, 0.1]),
                shift=rng.choice([(0, 0), (0.1, 0.15)]),
                inside=rng.random() < 0.3,
            )
            framing = {"size": rng.choice([(96, 96), (84, 96)]), "follow": follow}
        spec = ClipSpec(
            num_frames=_FRAMES,
            flip=rng.choice([0, 1]),
            sample_rate=rng.choice([16_000, 16_000, 22_050, 12_000]),
            channels=rng.choice([1, 1, 2]),
            face=has_face and rng.random() < 0.7,
            tracks=tracks,
            **rng.choice(rates),
            **framing,
        )
        if lineage.packs and rng.random() < 0.8:
            spec = self._within(spec, lineage.packs[-1])
        if step == "pack" and not spec.follow and rng.random() < 0.2:  # some tracks go unnamed
            named = ("box", "points", "features", "depth")
            spec = replace(spec, tracks={n: k for n, k in drawn.kinds.items() if n in named})
        elif step == "pack":
            spec = replace(spec, tracks=drawn.kinds)
        self.story.append(f"{step}: {spec}")
        return spec

    def _within(self, spec, pack):
        """`spec` with the pack's own value in place of each that the pack cannot serve."""
        lost = self._lineage.lost(spec)
        if "fps=" in lost or self._rng.random() < 0.3:
            spec = replace(spec, fps=pack.fps, stride=pack.stride, fps_tolerance=pack.fps_tolerance)
        if "Follow(" in lost or self._rng.random() < 0.6:
            tracks = {**spec.tracks, **pack.tracks} if pack.follow else spec.tracks
            follow = pack.follow if pack.follow and self._has_target(pack, tracks) else None
            spec = replace(spec, size=pack.size, crop=pack.crop, follow=follow, tracks=tracks)
        sample_rate = min(spec.sample_rate, pack.sample_rate)
        return replace(spec, sample_rate=sample_rate, channels=min(spec.channels, pack.channels))

    def _has_target(self, pack, tracks):
        return pack.follow.track in tracks or face_track.TRACK_NAME in self._manifest[0].tracks

    def _refuse(self, code, message, spec):
        self.story.append(f"refused, {code}: {message}")
        assert_refusal_is_true(code, message, self._lineage, spec)
        raise _Refused

    def _adopt(self, lines, manifest, spec):
        (line,) = lines
        if line["status"] == "error":
            finding = next(f for f in line["findings"] if f["severity"] == "error")
            self._refuse(finding["code"], finding["message"], spec)
        self._manifest = avsync.read_manifest(manifest)

    def _check(self, out):
        spec = self._spec("check")
        audit = avsync.check(self._manifest, out, spec, workers=1)
        self._adopt(audit, out / "clean.parquet", spec)

    def _pack(self, out):
        spec, shard_size = self._spec("pack"), self._rng.choice([None, None, 1])
        packed = avsync.pack(self._manifest, out, spec, workers=1, shard_size=shard_size)
        self._adopt(packed, packed.manifest, spec)
        self._lineage = self._lineage.packed(spec)

    def _curate(self, out):
        lengths = {"min_length": 0.3, "max_length": self._rng.choice([1.3, 60])}
        curation = avsync.curate(self._manifest, out, "shots", workers=1, **lengths)
        segments = avsync.read_manifest(curation.manifest)
        assert len(segments), f"curate kept nothing: {curation.losses}"
        chosen = self._rng.randrange(len(segments))
        self._manifest = segments[chosen : chosen + 1]
        self._lineage = self._lineage.narrowed(self._manifest[0])
        self.story.append(f"curate: {self._manifest[0]}")

    def _features(self, out):
        """The encoder judges each clip that it gets, and the store must give back its numbers."""
        spec, seen = self._spec("features"), {}

        def encode(batch):
            clip = _only_clip(batch)
            assert_clip_is_true(clip, self._lineage, spec)
            readings = map(marker.read, np.asarray(clip.video))
            seen[float(clip.plan.start)] = [r.number or 0 if r else 0 for r in readings]
            return torch.tensor([seen[float(clip.plan.start)]])

        dataset = avsync.ClipDataset(self._manifest, spec)
        result = avsync.write_features(dataset, out, {"numbers": encode}, max_failure_rate=1)
        for failure in result.failures:
            self._refuse(failure.code, failure.message, spec)
        store = avsync.FeatureDataset(out, spec=spec)
        starts = (float(Fraction(str(store.plan(n)["start"]))) for n in range(len(store)))
        stored = {start: store[n]["numbers"].tolist() for n, start in enumerate(starts)}
        assert stored == seen and seen

    def _load(self):
        record, spec, outcome = self._manifest[0], self._spec("load"), SERVED
        # Faults gather at the edges, so the first and the last window are always among them.
        try:
            with OpenedRecord(record, spec) as opened:
                last = opened.window_starts()[-1]
            starts = "first", self._rng.choice(["center", "random"]), last
            clips = [
                avsync.load_clip(record, spec, s, seed=self._rng.randrange(99)) for s in starts
            ]
        except avsync.RecordError as error:
            self._refuse(error.code, str(error), spec)
        for clip in clips:
            self.story.append(f"judging {clip.plan}")
            outcome = outcome if assert_clip_is_true(clip, self._lineage, spec) else CROPPED_OUT
        return outcome
