"""`check` on recordings that are untidy but sound."""

from fractions import Fraction

import numpy as np
import pytest

import avsync
from avsync import ArrayTrack, ClipSpec, Record, Thresholds, VideoTrack
from fixtures.synckit.signals import render_audio
from tests.support.auditing import findings_of
from tests.support.media import SEED, npy, pictures, video, write
from tests.support.scenes import scenery


@pytest.fixture
def found(check):
    def run(records, spec=None, **options):
        return findings_of(check(records, ClipSpec(num_frames=8, **spec or {}), **options))

    return run


def test_a_camera_on_a_quiet_scene_is_not_frozen_but_a_still_is(found, tmp_path):
    still, rng = pictures([scenery(0, 144, 256)])[0], np.random.default_rng(0)

    def film(name, noise, **options):
        def draw(n):
            grain = rng.normal(0, noise, (36, 64, 1)).repeat(4, 0).repeat(4, 1)
            return (still + grain).clip(0, 255).astype(np.uint8)

        return write(tmp_path / name, seconds=1, draw=draw, **options)["video"]

    camera = film("camera.mp4", 1, options={"crf": "10"})
    stills = [
        film("fine.mp4", 0),
        film("keyframes.mp4", 0, options={"crf": "22", "g": "6"}),
        film("old.mp4", 0, codec="mpeg4", options={"qmin": "6", "qmax": "6"}),
    ]
    assert found([camera, *stills]) == [[], *[["error frozen_video"]] * 3]
    assert found([camera], thresholds=Thresholds(frozen_share=1)) == [["error frozen_video"]]


def test_sound_that_outlasts_the_picture_a_little_is_a_warning(found, tmp_path):
    def film(seconds):
        wave = render_audio(SEED, 16_000, 0, round(seconds * 16_000))
        return write(tmp_path / f"{seconds}.mp4", seconds=2, wave=wave, rate=16_000)["video"]

    # The first would also be explained by a frame rate of 20, or a sample rate of 22050.
    records = [film(2.5), film(3.5), film(1.5), Record(film(2.55), end=1)]
    mismatch = ["warning duration_mismatch"], ["error duration_mismatch"]
    assert found(records) == [mismatch[0], mismatch[1], mismatch[1], []]


def test_what_gaps_fill_loads_is_no_error(found):
    names = ["no_audio", "short_audio", "audio_gap_mp4", "wrong_fps"]
    records = [*map(video, names), Record(video("mp4_25"), audio=video("no_audio"))]
    assert found(records, {"gaps": "fill"}) == [
        ["warning no_audio"],
        ["warning duration_mismatch"],
        ["warning audio_gap"],
        ["error duration_mismatch"],
        ["error no_audio"],
    ]


def test_a_track_is_as_long_as_what_it_begins_with(found, tmp_path):
    short = write(tmp_path / "short.mp4", seconds=2, first=75, audio=None)["video"]
    (rows := tmp_path / "rows.npy").write_bytes(npy(np.zeros((200, 3))))

    def codes(source, kind):
        record = Record(video("mp4_25"), start=3, end=5, tracks={"extra": source})
        return found([record], {"tracks": {"extra": kind}})[0]

    assert codes(short, VideoTrack(origin="segment", size=32)) == []
    assert codes(short, VideoTrack(size=32)) == []
    assert "error track_length" in codes(short, VideoTrack(origin="video", size=32))
    assert "error track_length" in codes(video("av1"), VideoTrack(origin="segment", size=32))
    assert codes(rows, ArrayTrack(rate=25, origin="audio")) == []
    assert "error track_length" in codes(rows, ArrayTrack(rate=20, origin="audio"))
    assert codes(rows, ArrayTrack(rate=10, align="auto")) == []


def test_under_the_audio_clock_the_sound_is_what_is_checked(check, tmp_path):
    wave = render_audio(SEED, 16_000, 0, 48_000) * (np.arange(48_000) > 24_000)
    short = write(tmp_path / "short.mp4", seconds=1, wave=wave, rate=16_000)["video"]
    spec = ClipSpec(num_frames=8, fps=25, clock="audio")
    audit = check([short], spec)
    assert findings_of(audit) == [[]]
    assert 3600 * audit.hours == pytest.approx(3, abs=0.1) == 3600 * audit.usable_hours


def ragged(path, rng):
    """Picture and sound that each begin late, break off and end early, at random."""
    fps = rng.choice([Fraction(25), Fraction(30000, 1001)])
    times = np.arange(75) / float(fps)
    times[rng.choice([1, 30, 74]) :] += rng.choice([0, 0.3])
    late, gap, at = rng.choice([0, 0.15, 0.3]), rng.choice([0, 0.25]), rng.integers(5, 40)
    seconds = times[-1] - late - gap + rng.uniform(-0.35, 0.55)
    return write(
        path,
        fps=fps,
        times=times.tolist(),
        rate=16_000,
        wave=render_audio(SEED, 16_000, 0, round(16_000 * seconds)),
        restamp=lambda n, time: time + late + gap * (n >= at),
    )["video"]


@pytest.fixture(scope="module")
def ragged_records(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ragged"), np.random.default_rng(0)
    paths = [ragged(folder / f"{n}.mkv", rng) for n in range(10)]
    return [*paths, *(Record(path, start=0.5, end=2.9, audio_offset=-0.2) for path in paths[:4])]


@pytest.mark.parametrize(
    "spec",
    [
        {"num_frames": 16, "fps": 25},
        {"num_frames": 60, "short_clip": "shorten", "min_frames": 8},
        {"num_frames": None},
        {"num_frames": 33, "fps": 24, "gaps": "fill"},
    ],
    ids=repr,
)
@pytest.mark.slow
def test_any_record_of_a_clean_manifest_loads_however_it_is_started(ragged_records, spec, check):
    spec = ClipSpec(size=(16, 16), **spec)
    clean = avsync.read_manifest(check(ragged_records, spec).manifest)
    assert len(clean) >= 3
    for seed, record in enumerate(clean):
        for start in ("random", "first", "center"):
            avsync.load_clip(record, spec, start, seed=seed)
    dataset = avsync.ClipDataset(clean, spec, max_replacements=0)
    batches = list(avsync.ClipLoader(dataset, 1, evaluate=True))
    assert {int(batch.indices[0]) for batch in batches} == set(range(len(clean)))
