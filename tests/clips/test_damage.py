"""A named start finds a window that loads, though only decoding shows the damage."""

from pathlib import Path

import av
import pytest

import avsync
from avsync import Record, VideoTrack
from tests.support.media import heard_at, load, numbers, problems, write


def damage(path, kind, *seconds):
    """Overwrite the packet of a stream that is at each of `seconds`."""
    content = bytearray(Path(path).read_bytes())
    with av.open(str(path)) as file:
        packets = [p for p in file.demux(**{kind: 0}) if p.size]
        for time in seconds:
            packet = bytes(min(packets, key=lambda p: abs(p.pts * p.time_base - time)))
            at = content.index(packet)
            content[at : at + len(packet)] = b"\xff" * len(packet)
    Path(path).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "audio", "kind"),
    [("a.mp4", "aac", "video"), ("a.mp4", "aac", "audio"), ("a.mkv", "flac", "audio")],
)
def test_every_named_start_loads(tmp_path, name, audio, kind):
    truth = write(tmp_path / name, seconds=6, audio=audio, options={"bf": "0"})
    damage(truth["video"], kind, 0.4, 3)
    spec = {"num_frames": 25, "motion_frames": 2}
    for start in (0, 2.6):
        with pytest.raises(avsync.RecordError):
            load(truth["video"], start, **spec)
    draws = [("first", 0), ("center", 0), ("keyframe", 1), *(("random", n) for n in range(8))]
    clips = [load(truth["video"], start, seed, **spec) for start, seed in draws]
    assert all(problems(truth, clip) == {} for clip in clips)
    assert clips[0].plan.start < 1.1 and len({clip.plan.start for clip in clips}) > 5
    assert load(truth["video"], "random", 7, **spec).plan == clips[-1].plan


def test_a_long_window_fits_behind_damage_near_the_start(tmp_path):
    path = write(tmp_path / "a.mp4", options={"bf": "0"})["video"]
    damage(path, "video", 0.4)
    assert numbers(load(path, num_frames=75).video) == list(range(24, 99))
    with pytest.raises(avsync.CorruptMediaError, match="a.mp4: the video near 0.4 s"):
        load(path, num_frames=80)


def test_tracks_and_partners_avoid_damage_too(tmp_path):
    main, control = (write(tmp_path / f"{n}.mp4", options={"bf": "0"})["video"] for n in "ab")
    damage(main, "video", 3)
    damage(control, "video", 0.2)
    record, tracks = Record(main, tracks={"control": control}), {"control": VideoTrack()}
    for seed in range(6):
        clip = load(record, "random", seed, num_frames=15, reference_window=True, tracks=tracks)
        first, other = numbers(clip.video)[0], numbers(clip.reference_window)[0]
        assert numbers(clip.tracks["control"]) == list(range(first, first + 15))
        assert numbers(clip.reference_window) == list(range(other, other + 15))
        assert heard_at(clip.audio) == pytest.approx(first / 25, abs=1e-4)
