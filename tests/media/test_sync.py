"""Frames and sound that state their own time agree, in every container and codec."""

from fractions import Fraction

import numpy as np
import pytest

import avsync
from fixtures.synckit import conform
from tests.support.media import (
    CASES,
    NTSC,
    heard_at,
    load,
    numbers,
    problems,
    video,
    with_edits,
    write,
)

SOUND = [name for name, case in CASES.items() if case["group"] == "A"]


@pytest.mark.parametrize("name", SOUND)
def test_corpus_at_its_own_rate_and_retimed(name):
    case = CASES[name]
    assert conform.problems(case, Fraction(case["fps"]), None) == []
    assert conform.problems(case, Fraction(24), (80, 80)) == []


FORMATS = {
    "hidden_b_frames.avi": {"audio": "pcm_s16le"},
    "mpeg4_b_frames.avi": {"codec": "mpeg4", "options": {"bf": "2"}, "audio": "pcm_s16le"},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj422p", "audio": "pcm_u8", "rate": 16000},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}, "audio": "mp2"},
    "open_gop.ts": {"codec": "libx265", "audio": "ac3", "channels": 2},
    "open_gop.mp4": {"options": {"x264-params": "open-gop=1"}, "fps": NTSC},
    "open_gop.mkv": {"options": {"x264-params": "open-gop=1"}, "audio": "pcm_s24le"},
    "intra_refresh.mp4": {"options": {"x264-params": "intra-refresh=1", "bf": "0"}},
    "layers.mp4": {
        "codec": "libx265",
        "options": {"x265-params": "log-level=none:keyint=24:temporal-layers=4"},
    },
    "negative_offsets.mp4": {"muxer": {"movflags": "negative_cts_offsets"}},
    "opus.mp4": {"audio": "libopus"},
    "flac.mp4": {"audio": "flac", "rate": 44100},
    "alac.mov": {"audio": "alac", "channels": 2},
    "mp3.mp4": {"audio": "libmp3lame", "rate": 22050},
    "eight_channels.mp4": {"channels": 8},
    "vorbis.webm": {"codec": "libvpx", "audio": "vorbis", "channels": 2, "rate": 44100},
    "prores.mov": {"codec": "prores", "pixel_format": "yuv422p10le", "audio": "pcm_f32le"},
    "ffv1.mkv": {"codec": "ffv1", "pixel_format": "bgr0", "audio": "flac"},
    "plain.flv": {"rate": 44100},
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.slow
def test_other_formats(tmp_path, name):
    case = write(tmp_path / name, **FORMATS[name])
    fps = Fraction(case["fps"])
    for first in (0, 22, 23, 24, 49, 70):
        for stride in (1, 3):
            clip = load(case["video"], first / fps, num_frames=9, stride=stride)
            assert numbers(clip.video) == list(range(first, first + 9 * stride, stride))
            assert problems(case, clip) == {}


@pytest.mark.parametrize("name", ["wobble.mkv", "wobble.mp4"])
def test_wobbling_stamps_do_not_move_samples(tmp_path, name):
    wobble = np.random.default_rng(0).uniform(-0.01, 0.01, 1000)
    case = write(tmp_path / name, restamp=lambda n, t: t + (n > 1) * wobble[n])
    for start in (0, 1.2, 2.6):
        clip = load(case["video"], start, num_frames=25)
        assert problems(case, clip) == {}
        assert clip.audio_valid.all()


def test_a_small_lasting_step_is_followed_and_marked(tmp_path):
    case = write(tmp_path / "step.mp4", restamp=lambda n, t: t + 0.008 * (t > 2))
    assert heard_at(load(case["video"], 3, num_frames=20).audio) == pytest.approx(2.992, abs=1e-4)
    assert int((~load(case["video"], 1.6, num_frames=20).audio_valid).sum()) == 128


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write(tmp_path_factory.mktemp("edits") / "plain.mp4")


@pytest.mark.parametrize(
    ("edits", "shown"),
    [
        ([(2, 0, 1)], range(50)),
        ([(1.5, 1.01, 1)], range(26, 63)),
        ([(0.5, None, 1), (2, 1, 1)], range(25, 75)),
        ([(1, 1, 1), (1, 2, 1)], range(25, 75)),
    ],
    ids=["trimmed end", "between frames", "delayed", "segments that join"],
)
def test_edit_lists_play_as_in_a_player(tmp_path, plain, edits, shown):
    clip = load(with_edits(plain["video"], tmp_path / "edited.mp4", edits))
    assert numbers(clip.video) == list(shown)
    assert heard_at(clip.audio) == pytest.approx(shown[0] / 25, abs=1e-4)


def test_an_edit_that_changes_speed_is_refused_by_name(tmp_path, plain):
    with pytest.raises(avsync.UnsupportedMediaError, match="edited.mp4: its edit list.*speed"):
        load(with_edits(plain["video"], tmp_path / "edited.mp4", [(1, 0, 2)]))


@pytest.mark.parametrize("box", [b"ctts", b"stss"])
def test_an_mp4_that_lost_a_table_still_gives_the_right_frames(tmp_path, plain, box):
    whole = with_edits(plain["video"], tmp_path / "whole.mp4", [(4, 0, 1)]).read_bytes()
    at = whole.rindex(box)
    content = (whole[:at] + b"free" + whole[at + 4 :]).replace(b"edts", b"free")
    for first in (0, 1, 30, 47):
        clip = load(content, first / 25, num_frames=6, sample_rate=None)
        assert numbers(clip.video) == list(range(first, first + 6))


def test_a_capture_that_begins_mid_gop_starts_at_its_first_keyframe(tmp_path):
    case = write(tmp_path / "whole.ts")
    content = (tmp_path / "whole.ts").read_bytes()
    clip = load(content[188 * 60 :], num_frames=25)
    assert numbers(clip.video)[0] in (24, 48)
    assert problems(case, clip) == {}


@pytest.mark.parametrize("name", ["mp4_25", "hevc_open_gop", "ts_offset", "av1"])
def test_skipping_frames_and_using_threads_change_no_pixel(name):
    every = load(video(name), sample_rate=None).video
    spec = avsync.ClipSpec(num_frames=12, stride=7, sample_rate=None)
    for threads in (1, 3):
        clip = avsync.load_clip(video(name), spec, 2.1, threads=threads)
        assert (clip.video == every[list(clip.plan.frame_indices)]).all()


@pytest.mark.parametrize("name", SOUND)
def test_the_true_rate_is_found(name):
    plan = load(video(name), num_frames=1, sample_rate=None).plan
    halved = name == "vfr_30_to_15"
    assert plan.source_fps == Fraction(CASES[name]["fps"]) or (halved and plan.source_fps == 15)


@pytest.mark.parametrize("name", ["mp4_2997", "mkv_aac"])
def test_shots_cut_at_milliseconds_hold_only_their_own_frames(name):
    for first in range(11, 100, 11):
        start, end = (round(float(frame / NTSC), 3) for frame in (first, first + 11))
        clip = load(avsync.Record(video(name), start=start, end=end))
        assert numbers(clip.video) == list(range(first, first + 11))
