"""Colours are those that a player shows, wherever the tags are and however wide the gamut."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

from avsync.media.pictures.filters import plane_arrays
from avsync.media.pictures.gamut import GamutMapper
from avsync.media.pictures.picture_format import Rendering
from avsync.media.pictures.tone_mapping import ToneMap
from tests.support.frames import encode, read

COLOURS = np.array([(200, 60, 50), (90, 170, 80), (224, 172, 140), (60, 70, 190), (120, 120, 120)])
# Red, green and blue as x and y, by the code of the primaries. All have D65 as white.
PRIMARIES = {
    1: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    9: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),
}
LUMA = {1: (0.2126, 0.7152, 0.0722), 6: (0.299, 0.587, 0.114), 9: (0.2627, 0.678, 0.0593)}
LOSSLESS = {
    "libx264": {"qp": "0"},
    "libx265": {"x265-params": "log-level=none:lossless=1:bframes=0"},
    "libvpx-vp9": {"lossless": "1"},
    "ffv1": {},
    "prores": {},
}


def to_xyz(primaries):
    x, y = np.array([*PRIMARIES[primaries], (0.3127, 0.329)]).T
    columns = np.stack([x / y, np.ones(4), (1 - x - y) / y])
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


def in_gamut(primaries, gamma=2.4):
    """Return the signal, from 0 to 1, that shows `COLOURS` with those primaries."""
    light = np.linalg.solve(to_xyz(primaries), to_xyz(1) @ (COLOURS.T / 255) ** gamma)
    return (light ** (1 / gamma)).T


def bars(values):
    return np.repeat(np.repeat(np.asarray(values)[None], 64, axis=0), 32, axis=1)


def yuv_bars(signal, matrix, full=False):
    weights = np.array(LUMA[matrix])
    luma = signal @ weights
    blue, red = ((signal[:, c] - luma) / (2 - 2 * weights[c]) for c in (2, 0))
    black, span, chroma = (0, 255, 255) if full else (16, 219, 224)
    yuv = np.stack([black + span * luma, 128 + chroma * blue, 128 + chroma * red], -1)
    return np.ascontiguousarray(bars(yuv.round().astype(np.uint8)).transpose(2, 0, 1))


def write_bars(path, yuv, codec, stored="yuv420p", **tags):
    return encode(path, [yuv] * 4, "yuv444p", codec, stored, LOSSLESS[codec], tags)


def seen(source, **how):
    frame = read(source, indices=[0], **how)[0]
    return frame[len(frame) // 2, frame.shape[1] // 10 :: frame.shape[1] // 5].astype(int)


def tagged_in_the_container(source, target, **tags):
    with av.open(source) as old, av.open(target, "w") as new:
        stream = new.add_stream_from_template(old.streams[0], opaque=True)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for packet in filter(lambda packet: packet.size, old.demux()):
            packet.stream = stream
            new.mux(packet)
    return target


@pytest.mark.parametrize(
    ("codec", "suffix", "stored"),
    [
        *(("libx265", ".mp4", "yuv420p10le"), ("libx265", ".mkv", "yuv420p")),
        *(("libx264", ".mp4", "yuv420p"), ("libx264", ".mkv", "yuv420p")),
        ("prores", ".mov", "yuv422p10le"),
    ],
)
def test_tags_that_are_only_in_the_container(tmp_path, codec, suffix, stored):
    plain = write_bars(tmp_path / f"a{suffix}", yuv_bars(COLOURS / 255, 1), codec, stored)
    tags = {"colorspace": 1, "color_primaries": 1, "color_trc": 1}
    assert np.abs(seen(plain) - COLOURS).max() > 10
    tagged = tagged_in_the_container(plain, tmp_path / f"b{suffix}", **tags)
    assert np.abs(seen(tagged) - COLOURS).max() <= 3

    hlg = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    both = write_bars(tmp_path / "c.mkv", yuv_bars(COLOURS / 255, 1), "ffv1", stored, **hlg)
    tagged = tagged_in_the_container(plain, tmp_path / f"d{suffix}", **hlg)
    assert np.abs(seen(tagged) - seen(both)).max() <= 6
    assert np.abs(seen(tagged) - COLOURS).max() > 30


def test_the_bitstreams_tags_outrank_the_containers(tmp_path):
    own = write_bars(tmp_path / "a.mp4", yuv_bars(COLOURS / 255, 6), "libx265", colorspace=6)
    tagged = tagged_in_the_container(own, tmp_path / "b.mkv", colorspace=1)
    assert np.abs(seen(tagged) - COLOURS).max() <= 3


@pytest.mark.parametrize(
    ("codec", "name", "stored", "primaries", "matrix"),
    [
        ("libx264", "a.mp4", "yuv420p", 12, 1),
        ("libx264", "a.ts", "yuv420p", 12, 6),
        ("libx265", "a.mkv", "yuv420p10le", 9, 9),
        ("libvpx-vp9", "a.webm", "yuv444p", 9, 9),
        ("prores", "a.mov", "yuv422p10le", 12, 1),
    ],
)
def test_wide_gamut_video_becomes_bt709(tmp_path, codec, name, stored, primaries, matrix):
    signal = in_gamut(primaries)
    tags = {"colorspace": matrix, "color_primaries": primaries, "color_trc": 1}
    path = write_bars(tmp_path / name, yuv_bars(signal, matrix), codec, stored, **tags)
    for size in (None, (32, 80), (48, 120), (51, 125), (128, 320)):
        assert np.abs(seen(path, size=size) - COLOURS).max() <= 5
    assert np.abs(seen(path, box=(1 / 160, 1 / 64, 1, 1))[:5] - COLOURS).max() <= 5
    assert np.abs(seen(path, rendering=Rendering(precise=True)) - COLOURS).max() <= 5
    assert np.abs(seen(path, rendering=Rendering(convert_gamut=False)) - 255 * signal).max() <= 4


@pytest.mark.parametrize(("codec", "name"), [("libx264", "a.mp4"), ("libx265", "a.mkv")])
@pytest.mark.parametrize("tags", [{"color_trc": 9}, {"color_trc": 10}, {"colorspace": 10}])
def test_tags_that_swscale_refuses(tmp_path, codec, name, tags):
    yuv = yuv_bars(COLOURS / 255, 9 if "colorspace" in tags else 6)
    path = write_bars(tmp_path / name, yuv, codec, **tags)
    assert np.abs(seen(path) - COLOURS).max() <= 3
    assert read(path, "mask")[0, 0, -1] == pytest.approx(120, abs=2)


@pytest.mark.parametrize(("codec", "name"), [("libx264", "a.mp4"), ("ffv1", "a.mkv")])
def test_ycgco(tmp_path, codec, name):
    red, green, blue = (16 + COLOURS * 219 / 255).T
    values = [
        green / 2 + (red + blue) / 4,
        128 + green / 2 - (red + blue) / 4,
        128 + (red - blue) / 2,
    ]
    yuv = np.ascontiguousarray(bars(np.rint(values).astype(np.uint8).T).transpose(2, 0, 1))
    path = write_bars(tmp_path / name, yuv, codec, colorspace=8)
    for size in (None, (32, 80)):
        assert np.abs(seen(path, size=size) - COLOURS).max() <= 3
    assert read(path, "mask")[0, 0, -1] == pytest.approx(120, abs=2)


def icc_profile(primaries, gamma):
    """Return a matrix profile, of grey if there are no `primaries`."""
    bradford = np.array(
        [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
    )
    d50, d65 = np.array([0.9642, 1, 0.8249]), to_xyz(1).sum(axis=1)
    adapt = np.linalg.inv(bradford) @ np.diag(bradford @ d50 / (bradford @ d65)) @ bradford

    def xyz(values):
        return b"XYZ \0\0\0\0" + np.rint(values * 65536).astype(">i4").tobytes()

    curve = b"curv\0\0\0\0" + struct.pack(">IH2x", 1, round(256 * gamma))
    tags = {b"wtpt": xyz(d50)} | ({} if primaries else {b"kTRC": curve})
    for name, column in zip(
        b"rgb", (adapt @ to_xyz(primaries)).T if primaries else (), strict=False
    ):
        tags |= {bytes([name]) + b"XYZ": xyz(column), bytes([name]) + b"TRC": curve}
    at, table = 132 + 12 * len(tags), struct.pack(">I", len(tags))
    for name, body in tags.items():
        table, at = table + struct.pack(">4sII", name, at, len(body)), at + len(body)
    space = b"RGB " if primaries else b"GRAY"
    header = struct.pack(">I4xI4s4s4s12x4s28x", at, 0x2100000, b"mntr", space, b"XYZ ", b"acsp")
    return (header + xyz(d50)[8:]).ljust(128, b"\0") + table + b"".join(tags.values())


def still(kind, pixels, profile):
    options = {"quality": 100, "lossless": True, "icc_profile": profile}
    Image.fromarray(bars(np.rint(pixels).astype(np.uint8))).save(
        file := io.BytesIO(), kind, **options
    )
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_still_with_a_profile_becomes_srgb(kind):
    stored = 255 * in_gamut(12, gamma=2.2)
    content = still(kind, stored, icc_profile(12, 2.2))
    assert np.abs(seen(content) - COLOURS).max() <= 6
    assert np.abs(seen(content, rendering=Rendering(convert_gamut=False)) - stored).max() <= 3


def test_a_profile_changes_neither_masks_nor_srgb_pictures():
    levels = np.array([0, 1, 2, 128, 255])
    linear = still("PNG", levels, icc_profile(None, 1.0))
    assert seen(linear)[3].tolist() == pytest.approx([188] * 3, abs=1)
    assert (read(linear, "mask")[0, 0, ::32] == levels).all()
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, b"broken"):
        assert (seen(still("PNG", COLOURS, profile)) == COLOURS).all()


def test_untagged_hd_is_bt709_but_bt601_in_a_track(tmp_path):
    wide = yuv_bars(COLOURS / 255, 1).repeat(8, axis=2)
    path = write_bars(tmp_path / "a.mp4", wide, "libx264")
    assert np.abs(seen(path) - COLOURS).max() <= 3
    path = write_bars(tmp_path / "b.mp4", yuv_bars(COLOURS / 255, 6).repeat(8, axis=2), "libx264")
    assert np.abs(seen(path, rendering=Rendering().for_tracks()) - COLOURS).max() <= 3


def test_the_gamut_table_does_not_overflow_or_change_greys():
    rng, tone_map = np.random.default_rng(0), ToneMap("BT.1886", 9)
    frame = av.VideoFrame(64, 48, "yuv420p")
    frame.colorspace, frame.color_range = 1, 2
    luma, blue, red = plane_arrays(frame)
    luma[:] = rng.choice([0, 128, 255], luma.shape)
    blue[:], red[:] = rng.choice([60, 128, 200], (2, *blue.shape))
    mapped = plane_arrays(GamutMapper(tone_map, av.VideoFrame(64, 48, "yuv420p"))(frame))
    assert np.abs(mapped[0] - luma.astype(int)).max() < 100
    is_grey = (blue == 128) & (red == 128)
    assert (mapped[0] == luma)[is_grey.repeat(2, 0).repeat(2, 1)].all()
