import numpy as np
import pytest

from avsync.content.bars import inside_bars, lit_lines


def framed(top, left, height, width, seed=0):
    """A 360 by 640 picture that is lit only in this box, with noise in the black."""
    rng = np.random.default_rng(seed)
    picture = rng.integers(0, 8, (3, 360, 640), np.uint8)
    picture[:, top : top + height, left : left + width] = rng.integers(40, 255, (3, height, width))
    return picture


def found(*pictures):
    return inside_bars(list(map(lit_lines, pictures)))


@pytest.mark.parametrize("seed", range(10))
def test_bars_of_any_width_are_cut_off_and_little_else(seed):
    rng = np.random.default_rng(seed)
    top, left = rng.integers(4, (120, 240)) * rng.integers(0, 2, 2)
    box = found(framed(top, left, 360 - 2 * top, 640 - 2 * left, seed))
    assert top <= box.top <= top + 1 and left <= box.left <= left + 1
    assert box.size == (360 - 2 * box.top, 640 - 2 * box.left)


def test_subtitles_in_a_bar_do_not_keep_it():
    picture = framed(45, 0, 270, 640)
    picture[:, 330:345, 250:390] = 255
    assert found(picture) == (46, 0, 268, 640)


def test_a_dark_background_is_not_a_bar():
    y, x = np.indices((360, 640))
    lamp = np.clip(200 - 2 * np.hypot((y - 180) * 0.8, (x - 320) * 0.6), 0, 255).astype(np.uint8)
    assert found(np.stack([lamp] * 3)) == (0, 0, 360, 640)


def test_what_is_lit_in_any_picture_stays():
    assert found(framed(0, 100, 360, 440), framed(0, 0, 360, 640)) == (0, 0, 360, 640)


def test_a_black_picture_has_no_inside():
    assert found(framed(0, 0, 0, 0)) is None


def with_watermarks(picture):
    """A logo that reaches across the upper bar's edge, and a line of credits."""
    picture[:, 12:54, 12:52] = picture[:, 340:347, 190:450:2] = 255
    return picture


@pytest.mark.parametrize("box", [(45, 0, 270, 640), (0, 120, 360, 400)])
def test_watermarks_do_not_keep_bars_in(box):
    pictures = (with_watermarks(framed(*box, seed)) for seed in range(3))
    assert found(*pictures) == pytest.approx(box, abs=2)


def test_a_watermarked_bar_vouches_for_a_twin_that_borders_on_a_dark_scene():
    picture = framed(45, 0, 270, 640)
    picture[:, 200:] = 0
    assert found(with_watermarks(picture)) == pytest.approx((45, 0, 270, 640), abs=2)


def test_wide_subtitles_are_not_the_edge_of_the_picture():
    picture = framed(45, 0, 270, 640)
    picture[:, 250:] = 0
    picture[:, 335:345, 150:490] = 255
    assert found(picture) == (46, 0, 268, 640)


def test_a_singer_on_a_dark_stage_keeps_her_head():
    def stage(width):
        picture = framed(200, 0, 60, 640)
        picture[:, 40:200, 300 : 300 + width] = 200
        return picture

    assert found(stage(40), stage(70)).top <= 40


def test_a_watermark_does_not_light_a_black_shot_but_a_small_moving_thing_does():
    assert found(*(with_watermarks(framed(0, 0, 0, 0, seed)) for seed in range(3))) is None
    assert found(framed(100, 100, 40, 40), framed(200, 300, 40, 40))
