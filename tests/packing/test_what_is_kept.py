"""A pack gives what its source gives, or refuses the spec by name."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import avsync
from avsync import ArrayTrack, ClipSpec, Follow, ImageTrack, MaskTrack, Record, VideoTrack
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import NTSC, STORED, heard_at, numbers, write
from tests.support.packing import packed_one

SPEC = ClipSpec(fps=25, size=(96, 96))


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    run_jobs_in_this_process(monkeypatch)


@pytest.fixture(scope="module")
def movie(tmp_path_factory):
    path = tmp_path_factory.mktemp("kept") / "a.mp4"
    return write(path, seconds=60 / NTSC, fps=NTSC, channels=2, audio="flac")["video"]


def both(tmp_path, record, spec, packed_for=None, start="first"):
    copy = packed_one(tmp_path, record, packed_for or spec)
    return avsync.load_clip(record, spec, start), avsync.load_clip(copy, spec, start)


def saved(path, array):
    np.save(path, array) if path.suffix == ".npy" else Image.fromarray(array).save(path)
    return path


def decibels(one, other):
    return float(10 * torch.log10(255**2 / (one.float() - other).square().mean()))


def test_rows_stay_with_their_frames_when_a_pack_is_retimed(tmp_path, movie):
    record = Record(movie, tracks={"n": saved(tmp_path / "n.npy", np.arange(60))})
    spec = replace(SPEC, fps=16, tracks={"n": ArrayTrack(rate=NTSC)})
    _, clip = both(tmp_path, record, spec, replace(spec, fps=24))
    assert clip.tracks["n"].tolist() == numbers(clip.video)


def test_a_still_mask_moves_with_a_following_window(tmp_path, movie):
    boxes = np.arange(60)[:, None] * [1, 0, 1, 0] + [20, 20, 70, 70]
    mask = np.zeros((96, 160), np.uint8)
    mask[30:60, 60:90] = 255
    tracks = {"box": saved(tmp_path / "box.npy", boxes), "mask": saved(tmp_path / "m.png", mask)}
    kinds = {"box": ArrayTrack(holds="boxes"), "mask": MaskTrack()}
    spec = replace(SPEC, follow=Follow(), tracks=kinds)
    before, after = both(tmp_path, Record(movie, tracks=tracks), spec)
    assert not torch.equal(before.tracks["mask"][0], before.tracks["mask"][-1])
    assert (before.tracks["mask"] != after.tracks["mask"]).float().mean() < 0.002


def test_a_still_that_the_spec_does_not_name_is_cropped_as_in_the_source(tmp_path, movie):
    cutout = np.dstack([render_frame(3), np.tri(96, 160, dtype=np.uint8) * 255])
    tracks = {
        "ref": saved(tmp_path / "ref.jpg", render_frame(7)),
        "matte": saved(tmp_path / "matte.tiff", cutout),
    }
    spec = replace(SPEC, size=(64, 64), tracks={"ref": ImageTrack(), "matte": MaskTrack()})
    record = Record(movie, crop=(0.4, 0, 1, 1), tracks=tracks)
    before, after = both(tmp_path, record, spec, replace(spec, tracks={}))
    torch.testing.assert_close(after.tracks, before.tracks, atol=0, rtol=0)


def test_a_mask_that_was_packed_as_a_video_is_refused_by_name(tmp_path, movie):
    copy = packed_one(tmp_path, Record(movie, tracks={"matte": movie}), SPEC)
    with pytest.raises(avsync.PackMismatchError, match="'matte' as VideoTrack.*MaskTrack"):
        avsync.load_clip(copy, replace(SPEC, tracks={"matte": MaskTrack()}))


def test_an_unnamed_track_of_another_shape_keeps_its_own_size(tmp_path, movie):
    square = write(tmp_path / "b.mp4", seconds=60 / NTSC, fps=NTSC, size=(64, 64), audio=None)
    spec = replace(SPEC, tracks={"side": VideoTrack(size="native")})
    _, clip = both(tmp_path, Record(movie, tracks={"side": square["video"]}), spec, SPEC)
    assert numbers(clip.tracks["side"]) == numbers(clip.video)


def test_tracks_whose_names_differ_only_in_punctuation_get_a_file_each(tmp_path, movie):
    rows = {"a b": np.zeros(60), "a_b": np.ones(60), "A_b": np.full(60, 2.0)}
    tracks = {name: saved(tmp_path / f"{own[0]:g}.npy", own) for name, own in rows.items()}
    spec = replace(SPEC, tracks=dict.fromkeys(rows, ArrayTrack()))
    before, after = both(tmp_path, Record(movie, tracks=tracks), spec)
    torch.testing.assert_close(after.tracks, before.tracks)


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"fps": 25}, "fps=16.*fps=25"),
        ({"channels": 2}, "channels=1.*channels=2"),
        ({"sample_rate": 44_100}, "sample_rate=16000.*sample_rate=44100"),
        ({"size": (96, 96)}, r"size=\(48, 48\).*size=\(96, 96\)"),
    ],
)
def test_a_pack_refuses_what_it_did_not_keep(tmp_path, movie, asked, named):
    spec = ClipSpec(fps=16, size=(48, 48))
    copy = packed_one(tmp_path / "first", movie, spec)
    for record in (copy, packed_one(tmp_path / "second", copy, spec)):
        with pytest.raises(avsync.PackMismatchError, match=named):
            avsync.load_clip(record, replace(spec, **asked))


def test_a_following_window_larger_than_the_whole_pack_is_refused(tmp_path, movie):
    boxes = {"box": saved(tmp_path / "box.npy", np.tile([50.0, 20, 110, 80], (60, 1)))}
    spec = ClipSpec(size=(48, 48), tracks={"box": ArrayTrack(holds="boxes")})
    copy = packed_one(tmp_path, Record(movie, tracks=boxes), spec)
    assert avsync.load_clip(copy, replace(spec, follow=Follow())).follow_found.all()
    with pytest.raises(avsync.PackMismatchError, match="would enlarge"):
        avsync.load_clip(copy, replace(spec, follow=Follow(), size=(96, 96)))


def test_a_pack_loads_under_its_own_gate_and_stride(tmp_path, movie):
    spec = replace(SPEC, num_frames=9, fps=15, stride=2, fps_tolerance=0.5)
    before, after = both(tmp_path, movie, spec)
    assert (after.fps, numbers(after.video)) == (before.fps, numbers(before.video))


@pytest.mark.parametrize("gain", [4, 32_768])
@pytest.mark.parametrize("offset", [0, 0.03])
def test_loud_sound_comes_back_as_it_went_in(tmp_path, movie, gain, offset):
    wave = gain * render_audio(1, 16_000, 0, 40_000, 2)
    soundfile.write(tmp_path / "a.wav", wave.T, 16_000, "FLOAT")
    record = Record(movie, tmp_path / "a.wav", audio_offset=offset)
    spec = replace(SPEC, fps=NTSC, channels=2, num_frames=20, audio_context=20)
    before, after = both(tmp_path, record, spec, start=40 / NTSC)
    assert before.audio.abs().max() > 1.5
    torch.testing.assert_close(
        after.audio_with_context, before.audio_with_context, atol=2e-7, rtol=0
    )


def test_a_segment_that_starts_between_samples_gives_the_very_samples(tmp_path, movie):
    spec = replace(SPEC, fps=NTSC, num_frames=5)
    record = Record(movie, start=7 / NTSC, audio_offset=0.00002)
    copy = packed_one(tmp_path / "second", packed_one(tmp_path / "first", record, spec), spec)
    for frame in range(1, 9):
        before = avsync.load_clip(record, spec, (7 + frame) / NTSC).audio
        torch.testing.assert_close(
            avsync.load_clip(copy, spec, frame / NTSC).audio, before, atol=1e-5, rtol=0
        )


def test_offsets_of_tracks_are_applied(tmp_path, movie):
    soundfile.write(tmp_path / "voice.wav", render_audio(3, 16_000, 0, 32_000).T, 16_000)
    tracks = {"control": movie, "voice": tmp_path / "voice.wav"}
    record = Record(movie, tracks=tracks, track_offsets={"control": 3 / NTSC, "voice": 0.25})
    kinds = {"control": VideoTrack(), "voice": avsync.AudioTrack()}
    spec = replace(SPEC, fps=NTSC, gaps="fill", tracks=kinds)
    before, after = both(tmp_path, record, spec)
    assert numbers(after.tracks["control"])[3:] == list(range(57))
    assert heard_at(after.tracks["voice"][:, 4000:], seed=3) == pytest.approx(0, abs=1e-5)
    torch.testing.assert_close(after.tracks_valid, before.tracks_valid)
    assert not after.tracks_valid["voice"][:4000].any() and not after.tracks_valid["control"][2]


def test_a_still_keeps_all_of_its_sound(tmp_path):
    soundfile.write(tmp_path / "a.wav", render_audio(3, 16_000, 0, 32_000).T, 16_000)
    record = Record(saved(tmp_path / "a.jpg", render_frame(5)), tmp_path / "a.wav")
    before, after = both(tmp_path, record, replace(SPEC, clock="audio"))
    assert numbers(after.video) == [5] * 50
    torch.testing.assert_close(after.audio, before.audio, atol=1e-6, rtol=0)


def test_a_folder_of_frames_becomes_a_video(tmp_path):
    (tmp_path / "frames").mkdir()
    for n in range(12):
        saved(tmp_path / f"frames/{n}.png", render_frame(n))
    _, clip = both(tmp_path, Record(tmp_path / "frames"), replace(SPEC, sample_rate=None))
    assert numbers(clip.video) == list(range(12))


def test_depth_that_is_not_whole_keeps_its_values(tmp_path, movie):
    depth = np.random.default_rng(0).random((60, 96, 160), np.float32)
    depth[:, 40, 80] = np.nan
    record = Record(movie, tracks={"depth": saved(tmp_path / "depth.npy", depth)})
    before, after = both(tmp_path, record, replace(SPEC, tracks={"depth": avsync.DepthTrack()}))
    torch.testing.assert_close(after.tracks, before.tracks, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("size", [(1, 1), (45, 75), (16, 4096), (64, 64)])
@pytest.mark.parametrize("fps", [1, 17.3, 240])
def test_any_size_and_rate_is_packed(tmp_path, movie, size, fps):
    spec = ClipSpec(fps=fps, size=size, crop="stretch", sample_rate=None)
    before, after = both(tmp_path, Record(movie, end=0.2), spec)
    assert after.video.shape == before.video.shape and decibels(after.video, before.video) > 24


@pytest.mark.parametrize("crf", [1, 12])
def test_harsh_pictures_do_not_overflow_the_coder(tmp_path, crf):
    rng = np.random.default_rng(0)
    cells = [rng.integers(0, 2, (64 // side, 64 // side), np.uint8) for side in (1, 1, 2, 8, 8, 64)]
    frames = [
        255 * np.dstack([np.kron(c, np.ones((64 // len(c),) * 2, np.uint8))] * 3) for c in cells
    ]
    frames += [255 - frames[-1], frames[-1], frames[3], 255 - frames[3], np.roll(frames[3], 3, 1)]
    (tmp_path / "frames").mkdir()
    for n, frame in enumerate(frames):
        saved(tmp_path / f"frames/{n}.png", frame)
    spec, record = ClipSpec(sample_rate=None), Record(tmp_path / "frames")
    after = avsync.load_clip(packed_one(tmp_path, record, spec, crf=crf), spec).video
    assert min(map(decibels, after, avsync.load_clip(record, spec).video)) > 38


def test_a_higher_crf_takes_less_disk(tmp_path, movie):
    sizes = [
        avsync.pack([movie], tmp_path / str(crf), SPEC, crf=crf).bytes for crf in (1, 12, 24, 51)
    ]
    assert sizes == sorted(set(sizes), reverse=True)


def test_a_track_keeps_its_frames_through_stalls(tmp_path):
    times = [n / 25 for n in (*range(20), *range(40, 60))]
    movie = write(tmp_path / "a.mp4", times=times, seconds=2.4)["video"]
    tracks = {"control": movie, "n": saved(tmp_path / "n.npy", np.arange(40))}
    spec = replace(SPEC, fps=20, gaps="fill", tracks={"control": VideoTrack(), "n": ArrayTrack()})
    before, after = both(tmp_path, Record(movie, tracks=tracks), spec)
    assert numbers(after.video) == numbers(after.tracks["control"]) == after.tracks["n"].tolist()
    assert not after.frames_valid[20:30].any() and not before.frames_valid[20:30].any()


@pytest.mark.parametrize("name", ["pack_v2", "pack_v2_followed"])
def test_an_earlier_pack_can_be_packed_again(tmp_path, name):
    (record,) = avsync.read_manifest(STORED / name / "manifest.parquet")
    follow = Follow(scale=0.6) if "followed" in name else None
    spec = ClipSpec(size=(48, 48), follow=follow)
    before, after = both(tmp_path, record, spec)
    assert numbers(after.video) == numbers(before.video)
    torch.testing.assert_close(after.follow_transforms, before.follow_transforms)
