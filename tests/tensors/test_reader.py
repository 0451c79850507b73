"""`avsync.open`: plans, sweeps on one grid, and the audio clock."""

import os
from fractions import Fraction

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import avsync
from avsync import ClipSpec, MaskTrack, Mel, Record, VideoTrack
from avsync.media.video.stream import VideoStream
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.media import (
    CASES,
    CORPUS,
    NTSC,
    SEED,
    heard_at,
    load,
    numbers,
    problems,
    video,
    write,
)

PLAIN = video("mp4_25")


@pytest.fixture
def decoded(monkeypatch):
    """The index of every frame that a video stream has decoded."""
    seen, decode = [], VideoStream.decode

    def logged(stream, wanted):
        for frame in decode(stream, wanted):
            seen.append(frame.index)
            yield frame

    monkeypatch.setattr(VideoStream, "decode", logged)
    return seen


def read_sweep(source, overlap=0, **spec):
    with avsync.open(source, ClipSpec(**spec)) as opened:
        return [opened.read(plan) for plan in opened.sweep(overlap)]


def joined(clips, overlap=0):
    """The real frames and their sound, each once."""
    step = len(clips[0].video) - overlap
    samples = int(step * clips[0].sample_rate / clips[0].fps)
    real = step * (len(clips) - 1) + clips[-1].plan.real_frames
    frames = torch.cat([*(clip.video[:step] for clip in clips[:-1]), clips[-1].video])
    sound = torch.cat([*(clip.audio[:, :samples] for clip in clips[:-1]), clips[-1].audio], 1)
    return frames[:real], sound[:, : real * samples // step]


def test_a_plan_decodes_nothing_and_reads_as_load_clip_does(decoded):
    spec = ClipSpec(num_frames=10, fps=25, size=(48, 48), crop="random")
    with avsync.open(video("mp4_2997"), spec) as source:
        plans = [source.plan(2.0, seed=1), source.plan("random", seed=2)]
        assert not decoded and plans[0].frame_indices[0] == 59
        for plan, (start, seed) in zip(plans, [(2.0, 1), ("random", 2)], strict=True):
            clip, alone = (
                source.read(plan),
                avsync.load_clip(video("mp4_2997"), spec, start, seed=seed),
            )
            assert torch.equal(clip.video, alone.video) and torch.equal(clip.audio, alone.audio)
    with pytest.raises(avsync.SpecError, match="closed"):
        source.plan()


def test_info_is_typed():
    with avsync.open(video("mp4_2997")) as source:
        picture, (sound,) = source.info.video, source.info.audio
    assert (picture.fps, picture.width, sound.sample_rate, sound.gaps) == (NTSC, 160, 44_100, ())
    with avsync.open(CORPUS / "all_agree.wav") as source:
        assert source.info.video is None and source.info.audio[0].end > 7


def test_bad_input_is_named_at_once_and_leaves_nothing_open():
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(avsync.NotMediaError):
        avsync.open(video("not_media"))
    with avsync.open(video("mp4_2997"), ClipSpec(num_frames=4)) as other:
        foreign = other.plan(2)
        other.read(next(other.sweep()))
    with avsync.open(PLAIN, ClipSpec(num_frames=4)) as source:
        with pytest.raises(avsync.SyncError, match="another file"):
            source.read(foreign)
        with pytest.raises(avsync.SpecError, match="overlap=4"):
            source.sweep(4)
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize(("name", "overlap"), [("mp4_2997", 0), ("mp4_2997", 9), ("mkv_aac", 5)])
def test_a_sweep_tiles_exactly_and_decodes_each_frame_once(decoded, name, overlap):
    clips = read_sweep(video(name), overlap, num_frames=16, fps=25, motion_frames=3)
    assert decoded == sorted(set(decoded))
    assert [clip.plan.start for clip in clips] == [
        Fraction(n * (16 - overlap), 25) for n in range(len(clips))
    ]
    frames, sound = joined(clips, overlap)
    whole = load(video(name), fps=25)
    assert torch.equal(frames, whole.video)
    torch.testing.assert_close(sound, whole.audio, atol=1e-3, rtol=0)
    last = clips[-1]
    assert overlap < last.frames_valid.sum() < 16 and not last.audio_valid[-1]
    assert numbers(clips[1].motion) == numbers(whole.video[13 - overlap : 16 - overlap])
    assert problems(CASES[name], clips[-2]) == {}


def test_a_sweep_may_be_read_in_any_order():
    with avsync.open(PLAIN, ClipSpec(num_frames=20)) as source:
        plans = list(source.sweep())
        for n in (9, 2, 3, 3, 0, 7):
            assert numbers(source.read(plans[n]).video) == list(range(20 * n, 20 * n + 20))


def test_a_sweep_refuses_a_gap_unless_it_is_filled():
    with pytest.raises(avsync.AudioGapError, match="gaps='fill'"):
        read_sweep(video("audio_gap_mp4"), num_frames=25, fps=25)
    clips = read_sweep(video("audio_gap_mp4"), num_frames=25, fps=25, gaps="fill")
    assert 0 < sum(not clip.audio_valid.all() for clip in clips[:-1]) < 3


def test_a_reader_goes_on_after_a_timeout(monkeypatch):
    def stuck(*arguments):
        raise avsync.ReadTimeoutError("too slow")

    with avsync.open(PLAIN, ClipSpec(num_frames=2)) as source:
        plan = source.plan(1)
        with monkeypatch.context() as patch, pytest.raises(avsync.ReadTimeoutError):
            patch.setattr(VideoStream, "decode", stuck)
            source.read(plan)
        assert numbers(source.read(plan).video) == [25, 26]


@pytest.fixture
def speech(tmp_path):
    """2.5 s of sound that states its own time."""
    soundfile.write(tmp_path / "a.wav", render_audio(SEED, 48_000, 0, 120_000, 1).T, 48_000)
    return tmp_path / "a.wav"


def test_a_still_is_shown_for_as_long_as_the_sound(tmp_path, speech):
    Image.fromarray(render_frame(7, 160, 96)).save(tmp_path / "a.png")
    clip = load(Record(tmp_path / "a.png", speech), fps=25, clock="audio")
    assert numbers(clip.video) == [7] * 63 and clip.frames_valid.all()
    assert clip.audio_valid.sum() == 40_000 and heard_at(clip.audio) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    ("how", "shown"),
    [("hold", [*range(25), *[24] * 38]), ("loop", [*range(25), *range(23, 0, -1), *range(15)])],
)
def test_a_shorter_video_is_held_or_looped_with_its_tracks(tmp_path, speech, how, shown):
    short = write(tmp_path / "a.mp4", seconds=1, audio=None)["video"]
    record = Record(short, speech, tracks={"pose": short, "mask": short})
    spec = {"num_frames": 20, "clock": "audio", "short_video": how, "motion_frames": 2}
    clips = read_sweep(
        record, tracks={"pose": VideoTrack(), "mask": MaskTrack(align="frame")}, **spec
    )
    assert numbers(joined(clips)[0]) == shown
    assert numbers(torch.cat([clip.tracks["pose"] for clip in clips])[:63]) == shown
    for valid in (lambda clip: clip.frames_valid, lambda clip: clip.tracks_valid["mask"]):
        assert torch.cat(list(map(valid, clips))).tolist() == [True] * 25 + [False] * 55
    assert numbers(clips[2].motion) == shown[38:40] and not clips[0].motion_valid.any()
    assert heard_at(clips[2].audio) == pytest.approx(1.6, abs=1e-4)


def test_a_longer_video_ends_with_the_sound_and_a_segment_applies_to_both(speech):
    assert numbers(load(Record(PLAIN, speech), clock="audio").video) == list(range(63))
    clip = load(Record(PLAIN, speech, start=1, end=2), clock="audio")
    assert numbers(clip.video) == list(range(25, 50))
    assert heard_at(clip.audio) == pytest.approx(1, abs=1e-4)


def test_sound_alone_gives_the_features_of_training(speech):
    pytest.importorskip("librosa")
    spec = {"num_frames": 16, "fps": 25, "audio_context": 2, "mel": Mel.preset("wav2lip")}
    clips = read_sweep(speech, 3, clock="audio", **spec)
    assert len(clips) == 5 and clips[0].video.shape == (16, 3, 0, 0)
    for clip in clips[:-1]:
        trained = load(Record(PLAIN, speech), clip.plan.start, **spec)
        for part in ("audio", "audio_with_context", "audio_with_context_valid", "mel"):
            assert torch.equal(getattr(clip, part), getattr(trained, part))
        assert all(map(np.array_equal, clip.audio_windows(), trained.audio_windows()))
    with pytest.raises(avsync.NoVideoError):
        read_sweep(speech, **spec)


def test_the_audio_clock_begins_where_a_late_sound_does(speech):
    first, *_ = read_sweep(Record(PLAIN, speech, audio_offset=0.4), num_frames=20, clock="audio")
    assert numbers(first.video)[0] == 10 and heard_at(first.audio) == pytest.approx(0, abs=1e-4)
