"""Tracks, motion frames and audio context state their own time, and it is the clip's."""

import numpy as np
import pytest
import torch

import avsync
from avsync import ArrayTrack, ImageTrack, MaskTrack, Mel, Record, References, VideoTrack
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.media import (
    CASES,
    CORPUS,
    NTSC,
    heard_at,
    load,
    npy,
    numbers,
    png,
    problems,
    video,
    write,
)

PLAIN, SEED = video("mp4_25"), CASES["mp4_25"]["seed"]


@pytest.mark.parametrize("main", ["mp4_25", "vfr_jitter", "vfr_drops", "ts_offset", "mkv_aac"])
def test_every_kind_of_track_is_on_the_clock(main):
    case = CASES[main]
    record = Record(
        case["video"],
        tracks={
            "control": video("mp4_50"),
            "face": video("webm_opus"),
            "mask": video("mp4_5994"),
            "ref": png(render_frame(999)),
            "times": npy(np.arange(800) / 100),
        },
    )
    tracks = {
        "control": VideoTrack(),
        "face": VideoTrack(size=(64, 64)),
        "mask": MaskTrack(),
        "ref": ImageTrack(),
        "times": ArrayTrack(rate=100),
    }
    for seed in range(3):
        clip = load(record, "random", seed, num_frames=20, fps=25, tracks=tracks, audio_context=2)
        assert problems(case, clip) == {}
        ticks = heard_at(clip.audio, seed=case["seed"]) + np.arange(20) / 25
        taken = [case["frame_times"][case["frame_numbers"].index(n)] for n in numbers(clip.video)]
        shown = {"mask": clip.tracks["mask"].expand(-1, 3, -1, -1)}
        for name, rate in [("control", 50), ("face", 29.97), ("mask", 59.94)]:
            times = np.array(numbers(shown.get(name, clip.tracks[name]))) / rate
            assert np.abs(times - taken).max() <= 0.5 / rate + 0.002
        assert np.abs(clip.tracks["times"].numpy() - taken).max() <= 0.007
        assert numbers(clip.tracks["ref"][None]) == [999]
        assert clip.tracks["face"].shape == (20, 3, 64, 64)
        context = heard_at(clip.audio_with_context, seed=case["seed"])
        assert context == pytest.approx(ticks[0] - 2 / 25, abs=1e-4)


def test_a_track_shares_the_crop_and_flip_at_another_size(tmp_path):
    def dot(scale):
        picture = np.zeros((96 * scale, 160 * scale, 3), np.uint8)
        picture[36 * scale : 44 * scale, 76 * scale : 84 * scale] = 255
        return picture

    small, large = (
        write(tmp_path / f"{n}.mp4", seconds=1, draw=lambda _, n=n: dot(n), options={"crf": "0"})
        for n in (1, 3)
    )
    tracks = {"mask": large["video"], "point": npy([[[80, 40, 0.9]]] * 25)}
    tracks["box"] = npy([[76 / 160, 36 / 96, 84 / 160, 44 / 96]] * 25)
    kinds = {
        "mask": MaskTrack(),
        "point": ArrayTrack(rate=25, holds="points"),
        "box": ArrayTrack(align="frame", holds="boxes", normalized=True),
    }
    record = Record(small["video"], crop=(0.1, 0.1, 0.95, 0.9), tracks=tracks)
    flips = set()
    for seed in range(6):
        clip = load(record, seed=seed, size=(150, 150), crop="random", flip=0.5, tracks=kinds)
        flips.add(clip.plan.geometry.flipped)
        x, y, score = clip.tracks["point"][0, 0].tolist()
        assert score == pytest.approx(0.9) and clip.tracks["mask"].unique().tolist() == [0, 255]
        for frames in (clip.video, clip.tracks["mask"]):
            down, across = (frames[0, 0] > 128).nonzero().T + 0.5
            assert (float(across.mean()), float(down.mean())) == pytest.approx((x, y), abs=1)
        edges = [across.min(), down.min(), across.max(), down.max()]
        assert clip.tracks["box"][0].tolist() == pytest.approx(list(map(float, edges)), abs=1.5)
    assert flips == {False, True}


def test_a_track_that_ends_early():
    record = Record(PLAIN, tracks={"control": CASES["control_mismatch"]["control"]})
    spec = {"num_frames": 25, "tracks": {"control": VideoTrack()}}
    with pytest.raises(avsync.TrackError, match=r"control.mp4: .*ends at \d\.\d+ s.*needs 7-8 s"):
        load(record, 7, **spec)
    for seed in range(15):
        clip = load(record, "random", seed, **spec)
        assert numbers(clip.tracks["control"]) == numbers(clip.video)


def test_alignment_by_frame(tmp_path):
    pose = write(tmp_path / "pose.mp4", seconds=240 / 29, fps=29, audio=None)["video"]
    spec = {"num_frames": 9, "stride": 2, "tracks": {"pose": VideoTrack(align="frame")}}
    clip = load(Record(video("mp4_2997"), tracks={"pose": pose}), 7, **spec)
    assert numbers(clip.tracks["pose"]) == numbers(clip.video)
    with pytest.raises(avsync.TrackError, match="240 frames and the video 200"):
        load(Record(PLAIN, tracks={"pose": pose}), **spec)


def test_a_still_stands_in_and_a_missing_track_is_filled_and_marked():
    kinds = {
        "background": VideoTrack(),
        "mask": MaskTrack(fill=255),
        "lips": ArrayTrack(rate=25, fill=-1, shape=(20, 2)),
        "ref": ImageTrack(fill=0, size=(8, 6)),
    }
    clip = load(
        Record(PLAIN, tracks={"background": png(render_frame(5))}), num_frames=3, tracks=kinds
    )
    assert numbers(clip.tracks["background"]) == [5, 5, 5]
    assert torch.equal(clip.tracks["mask"], torch.full((3, 1, 96, 160), 255))
    assert torch.equal(clip.tracks["lips"], torch.full((3, 20, 2), -1.0))
    assert clip.tracks["ref"].shape == (3, 8, 6)
    assert [name for name, valid in clip.tracks_valid.items() if valid.any()] == ["background"]
    with pytest.raises(avsync.TrackError, match="no track 'background'"):
        load(PLAIN, tracks=kinds)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(np.array([{"code": 1}])), "holds object"),
        (b"not an array", "not a .npy"),
        (npy(np.zeros((200, 3))).replace(b"3)", b"3("), "not a .npy"),
        (npy(np.zeros((200, 3)))[:-8], "header promises"),
        (npy(np.zeros(200)), "need 2 coordinates"),
    ],
    ids=["pickle", "other", "header", "cut", "shape"],
)
def test_bad_arrays(content, cause):
    with pytest.raises(avsync.RecordError, match=cause):
        load(
            Record(PLAIN, tracks={"a": content}), tracks={"a": ArrayTrack(rate=25, holds="points")}
        )


def test_arrays_in_any_memory_order():
    rows = np.asfortranarray(np.arange(1200, dtype=">i4").reshape(200, 2, 3))
    clip = load(
        Record(PLAIN, tracks={"a": npy(rows)}), 2, num_frames=3, tracks={"a": ArrayTrack(rate=25)}
    )
    assert clip.tracks["a"].tolist() == rows[50:53].tolist()


def test_motion_frames_are_the_ticks_before_the_clip():
    clip = load(video("mp4_50"), 2, num_frames=4, fps=25, motion_frames=5)
    assert numbers(clip.motion) + numbers(clip.video) == list(range(90, 108, 2))
    assert clip.motion_valid.all()
    variable = load(video("vfr_jitter"), 4, num_frames=4, fps=16, motion_frames=8)
    case = CASES["vfr_jitter"]
    times = [case["frame_times"][case["frame_numbers"].index(n)] for n in numbers(variable.motion)]
    ticks = heard_at(variable.audio, seed=case["seed"]) + np.arange(-8, 0) / 16
    assert np.abs(times - ticks).max() < 0.04


@pytest.mark.parametrize(
    ("record", "first"), [(Record(PLAIN), 0), (Record(PLAIN, start=2, end=2.24), 50)]
)
def test_motion_and_context_stop_at_the_edges(record, first):
    clip = load(record, (first + 2) / 25, num_frames=3, motion_frames=4, audio_context=4)
    assert clip.motion_valid.tolist() == [False, False, True, True]
    assert numbers(clip.motion[2:]) == [first, first + 1] and not clip.motion[:2].any()
    real = 6 if first else 9
    assert clip.audio_with_context_valid.tolist() == [2 <= n // 640 < 2 + real for n in range(7040)]
    assert not clip.audio_with_context[:, ~clip.audio_with_context_valid].any()
    assert torch.equal(clip.audio_with_context[:, 2560:-2560], clip.audio)


@pytest.mark.parametrize("fps", [25, 16, "30000/1001"])
def test_audio_windows_are_exactly_one_per_frame(fps):
    clip = load(PLAIN, 2, num_frames=33, fps=fps, audio_context=2)
    period = float(1 / clip.fps)
    windows, valid = clip.audio_windows()
    assert windows.shape == (33, round(5 * period * 16000), 1) and valid[:-1].all()
    for k in (0, 17, 32):
        assert heard_at(windows[k].T, seed=SEED) == pytest.approx(2 + (k - 2) * period, abs=2e-4)
    # Like wav2vec 2.0, these features are one row short.
    rows = clip.audio_with_context.shape[1] // 320 - 1
    features = (2 - 2 * period + torch.arange(rows) / 50)[:, None]
    windows, valid = clip.audio_windows(features, rate=50)
    assert len(windows) == 33 and valid[:-2].all() and not valid[-1, -1]
    assert (windows[:, 0, 0] - (2 + (torch.arange(33) - 2) * period)).abs().max() <= 0.0101
    with pytest.raises(avsync.SpecError, match="do not cover"):
        clip.audio_windows(features, rate=100)


def test_mel_equals_librosa_on_the_whole_sound():
    librosa = pytest.importorskip("librosa")
    clip = load(PLAIN, 2, num_frames=10, mel=Mel())
    whole = load(PLAIN, size=(8, 8)).audio[0].numpy()
    power = librosa.feature.melspectrogram(y=whole, sr=16000, n_fft=400, hop_length=160, n_mels=80)
    np.testing.assert_allclose(clip.mel[0, 8:50], np.log10(power[8:50, 200:240]), atol=1e-3)
    assert load(video("mp4_2997"), num_frames=81, mel=Mel(bands=40)).mel.shape == (1, 40, 324)


def test_a_reference_window_never_overlaps():
    record = Record(PLAIN, start=1, end=2.4)
    for seed in range(12):
        clip = load(record, "random", seed, num_frames=16, reference_window=True)
        shown, other = numbers(clip.video), numbers(clip.reference_window)
        assert other == list(range(other[0], other[0] + 16)) and not set(other) & set(shown)
        assert 25 <= other[0] <= 44
    with pytest.raises(avsync.ShortClipError, match="no room for a reference window"):
        load(record, "random", num_frames=18, reference_window=True)


def test_mismatched_audio_keeps_its_distance():
    shifts = []
    for seed in range(10):
        clip = load(Record(PLAIN, end=3), "random", seed, num_frames=25, mismatch_gap=1.2)
        heard = heard_at(clip.mismatched_audio, seed=SEED)
        assert heard == pytest.approx(float(clip.plan.mismatch_start), abs=1e-4)
        shifts.append(heard - numbers(clip.video)[0] / 25)
    assert min(map(abs, shifts)) >= 1.199 and min(shifts) < 0 < max(shifts)


def test_references_keep_their_own_rates(tmp_path):
    write(tmp_path / "voice.wav", codec=None, audio="pcm_s16le", rate=22050, channels=2)
    references = [
        {"type": "image", "path": png(render_frame(4))},
        {"type": "video", "path": video("mp4_2997")},
        {"type": "video", "path": CORPUS / "no_audio.mp4"},
        {"type": "audio", "path": tmp_path / "voice.wav"},
    ]
    spec = {"num_frames": 2, "fps": 16, "references": References(size=48, max_seconds=1)}
    image, moving, mute, voice = load(Record(PLAIN, references=references), **spec).references
    assert numbers(image.video) == [4] and image.video.shape == (1, 3, 48, 80)
    assert numbers(moving.video) == list(range(30)) and moving.fps == NTSC
    assert heard_at(moving.audio, 44100, CASES["mp4_2997"]["seed"]) == pytest.approx(0, abs=1e-4)
    assert mute.audio is None and len(mute.video) == 25
    np.testing.assert_allclose(voice.audio, render_audio(7, 22050, 0, 22050, 2), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "frames", "fps"),
    [
        ("wan-s2v", 80, 16),
        ("infinitetalk", 81, 25),
        ("minimax-h3", 124, 24),
        ("latentsync", 16, 25),
    ],
)
def test_presets_load_in_sync(name, frames, fps):
    spec = avsync.ClipSpec.preset(name, resampler="soxr")
    clip = avsync.load_clip(video("mp4_23976"), spec, "random", seed=0)
    assert (len(clip.video), clip.fps) == (frames, fps)
    assert problems(CASES["mp4_23976"], clip) == {}
