"""Camera files and .npz files load as arrays, and nothing is unpickled."""

import pickle

import numpy as np
import pytest
import torch

import avsync
from avsync.media.files import Files

POSES = np.random.default_rng(0).normal(size=(5, 19)).round(6)
LINES = [" ".join(map(str, pose)) for pose in POSES]


def rows(source, indices=(0, 1, 2, 3, 4)):
    source = source if isinstance(source, bytes) else str(source)
    with Files() as files:
        assert files.is_array(source)
        return files.array(source).rows(np.array(indices))


@pytest.mark.parametrize("title", [["https://example.org/watch?v=a"], [""], ["header"], []])
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_a_camera_file_gives_its_poses(tmp_path, title, newline, encoding):
    content = newline.join([*title, *LINES, ""]).encode(encoding)
    (tmp_path / "camera.TXT").write_bytes(content)
    assert (rows(tmp_path / "camera.TXT") == POSES).all()
    assert (rows(content) == POSES).all()


@pytest.mark.parametrize("line", ["1 2 3", LINES[0] + " 7", "nan " * 19, "x " * 19])
def test_a_malformed_camera_line_is_named(tmp_path, line):
    (tmp_path / "camera.txt").write_text("\n".join(["url", *LINES[:2], line]))
    with pytest.raises(avsync.TrackError, match=r"camera.txt: line 4 is .* 19 finite numbers"):
        rows(tmp_path / "camera.txt")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_npz_file_must_hold_one_array(tmp_path, save):
    save(tmp_path / "one.npz", poses=POSES)
    assert (rows(tmp_path / "one.npz", [4, 2]) == POSES[[4, 2]]).all()
    save(tmp_path / "two.npz", poses=POSES, scores=POSES)
    with pytest.raises(avsync.TrackError, match=r"two.npz: it holds 2 arrays \('poses', 'scores'"):
        rows(tmp_path / "two.npz")
    save(tmp_path / "objects.npz", np.array([{}, {}]))
    with pytest.raises(avsync.TrackError, match="objects.npz: it holds object"):
        rows(tmp_path / "objects.npz")
    with pytest.raises(avsync.TrackError, match="not a whole .npz file"):
        rows((tmp_path / "one.npz").read_bytes()[:300])


def test_pickles_are_refused_with_the_way_to_convert_them(tmp_path):
    torch.save(torch.zeros(5), tmp_path / "zipped.pt")
    torch.save(torch.zeros(5), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        (tmp_path / f"{protocol}.pkl").write_bytes(pickle.dumps(POSES, protocol))
    for path in tmp_path.iterdir():
        with pytest.raises(avsync.TrackError, match=f"{path.name}: it is a pickle.*numpy.save"):
            rows(path)
