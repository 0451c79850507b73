"""Starts, segments, trims and short clips, judged by the numbers that the frames show."""

import pickle
from fractions import Fraction

import pytest
import torch

import avsync
from avsync import Record
from tests.support.media import CASES, heard_at, load, numbers, problems, video

PLAIN, SEED = video("mp4_25"), CASES["mp4_25"]["seed"]


@pytest.mark.parametrize(
    ("start", "first"),
    [("first", 0), ("center", 95), (2, 50), (2.039, 50), (2.04, 51), ("51/25", 51), (7.6, 190)],
)
def test_starts(start, first):
    clip = load(PLAIN, start, num_frames=10)
    assert numbers(clip.video) == list(range(first, first + 10)) == list(clip.plan.frame_indices)
    assert clip.plan.start == Fraction(first, 25)


@pytest.mark.parametrize("name", ["mp4_2997", "mkv_aac"])
def test_a_float_frame_time_names_its_frame(name):
    for n in (1, 2, 7, 31, 100):
        assert numbers(load(video(name), n * 1001 / 30000, num_frames=1).video) == [n]


@pytest.mark.parametrize("start", [-0.5, 7.64, 9, 1e30])
def test_a_start_without_room_is_refused(start):
    with pytest.raises(avsync.ShortClipError, match="mp4_25.mp4"):
        load(PLAIN, start, num_frames=10)


def test_an_end_far_past_the_files_is_refused():
    assert len(load(Record(PLAIN, start=7, end=9), size=8).video) == 25
    with pytest.raises(avsync.InvalidRecordError, match="mp4_25.mp4: .*ends at 5000 s.*lasts 8 s"):
        load(Record(PLAIN, end=5000), num_frames=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: avsync.load_clip(PLAIN, avsync.ClipSpec(), timeout=0),
        lambda: avsync.ClipSpec(mismatch_gap=-1),
        lambda: avsync.References(max_seconds=0),
    ],
)
def test_a_bad_duration_is_not_called_a_rate(call):
    with pytest.raises(avsync.SpecError, match="not a number of seconds over 0"):
        call()


def test_random_starts_are_seeded_and_reach_every_window():
    record = Record(PLAIN, start=1, end=1.4)
    firsts = [numbers(load(record, "random", seed, num_frames=7).video)[0] for seed in range(30)]
    assert set(firsts) == {25, 26, 27, 28}
    assert firsts[5] == numbers(load(record, "random", 5, num_frames=7).video)[0]


@pytest.mark.parametrize("name", ["vfr_screen", "audio_gap_mp4", "audio_gap_mkv", "short_audio"])
def test_random_starts_step_around_stalls_and_gaps(name):
    clips = [load(video(name), "random", seed, num_frames=40, fps=25) for seed in range(12)]
    assert len({clip.plan.start for clip in clips}) > 5
    for clip in clips:
        assert problems(CASES[name], clip) == {}
        assert int((~clip.audio_valid).sum()) <= 801


def test_a_stall_is_an_error_at_a_given_start():
    with pytest.raises(avsync.FrameGapError, match="max_frame_error=0.125"):
        load(video("vfr_screen"), 1.5, num_frames=90)
    with pytest.raises(avsync.FrameGapError, match="no window loads"):
        load(video("vfr_screen"), "random", num_frames=200)


def test_keyframe_starts():
    firsts = {numbers(load(PLAIN, "keyframe", seed, num_frames=16).video)[0] for seed in range(25)}
    assert firsts == {0, 48, 96, 144}
    inside = load(Record(PLAIN, start=2.4, end=3.6), "keyframe", num_frames=16)
    assert numbers(inside.video)[0] == 60


def test_segments_are_half_open():
    assert numbers(load(Record(PLAIN, start=1, end=1.2)).video) == [25, 26, 27, 28, 29]
    assert numbers(load(Record(PLAIN, start=1.01, end=1.21)).video) == [26, 27, 28, 29, 30]
    assert numbers(load(Record(PLAIN, start=7.9, end=9.9)).video) == [198, 199]


def test_sound_after_a_segment_is_not_the_clips():
    clip = load(Record(PLAIN, start=1, end=1.2), num_frames=2, stride=4)
    assert numbers(clip.video) == [25, 29]
    assert clip.audio_valid.tolist() == [True] * 3200 + [False] * 1920
    assert not clip.audio[:, 3200:].any()


def test_trim():
    assert numbers(load(PLAIN, trim_head=0.1, trim_tail=0.25).video) == list(range(20, 150))


def test_stride_cap_and_gate():
    clip = load(video("mp4_5994"), num_frames=3, max_fps=30)
    assert (clip.fps, numbers(clip.video)) == (Fraction(30000, 1001), [0, 2, 4])
    assert load(video("mp4_23976"), num_frames=3, fps=24, fps_tolerance=0.5).fps == 24
    with pytest.raises(avsync.FrameRateError, match="mp4_25.mp4: 25 fps"):
        load(PLAIN, num_frames=3, fps=24, fps_tolerance=0.5)


def test_retiming_up_repeats_the_earlier_frame():
    assert numbers(load(PLAIN, 7.88, num_frames=6, fps=50).video) == [197, 197, 198, 198, 199, 199]


def test_shorten_obeys_the_frame_rule():
    short = {"num_frames": 81, "frame_rule": "4n+1", "short_clip": "shorten"}
    clip = load(Record(PLAIN, end=1.1), **short)
    assert clip.video.shape[0] == 25 and clip.audio.shape == (1, 16000)
    with pytest.raises(avsync.ShortClipError, match="holds 28 frames.*needs 29"):
        load(Record(PLAIN, end=1.1), min_frames=26, **short)


def test_held_frames_are_marked_and_silent():
    clip = load(PLAIN, 7.6, num_frames=13, short_clip="hold")
    assert numbers(clip.video) == [*range(190, 200), 199, 199, 199]
    assert clip.frames_valid.tolist() == [True] * 10 + [False] * 3
    assert clip.audio_valid.tolist() == [True] * 6400 + [False] * 1920
    assert heard_at(clip.audio, seed=SEED) == pytest.approx(7.6, abs=1e-4)
    assert "[13, 3, 96, 160], 3 filled in" in repr(clip)


def test_a_clip_is_typed_and_survives_pickle():
    clip = load(Record(PLAIN, id="007", text="hello"), num_frames=4, size=(32, 48))
    assert (clip.video.dtype, clip.audio.dtype) == (torch.uint8, torch.float32)
    assert clip.video.is_contiguous() and (clip.id, clip.text) == ("007", "hello")
    copy = pickle.loads(pickle.dumps(clip))
    assert copy.plan == clip.plan and torch.equal(copy.video, clip.video)


def test_as_float():
    clip = load(PLAIN, num_frames=4, size=(32, 48))
    torch.testing.assert_close(clip.as_float(), clip.video / 127.5 - 1)
    moved = clip.as_float(range=(0, 1), layout="CTHW", dtype=torch.float64)
    assert torch.equal(moved, clip.video.permute(1, 0, 2, 3).double() / 255)
    assert moved.is_contiguous()
    with pytest.raises(avsync.SpecError, match="layout"):
        clip.as_float(layout="BCHW")
    with pytest.raises(avsync.SpecError, match="no pictures named 'motion'"):
        clip.as_float("motion")
