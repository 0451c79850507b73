"""A folder of numbered frames is a video."""

import functools
import threading
from fractions import Fraction
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
from PIL import Image

import avsync
from avsync.clips.describe import describe
from avsync.clips.opened import OpenedRecord
from avsync.media.files import Files
from fixtures.synckit.signals import read_frame_number, render_frame
from tests.support.frames import read
from tests.support.media import load, numbers, png


def write_frames(folder, pattern="{}.png", numbered=range(12)):
    folder.mkdir(exist_ok=True)
    for number in numbered:
        Image.fromarray(render_frame(number)).save(folder / pattern.format(number))
    return folder


def shown(source, indices=None):
    return [read_frame_number(frame) for frame in read(source, indices=indices)]


@pytest.mark.parametrize("pattern", ["{}.png", "frame_{:05}.JPG", "take2 {}_v3.webp"])
def test_frames_come_in_natural_order(tmp_path, pattern):
    folder = write_frames(tmp_path / "clip.frames", pattern, range(1, 13))
    for other in ("audio.wav", "notes1.txt", "._1.png", "poster.jpg"):
        (folder / other).write_bytes(b"other")
    assert shown(folder) == list(range(1, 13))
    assert numbers(load(folder, 0.32, num_frames=3, sample_rate=None).video) == [9, 10, 11]


def test_info_counts_a_folders_frames(tmp_path):
    with OpenedRecord(str(write_frames(tmp_path))) as opened:
        info = describe(opened)
    assert (info.format, info.video.frames) == ("images", 12)


def test_a_folder_has_the_rate_that_it_is_given(tmp_path):
    with Files() as files:
        video = files.video(str(write_frames(tmp_path)), Fraction(30))
        assert (video.has_clock, video.times.end) == (False, Fraction(12, 30))
        assert files.video(str(tmp_path)).times.rate == 25


def test_a_folder_in_an_object_store():
    store = fsspec.filesystem("memory")
    store.pipe({f"/frames-test/clip/{n}.png": png(render_frame(n)) for n in range(12)})
    try:
        for url in ("memory://frames-test/clip", "memory://frames-test/clip/"):
            assert shown(url, [2, 10, 11]) == [2, 10, 11]
        with pytest.raises(avsync.MissingFileError, match="frames-test/other: no such file"):
            read("memory://frames-test/other")
    finally:
        store.rm("/frames-test", recursive=True)


def test_a_folder_that_a_web_server_lists(tmp_path):
    pytest.importorskip("aiohttp")
    write_frames(tmp_path / "clip", "frame {}.png")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert shown(f"http://127.0.0.1:{server.server_port}/clip", [2, 10]) == [2, 10]
        finally:
            server.shutdown()


@pytest.mark.parametrize("suffix", [".png", ".npy"])
def test_a_folder_of_depths(tmp_path, suffix):
    depths = np.random.default_rng(0).integers(0, 60_000, (11, 8, 12)).astype(np.uint16)
    for number, depth in enumerate(depths):
        path = tmp_path / f"{number}{suffix}"
        np.save(path, depth) if suffix == ".npy" else Image.fromarray(depth).save(path)
    assert (read(tmp_path, "depth") == depths).all()


def test_faults_name_their_file(tmp_path):
    with pytest.raises(avsync.UnreadableFileError, match="folder without numbered pictures"):
        read(tmp_path)
    write_frames(tmp_path, numbered=[0, 1, 3])
    with pytest.raises(avsync.MissingFileError, match="2 is missing between '1.png' and '3.png'"):
        read(tmp_path)
    (tmp_path / "2.png").write_bytes(png(render_frame(2, 96, 96)))
    with pytest.raises(avsync.UnsupportedMediaError, match="2.png: it is 96x96.*'0.png' is 160x96"):
        read(tmp_path)
    (tmp_path / "2.png").write_bytes(png(render_frame(2))[:200])
    with pytest.raises(avsync.TruncatedMediaError, match="2.png: "):
        read(tmp_path)
    for name in ("2.jpg", "2_mask.png"):
        (tmp_path / name).write_bytes(b"")
        with pytest.raises(avsync.UnsupportedMediaError, match=f"'{name}'.* not frames of one"):
            read(tmp_path)
        (tmp_path / name).unlink()


def test_a_time_may_come_before_the_frames_number(tmp_path):
    for number in range(12):
        (tmp_path / f"{40 * number}ms_{number}.png").write_bytes(png(render_frame(number)))
    assert shown(tmp_path) == list(range(12))
