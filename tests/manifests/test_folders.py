import os
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from avsync import read_manifest
from avsync.manifests import rewriting
from tests.support.manifests import AWKWARD, write_files

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links and odd names")


def ids(source):
    return [record.id for record in read_manifest(source)]


def touch(folder, *names):
    return write_files(folder, dict.fromkeys(names, ""))


@posix_only
def test_each_real_folder_is_passed_once(tmp_path):
    corpus = touch(tmp_path, "corpus/z/a.mp4", "beside/b.mp4", "elsewhere/c.mp4") / "corpus"
    links = {"up": "..", "z/up": "..", "z/here": ".", "alias": "z", "more": "../elsewhere"}
    for name, target in (links | {"same.mp4": "z/a.mp4"}).items():
        (corpus / name).symlink_to(target)
    assert ids(corpus) == ids(corpus / "**/*.mp4") == ["more/c.mp4", "same.mp4", "z/a.mp4"]
    assert ids(corpus / "[y-z]/**") == ["z/a.mp4"]


@posix_only
def test_dangling_links_and_unreadable_folders_are_reported(tmp_path, monkeypatch):
    touch(tmp_path, "a.mp4", "locked/b.mp4")
    (tmp_path / "gone.mp4").symlink_to("nowhere.mp4")
    (tmp_path / "loop.mp4").symlink_to("loop.mp4")

    def scandir(folder, real=os.scandir):  # permissions do not stop root
        if str(folder).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.warns(UserWarning) as caught:
        assert ids(tmp_path) == ["a.mp4"]
    links, folders = (str(warning.message) for warning in caught)
    assert "gone.mp4" in links and "loop.mp4" in links and "locked (Permission denied)" in folders


@posix_only
@pytest.mark.parametrize("copy", ["copy.parquet", "copy.csv", "copy.jsonl"])
def test_real_names_are_kept_and_survive_rewriting(tmp_path, copy):
    names = [" a.mp4", "=b.mp4", "c\\d.mp4", "set [v2]/e.mp4", "~/f.mp4"]
    corpus = touch(tmp_path / "set [v1]", *names)
    files = [str(corpus / name) for name in names]
    manifest = read_manifest(corpus)
    with rewriting.manifest_writer(tmp_path / copy) as write:
        write(manifest[:1].to_arrow())
        write(manifest[1:].to_arrow())
    for source in (corpus, corpus / "**/*.mp4", tmp_path / copy):
        assert [record.video for record in read_manifest(source)] == files
    assert [read_manifest(file)[0].video for file in files] == files
    assert ids(corpus / "set [v2]/*.mp4") == ["e.mp4"]


def test_a_text_file_beside_a_video_is_its_caption(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4", "c.1.mp4", "d.mp4", "d.txt")
    write_files(tmp_path, {"a.txt": "two\r\nlines\r\n", "c.1.txt": "café".encode("utf-16")})
    for source in (tmp_path, tmp_path / "*.mp4"):
        assert [r.text for r in read_manifest(source)] == ["two\nlines", None, "café", None]
    (tmp_path / "b.txt").write_bytes(bytes(range(256)))
    with pytest.warns(UserWarning, match="captions cannot be read.*b.txt"):
        assert len(read_manifest(tmp_path)) == 4


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_hugging_face_video_folders(tmp_path, kind):
    folder = write_files(tmp_path, AWKWARD) / "videofolder"
    assert [(r.id, r.text) for r in read_manifest(folder)] == [
        ("a.mp4", "first"),
        ("b.mp4", "second"),
    ]
    touch(folder, "test/a.mp4")
    with rewriting.manifest_writer(folder / f"test/metadata.{kind}") as write:
        write(pa.table({"file_name": ["./a.mp4"], "caption": ["third"], "score": [2]}))
    assert [record.text for record in read_manifest(folder)] == ["first", "second", "third"]
    assert read_manifest(folder)[2].extra["score"] == 2


def test_metadata_that_does_not_fit_the_folder_is_reported(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4")
    table = pa.table({"file_name": ["a.mp4", "gone.mp4"], "start": [120, 5], "video": ["x", "y"]})
    pq.write_table(table, tmp_path / "metadata.parquet")
    with pytest.warns(UserWarning) as caught:
        assert [(r.id, r.start) for r in read_manifest(tmp_path)] == [
            ("a.mp4", None),
            ("b.mp4", None),
        ]
    for warning, word in zip(caught, ["gone.mp4", "b.mp4", "start"], strict=True):
        assert word in str(warning.message)
