"""Masks come from alpha, palettes or levels, and depths keep their stored values."""

import numpy as np
import pytest
from PIL import Image

import avsync
from avsync.framing.geometry import plan_geometry
from avsync.media.files import Files
from avsync.media.pictures.picture_format import Rendering
from tests.support.frames import encode, read

SHAPE = np.zeros((48, 64), np.uint8)
SHAPE[8:40, 16:48] = 255
IDS = np.repeat(np.arange(4, dtype=np.uint8), 16)[None].repeat(48, 0)
LABEL_COLOURS = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 128]
DEPTHS = np.random.default_rng(0).integers(500, 4000, (3, 48, 64)).astype(np.uint16)


def rgba(colour, alpha):
    return np.dstack([np.broadcast_to(np.uint8(colour), (*alpha.shape, 3)), alpha])


def saved(path, image, **options):
    image.save(path, **options)
    return path


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (200, 30, 30)])
@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.webp"])
def test_the_mask_of_a_transparent_still_is_its_alpha(tmp_path, name, colour):
    path = saved(tmp_path / name, Image.fromarray(rgba(colour, SHAPE)), lossless=True)
    assert (read(path, "mask") == SHAPE).all()
    assert (read(path) == np.where(SHAPE[..., None], colour, 255)).all()


ALPHA_VIDEOS = {
    "vp9.webm": ("libvpx-vp9", "yuva420p", {"lossless": "1"}),
    "vp8.webm": ("libvpx", "yuva420p", {"auto-alt-ref": "0", "b": "2M"}),
    "prores.mov": ("prores_ks", "yuva444p10le", {}),
    "animation.mov": ("qtrle", "argb", {}),
    "ffv1.mkv": ("ffv1", "bgra", {}),
    "a.apng": ("apng", "rgba", {}),
}


@pytest.mark.parametrize("name", ALPHA_VIDEOS)
def test_the_mask_of_a_transparent_video_is_its_alpha(tmp_path, name):
    alphas = np.stack([SHAPE, np.roll(SHAPE, 16, 1), np.full_like(SHAPE, 255)])
    frames = [rgba((40, 60, 200), alpha) for alpha in alphas]
    path = encode(tmp_path / name, frames, "rgba", *ALPHA_VIDEOS[name])
    assert np.abs(read(path, "mask") - alphas.astype(int)).max() <= 6
    assert np.abs(read(path) - np.where(alphas[..., None], (40, 60, 200), 255)).max() <= 8
    assert (read(path, "mask", [2]) >= 250).all()


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.avif"])
def test_the_mask_of_a_transparent_animation_is_its_alpha(tmp_path, name):
    alphas = np.stack([np.roll(SHAPE, shift, 1) for shift in (0, 24, 32)])
    first, *rest = (Image.fromarray(rgba((40, 60, 200), alpha)) for alpha in alphas)
    options = {"duration": 40, "disposal": 2, "lossless": True, "quality": 100}
    path = saved(tmp_path / name, first, save_all=True, append_images=rest, **options)
    assert (read(path, "mask") == alphas).all()
    assert (read(path, "mask", [2]) == alphas[2]).all()
    assert (read(path)[alphas == 0] == 255).all()


def test_a_rough_mask_is_averaged(tmp_path):
    stripes = np.tile(np.uint8([0, 255]), (48, 32))
    with Files() as files:
        video = files.video(str(saved(tmp_path / "a.png", Image.fromarray(stripes))))
        geometry = plan_geometry((48, 64), (12, 16))
        (frame,) = video.stream(np.array([0]), geometry, 1, Rendering())
        assert set(frame.pixels().ravel()) <= {0, 255}
        assert np.abs(frame.pixels(rough=True) - 127.5).max() < 2


def test_an_opaque_alpha_channel_is_not_the_mask(tmp_path):
    pixels = np.dstack([SHAPE] * 3 + [np.full_like(SHAPE, 255)])
    assert (read(saved(tmp_path / "a.png", Image.fromarray(pixels)), "mask") == SHAPE).all()
    assert (read(encode(tmp_path / "a.mov", [pixels] * 2, "rgba", "png"), "mask") == SHAPE).all()


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", {}), ("a.png", {"transparency": 0}), ("a.bmp", {}), ("a.tif", {})],
)
def test_the_mask_of_a_palette_is_its_ids(tmp_path, name, options):
    path = saved(tmp_path / name, paletted(IDS, LABEL_COLOURS), **options)
    assert (read(path, "mask") == IDS).all()
    assert (read(path, "mask", size=(24, 32), flipped=True) == IDS[::2, ::-2]).all()
    assert (read(path)[0, 0, 16::16].ravel() == LABEL_COLOURS[3:]).all()


@pytest.mark.parametrize(("name", "codec"), [("a.mov", "png"), ("a.apng", "apng")])
def test_the_mask_of_a_paletted_video_is_its_ids(tmp_path, name, codec):
    palette = np.full((256, 4), 255, np.uint8)
    palette[:4, 1:] = np.reshape(LABEL_COLOURS, (4, 3))
    path = encode(tmp_path / name, [(IDS, palette), (3 - IDS, palette)], "pal8", codec)
    assert (read(path, "mask") == [IDS, 3 - IDS]).all()


def test_a_palette_of_greys_is_only_a_way_to_store_levels(tmp_path):
    path = saved(tmp_path / "a.png", paletted(1 - SHAPE // 255, [255] * 3 + [0] * 3))
    assert (read(path, "mask") == SHAPE).all()


def test_ids_and_levels_in_16_bits_and_in_arrays(tmp_path):
    for stored, wanted in [(IDS.astype(np.uint16), IDS), (SHAPE * np.uint16(257), SHAPE)]:
        assert (read(saved(tmp_path / "a.png", Image.fromarray(stored)), "mask") == wanted).all()
    for stored, wanted in [(IDS.astype(np.int64), IDS), (SHAPE > 0, SHAPE), (SHAPE / 255, SHAPE)]:
        np.save(tmp_path / "a.npy", [stored] * 2)
        assert (read(tmp_path / "a.npy", "mask") == wanted).all()


def write_depths(path):
    grey = np.repeat(DEPTHS[..., None], 3, axis=-1)
    match path.name:
        case "grey.png" | "grey.tiff":
            return DEPTHS[:1], saved(path, Image.fromarray(DEPTHS[0]))
        case "float.tiff":
            values = DEPTHS[:1] / np.float32(7)
            return values, saved(path, Image.fromarray(values[0]))
        case "rgb.png" | "rgb.tiff":
            stored = "rgb48be" if path.suffix == ".png" else "rgb48le"
            return DEPTHS[:1], encode(path, grey[:1], "rgb48le", path.suffix[1:], stored)
        case "ffv1.mkv":
            return DEPTHS, encode(path, DEPTHS, "gray16le", "ffv1")
        case "png.mov":
            return DEPTHS, encode(path, DEPTHS, "gray16le", "png", "gray16be")
        case "twelve_bits.mkv":
            return DEPTHS, encode(path, DEPTHS, "gray12le", "ffv1")
        case "metres.npy":
            np.save(path, values := DEPTHS / np.float32(-1000))
            return values, path
        case "channel.npz":
            np.savez_compressed(path, depth=DEPTHS[:, None])
            return DEPTHS, path
    np.save(path, DEPTHS[0])
    return DEPTHS[:1], path


@pytest.mark.parametrize(
    "name",
    [
        *("grey.png", "grey.tiff", "float.tiff", "rgb.png", "rgb.tiff", "ffv1.mkv", "png.mov"),
        *("twelve_bits.mkv", "metres.npy", "channel.npz", "still.npy"),
    ],
)
def test_depths_keep_their_values_under_crop_scale_and_flip(tmp_path, name):
    values, path = write_depths(tmp_path / name)
    assert (read(path, "depth") == values).all()
    assert (read(path, "depth", size=(48, 48), flipped=True) == values[..., 55:7:-1]).all()
    assert (read(path, "depth", size=(16, 16)) == values[:, 1::3, 9:56:3]).all()
    padded = read(path, "depth", size=(64, 64), mode="pad")
    assert (padded[:, 8:56] == values).all()
    assert not padded[:, :8].any()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_depths_are_turned_like_pictures(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    levels = (DEPTHS[0] >> 4).astype(np.uint8)
    picture = saved(tmp_path / "8.png", Image.fromarray(levels), exif=exif)
    depth = saved(tmp_path / "16.png", Image.fromarray(levels.astype(np.uint16)), exif=exif)
    assert (read(depth, "depth") == read(picture)[..., 0]).all()


def test_grey_video_gives_its_levels_and_a_colour_map_is_refused(tmp_path):
    ramp = np.repeat(IDS[..., None] * 80, 3, axis=-1)
    grey = encode(tmp_path / "grey.mp4", [ramp] * 2, "rgb24", "libx264", "yuv420p", {"crf": "1"})
    assert np.abs(read(grey, "depth") - IDS * 80).max() <= 2
    ramp[..., 0] = 255
    for path in (
        encode(tmp_path / "map.mp4", [ramp] * 2, "rgb24", "libx264", "yuv420p"),
        saved(tmp_path / "map.png", Image.fromarray(ramp)),
    ):
        with pytest.raises(avsync.UnsupportedMediaError, match=r"map\..*in colour.*VideoTrack"):
            read(path, "depth")


def test_an_array_that_is_no_picture_is_refused(tmp_path):
    np.save(tmp_path / "flow.npy", np.zeros((3, 8, 8, 2)))
    with pytest.raises(avsync.TrackError, match=r"flow.npy: it has shape \(3, 8, 8, 2\)"):
        read(tmp_path / "flow.npy", "depth")


def test_ids_that_were_saved_without_a_palette(tmp_path):
    assert (read(saved(tmp_path / "a.png", paletted(IDS, [0] * 768)), "mask") == IDS).all()


def test_an_unused_transparent_entry_does_not_make_greys_into_ids(tmp_path):
    image = paletted(SHAPE // 255, [0, 0, 0, 255, 255, 255, 0, 255, 0])
    assert (read(saved(tmp_path / "a.png", image, transparency=2), "mask") == SHAPE).all()


def test_the_alpha_of_a_bmp(tmp_path):
    path = saved(tmp_path / "a.bmp", Image.fromarray(rgba((40, 60, 200), SHAPE)))
    assert (read(path, "mask") == SHAPE).all()
    unused = saved(tmp_path / "b.bmp", Image.fromarray(rgba((40, 60, 200), SHAPE * 0)))
    assert (read(unused) == (40, 60, 200)).all()


def test_a_mask_of_floats_may_overshoot(tmp_path):
    np.save(tmp_path / "a.npy", [SHAPE / 255, SHAPE / 230 - 0.05])
    assert (read(tmp_path / "a.npy", "mask") == SHAPE).all()


@pytest.mark.parametrize(
    "values",
    [IDS * np.uint16(100), IDS + np.int32(26_000), IDS - np.int8(1), IDS * 9.0 - 12],
    ids=["ids over 255", "instance ids", "negative ids", "logits"],
)
def test_values_that_a_mask_cannot_hold_are_refused(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(avsync.UnsupportedMediaError, match="a.npy: its values go .* DepthTrack"):
        read(tmp_path / "a.npy", "mask")
    assert (read(tmp_path / "a.npy", "depth") == values).all()
