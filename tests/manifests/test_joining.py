"""Joined manifests give the records that each gives alone."""

import io
import pickle
import shutil
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import avsync
from avsync import ManifestError, read_manifest
from tests.support.manifests import AWKWARD, read, write_files
from tests.support.media import video


def each_alone(files, **options):
    return [record for file in files for record in read_manifest(file, **options)]


def test_each_row_starts_at_its_own_folder(tmp_path):
    files = sorted(write_files(tmp_path, AWKWARD).glob("joined/*/meta.csv"))
    right = [(str(tmp_path / f"joined/s{n}/clip.mp4"), f"from s{n}", {}) for n in (1, 2, 3)]
    for source in (tmp_path / "joined/*/meta.csv", files):
        manifest = read_manifest(source)
        assert [(r.video, r.text, r.extra) for r in manifest] == right
        assert list(pickle.loads(pickle.dumps(manifest))) == list(manifest) == each_alone(files)
    pq.write_table(manifest[::-1].to_arrow(), tmp_path / "copy.parquet")
    copy = read_manifest(tmp_path / "copy.parquet")
    assert [(r.video, r.text) for r in copy] == [one[:2] for one in right[::-1]]
    assert {r.video for r in read_manifest(files, root="/data")} == {"/data/clip.mp4"}


def test_files_of_other_formats_and_dialects(tmp_path):
    files = {
        "a/m.csv": "video;start;score;tag\nx.mp4;1,500;0,5;7\n",
        "b/m.csv": "path,start_time,score,tag,audio\nx.mp4,0:02,2,007,x.wav\n",
        "c/m.csv": "video\n",
        "d/m.jsonl": '{"video": "x.mp4", "score": 3, "tag": ["a"]}\n',
    }
    write_files(tmp_path, files)
    manifest = read_manifest(tmp_path / "*/m.*")
    assert [(r.video, r.start, r.audio, r.extra) for r in manifest] == [
        (str(tmp_path / "a/x.mp4"), 1.5, None, {"score": 0.5, "tag": "7"}),
        (str(tmp_path / "b/x.mp4"), 2, str(tmp_path / "b/x.wav"), {"score": 2, "tag": "007"}),
        (str(tmp_path / "d/x.mp4"), None, None, {"score": 3, "tag": ["a"]}),
    ]
    assert len(read_manifest(tmp_path / "*/m.*", columns={"tracks.voice": "audio"})[1].tracks) == 1
    (tmp_path / "c/m.csv").write_text("video,end\n\nx.mp4,soon\n")
    with pytest.raises(ManifestError, match="c/m.csv: row 3: in 'end'"):
        read_manifest(tmp_path / "*/m.*")


def test_shards_of_one_name_in_different_folders(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        with tarfile.open(tmp_path / name / "0.tar", "w") as shard:
            (member := tarfile.TarInfo("x.mp4")).size = 1
            shard.addfile(member, io.BytesIO(name.encode()))
        table = pa.table({"video_bytes": [name.encode()] * 2, "audio": ["x.wav", None]})
        pq.write_table(table, tmp_path / name / "0.parquet")
        pq.write_table(
            read_manifest(tmp_path / name / "0.parquet").to_arrow(), tmp_path / name / "m.parquet"
        )
    for pattern in ("*/0.tar", "*/0.parquet", "*/m.parquet"):
        joined, alone = (
            read_manifest(tmp_path / pattern),
            each_alone(sorted(tmp_path.glob(pattern))),
        )
        assert [(r.video, r.audio) for r in joined] == [(r.video, r.audio) for r in alone]
    first, second, third, fourth = joined.selection.blocks()
    assert first == second != third == fourth


def test_a_relative_written_root_moves_with_its_manifest(tmp_path):
    write_files(tmp_path, {"uploads/a.mp4": "", "out/b.mp4": ""})
    rows = 'video,avsync_root\na.mp4,../uploads\nb.mp4,"[""../uploads"", "".""]"\nc.mp4,\n'
    videos = [record.video for record in read(tmp_path / "out", "m.csv", rows)]
    assert videos == [str(tmp_path / name) for name in ("uploads/a.mp4", "out/b.mp4", "out/c.mp4")]


def test_the_fingerprint_follows_the_folders_but_not_their_parent(tmp_path):
    write_files(tmp_path / "here", {f"{name}/m.csv": "video\nx.mp4\n" for name in "ab"})
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    here, there = (read_manifest(tmp_path / name / "*/m.csv") for name in ("here", "there"))
    assert here.fingerprint == there.fingerprint != here[::-1].fingerprint


@pytest.mark.parametrize("job", ["check", "pack", "sharded pack"])
def test_joined_outputs_keep_each_caption_with_its_video(tmp_path, job):
    spec = avsync.ClipSpec(num_frames=4, fps=25, size=(32, 32))
    for n in range(2):
        write_files(tmp_path / f"in{n}", {"m.csv": f"video,text\nclip.mp4,set {n}\n"})
        shutil.copy(video("mp4_25"), tmp_path / f"in{n}/clip.mp4")
        manifest, out = tmp_path / f"in{n}/m.csv", tmp_path / f"out/{n}"
        if job == "check":
            avsync.check(manifest, out=out, quick=True, workers=1)
        else:
            avsync.pack(manifest, out, spec, shard_size=2 if "shard" in job else None, workers=1)
    pattern = "out/*/clean.parquet" if job == "check" else "out/*/manifest.parquet"
    joined = read_manifest(tmp_path / pattern)
    assert list(joined) == each_alone(sorted(tmp_path.glob(pattern)))
    for n, record in enumerate(joined):
        assert record.text == f"set {n}" and f"{n}/" in str(record.video).removeprefix(
            str(tmp_path)
        )
        assert avsync.load_clip(record, spec).video is not None
