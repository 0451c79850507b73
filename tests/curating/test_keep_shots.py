"""`keep="shots"`, and all that does not depend on faces."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import avsync
from avsync import Record
from avsync.curating import output, parts
from fixtures.synckit.signals import render_audio
from tests.support import media
from tests.support.curating import lost_seconds, rows, scenery, spans, write_shots
from tests.support.faces import RATE, voice

pytestmark = pytest.mark.usefixtures("quickly")


def curate(source, out, **options):
    return avsync.curate(source, out, "shots", workers=1, **options)


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    return write_shots(tmp_path_factory.mktemp("uploads") / "a.mp4", [50, 10, 60, 40])


def test_each_shot_that_is_long_enough_is_a_segment(upload, tmp_path):
    curated = curate(upload, tmp_path)
    assert spans(curated) == [(0, 50), (60, 120), (120, 160)]
    assert [row["shot"] for row in rows(curated)] == [0, 2, 3]
    assert lost_seconds(curated) == {"too_short": 0.4}
    assert (curated.segments, curated.counts) == (3, {"ok": 1, "error": 0})
    assert (curated.kept_hours, curated.hours) == pytest.approx((6 / 3600, 6.4 / 3600))
    assert {"start", "end", "crop_box", "audio_offset"} <= rows(curated)[0].keys()
    assert [row["crop_box"] for row in rows(curated)] == [None] * 3


@pytest.mark.parametrize("length", [6, 20, 48])
def test_a_dissolve_is_in_neither_segment(tmp_path, length):
    def draw(n):
        share = np.clip((n - 59) / (length + 1), 0, 1)
        return np.rint(scenery(1) * (1 - share) + scenery(2) * share).astype(np.uint8)

    media.write(tmp_path / "a.mp4", seconds=7, draw=draw, audio=None)
    (_, before), (after, _) = spans(curate(tmp_path / "a.mp4", tmp_path / "out"))
    assert 40 <= before <= 62 and 58 + length <= after <= 80 + length


def test_a_records_segment_sidecar_tracks_and_columns_carry_over(upload, tmp_path):
    soundfile.write(tmp_path / "a.wav", render_audio(3, RATE, 0, 8 * RATE, 1)[0], RATE)
    media.write(tmp_path / "pose.mp4", seconds=7, audio=None)
    (tmp_path / "list.csv").write_text(
        "video,audio,control_file_path,start_time,end,audio_offset,caption,motion\n"
        + f"{upload},a.wav,pose.mp4,0.8,4,-0.5,two views,fast\n" * 2
    )
    curated = curate(tmp_path / "list.csv", tmp_path / "out")
    records = avsync.read_manifest(curated.manifest)
    assert [(r.start, r.end) for r in records] == [(0.8, 2), (2.4, 4)] * 2
    assert len({record.id for record in records}) == 4
    assert [record.extra["source_row"] for record in records] == [0, 0, 1, 1]
    assert (records[1].extra["source_text"], records[1].extra["motion"]) == ("two views", "fast")
    assert records[1].extra["avsync_motion"] > 0

    spec = avsync.ClipSpec(num_frames=20, tracks={"control": avsync.VideoTrack(size=(96, 160))})
    clip = avsync.load_clip(records[1], spec, "first")
    assert media.numbers(clip.tracks["control"]) == list(range(60, 80))
    assert media.heard_at(clip.audio, seed=3) == pytest.approx(2.9, abs=1e-3)


def test_curating_again_replaces_the_measures(upload, tmp_path):
    first = curate(upload, tmp_path / "first")
    second = curate(first.manifest, tmp_path / "second", min_length=2)
    assert spans(second) == [(0, 50), (60, 120)]
    assert rows(second)[0].keys() == rows(first)[0].keys()


@pytest.mark.parametrize("crop", [None, (0.0, 0.5, 1.0, 1.0)])
def test_bars_are_cropped_within_the_records_own_crop(tmp_path, crop):
    def draw(n):
        frame = np.zeros((144, 256, 3), np.uint8)
        frame[:, 64:192] = scenery(1, (144, 128))
        return frame if n < 40 else scenery(2, (144, 256))

    media.write(tmp_path / "a.mp4", seconds=3, draw=draw, audio=None)
    curated = curate([Record(tmp_path / "a.mp4", crop=crop)], tmp_path / "out")
    barred, full = avsync.read_manifest(curated.manifest)
    assert barred.crop == pytest.approx((0.25, 0.5 if crop else 0, 0.75, 1), abs=0.01)
    assert avsync.load_clip(barred, avsync.ClipSpec(sample_rate=None)).video.min() > 10
    assert full.crop == crop


def test_measures_tell_shots_apart(tmp_path):
    grain = np.random.default_rng(0).integers(-25, 25, (72, 128, 1))
    views = [
        lambda n: scenery(1) // 3 + 20,
        lambda n: (scenery(2) + grain).astype(np.uint8),
        lambda n: scenery(3, (72, 400))[:, n:][:, :128],
    ]
    wave = np.r_[np.zeros(4 * RATE), voice(1, 2)][None].astype(np.float32)
    path = tmp_path / "a.mp4"
    media.write(path, seconds=6, draw=lambda n: views[n // 50](n), rate=RATE, wave=wave)
    dark, sharp, panning = rows(curate(path, tmp_path / "out"))
    assert dark["brightness"] == pytest.approx(views[0](0).mean() / 255, abs=0.02)
    assert sharp["sharpness"] > 5 * max(dark["sharpness"], panning["sharpness"])
    assert panning["motion"] > 0.05 > 0.005 > dark["motion"]
    assert dark["speech_share"] == 0 and panning["speech_share"] > 0.8


def test_a_long_shot_is_split_at_its_pauses(tmp_path):
    wave = voice(1, 14)
    for pause in 4.0, 9.0:
        wave[round((pause - 0.3) * RATE) : round((pause + 0.3) * RATE)] = 0
    path = write_shots(tmp_path / "a.mp4", [350], wave=wave[None].astype(np.float32))
    (first, a), (b, c), (d, last) = spans(curate(path, tmp_path / "out", max_length=6))
    assert (first, a, c, last) == (0, b, d, 350)
    assert (a / 25, c / 25) == pytest.approx((4, 9), abs=0.3)


@pytest.mark.parametrize(("least", "most"), [(0, 0.01), (1, 1), (0.9, 1.3), (1.7, 2)])
def test_every_segment_is_within_the_limits(upload, tmp_path, least, most):
    curated = curate(upload, tmp_path, min_length=least, max_length=most)
    lengths = [(stop - first) / 25 for first, stop in spans(curated)]
    assert least <= min(lengths) and max(lengths) <= max(most, 1 / 25)
    assert curated.hours == pytest.approx(6.4 / 3600)


def test_a_stall_is_in_no_segment(tmp_path):
    times = [n / 25 + 2 * (n >= 40) for n in range(80)]
    path = write_shots(tmp_path / "a.mp4", [80], times=times, audio=None)
    curated = curate(path, tmp_path / "out")
    assert (spans(curated), lost_seconds(curated)) == ([(0, 39), (90, 130)], {"stall": 2.04})


def test_bad_uploads_are_counted_and_the_others_are_kept(upload, tmp_path):
    (tmp_path / "page.mp4").write_text("<html>")
    sources = [tmp_path / "page.mp4", media.video("corrupt_bytes"), tmp_path / "gone.mp4", upload]
    curated = curate(sources, tmp_path / "out")
    codes = [[finding["code"] for finding in line["findings"]] for line in curated]
    assert codes == [["not_media"], ["corrupt"], ["missing_file"], []]
    assert {row["source_row"] for row in rows(curated)} == {3}
    assert lost_seconds(curated)["corrupt"] > 1 and lost_seconds(curated)["not_media"] == 0


@pytest.mark.parametrize("together", [False, True])
def test_the_manifest_survives_moving(upload, tmp_path, monkeypatch, together):
    (tmp_path / "old/uploads").mkdir(parents=True)
    shutil.copyfile(upload, tmp_path / "old/uploads/a.mp4")
    monkeypatch.chdir(tmp_path / "old")
    curate("uploads", "out")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ("old" if together else "old/out")).rename("new")
    (record, *_) = avsync.read_manifest(f"new/{'out/' * together}manifest.parquet")
    assert len(avsync.load_clip(record, avsync.ClipSpec()).video) == 50


@pytest.mark.parametrize(
    "options",
    [{"keep": "hands"}, {"min_length": -1}, {"max_length": 0.5}, {"min_confidence": float("nan")}],
)
def test_wrong_arguments_are_named(upload, tmp_path, options):
    with pytest.raises(avsync.SpecError, match=next(iter(options))):
        avsync.curate(upload, tmp_path, **options)


@pytest.fixture(scope="module")
def long_upload(tmp_path_factory):
    """Three parts of 20 s. The first border is just before a cut, and the second in a long shot."""
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    return write_shots(path, [200, 310, 140, 700, 150], audio=None)


@pytest.fixture
def short_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_SECONDS", 20)


def test_parts_hand_over_at_a_cut_or_leave_two_usable_pieces(long_upload, tmp_path, short_parts):
    seen = []
    curated = curate(long_upload, tmp_path, progress=lambda *counts: seen.append(counts))
    *before, (a, b), (c, d), last = spans(curated)
    assert [*before, last] == [(0, 200), (200, 510), (510, 650), (1350, 1500)]
    assert (a, c, d) == (650, b, 1350) and 1050 <= b <= 1100
    assert [row["shot"] for row in rows(curated)] == [0, 1, 2, 3, 3, 4]
    assert seen == [(1, 3), (2, 3), (3, 3)]


def test_an_interrupted_run_resumes_to_the_same_manifest(
    long_upload, upload, tmp_path, short_parts, monkeypatch
):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    sources = [upload, long_upload]
    whole = curate(sources, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        curate(sources, tmp_path / "broken", progress=interrupt)
    monkeypatch.setattr(output, "_PIECE_STRETCHES", 1)
    resumed = curate(sources, tmp_path / "broken")
    assert resumed.reused == 1
    one, other = (pq.read_table(run.manifest).drop("avsync_folder") for run in (resumed, whole))
    assert one.equals(other)
    assert curate(sources, tmp_path / "broken").reused == 2


def test_damage_costs_only_its_own_part(long_upload, tmp_path, short_parts):
    content = bytearray(long_upload.read_bytes())
    content[len(content) // 20 : len(content) // 10] = bytes(
        len(content) // 10 - len(content) // 20
    )
    (tmp_path / "a.mp4").write_bytes(content)
    curated = curate(tmp_path / "a.mp4", tmp_path / "out")
    assert (spans(curated)[0], spans(curated)[-1]) == ((510, 650), (1350, 1500))
    assert (lost_seconds(curated), curated.counts["error"]) == ({"corrupt": 20.4}, 1)
