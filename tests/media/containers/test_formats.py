"""Formats that load, formats that are left out and named, and headers past a limit."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import avsync
from avsync.framing.geometry import Box
from avsync.media.files import Files
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.media import ROOT, SEED, heard_at, load, npy, numbers, video, with_edits, write
from tests.support.remuxing import remux

MUTE = video("no_audio")


@pytest.mark.parametrize(
    ("subtype", "endian"), [("PCM_16", "LITTLE"), ("PCM_16", "BIG"), ("ULAW", "FILE")]
)
def test_nist_sphere_is_a_sidecar(tmp_path, subtype, endian):
    wave = render_audio(SEED, 16000, 0, 8 * 16000)
    soundfile.write(tmp_path / "SA1.WAV", wave.T, 16000, subtype, endian, "NIST")
    clip = load(avsync.Record(MUTE, tmp_path / "SA1.WAV"), 2, num_frames=20)
    assert heard_at(clip.audio) == pytest.approx(2, abs=1e-4)


def test_compressed_nist_sphere_is_named(tmp_path):
    soundfile.write(content := io.BytesIO(), np.zeros(16000), 16000, format="NIST")
    shortened = content.getvalue().replace(b"-s3 pcm", b"-s26 pcm,embedded-shorten-v2.00")
    with pytest.raises(avsync.UnsupportedMediaError, match="compressed NIST SPHERE"):
        load(avsync.Record(MUTE, shortened), num_frames=5)


def saved(image_format, *frames, **options):
    first, *rest = (Image.fromarray(render_frame(number)) for number in frames)
    first.save(content := io.BytesIO(), image_format, append_images=rest, **options)
    return content.getvalue()


@pytest.mark.parametrize("brand", [b"avif", b"mif1"])
def test_an_avif_still_loads_whatever_its_first_brand(brand):
    content = saved("AVIF", 5, speed=10)
    assert numbers(load(content[:8] + brand + content[12:], sample_rate=None).video) == [5]


def test_an_animated_avif_is_a_video():
    content = saved("AVIF", 5, 6, 7, save_all=True, duration=40, speed=10, loop=1)
    assert numbers(load(content, sample_rate=None).video) == [5, 6, 7]


def assert_named(content, name, error=avsync.UnsupportedMediaError):
    with pytest.raises(error, match=name) as caught:
        load(content, sample_rate=None)
    assert "again" not in str(caught.value)


@pytest.mark.parametrize(
    ("image_format", "name"),
    [("JPEG2000", "JPEG 2000"), ("PPM", "Netpbm"), ("ICO", "ICO"), ("SGI", "its format")],
)
def test_other_images_are_named(image_format, name):
    assert_named(saved(image_format, 0), name)


def test_heif_and_playlists_are_named():
    content = saved("AVIF", 5, speed=10)
    assert_named(content.replace(b"avif", b"heic"), "HEIF")
    assert_named(b"#EXTM3U\n#EXTINF:4,\npart.ts\n", "playlist", avsync.NotMediaError)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("raw.h264", {"audio": None}, "raw H.264"),
        ("raw.hevc", {"audio": None, "codec": "libx265"}, "raw HEVC"),
        ("raw.m2v", {"audio": None, "codec": "mpeg2video"}, "raw MPEG"),
        ("sound.tta", {"audio": "tta", "codec": None}, "True Audio"),
        ("sound.sf", {"audio": "pcm_s16le", "codec": None}, "its format"),
    ],
)
def test_other_streams_are_named(tmp_path, name, options, words):
    assert_named(write(tmp_path / name, seconds=1, **options)["video"], words)


def test_a_segment_without_its_initialisation_is_named():
    content = Path(video("mp4_fragmented")).read_bytes()
    assert_named(content[content.index(b"moof") - 4 :], "initialisation segment")


def test_the_containers_crop_is_read(tmp_path):
    path = ROOT / "fixtures" / "field-corpus" / "clean_aperture.mp4"
    content = path.read_bytes()
    at = content.rindex(b"clap") + 4
    moved = content[:at] + struct.pack(">8i", 320, 2, 96, 1, -21, 3, 4, 1) + content[at + 32 :]
    matroska = remux(path, tmp_path / "crop.mkv")
    with Files() as files:
        for source in (path, matroska):
            assert files.container(source).crop(0, (128, 192)) == Box(16, 16, 96, 160)
            assert files.container(source).crop(0, (96, 160)) is None  # the decoder has cropped
        assert files.container(moved).crop(0, (128, 192)) == Box(20, 9, 96, 160)
        assert files.container(video("webm_live")).crop(0, (96, 160)) is None


def box(kind, body):
    return struct.pack(">I4s", len(body) + 8, kind) + body


def test_an_mp4_past_a_limit_is_refused(tmp_path):
    nested = b"".join(struct.pack(">I4s", 8 * depth, b"mdia") for depth in range(5000, 0, -1))
    for body, words in ((nested, "16 deep"), (box(b"free", b"") * 20_000, "10,000 boxes")):
        with pytest.raises(avsync.LimitError, match=words):
            load(box(b"ftyp", b"isom") + box(b"moov", body))
    plain = write(tmp_path / "plain.mp4", seconds=6, audio=None, draw=lambda _: render_frame(0))
    for count, words in ((10_001, "10,000"), (9000, "repeats over")):
        with pytest.raises(avsync.LimitError, match=words):
            load(with_edits(plain["video"], tmp_path / "loop.mp4", [(6, 0, 1)] * count))


@pytest.mark.parametrize("shape", [(200, 2**32, 2**32), (200, 10**30), (200, *[1] * 80)])
def test_an_array_past_a_limit_is_refused(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    with Files() as files:
        with pytest.raises(avsync.LimitError, match="16 dimensions and 1 TiB"):
            files.array(content.getvalue() + bytes(800))
        assert files.array(npy(np.zeros((200, 3)))).shape == (200, 3)
