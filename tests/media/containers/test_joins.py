"""Recordings made of several stretches: edit lists, clocks that restart, rates that change."""

from fractions import Fraction

import numpy as np
import pytest

import avsync
from fixtures.synckit.signals import render_audio
from tests.support.media import NTSC, SEED, heard_at, load, numbers, video, with_edits, write
from tests.support.remuxing import remux


def assert_plays(source, stretches, within=1e-4):
    """Each of `stretches`, ranges of frame numbers, follows the last with its own sound."""
    whole = load(source, 0, fps=25)
    assert numbers(whole.video) == [number for stretch in stretches for number in stretch]
    at = 0
    for stretch in stretches:
        heard = heard_at(whole.audio[:, 640 * (at + 2) : 640 * (at + 8)])
        assert heard == pytest.approx(stretch[2] / 25, abs=within)
        clip = load(source, (at + len(stretch) - 8) / 25, num_frames=6, fps=25)
        assert numbers(clip.video) == list(stretch[-8:-2])
        assert heard_at(clip.audio) == pytest.approx(stretch[-8] / 25, abs=within)
        at += len(stretch)
    return whole


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write(tmp_path_factory.mktemp("edits") / "plain.mp4")["video"]


@pytest.mark.parametrize(
    "stretches",
    [
        [range(25), range(60, 85)],
        [range(3, 20), range(21, 40), range(70, 100)],
        [range(50, 75), range(10, 30)],
        [range(20), range(20)],
    ],
    ids=["skips", "skips one frame, then more", "goes back", "repeats"],
)
def test_an_edit_list_plays_its_stretches(tmp_path, plain, stretches):
    edits = [(len(stretch) / 25, stretch[0] / 25, 1) for stretch in stretches]
    whole = assert_plays(with_edits(plain, tmp_path / "edited.mp4", edits), stretches)
    assert whole.audio_valid.all()


def test_an_empty_edit_in_the_middle_is_a_stall_and_a_gap(tmp_path, plain):
    path = with_edits(plain, tmp_path / "pause.mp4", [(1, 0, 1), (0.8, None, 1), (1, 1, 1)])
    with pytest.raises(avsync.FrameGapError):
        load(path, 0, num_frames=60, sample_rate=None)
    clip = load(path, 0, gaps="fill")
    assert numbers(clip.video[45:]) == list(range(25, 50))
    assert clip.audio_valid.tolist() == [True] * 16000 + [False] * 12800 + [True] * 16000


def test_an_edit_rounded_to_the_millisecond_shows_no_skipped_frame(tmp_path):
    muxer = {"movie_timescale": "1000"}  # FFmpeg 9 would choose a finer one
    source = write(tmp_path / "ntsc.mp4", fps=NTSC, seconds=2, muxer=muxer)["video"]
    edits = [(0.334, 0, 1), (0.667, float(30 / NTSC), 1), (0.3, float(52 / NTSC), 1)]
    clip = load(with_edits(source, tmp_path / "edited.mp4", edits))
    assert numbers(clip.video) == [*range(10), *range(30, 50), *range(52, 60)]
    assert clip.fps == NTSC


def recording(path, frames, clock, **options):
    """The bytes of a recording of `frames`, whose stamps begin at `clock` seconds."""
    rate, seconds = options.get("rate", 48000), Fraction(len(frames), 25)
    wave = render_audio(SEED, rate, frames[0] * rate // 25, int(seconds * rate))
    muxer = {"output_ts_offset": str(clock)} | options.pop("muxer", {})
    write(path, seconds=seconds, first=frames[0], wave=wave, muxer=muxer, **options)
    return path.read_bytes()


STRETCHES = [range(30), range(100, 145), range(200, 225)]
MPEG2 = {"codec": "mpeg2video", "options": {"bf": "2"}, "audio": "mp2"}


@pytest.mark.parametrize(
    ("name", "clocks", "options"),
    [
        ("again.ts", (10, 10, 10), {}),
        ("slightly_back.ts", (10, 11, 12.5), {}),
        ("far_back.ts", (5000, 10, 4000), {}),
        ("ahead.ts", (10, 500, 530), {}),
        ("camera.m2ts", (1, 1, 1), {"audio": "ac3"}),
        ("hevc.ts", (10, 10, 10), {"codec": "libx265"}),
        ("program.mpg", (10, 10, 10), MPEG2),
    ],
)
def test_after_a_restart_picture_and_sound_go_on(tmp_path, name, clocks, options):
    parts = [
        recording(tmp_path / name, *part, **options) for part in zip(STRETCHES, clocks, strict=True)
    ]
    assert_plays(b"".join(parts), STRETCHES)


def test_a_few_seconds_of_lost_signal_stay_a_gap(tmp_path):
    parts = [recording(tmp_path / "a.ts", range(n, n + 25), 10 + n / 25) for n in (0, 100)]
    clip = load(b"".join(parts), 4.2, num_frames=10)
    assert numbers(clip.video)[0] == 105
    assert heard_at(clip.audio) == pytest.approx(4.2, abs=1e-4)


def test_a_restart_in_the_middle_of_a_gop_shows_only_what_decodes(tmp_path):
    first = recording(tmp_path / "a.ts", range(50), 10)
    second = recording(tmp_path / "a.ts", range(100, 175), 10)
    clip = load(first + second[188 * 30 :], 0)
    assert numbers(clip.video) == [*range(50), *range(124, 175)]
    assert heard_at(clip.audio[:, 640 * 60 :]) == pytest.approx(134 / 25, abs=1e-4)


def test_a_restart_in_a_container_that_has_none_is_refused_by_name(tmp_path):
    first, second = (recording(tmp_path / "a.flv", range(50), 1, rate=44100) for _ in range(2))
    with pytest.raises(avsync.UnsupportedMediaError, match="jump backwards"):
        load(first + second[13:], num_frames=5)


@pytest.mark.parametrize(
    ("name", "rates", "options", "remuxed"),
    [
        ("aac.ts", (32000, 48000, 44100), {}, None),
        ("latm.ts", (48000, 32000, 48000), {"muxer": {"mpegts_flags": "latm"}}, None),
        ("mp2.ts", (48000, 32000, 24000), {"audio": "mp2"}, None),
        ("ac3.ts", (44100, 48000, 32000), {"audio": "ac3"}, None),
        ("live.flv", (44100, 48000, 22050), {}, None),
        ("live.flv", (44100, 48000, 22050), {}, "mp4"),
        ("mp3.flv", (44100, 22050, 44100), {"audio": "libmp3lame"}, "mp4"),
        ("mp3.flv", (44100, 22050, 44100), {"audio": "libmp3lame"}, "matroska"),
    ],
)
def test_the_sample_rate_may_change(tmp_path, name, rates, options, remuxed):
    stretches = [range(30), range(30, 75), range(75, 100)]
    parts = [
        recording(tmp_path / name, frames, 10 + frames[0] / 25, rate=rate, **options)
        for frames, rate in zip(stretches, rates, strict=True)
    ]
    header = 13 if name.endswith(".flv") else 0
    content = parts[0] + b"".join(part[header:] for part in parts[1:])
    if remuxed:  # these muxers take no packet that overlaps the one before
        (tmp_path / name).write_bytes(content)
        latest = [-1]

        def without_overlaps(kind, _, time):
            if kind == "audio":
                time = latest[0] = max(time, latest[0] + Fraction(1, 1000))
            return time

        content = remux(tmp_path / name, tmp_path / "remuxed", remuxed, move=without_overlaps)
    whole = assert_plays(content, stretches, within=1.7e-3 if header else 1e-4)
    assert whole.plan.audio.native_rate == max(rates)
    assert whole.audio_valid.float().mean() > 0.98
    part = load(content, 3.2, num_frames=10, fps=25)
    np.testing.assert_allclose(part.audio, whole.audio[:, 51200:57600], atol=2e-3)


def test_the_sample_rate_of_a_sidecar_may_change(tmp_path):
    content = b""
    for rate, first in ((32000, 0), (48000, 2)):
        # Each part is given what fills its packets, with the encoder's delay, to two seconds.
        wave = render_audio(SEED, rate, first * rate + 1024, 2 * rate // 1024 * 1024 - 1024)
        write(tmp_path / "part.aac", codec=None, rate=rate, wave=wave)
        content += (tmp_path / "part.aac").read_bytes()
    record = avsync.Record(video("no_audio"), content)
    assert heard_at(load(record, 1, num_frames=10).audio) == pytest.approx(1, abs=1e-4)
    lost = 2 - 2 * 32000 // 1024 * 1024 / 32000
    assert heard_at(load(record, 3, num_frames=10).audio) == pytest.approx(3 + lost, abs=1e-4)


def test_packets_lost_from_a_transport_stream_are_still_damage(tmp_path, plain):
    content = remux(plain, tmp_path / "whole.ts").read_bytes()
    packets = [content[at : at + 188] for at in range(0, len(content), 188)]
    inside_sound = [n for n, packet in enumerate(packets) if packet[1:3] == b"\x01\x01"]
    del packets[inside_sound[len(inside_sound) // 2]]
    with pytest.raises(avsync.CorruptMediaError, match="audio near"):
        load(b"".join(packets), 0, max_audio_gap=1)
