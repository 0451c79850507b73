"""Streams whose packets and frames are not one to one: fields, and leading pictures."""

import pytest

import avsync
from avsync.media.files import Files
from tests.support.h264_fields import write_fields
from tests.support.media import load, numbers, write
from tests.support.remuxing import remux


@pytest.mark.parametrize("suffix", ["ts", "mp4", "mkv"])
@pytest.mark.parametrize(
    "coding",
    [{}, {"whole": (2, 3, 6, 11, 19)}, {"stamp_both": False}],
    ids=["fields", "fields and frames", "one stamp for two fields"],
)
def test_two_fields_are_one_frame(tmp_path, suffix, coding):
    path = write_fields(tmp_path / f"fields.{suffix}", 20, **coding)
    clip = load(path, sample_rate=None)
    assert (clip.fps, numbers(clip.video)) == (25, list(range(20)))
    for first in (0, 5, 6, 13):
        clip = load(path, first / 25, num_frames=3, stride=3, sample_rate=None)
        assert numbers(clip.video) == [first, first + 3, first + 6]
    with Files() as files:
        assert not files.video(path).index.verified  # which would take a decode of everything


@pytest.mark.parametrize("coding", [{"states_rate": False}, {"whole": (0, 1, 7)}])
def test_fields_that_nothing_announces_are_found_by_decoding(tmp_path, coding):
    clip = load(write_fields(tmp_path / "fields.ts", 20, **coding), sample_rate=None)
    assert (clip.fps, numbers(clip.video)) == (25, list(range(20)))


X265 = "log-level=none:keyint=24:min-keyint=24:scenecut=0:b-adapt=0:bframes=4"
GOPS = {
    "closed HEVC": ({"codec": "libx265", "options": {"x265-params": f"{X265}:open-gop=0:radl=2"}}),
    "open HEVC": {"codec": "libx265", "options": {"x265-params": f"{X265}:open-gop=1"}},
    "open H.264": {"options": {"x264-params": "open-gop=1:repeat-headers=1", "g": "26"}},
    "open MPEG-2": {"codec": "mpeg2video", "options": {"bf": "2"}},
}


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
@pytest.mark.parametrize("gop", GOPS)
def test_leading_pictures_are_shown_if_they_decode(tmp_path, gop, suffix):
    whole = write(tmp_path / "whole.mp4", seconds=2, audio=None, **GOPS[gop])["video"]
    with Files() as files:
        video = files.video(whole)
        shown, packet = int(video.keyframes[1]), int(video.index.keyframes[1])
    assert packet < shown, "no picture leads the keyframe"
    cut = tmp_path / f"cut.{suffix}"
    remux(whole, cut, move=lambda _, n, time: time - packet / 25 if n >= packet else None)
    first = packet if gop.startswith("closed") else shown
    assert numbers(load(cut, sample_rate=None).video) == list(range(first, 50))
    one = avsync.load_clip(cut, avsync.ClipSpec(num_frames=1, sample_rate=None), 0.04)
    assert numbers(one.video) == [first + 1]
