import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

import avsync
from avsync import Record
from avsync.clips.opened import OpenedRecord
from avsync.framing.geometry import plan_geometry
from avsync.media.files import Files
from fixtures.synckit.signals import read_frame, render_frame
from tests.support.media import load, numbers, pictures, write

SILENT = {"sample_rate": None, "num_frames": 1}
LOSSLESS = {"audio": None, "seconds": 0.2, "options": {"crf": "0"}}


def scene(height=180, width=320):
    """Smooth colour that differs everywhere, so that any shift or flip shows."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / 9 + y / 31), np.sin(y / 8 - x / 47), np.cos((x + y) / 13)]
    return (128 + 80 * np.stack(waves, -1)).astype(np.uint8)


def resized(picture, size):
    tensor = torch.from_numpy(picture.copy()).permute(2, 0, 1)[None].float()
    return torch.nn.functional.interpolate(tensor, size, mode="bilinear", antialias=True)[0]


def decibels(frame, expected):
    return float(10 * torch.log10(255**2 / (frame.float() - expected).square().mean()))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    file = tmp_path_factory.mktemp("picture") / "scene.mp4"
    return write(file, draw=lambda n: scene(), **LOSSLESS)["video"]


@pytest.mark.parametrize("size", [(128, 128), (64, 64), (90, 200), (127, 95), (300, 300)])
@pytest.mark.parametrize("crop", ["center", "random", "stretch"])
def test_crops_are_close_to_a_float_resize(path, size, crop):
    for seed in range(4):
        clip = load(path, seed=seed, size=size, crop=crop, **SILENT)
        top, left, height, width = clip.plan.geometry.crop
        expected = resized(scene()[top : top + height, left : left + width], size)
        assert decibels(clip.video[0], expected) > 35  # a shift of one pixel gives under 31
        if crop == "stretch":
            assert (height, width) == (180, 320)
        else:
            assert height == 180 or width == 320
            assert width / height == pytest.approx(size[1] / size[0], rel=0.01)
        if crop == "center":
            assert (top, left) == ((180 - height) // 2, (320 - width) // 2)


@pytest.mark.parametrize("size", [None, (400, 400), (402, 426), (360, 504)])
def test_large_pictures_are_close_too_up_to_their_last_column(tmp_path, size):
    large = np.asarray(Image.fromarray(scene(60, 100)).resize((854, 480), Image.Resampling.BICUBIC))
    clip = load(
        write(tmp_path / "a.mp4", draw=lambda n: large, **LOSSLESS)["video"], size=size, **SILENT
    )
    top, left, height, width = clip.plan.geometry.crop
    expected = resized(large[top : top + height, left : left + width], clip.video.shape[2:])
    assert decibels(clip.video[0], expected) > 40
    assert decibels(clip.video[0, ..., -2:], expected[..., -2:]) > 38


def test_random_crops_vary(path):
    plans = [load(path, seed=s, size=(64, 64), crop="random", **SILENT).plan for s in range(8)]
    assert len({plan.geometry.crop.left for plan in plans}) > 4


def test_crop_box_short_side_pad_and_flip(path):
    whole = load(path, **SILENT).video[0]
    boxed = load(Record(path, crop=(0.253, 0.106, 0.75, 0.5)), **SILENT).video[0]
    assert torch.equal(boxed, whole[:, 19:90, 81:240])
    assert torch.equal(load(path, flip=1, **SILENT).video[0], whole.flip(-1))
    assert load(path, size=100, **SILENT).video.shape == (1, 3, 100, 177)
    assert load(path, size=400, upscale=False, **SILENT).video.shape == (1, 3, 180, 320)
    padded = load(path, size=(160, 160), crop="pad", **SILENT)
    assert padded.plan.geometry.content == (35, 0, 90, 160)
    assert not padded.video[..., :35, :].any() and not padded.video[..., 125:, :].any()
    assert decibels(padded.video[0, :, 35:125], resized(scene(), (90, 160))) > 38


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring(tmp_path, turns, mirror):
    file = write(
        tmp_path / "turned.mp4",
        draw=lambda n: np.rot90(scene()[:, ::-1] if mirror else scene(), -turns),
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirror),
        **LOSSLESS,
    )["video"]
    assert decibels(load(file, **SILENT).video[0], resized(scene(), (180, 320))) > 33
    clip = load(Record(file, crop=(0.1, 0.2, 0.6, 0.9)), size=(64, 80), flip=1, **SILENT)
    top, left, height, width = clip.plan.geometry.crop
    expected = resized(scene()[top : top + height, left : left + width], (64, 80)).flip(-1)
    assert decibels(clip.video[0], expected) > 35


def crop_in_container(path, stored, top, left, height, width):
    """Add a clean aperture to an MP4 whose index comes last."""
    content = bytearray(path.read_bytes())
    at = content.rindex(b"avcC") - 4
    right, down = 2 * left + width - stored[1], 2 * top + height - stored[0]
    content[at:at] = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, right, 2, down, 2)
    for parent in (b"avc1", b"stsd", b"stbl", b"minf", b"mdia", b"trak", b"moov"):
        size_at = content.rindex(parent, 0, at) - 4
        struct.pack_into(">I", content, size_at, struct.unpack_from(">I", content, size_at)[0] + 40)
    path.write_bytes(content)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(("turns", "top", "left"), [(0, 4, 10), (0, 5, 11), (1, 4, 10), (2, 0, 30)])
def test_only_the_containers_crop_is_shown(tmp_path, suffix, turns, top, left):
    kept = np.rot90(scene(), -turns)
    bordered = np.pad(kept, ((top, 20 - top), (left, 30 - left), (0, 0)), "edge")
    bordered[: max(0, top - 2)] = bordered[:, : left - 2] = (255, 0, 255)
    write(
        tmp_path / "a.mp4",
        draw=lambda n: bordered,
        prepare=lambda stream: stream.set_display_rotation(90 * turns),
        **LOSSLESS,
    )
    crop_in_container(tmp_path / "a.mp4", bordered.shape, top, left, *kept.shape[:2])
    path = tmp_path / f"remuxed{suffix}"
    with av.open(tmp_path / "a.mp4") as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for packet in filter(lambda packet: packet.size, old.demux()):
            packet.stream = stream
            new.mux(packet)
    assert decibels(load(path, **SILENT).video[0], resized(scene(), (180, 320))) > 32
    clip = load(Record(path, crop=(0, 0.2, 0.6, 1)), size=(64, 80), flip=1, **SILENT)
    top, left, height, width = clip.plan.geometry.crop
    expected = resized(scene()[top : top + height, left : left + width], (64, 80)).flip(-1)
    assert decibels(clip.video[0], expected) > 35


def test_an_oblique_rotation_is_refused(tmp_path):
    write(tmp_path / "a.mp4", prepare=lambda stream: stream.set_display_rotation(30), **LOSSLESS)
    with pytest.raises(avsync.UnsupportedMediaError, match="30 degrees"):
        load(tmp_path / "a.mp4", **SILENT)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p10le", "bgr0"])
def test_odd_sizes(tmp_path, pixel_format):
    odd = scene(91, 163)
    write(
        tmp_path / "a.mkv", draw=lambda n: odd, codec="ffv1", pixel_format=pixel_format, seconds=1
    )
    for size in [(91, 163), (50, 90)]:
        clip = load(tmp_path / "a.mkv", size=size, crop="stretch", **SILENT)
        assert decibels(clip.video[0], resized(odd, size)) > 30


@pytest.mark.parametrize(
    "pixel_format",
    ["yuv420p", "yuv411p", "yuv420p10le", "yuv422p10le", "yuv420p12le", "nv12", "yuyv422"],
)
def test_a_crop_from_an_odd_pixel_keeps_its_colours(tmp_path, pixel_format):
    path = tmp_path / "a.nut"
    options = {"codec": "rawvideo", "audio": None, "seconds": 0.08}
    write(path, draw=lambda n: scene(), pixel_format=pixel_format, **options)
    for top, left in [(7, 11), (8, 11), (7, 12)]:
        record = Record(path, crop=(left / 320, top / 180, (left + 128) / 320, (top + 128) / 180))
        for size in [(128, 128), (64, 64)]:
            expected = resized(scene()[top : top + 128, left : left + 128], size)
            assert decibels(load(record, size=size, **SILENT).video[0], expected) > 25


def test_a_size_change_mid_stream_keeps_the_first_size_and_square_pixels(tmp_path):
    with av.open(tmp_path / "a.ts", "w") as out:
        stream = out.add_stream("libx264", 25)
        for part, size in enumerate([(96, 160), (192, 320), (96, 240)]):
            write(tmp_path / "part.ts", seconds=1, first=25 * part, size=size, audio=None)
            with av.open(tmp_path / "part.ts") as source:
                for packet in filter(lambda p: p.size, source.demux()):
                    packet.pts, packet.dts = packet.pts + 90000 * part, packet.dts + 90000 * part
                    packet.stream = stream
                    out.mux(packet)
    for start, shown in [(0, range(75)), (1.6, range(40, 75))]:
        clip = load(tmp_path / "a.ts", start, sample_rate=None)
        assert clip.video.shape[2:] == (96, 160) and numbers(clip.video) == list(shown)
        assert all(read_frame(frame).square for frame in pictures(clip.video))


@pytest.mark.parametrize(
    ("choice", "size", "tag", "read_as"),
    [
        ("bt601", (720, 1280), 2, "ITU601"),
        ("bt709", (96, 160), 2, "ITU709"),
        ("by_size", (576, 1024), 2, "ITU601"),
        ("by_size", (544, 1280), 2, "ITU709"),
        ("by_size", (720, 960), 2, "ITU709"),
        ("bt709", (96, 160), 6, "ITU601"),
        ("bt601", (96, 160), 1, "ITU709"),
    ],
)
def test_the_matrix_is_chosen_only_for_untagged_video(tmp_path, choice, size, tag, read_as):
    red = (200, 40, 40)  # the other matrix is 15 levels off
    frame = av.VideoFrame.from_ndarray(np.full((*size, 3), red, np.uint8), "rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace=read_as, dst_color_range="MPEG")
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, {"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width = size
        stream.codec_context.colorspace = frame.colorspace = tag
        file.mux(stream.encode(frame) + stream.encode(None))
    for scaled in (None, (48, 48), (400, 400)):
        clip = load(tmp_path / "a.mp4", size=scaled, untagged_matrix=choice, **SILENT)
        assert clip.video[0, :, 9, 9].tolist() == pytest.approx(red, abs=3)
    with Files() as files:
        picture = files.video(str(tmp_path / "a.mp4")).picture
    assert picture.untagged == (tag == 2)


def encoded(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_still_is_an_upright_one_frame_clip(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(np.rot90(render_frame(9)).copy())
    clip = load(encoded(sideways, kind, exif=exif), sample_rate=None, fps=30, fps_tolerance=0)
    assert clip.video.shape == (1, 3, 96, 160) and clip.fps == Fraction(30)
    reading = read_frame(pictures(clip.video)[0])
    assert (reading.number, reading.orientation) == (9, "upright")


def test_avif_loads_under_the_general_image_brand():
    content = encoded(Image.fromarray(render_frame(9)), "AVIF").replace(b"avif", b"mif1", 1)
    assert numbers(load(content, **SILENT).video) == [9]


def test_transparency_is_white_and_sixteen_bits_are_scaled():
    def colour(image):
        return load(encoded(image, "PNG"), **SILENT).video[0, :, 0, 0].tolist()

    assert colour(Image.new("RGBA", (5, 5), (0, 0, 0, 0))) == [255, 255, 255]
    assert colour(Image.new("RGBA", (5, 5), (255, 0, 0, 128))) == [255, 127, 127]
    assert colour(Image.fromarray(np.full((5, 5), 0x8000, np.uint16))) == [128, 128, 128]


def test_an_animated_gif_is_a_video():
    first, *rest = (Image.fromarray(render_frame(n)) for n in range(6))
    content = encoded(first, "GIF", save_all=True, append_images=rest, duration=100)
    clip = load(content, 0.2, sample_rate=None)
    assert (clip.fps, numbers(clip.video)) == (10, [2, 3, 4, 5])


def test_a_streamed_frame_can_be_had_at_other_sizes_and_roughly(tmp_path):
    large = np.asarray(Image.fromarray(scene(60, 100)).resize((960, 540), Image.Resampling.BICUBIC))
    path = write(tmp_path / "a.mp4", draw=lambda n: large, **LOSSLESS)["video"]
    small = plan_geometry((540, 960), (36, 64))
    with OpenedRecord(path, avsync.ClipSpec(**SILENT)) as opened:
        for frame in opened.frames():
            assert frame.pixels().shape == (3, 540, 960)
            for rough, least in [(False, 38), (True, 34)]:
                pixels = torch.from_numpy(frame.pixels(geometry=small, rough=rough))
                assert decibels(pixels, resized(large, (36, 64))) > least
