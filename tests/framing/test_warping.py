"""Windows equal those of Pillow's exact affine transform."""

import numpy as np
import pytest
from PIL import Image

from avsync.framing.warping import warp


def pillow(plane, matrix, size, how):
    return np.asarray(
        Image.fromarray(plane).transform(size[::-1], Image.AFFINE, matrix.ravel(), how)
    )


@pytest.mark.parametrize("seed", range(24))
def test_any_window_of_noise(seed):
    rng = np.random.default_rng(seed)
    picture = rng.integers(0, 256, (3, *rng.integers(40, 200, 2)), np.uint8)
    size = (300, 260) if seed % 8 == 1 else tuple(rng.integers(1, 90, 2).tolist())
    turn, zoom = seed % 2 * rng.uniform(-3, 3), rng.uniform(0.3, 1.4)
    linear = zoom * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    matrix = np.column_stack([linear * (rng.choice([-1, 1]), 1), rng.uniform(0, 40, 2)])

    warp(picture, matrix, colour := np.empty((3, *size), np.uint8), is_inside=False)
    wanted = [pillow(np.float32(plane), matrix, size, Image.BILINEAR) for plane in picture]
    x, y = np.tensordot(matrix, [*np.indices(size)[::-1] + 0.5, np.ones(size)], 1)
    # A centre within 1/128 pixel of the picture's edge may fall on either side of it.
    to_edge = np.abs([x, y, x - picture.shape[2], y - picture.shape[1]]).min(0)
    assert (
        np.abs(colour - np.array(wanted))[:, to_edge > 0.01].max() < 4
    )  # noise has steps of 255 levels

    depth = np.float32(picture[:1]) + 1000.5
    warp(depth, matrix, nearest := np.empty((1, *size), np.float32), is_inside=False)
    is_clear = np.abs([x - x.round(), y - y.round()]).min(0) > 0.01
    assert (nearest[0] == pillow(depth[0], matrix, size, Image.NEAREST))[is_clear].all()
    assert np.isin(nearest, [0, *np.unique(depth)]).all()


def test_a_window_on_whole_pixels_is_a_copy():
    picture = np.random.default_rng(0).integers(0, 256, (3, 20, 30), np.uint8)
    out = np.empty((3, 17, 25), np.uint8)
    warp(picture, np.array([[1.0, 0, 5], [0, 1, 3]]), out, is_inside=True)
    np.testing.assert_array_equal(out, picture[:, 3:, 5:])


@pytest.mark.parametrize("turn", [0, 0.1])
def test_the_pictures_edge_is_not_darkened(turn):
    out, matrix = np.empty((3, 40, 40), np.uint8), np.array([[0.7, turn, -4.3], [-turn, 0.7, -3.6]])
    warp(np.full((3, 16, 16), 200, np.uint8), matrix, out, is_inside=False)
    assert np.unique(out).tolist() == [0, 200]
