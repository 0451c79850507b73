"""What a segment takes from its record's row: tracks, text and stills. And running again."""

import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import avsync
from avsync import Record
from avsync.content.lipsync import CorrelationScorer
from avsync.curating import job, run
from avsync.curating.report import write_report
from fixtures.synckit.signals import render_audio
from tests.support import media
from tests.support.curating import rows, scenery, write_shots
from tests.support.faces import RATE, picture, voice
from tests.support.servers import http_server

pytestmark = pytest.mark.usefixtures("quickly")


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    return write_shots(tmp_path_factory.mktemp("uploads") / "a.mp4", [100, 50])


@pytest.mark.parametrize("origin", ["segment", "auto"])
@pytest.mark.parametrize("times", [1, 2])
def test_a_track_that_begins_with_the_segment_stays_with_its_frames(
    upload, tmp_path, curate, origin, times
):
    media.write(tmp_path / "pose.mp4", seconds=4.4, audio=None)
    source = [Record(upload, start=1.6, end=6, tracks={"control": tmp_path / "pose.mp4"})]
    for number in range(times):
        source = curate(source, f"out{number}", keep="shots").manifest
    track = avsync.VideoTrack(size=(96, 160), origin=origin)
    spec = avsync.ClipSpec(num_frames=5, tracks={"control": track})
    clips = (avsync.load_clip(record, spec, "first") for record in avsync.read_manifest(source))
    assert [media.numbers(clip.tracks["control"])[0] for clip in clips] == [0, 60]


def test_a_tracks_offset_carries_over(upload, tmp_path, curate):
    media.write(tmp_path / "pose.mp4", seconds=7, audio=None)
    record = Record(
        upload, tracks={"control": tmp_path / "pose.mp4"}, track_offsets={"control": 0.2}
    )
    second = avsync.read_manifest(curate([record], keep="shots").manifest)[1]
    spec = avsync.ClipSpec(num_frames=5, tracks={"control": avsync.VideoTrack(size=(96, 160))})
    assert media.numbers(avsync.load_clip(second, spec, "first").tracks["control"])[0] == 95


@pytest.mark.parametrize("first", [0, 40])
def test_sound_depth_and_points_stay_with_their_frames(upload, tmp_path, curate, first):
    """The tracks span the whole upload, or the record's segment from frame 40."""
    numbers = np.arange(first, 150, dtype=np.float32)
    np.save(tmp_path / "depth.npy", numbers[:, None, None] * np.ones((36, 64), np.float32))
    np.save(tmp_path / "points.npy", np.stack([numbers / 2, 0 * numbers + 9], 1)[:, None])
    wave = render_audio(media.SEED, RATE, first * RATE // 25, (150 - first) * RATE // 25)[0]
    soundfile.write(tmp_path / "voice.wav", wave, RATE)
    tracks = {path.stem: path for path in tmp_path.iterdir()}
    kinds = {
        "depth": avsync.DepthTrack(),
        "points": avsync.ArrayTrack(holds="points"),
        "voice": avsync.AudioTrack(),
    }
    curated = curate([Record(upload, start=1.6, tracks=tracks)], keep="shots")
    spec = avsync.ClipSpec(num_frames=20, tracks=kinds)
    for record, frame in zip(avsync.read_manifest(curated.manifest), (40, 100), strict=True):
        loaded, expected = avsync.load_clip(record, spec, "first").tracks, range(frame, frame + 20)
        assert loaded["depth"][:, 0, 0, 0].tolist() == [*expected]
        assert (2 * loaded["points"][:, 0, 0]).tolist() == [*expected]
        assert media.heard_at(loaded["voice"]) == pytest.approx(frame / 25, abs=1e-4)


@pytest.mark.parametrize("root", ["http://{host}/?token=dummy", "http://me:dummy@{host}"])
def test_a_roots_password_is_in_no_file(upload, tmp_path, curate, monkeypatch, root):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(run, "write_report", write_report)
    with http_server(upload.parent) as server:
        root = root.format(host=server.url.removeprefix("http://"))
        curated = curate(avsync.read_manifest(["a.mp4", "gone.mp4"], root=root), keep="shots")
    assert curated.segments == 2 and "data:video/mp4" in curated.report.read_text()
    for path in filter(Path.is_file, curated.folder.rglob("*")):
        text = pq.read_table(path).to_pylist() if path.suffix == ".parquet" else path.read_text()
        assert not re.search("[:=]dummy", str(text)), path


def test_a_rows_own_signature_is_only_in_a_manifest_for_its_owner(upload, curate):
    pytest.importorskip("aiohttp")
    with http_server(upload.parent) as server:
        curated = curate([Record(f"{server.url}/a.mp4?token=dummy")], keep="shots")
    tables = {path: pq.read_table(path) for path in curated.folder.rglob("*.parquet")}
    holders = [path for path, table in tables.items() if "dummy" in str(table.to_pylist())]
    assert holders == [curated.manifest] and curated.manifest.stat().st_mode & 0o077 == 0


def test_text_that_covers_more_than_the_segment_moves_to_source_text(upload, curate):
    source = [
        Record(upload, text="both"),
        Record(upload, end=4, text="one"),
        Record(upload, end=4.6, text="one and a bit"),
    ]
    expected = [(None, "both"), (None, "both"), ("one", None), (None, "one and a bit")]
    for out in "first", "second":
        source = avsync.read_manifest(curate(source, out, keep="shots").manifest)
        assert [(record.text, record.extra.get("source_text")) for record in source] == expected


@pytest.fixture
def stills(tmp_path):
    Image.fromarray(picture([0.2])).save(tmp_path / "face.png")
    barred = np.pad(scenery(1, levels=(30, 150)), ((20, 20), (0, 0), (0, 0)))
    Image.fromarray(barred).save(tmp_path / "view.png")
    return [Record(tmp_path / f"{name}.png", text=name) for name in ("face", "view")]


def test_stills_are_kept_as_shots(stills, curate):
    face, view = avsync.read_manifest(curate(stills, keep="shots").manifest)
    assert (face.text, face.start, face.end, face.crop) == ("face", None, None, None)
    assert view.crop == pytest.approx((0, 20 / 112, 1, 92 / 112), abs=0.01)


def test_a_still_with_a_face_is_kept_with_its_track_and_its_part_of_the_sound(
    stills, curate, tmp_path
):
    soundfile.write(tmp_path / "a.wav", voice(1, 4), RATE)
    talking = Record(stills[0].video, audio=tmp_path / "a.wav", start=1, end=3)
    curated = curate([*stills, talking], keep="faces")
    assert [(loss.cause, loss.records) for loss in curated.losses] == [("no_face", 1)]
    face, talking = avsync.read_manifest(curated.manifest)
    assert (talking.start, talking.end) == (1, 3)
    spec = avsync.ClipSpec(size=(32, 32), sample_rate=None, follow=avsync.Follow(scale=0.8))
    assert avsync.load_clip(face, spec).video[:, :, :16].min() > 170  # all of it is skin


def test_a_still_is_an_error_where_speakers_are_sought(stills, curate):
    for line in curate(stills):
        assert line["status"] == "error" and "--keep faces" in line["findings"][0]["message"]


def test_a_rerun_reads_neither_its_own_output_nor_needs_its_parts(upload, tmp_path, curate):
    shutil.copyfile(upload, tmp_path / "a.mp4")
    first = rows(curate(tmp_path / "**" / "*.*", keep="faces"))
    shutil.rmtree(tmp_path / "out" / "parts")
    again = curate(tmp_path / "**" / "*.*", keep="faces")
    assert (len(again), again.reused, rows(again)) == (1, 0, first)


def test_a_moved_folder_does_not_load_what_lies_at_its_old_place(upload, tmp_path, curate):
    (tmp_path / "old").mkdir()
    shutil.copyfile(upload, tmp_path / "old/a.mp4")
    curate(tmp_path / "old/a.mp4", "old/out", keep="shots")
    (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "old").mkdir()
    write_shots(tmp_path / "old/a.mp4", [160])
    record = avsync.read_manifest(tmp_path / "new/out/manifest.parquet")[0]
    assert (tmp_path / "new/a.mp4").samefile(record.video)


def test_results_are_not_reused_under_other_weights(upload, curate, monkeypatch):
    curate(upload)
    assert curate(upload).reused == 1
    fit = CorrelationScorer.default()
    other = CorrelationScorer(-fit.mouth_mix, fit.voice_mix, fit.strengths, fit.threshold)
    monkeypatch.setattr(job.CorrelationScorer, "default", lambda: other)
    assert curate(upload).reused == 0
