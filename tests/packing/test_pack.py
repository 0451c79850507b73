import json
import shutil
import tarfile
from fractions import Fraction

import numpy as np
import pytest
import torch

import avsync
from avsync import ArrayTrack, ClipSpec, ImageTrack, MaskTrack, Record, VideoTrack
from avsync.packing import transcode
from avsync.packing.job import PackJob
from fixtures.synckit.signals import render_frame
from tests.support.cli import run
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import CASES, STORED, TALK, heard_at, load, numbers, png, video, write
from tests.support.packing import SPEC, assert_in_sync_after_packing, packed_one

SOUND = [case for case in CASES.values() if case["group"] == "A"]


@pytest.fixture(autouse=True)
def no_workers(monkeypatch, request):
    if not request.node.get_closest_marker("slow"):
        run_jobs_in_this_process(monkeypatch)


@pytest.mark.slow
def test_every_sound_case_is_still_in_sync(tmp_path):
    assert_in_sync_after_packing(SOUND, tmp_path)


@pytest.mark.parametrize("name", ["audio_gap_mkv", "audio_late_mp4", "mp4_2997"])
def test_sound_is_lossless_and_gaps_stay_marked(tmp_path, name):
    spec = ClipSpec(fps=24, size=(32, 32), max_audio_gap=1, channels=2)
    before = avsync.load_clip(video(name), spec)
    after = avsync.load_clip(packed_one(tmp_path, video(name), spec), spec)
    assert torch.equal(after.audio_valid, before.audio_valid)
    assert bool(after.audio_valid.all()) == (name == "mp4_2997")
    torch.testing.assert_close(after.audio, before.audio, atol=1e-5, rtol=0)


def test_a_stall_stays_a_stall(tmp_path):
    with pytest.raises(avsync.FrameGapError):
        load(packed_one(tmp_path, video("vfr_screen"), SPEC), fps=24)


@pytest.mark.parametrize("shard_size", [None, 10])
def test_tracks_segments_offsets_and_crops_are_applied(tmp_path, shard_size):
    mask = write(tmp_path / "mask.mp4", seconds=8, audio=None)["video"]
    (tmp_path / "ref.png").write_bytes(png(render_frame(999)))
    np.save(tmp_path / "times.npy", np.arange(800) / 100)
    np.save(tmp_path / "dot.npy", np.tile([0.5, 0.25], (200, 1)))
    kinds = {
        "control": VideoTrack(),
        "mask": MaskTrack(),
        "ref": ImageTrack(),
        "times": ArrayTrack(rate=100, origin="audio"),
        "dot": ArrayTrack(align="frame", holds="points", normalized=True),
    }
    tracks = {"control": video("mp4_50"), "mask": mask, "ref": tmp_path / "ref.png"}
    tracks |= {name: tmp_path / f"{name}.npy" for name in ("times", "dot")}
    record = Record(
        video("mp4_25"),
        id="one",
        text="hi",
        start=2,
        end=4,
        audio_offset=0.2,
        crop=(0.1, 0, 0.9, 1),
        tracks=tracks,
    )
    spec = ClipSpec(fps=20, size=(96, 96), tracks=kinds)
    packed_one(tmp_path, record, spec, shard_size=shard_size)
    (tmp_path / "pack").rename(tmp_path / "moved")
    (copy,) = avsync.read_manifest(tmp_path / "moved/manifest.parquet")
    before, after = avsync.load_clip(record, spec), avsync.load_clip(copy, spec)

    assert (after.id, after.text, len(after.video)) == ("one", "hi", 40)
    assert heard_at(after.audio, seed=CASES["mp4_25"]["seed"]) == pytest.approx(1.8, abs=1e-4)
    assert numbers(after.video) == numbers(before.video)
    assert numbers(after.tracks["control"]) == numbers(before.tracks["control"])
    assert numbers(after.tracks["ref"][None]) == [999]
    for name in ("mask", "times", "dot"):
        torch.testing.assert_close(after.tracks[name], before.tracks[name])
    if shard_size:
        (shard,) = (tmp_path / "moved/shards").iterdir()
        with tarfile.open(shard) as tar:
            assert len(tar.getnames()) == 8 and not (tmp_path / "moved/clips").exists()
        (plain,) = avsync.read_manifest(shard)
        assert (plain.text, sorted(plain.tracks)) == ("hi", sorted(tracks))
        torch.testing.assert_close(avsync.load_clip(plain, spec).tracks, after.tracks)


def test_without_an_fps_the_specs_stride_still_applies(tmp_path):
    spec = ClipSpec(num_frames=5, stride=2, size=48, sample_rate=None)
    clip = avsync.load_clip(packed_one(tmp_path, video("mp4_2997"), spec), spec)
    assert (clip.fps, numbers(clip.video)) == (Fraction(15000, 1001), [0, 2, 4, 6, 8])


def test_the_picture_is_close(tmp_path):
    spec = ClipSpec(num_frames=20, fps=25, size=(256, 256))
    before = avsync.load_clip(TALK, spec).video.float()
    after = avsync.load_clip(packed_one(tmp_path, Record(TALK, end=1), spec), spec).video
    assert 10 * torch.log10(255**2 / (after - before).square().mean()) > 36


def test_failures_are_listed_and_a_rerun_does_only_what_is_missing(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("mp4_25", "bt709", "corrupt_bytes", "no_audio"):
        shutil.copyfile(video(name), tmp_path / f"in/{name}.mp4")
    arguments = ["pack", tmp_path / "in", "--out", tmp_path / "out", "--fps", 24, "--size", "32x32"]
    first = run(*arguments, "--json")
    lines = list(map(json.loads, first.stdout.splitlines()))
    assert first.exit_code == 1
    assert [[f["code"] for f in line["findings"]] for line in lines] == [
        [],
        ["corrupt"],
        [],
        ["no_audio"],
    ]
    assert len([path for path in (tmp_path / "out/clips").rglob("*") if path.is_file()]) == 2
    (tmp_path / "out" / lines[0]["packed"]).unlink()
    assert "2 of 4 records packed (3 by an earlier run)" in run(*arguments).stdout
    assert (tmp_path / "out" / lines[0]["packed"]).exists()


@pytest.mark.parametrize("fault", ["write_frame", "write_sound"])
def test_verification_catches_a_wrong_copy(tmp_path, monkeypatch, fault):
    write_it = getattr(transcode.Mp4Writer, fault)

    def one_late(writer, at, data):
        write_it(writer, at + (at > 10) * (1 if fault == "write_frame" else 100), data)

    monkeypatch.setattr(transcode.Mp4Writer, fault, one_late)
    row = PackJob(SPEC, tmp_path, 14, False).run(Record(video("mp4_25")), "abc")
    assert row["code"] == "out_of_sync" and not list(tmp_path.rglob("*.mp4"))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_pack_loads(version):
    (record,) = avsync.read_manifest(STORED / f"pack_v{version}/manifest.parquet")
    clip = load(record, fps=25)
    assert numbers(clip.video) == list(range(50, 60))
    assert heard_at(clip.audio, seed=CASES["mp4_25"]["seed"]) == pytest.approx(2, abs=1e-4)


@pytest.mark.slow
def test_a_record_that_is_listed_often_goes_into_every_shard(tmp_path):
    records = [Record(video("mp4_25"), end=0.2)] * 24
    packed = avsync.pack(records, tmp_path, ClipSpec(size=(16, 16)), shard_size=1, workers=4)
    assert packed.counts == {"ok": 24, "error": 0}
    assert {file.name for file in tmp_path.glob("[!.]*")} == {"manifest.parquet", "parts", "shards"}


def test_the_stored_pack_keeps_every_kind_of_track():
    (record,) = avsync.read_manifest(STORED / "pack_v3/manifest.parquet")
    kinds = {
        "control": VideoTrack(),
        "mask": MaskTrack(),
        "ref": ImageTrack(),
        "n": ArrayTrack(),
        "depth": avsync.DepthTrack(size="native"),
        "voice": avsync.AudioTrack(),
    }
    spec = {"size": (48, 48), "follow": avsync.Follow(inside=True), "face": True, "tracks": kinds}
    clip, frames = load(record, **spec), list(range(50, 60))
    tracks = clip.tracks
    assert numbers(tracks["control"]) == numbers(tracks["mask"].expand(-1, 3, -1, -1)) == frames
    assert tracks["n"].tolist() == (tracks["depth"][:, 0, 0, 0] / 300).tolist() == frames
    assert numbers(tracks["ref"][None]) == [999]
    assert heard_at(tracks["voice"], seed=3) == pytest.approx(2, abs=1e-5)
    assert tracks["voice"].max() > 1.5
    assert clip.face_boxes[0].tolist() == pytest.approx([9, 9, 39, 39], abs=0.3)
    with pytest.raises(avsync.TrackError, match="inside=True"):
        load(record, **spec | {"follow": avsync.Follow()})
