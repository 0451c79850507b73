import os
import shutil
import sys

import pyarrow as pa
import pytest

from avsync import ManifestError, read_manifest
from avsync.manifests import rewriting
from tests.support.manifests import write_files
from tests.support.media import STORED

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
def test_a_dangling_link_to_a_video_keeps_its_place_and_any_other_is_reported(tmp_path):
    touch(tmp_path, "a.mp4")
    for name, target in [
        ("gone.mp4", "nowhere"),
        ("loop.mp4", "loop.mp4"),
        ("x\x1b[2J", "nowhere"),
    ]:
        (tmp_path / name).symlink_to(target)
    with pytest.warns(UserWarning, match=r"lead nowhere: .*x\\x1b\[2J"):
        assert ids(tmp_path) == ["a.mp4", "gone.mp4", "loop.mp4"]


def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch):
    def scandir(folder, real=os.scandir):  # permissions do not stop root
        if str(folder).endswith(("locked", "lost+found")):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    assert ids(touch(tmp_path, "a.mp4", "lost+found/c.mp4")) == ["a.mp4"]
    with pytest.raises(ManifestError, match=r"locked cannot be listed \(Permission denied"):
        ids(touch(tmp_path, "locked/b.mp4"))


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
    (tmp_path / "b.txt").write_bytes("café".encode("cp1252"))
    with pytest.raises(ManifestError, match="b.txt: row 1: .*encoding="):
        read_manifest(tmp_path)
    assert {record.text for record in read_manifest(tmp_path, columns={"text": None})} == {None}


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_a_folder_gives_what_its_metadata_file_gives(tmp_path, kind):
    touch(tmp_path, "a.mp4", "b.mp4", "masks/a.mp4", "a.wav")
    table = {
        "file_name": ["b.mp4", "a.mp4", "a.mp4"],
        "caption": ["one", "two", None],
        "start": [None, 1.0, 5.0],
        "end": [None, 2.0, 7.0],
        "audio": [None, "a.wav", None],
        "audio_offset": [0.1, 0.0, 0.0],
        "mask_file_path": [None, "masks/a.mp4", None],
    }
    with rewriting.manifest_writer(file := tmp_path / f"metadata.{kind}") as write:
        write(pa.table(table))
    manifest = read_manifest(tmp_path)
    assert list(manifest) == list(read_manifest(file))
    assert (len(manifest), manifest[1].end, list(manifest[1].tracks)) == (3, 2, ["mask"])


def test_splits_with_metadata_captions_or_neither(tmp_path):
    touch(tmp_path, "bare/a.mp4", "test/a.mp4", "train/a.mp4", "train/b.mp4", "people/a.mp4")
    files = {
        "train/metadata.jsonl": '{"file_name": "./a.mp4", "text": "one"}\n{"file_name": "b.mp4"}',
        "train/b.txt": "two",
        "test/metadata.csv": "video,prompt,start\na.mp4,three,4\n",
        "people/metadata.csv": "name,age\nx,3\n",
    }
    assert [(r.id, r.text, r.start) for r in read_manifest(write_files(tmp_path, files))] == [
        ("test/a.mp4", "three", 4),
        ("train/a.mp4", "one", None),
        ("train/b.mp4", "two", None),
        ("bare/a.mp4", None, None),
        ("people/a.mp4", None, None),
    ]


def test_metadata_that_does_not_fit_the_folder(tmp_path):
    write_files(touch(tmp_path, "a.mp4", "b.mp4"), {"metadata.csv": "file_name,text\na.mp4,x\n"})
    with pytest.warns(UserWarning, match="no row for .*b.mp4.*give a glob"):
        assert ids(tmp_path) == ["a.mp4"]
    assert ids(tmp_path / "**/*.mp4") == ["a.mp4", "b.mp4"]
    (tmp_path / "metadata.csv").write_text("file_name,text\na.mp4,x\nb.mp4,y,z\n")
    with pytest.raises(ManifestError, match="metadata.csv: row 3: it has 3 cells"):
        read_manifest(tmp_path)


def test_folders_of_frames(tmp_path):
    touch(tmp_path, "a.1/1.png", "a.1/2.png", "b/1.jpg", "notes/x.md")
    (tmp_path / "a.1.txt").write_text("one")
    assert [(r.id, r.text) for r in read_manifest(f"{tmp_path}/*/")] == [
        ("a.1", "one"),
        ("b", None),
    ]
    assert read_manifest(tmp_path / "*/*.png").selection.stills().all()
    with pytest.raises(ManifestError, match="pictures but no videos"):
        read_manifest(tmp_path)


@pytest.mark.parametrize("name", ["pack_v1", "pack_v3"])
def test_a_packs_folder_gives_what_its_manifest_gives(tmp_path, name):
    folder = shutil.copytree(STORED / name, tmp_path / "packed")
    records = list(read_manifest(folder / "manifest.parquet"))
    assert list(read_manifest(folder)) == list(read_manifest(tmp_path)) == records
    touch(tmp_path, "upload.mp4")
    assert ids(tmp_path) == [*(record.id for record in records), "upload.mp4"]
    assert len(read_manifest(tmp_path, exclude=folder)) == 1


def test_a_curation_is_read_by_its_folder_but_adds_nothing_to_its_uploads(tmp_path):
    folder = shutil.copytree(STORED / "curate_v2", tmp_path / "curated")
    (folder / "talk.mp4").rename(tmp_path / "talk.mp4")
    assert ids(folder) == ids(folder / "manifest.parquet")
    assert ids(tmp_path) == ["talk.mp4"]
