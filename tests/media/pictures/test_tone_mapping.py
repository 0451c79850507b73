"""HDR media is made here from BT.2100's forward formulas, which avsync does not have."""

import io
import re

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import avsync
from avsync import Record
from tests.support.media import load, numbers, pictures, png, write

SILENT = {"sample_rate": None, "num_frames": 1}
TRANSFERS = {"PQ": 16, "HLG": 18}
BT2020_LUMA = np.array([0.2627, 0.678, 0.0593])
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])


def nits_of(picture):
    """The light of an SDR picture whose white is at 203 nits, in BT.2020's primaries."""
    return 203 * (picture / 255) ** 2.4 @ TO_BT2020.T


def signal_of(nits, kind):
    if kind == "PQ":
        power = (nits / 10_000) ** (2610 / 16384)
        return ((107 + 2413 * power) / (128 + 2392 * power)) ** (2523 / 32)
    scene = nits / 1000 * np.maximum(nits @ BT2020_LUMA / 1000, 1e-9)[..., None] ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def write_hdr(path, nits, kind, pixel_format="yuv420p10le", matrix=9, levels=1, turns=0):
    signal = signal_of(nits, kind)
    luma = signal @ BT2020_LUMA
    blue, red = ((signal[..., c] - luma) / (2 - 2 * BT2020_LUMA[c]) for c in (2, 0))
    black, luma_span, chroma_span = (0, 1023, 1023) if levels == 2 else (64, 876, 896)
    planes = [black + luma_span * luma, 512 + chroma_span * blue, 512 + chroma_span * red]
    frame = av.VideoFrame.from_ndarray(np.rint(np.stack(planes, -1)).astype("u2"), "yuv444p16le")
    exact = av.VideoFrame(frame.width, frame.height, "yuv444p10le")
    for plane, codes in zip(exact.planes, frame.planes, strict=True):
        plane.update(codes)
    exact.colorspace, exact.color_range = matrix, levels
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, {"qp": "0", "preset": "ultrafast"})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = frame.width, frame.height, pixel_format
        context.color_trc, context.color_primaries = TRANSFERS[kind], 9
        context.colorspace, context.color_range = matrix, levels
        stream.set_display_rotation(90 * turns)
        file.mux(stream.encode(exact.reformat(format=pixel_format)) + stream.encode(None))
    return path


def scene(height=96, width=160):
    """Smooth colours that are all below the highlights."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / 19 + y / 31), np.sin(y / 18 - x / 47), np.cos((x + y) / 23)]
    return (120 + 75 * np.stack(waves, -1)).astype(np.uint8)


def difference(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other, float))


@pytest.mark.parametrize("kind", TRANSFERS)
@pytest.mark.parametrize(
    "stored",
    [{}, {"pixel_format": "yuv444p10le"}, {"levels": 2}, {"matrix": 2}, {"turns": 1}],
    ids=str,
)
def test_hdr_looks_like_the_sdr_picture_that_it_was_made_from(tmp_path, kind, stored):
    hdr = write_hdr(tmp_path / "hdr.mp4", nits_of(scene()), kind, **stored)
    upright = png(np.rot90(scene(), stored.get("turns", 0)))
    for crop, spec in [
        (None, {}),
        (None, {"size": (64, 64), "flip": 1}),
        (None, {"size": (24, 24)}),
        (None, {"size": (63, 71), "crop": "pad"}),
        (None, {"size": (128, 200), "crop": "stretch"}),
        ((11 / 160, 7 / 96, 91 / 160, 71 / 96), {}),
        ((11 / 160, 7 / 96, 91 / 160, 71 / 96), {"size": (48, 60)}),
        ((11 / 160, 7 / 96, 1, 1), {"size": 131}),
    ]:
        clip = load(Record(hdr, crop=crop), **SILENT, **spec)
        expected = load(Record(upright, crop=crop), **SILENT, **spec)
        assert (clip.plan.tone_mapped, expected.plan.tone_mapped) == (kind, None)
        assert difference(clip.video, expected.video).mean() < 3, spec


@pytest.mark.parametrize("kind", TRANSFERS)
@pytest.mark.parametrize("pixel_format", ["yuv420p10le", "yuv444p10le"])
def test_highlights_are_rolled_off_and_keep_their_order(tmp_path, kind, pixel_format):
    steps = np.array([0, 5, 26, 100, 203, 300, 500, 1000], float)
    nits = np.broadcast_to(steps.repeat(8)[None, :, None], (16, 64, 3))
    clip = load(write_hdr(tmp_path / "a.mp4", nits, kind, pixel_format), **SILENT)
    greys = pictures(clip.video)[0, 8, 4::8].astype(int)
    assert np.ptp(greys, axis=1).max() <= 2
    assert difference(greys[:4, 1], 255 * (steps[:4] / 203) ** (1 / 2.4)).max() <= 2
    assert 228 <= greys[4, 1] <= 236  # reference white leaves room above it
    assert (np.diff(greys[:, 1]) > 0).all() and greys[-1, 1] >= 248


def test_detail_finer_than_the_chroma_is_kept(tmp_path):
    grey = np.random.default_rng(0).integers(20, 200, (32, 64, 1)).repeat(3, -1)
    clip = load(write_hdr(tmp_path / "a.mp4", nits_of(grey), "PQ"), **SILENT)
    assert difference(pictures(clip.video)[0], grey).max() <= 3


def test_every_frame_of_a_track_is_mapped_but_a_mask_is_not(tmp_path):
    def tag(stream):
        stream.codec_context.color_trc = TRANSFERS["HLG"]

    options = {"seconds": 0.4, "audio": None, "pixel_format": "yuv420p10le"}
    hdr = write(tmp_path / "hdr.mp4", prepare=tag, **options)["video"]
    sdr = write(tmp_path / "sdr.mp4", **options)["video"]
    kinds = {"other": avsync.VideoTrack(), "mask": avsync.MaskTrack()}
    mapped, plain = (
        load(Record(sdr, tracks=dict.fromkeys(kinds, path)), sample_rate=None, tracks=kinds)
        for path in (hdr, sdr)
    )
    assert numbers(mapped.tracks["other"]) == list(range(10))
    assert np.array_equal(mapped.tracks["other"], load(hdr, sample_rate=None).video)
    assert all(
        difference(*pair).max() > 15
        for pair in zip(mapped.tracks["other"], plain.video, strict=True)
    )
    assert np.array_equal(mapped.tracks["mask"], plain.tracks["mask"])


@pytest.mark.parametrize("kind", ["AVIF", "PNG"])
def test_an_hdr_still_is_mapped_too(kind):
    signal = np.rint(255 * signal_of(nits_of(scene()), "HLG")).astype(np.uint8)
    (tags := PngImagePlugin.PngInfo()).add(b"cICP", bytes([9, 18, 0, 1]))
    Image.fromarray(signal).save(file := io.BytesIO(), kind, pnginfo=tags, quality=100)
    content = re.sub(rb"(?s)colrnclx....", b"colrnclx\0\x09\0\x12", file.getvalue())
    clip = load(content, **SILENT)
    assert clip.plan.tone_mapped == "HLG"
    assert (
        difference(pictures(clip.video)[0], scene()).mean()
        < 4
        < difference(signal, scene()).mean() / 3
    )


def dolby_vision_unit(rpu_profile, full_range):
    """The least that FFmpeg parses as a reference processing unit: an identity mapping."""

    def golomb(value):
        return f"{value + 1:b}".rjust(2 * (value + 1).bit_length() - 1, "0")

    bits = f"{25:08b}{2:06b}{18:011b}{rpu_profile:04b}0000" + "1000" + golomb(23)
    bits += f"01{full_range:b}" + golomb(2) + golomb(2) + golomb(4) + "000001" + "00"
    bits += 3 * golomb(0) + 3 * (golomb(0) + f"{0:010b}{1023:010b}") + 2 * golomb(0)
    bits += 3 * (2 * golomb(0) + "0" + golomb(0) + 23 * "0" + golomb(1) + 23 * "0")
    bits += -len(bits) % 8 * "0"
    body = int(bits, 2).to_bytes(len(bits) // 8) + b"CRC!\x80"
    return b"\0\0\1\x7c\x01" + re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", body)


@pytest.mark.parametrize("compatible", [True, False])
def test_dolby_vision_needs_a_compatible_base_layer(tmp_path, compatible):
    write(tmp_path / "base.ts", seconds=0.2, audio=None, codec="libx265")
    unit = dolby_vision_unit(1, False) if compatible else dolby_vision_unit(0, True)
    with av.open(tmp_path / "base.ts") as base, av.open(tmp_path / "dolby.ts", "w") as out:
        stream = out.add_stream_from_template(base.streams[0])
        for old in filter(lambda packet: packet.size, base.demux()):
            new = av.Packet(bytes(old) + unit)
            new.pts, new.dts, new.time_base, new.stream = old.pts, old.dts, old.time_base, stream
            out.mux(new)
    with av.open(tmp_path / "dolby.ts") as file:
        assert "DOVI_METADATA" in next(file.decode()).side_data
    if compatible:
        assert numbers(load(tmp_path / "dolby.ts", sample_rate=None).video) == [0, 1, 2, 3, 4]
    else:
        with pytest.raises(avsync.UnsupportedMediaError, match="dolby.ts: .*Dolby Vision without"):
            load(tmp_path / "dolby.ts", sample_rate=None)
