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
