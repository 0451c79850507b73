"""Whatever steps a record goes through, each frame keeps its own tracks and sound.

`AVSYNC_TEST_CHAINS=0:2000` runs that range of seeds. A failure's message tells its whole chain.
"""

import os
import shutil
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from PIL import Image

import avsync
from tests.support.faults import run_jobs_in_this_process
from tests.support.steps import marker
from tests.support.steps.chains import CROPPED_OUT, REFUSED, Chain
from tests.support.steps.records import Scene, Studio

SEEDS = range(*map(int, os.environ.get("AVSYNC_TEST_CHAINS", "0:40").split(":")))
ENOUGH_FOR_SHARES = 40


@pytest.fixture(autouse=True)
def quick_steps(monkeypatch):
    run_jobs_in_this_process(monkeypatch)
    for step in ("auditing", "curating"):  # their reports take longer than their work
        monkeypatch.setattr(f"avsync.{step}.run.write_report", lambda *_: None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*loads failed")
def test_every_part_stays_with_its_frame_or_the_step_is_refused(tmp_path_factory):
    studio, outcomes, faults = Studio(tmp_path_factory.mktemp("media")), Counter(), []
    for seed in SEEDS:
        folder = tmp_path_factory.mktemp("chain")
        chain = Chain(seed, studio, folder)
        try:
            outcomes[chain.run()] += 1
            shutil.rmtree(folder)
        except Exception as error:
            faults.append("\n  ".join(map(str, [*chain.story, f"FAULT {error!r}"])))
    print(dict(outcomes))
    assert not faults, f"{len(faults)} chains failed:\n" + "\n".join(faults[:10])
    if len(SEEDS) >= ENOUGH_FOR_SHARES:
        assert outcomes[REFUSED] <= len(SEEDS) / 3 and outcomes[CROPPED_OUT] <= len(SEEDS) / 20


@pytest.mark.parametrize("steps", list(permutations(["check", "curate", "pack"])), ids="-".join)
def test_a_still_keeps_its_tracks_in_place(tmp_path, steps):
    scene = Scene(rate=25, has_cut=False, has_bars=True)
    parts = {
        "video": scene.picture(1),
        "control": scene.picture(1),
        "mask": scene.mask(1),
        "depth": scene.mask(1, 60_000, np.uint16),
    }
    for name, pixels in parts.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    kinds = {
        "control": avsync.VideoTrack(),
        "mask": avsync.MaskTrack(),
        "depth": avsync.DepthTrack(),
    }
    spec = avsync.ClipSpec(num_frames=1, size=(96, 80), flip=1, sample_rate=None, tracks=kinds)
    tracks = {name: tmp_path / f"{name}.png" for name in kinds}
    source = [avsync.Record(tmp_path / "video.png", crop=(0.2, 0, 1, 1), tracks=tracks)]
    for step in steps:
        getattr(avsync, step)(
            source, tmp_path / step, "shots" if step == "curate" else spec, workers=1
        )
        source = tmp_path / step / ("clean.parquet" if step == "check" else "manifest.parquet")
    (record,) = avsync.read_manifest(source)
    clip = avsync.load_clip(record, spec)
    shown = marker.read(clip.video[0])
    for name, track in clip.tracks.items():
        reading = marker.read(track[0], 60_000 if name == "depth" else 255)
        assert (reading.number, reading.mirrored) == (shown.number, shown.mirrored) == (1, True)
        assert np.abs(reading.box - shown.box).max() <= 1.5, name
