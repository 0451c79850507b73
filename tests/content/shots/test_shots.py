"""The shot detector, on made-up scenes whose edits are known."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from avsync.clips.opened import OpenedRecord
from avsync.content.shots import CONTEXT_SECONDS, ShotDetector, Transition, shot_changes
from tests.support.media import TALK
from tests.support.scenes import dissolved, filmed, letterboxed, shot


def detect(frames, rate=25, first=0):
    detector, rng = ShotDetector(Fraction(rate)), np.random.default_rng(0)
    for index, frame in enumerate(frames, first):
        noise = rng.integers(-1, 2, frame.shape)
        detector.add(index, (frame + noise).clip(0, 255).astype(np.uint8))
    return detector.finish()


def cut(frame):
    return Transition(frame, frame, "cut")


def assert_one(found, first, stop, kind, slack=2):
    (only,) = found
    assert only.kind == kind and abs(only.first - first) <= slack >= abs(only.stop - stop), only


@pytest.mark.parametrize("pan", [0, 0.3, 2, 8])
@pytest.mark.parametrize("bars", [np.asarray, letterboxed])
def test_hard_cuts_are_found_to_the_frame_even_in_a_fast_pan(pan, bars):
    frames = np.concatenate([shot(seed, n, pan) for seed, n in enumerate([30, 20, 5, 30])])
    assert detect(bars(frames), first=100) == [cut(130), cut(150), cut(155)]


def test_a_jump_cut_moves_only_the_person():
    assert detect(np.delete(shot(0, 100), range(42, 70), 0)) == [cut(42)]


def test_cuts_between_plain_colours():
    colours = np.repeat([[200, 0, 0], [0, 0, 200], [0, 120, 0]], 20, 0)
    assert detect(np.broadcast_to(colours[..., None, None], (60, 3, 36, 64))) == [cut(20), cut(40)]


@pytest.mark.parametrize("count", [1, 6, 12, 24, 48])
@pytest.mark.parametrize("bars", [np.asarray, letterboxed])
@pytest.mark.parametrize("pan", [0, 0.05])
def test_dissolves_of_any_length(count, bars, pan):
    frames = dissolved(shot(count, 50 + count, pan), shot(count + 1, 50 + count, pan), count)
    assert_one(detect(bars(frames)), 50, 50 + count, "dissolve")


@pytest.mark.parametrize("count", [12, 24, 48])
def test_dissolves_between_two_pans(count):
    old, new = (filmed(seed, 0.3 * np.arange(30 + count)) for seed in (count, count + 1))
    assert_one(
        detect(dissolved(old, new, count)), 30, 30 + count, "dissolve", slack=2 + count // 12
    )


@pytest.mark.parametrize("count", [3, 12, 48])
@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("pan", [0, 1])
def test_a_fade_out_and_in_is_one_transition(count, level, pan):
    blank = np.full((2 * count + 5, 3, 36, 64), level)
    frames = dissolved(dissolved(shot(1, 40 + count, pan), blank, count), shot(2, 90, pan), count)
    assert_one(detect(frames), 40, 45 + 2 * count, "fade", slack=2 + pan * count // 8)


@pytest.mark.parametrize(("rate", "repeats"), [(12, 1), (50, 2), (30, 3), (30, 6), (240, 8)])
def test_other_rates_and_repeated_frames(rate, repeats):
    frames = np.concatenate([shot(1, 20, 0.5), dissolved(shot(2, 28), shot(3, 28), 8)])
    first, *others = detect(np.repeat(frames, repeats, 0), rate)
    assert first == cut(20 * repeats)
    assert_one(others, 40 * repeats, 48 * repeats, "dissolve", slack=repeats)


@pytest.mark.parametrize("gains", [[1.6], [1.6] * 3, [9, 9], [2, 9, 3, 2, 1.5, 1.2], [1.3] * 40])
@pytest.mark.parametrize("pan", [0, 1])
def test_flashes_and_changes_of_light_are_no_transitions(gains, pan):
    frames = letterboxed(shot(4, 70, pan))
    frames[30 : 30 + len(gains)] *= np.reshape(gains, (-1, 1, 1, 1))
    assert detect(frames) == []


@pytest.mark.parametrize("speed", [0.05, 0.2, 1, 4, 16])
@pytest.mark.parametrize("seed", range(3))
def test_a_pan_that_starts_and_stops_is_no_transition(speed, seed):
    speeds = speed * np.r_[np.zeros(20), np.hanning(12 * (1 + seed)), np.zeros(20), np.ones(30)]
    # The shutter is open for half of each frame, which blurs the fast ones.
    blurred = [filmed(seed, speeds.cumsum() + speeds * late) for late in np.linspace(0, 0.5, 6)]
    assert detect(np.mean(blurred, 0)) == []


def test_shaking_passers_by_and_subtitles_are_no_transitions():
    assert detect(filmed(5, np.random.default_rng(5).normal(0, 1.5, 100).cumsum())) == []
    frames, passer = shot(6, 80), filmed(7, [0])[0]
    for n in range(10, 26):
        frames[n, :, :, max(0, 6 * (n - 15)) : 6 * (n - 9)] = passer[:, :, :1]
    frames[40:60, :, 28:34, 8:56] = 255
    assert detect(frames) == []


def test_a_head_that_sways_before_a_plain_backdrop_is_no_dissolve():
    with OpenedRecord(TALK) as opened:
        assert shot_changes(opened) == []


def test_a_coarse_keyframe_is_no_cut():
    frames = filmed(8, np.zeros(40))
    frames[20:] += np.random.default_rng(8).normal(0, 3, (9, 16)).repeat(4, 0).repeat(4, 1)
    assert detect(frames) == []


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_very_short_videos(count):
    assert detect(shot(0, 3)[:count]) == []


def test_blocks_and_parts_find_what_one_look_at_everything_does(monkeypatch):
    frames = shot(0, 60)
    for seed in range(1, 16):
        frames = dissolved(frames, shot(seed, 70), [0, 10, 30][seed % 3])
    whole = detect(frames, 12)
    assert len(whole) == 15
    monkeypatch.setattr("avsync.content.shots.detector._BLOCK_SECONDS", 3)
    assert detect(frames, 12) == whole
    margin = 12 * CONTEXT_SECONDS
    part = detect(frames[300 - margin : 600 + margin], 12, first=300 - margin)
    assert [t for t in part if 300 <= t.first < 600] == [t for t in whole if 300 <= t.first < 600]


def test_memory_does_not_grow_with_length():
    def peak(count):
        tracemalloc.start()
        detector = ShotDetector(Fraction(5))
        for index in range(count):
            detector.add(index, frames[index % len(frames)])
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    frames = shot(0, 57).astype(np.uint8)
    assert peak(3000) < 1.1 * peak(500)


def blocks(seed, shifts, width=64):
    """Sharp shapes between side bars, seen at each of `shifts` in pixels of the thumbnail."""
    world = np.random.default_rng(seed).uniform(30, 230, (3, 9, 40)).repeat(4, 1).repeat(32, 2)
    frames, bar = np.zeros((len(shifts), 3, 36, 64)), (64 - width) // 2
    for frame, first in zip(frames, np.rint(8 * np.asarray(shifts)).astype(int), strict=True):
        frame[..., bar : bar + width] = (
            world[..., first:][..., : 8 * width].reshape(3, 36, -1, 8).mean(3)
        )
    return frames


@pytest.mark.parametrize("width", [64, 20])
@pytest.mark.parametrize("pixels", [3, 4, 5])
def test_a_slow_camera_move_is_no_dissolve(width, pixels):
    shifts = np.r_[np.zeros(20), np.linspace(0, pixels, 60), np.full(20, pixels)]
    assert detect(blocks(pixels, shifts, width)) == []


def test_a_dissolve_between_two_takes_of_one_scene_is_found():
    old, new = blocks(0, np.zeros(50)), blocks(0, np.zeros(50))
    new[..., 16:48] = blocks(1, np.zeros(50))[..., 16:48]
    assert_one(detect(dissolved(old, new, 12)), 38, 50, "dissolve")
