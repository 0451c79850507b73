"""Recordings whose streams begin and end apart, stall, or lack sound."""

from fractions import Fraction

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import avsync
from avsync import ClipDataset, ClipLoader, ClipSpec, Record, VideoTrack
from fixtures.synckit.signals import render_audio
from tests.support.media import CASES, SEED, heard_at, load, numbers, problems, video, write

PLAIN = video("mp4_25")
RATE = 16_000


@pytest.fixture(scope="module")
def sounding(tmp_path_factory):
    """Makes a record of the 8 s video whose sound lasts from `start` to `end`."""
    folder = tmp_path_factory.mktemp("edges")

    def record(start, end):
        first, path = round(start * RATE), folder / f"{start}-{end}.wav"
        soundfile.write(path, render_audio(SEED, RATE, first, round(end * RATE) - first, 1).T, RATE)
        return Record(PLAIN, path, audio_offset=first / RATE)

    return record


def assert_shows(clip, frames):
    assert numbers(clip.video) == list(frames)
    assert heard_at(clip.audio) == pytest.approx(frames[0] / 25, abs=1e-4)
    assert clip.frames_valid.all()


def swept(record, spec):
    return list(ClipLoader(ClipDataset([record], spec), evaluate=True))


@pytest.mark.parametrize("spec", [{}, {"num_frames": 500, "short_clip": "shorten"}], ids=str)
@pytest.mark.parametrize("start", ["first", "center", "random"])
def test_a_clip_of_no_fixed_length_is_the_stretch_with_sound(sounding, spec, start):
    clip = load(sounding(0.3, 7.5), start, **spec)
    assert_shows(clip, range(8, 187))
    assert clip.audio_valid.all()


def test_named_starts_move_to_the_sound_and_a_literal_one_does_not(sounding):
    assert_shows(load(sounding(0.3, 7.5), num_frames=10), range(8, 18))
    assert_shows(load(sounding(0, 3), "center", num_frames=10), range(33, 43))
    assert_shows(load(sounding(0.3, 7.5), 7), range(175, 187))
    with pytest.raises(avsync.ShortAudioError, match="audio starts at 0.30 s.*gaps='fill'"):
        load(sounding(0.3, 7.5), 0.1)
    with pytest.raises(avsync.ShortAudioError, match="audio ends at 7.50 s"):
        load(sounding(0.3, 7.5), 7, num_frames=20)


def test_an_edge_within_the_allowed_gap_stays(sounding):
    assert len(load(sounding(0.03, 7.97)).video) == 200
    assert numbers(load(sounding(0.03, 7.5)).video)[::186] == [0, 186]


def test_a_short_track_ends_the_clip(tmp_path):
    write(tmp_path / "pose.mp4", seconds=3, audio=None)
    record, tracks = Record(PLAIN, tracks={"pose": tmp_path / "pose.mp4"}), {"pose": VideoTrack()}
    clip = load(record, tracks=tracks)
    assert numbers(clip.video) == numbers(clip.tracks["pose"]) == list(range(75))
    filled = load(record, tracks=tracks, gaps="fill")
    assert filled.tracks_valid["pose"].tolist() == [True] * 75 + [False] * 125


@pytest.mark.parametrize("ticks", [[0, *range(9, 60)], [0, 1, 2, *range(15, 60)], [*range(50), 59]])
def test_a_stall_at_either_end_is_left_out(tmp_path, ticks):
    case = write(tmp_path / "a.mp4", times=[Fraction(n, 25) for n in ticks], seconds=2.4)
    clip = load(case["video"])
    assert len(clip.video) >= 45 and clip.frames_valid.all() and problems(case, clip) == {}
    for batch in swept(case["video"], ClipSpec(num_frames=16)):
        assert batch.frames_valid.all()


@pytest.mark.parametrize("name", ["vfr_screen", "audio_gap_mp4"])
def test_a_gap_further_in_is_refused_whole_and_stepped_around_by_a_sweep(name):
    with pytest.raises((avsync.FrameGapError, avsync.AudioGapError), match="gaps='fill'"):
        load(video(name))
    plans = [batch.plans[0] for batch in swept(video(name), ClipSpec(num_frames=16, fps=25))]
    assert plans[0].start < 1 and plans[-1].end > 7.5
    assert [plan.start for plan in plans] == sorted({plan.start for plan in plans})


@settings(max_examples=15)
@given(st.integers(0, 30), st.integers(50, 82), st.integers(2, 40))
def test_a_sweep_covers_all_that_has_sound(sounding, start, end, frames):
    record = sounding(start / 10, end / 10)
    spec = ClipSpec(num_frames=frames, size=(2, 2))
    with avsync.open(record, spec) as source:
        starts = source._opened.run(lambda opened: opened.window_starts())
        shown = {n for at in starts for n in source.plan(at).frame_indices}
    assert shown >= set(range(int(np.ceil(start * 2.5)), min(200, int(end * 2.5))))


def test_filling_holds_a_stall_and_marks_it():
    case = CASES["vfr_screen"]
    clip = load(case["video"], gaps="fill", fps=25, reference_window=False)
    times = np.array(case["frame_times"]) - case["frame_times"][0]
    shown = times[[case["frame_numbers"].index(n) for n in numbers(clip.video)]]
    close = np.abs(shown - np.arange(len(shown)) / 25) <= 0.1255
    assert clip.frames_valid.tolist() == close.tolist() and not close.all()
    assert problems(case, clip) == {}


def test_filling_loads_a_slow_source(tmp_path):
    write(tmp_path / "a.mp4", fps=2)
    with pytest.raises(avsync.FrameGapError, match="gaps='fill'"):
        load(tmp_path / "a.mp4", num_frames=25, fps=25)
    clip = load(tmp_path / "a.mp4", num_frames=12, fps=25, gaps="fill", reference_window=True)
    for valid in (clip.frames_valid, clip.reference_window_valid):
        assert valid.tolist() == [True] * 4 + [False] * 8


def test_mute_and_sounding_videos_train_together(sounding):
    spec = ClipSpec(num_frames=50, fps=25, gaps="fill", mismatch_gap=1, audio_context=1)
    records = [Record(video("no_audio")), sounding(1, 8)]
    (batch,) = ClipLoader(ClipDataset(records, spec, start=0), 2, shuffle=False)
    assert not batch.failures and not batch.audio[~batch.audio_valid[:, None]].any()
    assert batch.audio_valid.sum(1).tolist() == [0, RATE]
    assert heard_at(batch.audio[1, :, RATE:]) == pytest.approx(1, abs=1e-4)


def test_a_mute_file_is_told_of_the_option_but_a_named_sound_has_to_exist():
    with pytest.raises(avsync.NoAudioError, match="gaps='fill'"):
        load(video("no_audio"))
    for record in (Record(PLAIN, video("no_audio")), Record(PLAIN, audio_stream=3)):
        with pytest.raises(avsync.NoAudioError):
            load(record, gaps="fill")


def test_the_native_rate():
    clip = load(video("mono_44100"), 1, num_frames=25, fps=25, sample_rate="native")
    assert clip.sample_rate == clip.audio.shape[1] == 44_100
    assert problems(CASES["mono_44100"], clip) == {}


def test_a_mute_file_is_packed_when_gaps_are_filled(tmp_path):
    spec = ClipSpec(size=(48, 80), gaps="fill")
    (packed,) = avsync.read_manifest(avsync.pack(video("no_audio"), tmp_path, spec).manifest)
    clip = avsync.load_clip(packed, spec)
    assert len(clip.video) == 200 and not clip.audio_valid.any()
