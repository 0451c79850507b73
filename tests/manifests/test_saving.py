"""Manifests that avsync writes: they give the same records, can be moved, and keep no secrets."""

import json
import shutil
import stat
import sys
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from avsync import ManifestError, Record, Reference, SpecError, read_manifest
from avsync.manifests import as_manifest, rewriting
from avsync.record import with_sound_corrected, with_track_corrected
from avsync.storage.sources import open_input
from tests.support.manifests import read, write_files
from tests.support.media import STORED
from tests.support.servers import http_server
from tests.support.shards import write_tar

FORMATS = pytest.mark.parametrize("name", ["m.parquet", "m.csv", "m.jsonl"])


@FORMATS
def test_every_field_comes_back(tmp_path, name):
    rich = Record(
        tmp_path / "a.mp4",
        tmp_path / "a.wav",
        id="007",
        text='=1+1, "two"\nlines',
        start=0.1,
        end=2.5,
        audio_stream=1,
        crop=(0, 0.25, 1, 1),
        tracks={"control": tmp_path / "c.mp4", "pose": tmp_path / "p.npy"},
        track_offsets={"pose": -0.04},
        references=[Reference("image", tmp_path / "r.png")],
        extra={"score": 0.5},
    )
    rich = with_track_corrected(with_sound_corrected(rich, 0.12), "control", 0.08)
    records = [Record(tmp_path / "b.mp4", id="b"), rich]
    read_manifest(records).save(tmp_path / "out" / name)
    assert list(read_manifest(tmp_path / "out" / name)) == records


@FORMATS
def test_offsets_that_only_a_later_piece_has(tmp_path, name):
    manifest = read(tmp_path, "in.csv", "video,control_file_path\na.mp4,c.mp4\nb.mp4,d.mp4\n")
    records = [manifest[0], with_track_corrected(manifest[1], "control", 0.08)]
    with rewriting.manifest_writer(tmp_path / name) as write:
        for n in range(2):
            write(rewriting.with_offsets(manifest[n : n + 1].to_arrow(), records[n : n + 1]))
    assert list(read_manifest(tmp_path / name)) == records


@pytest.mark.parametrize(
    ("cells", "columns"),
    [
        ({"control_offset": "0,08"}, {}),
        ({"track_offsets.control": 0.08}, {}),
        ({"track_offsets": {"control": 0.08}}, {}),
        ({"track_offsets": '{"control": 0.08}'}, {}),
        ({"lag": 0.08}, {"track_offsets": {"control": "lag"}}),
    ],
)
def test_a_track_offset_may_be_written_in_several_ways(tmp_path, cells, columns):
    rows = [{"video": "a.mp4", "control_file_path": "c.mp4"} | cells, {"video": "b.mp4"}]
    manifest = read_manifest(rows, columns=columns)
    manifest.save(tmp_path / "m.csv")
    for records in (manifest, read_manifest(tmp_path / "m.csv")):
        assert [dict(record.track_offsets) for record in records] == [{"control": 0.08}, {}]


def test_an_offset_needs_its_track():
    with pytest.raises(ManifestError, match="offset for the track 'pose', but no such track"):
        read_manifest([{"video": "a.mp4", "track_offsets": {"pose": 1}}])


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(SpecError, match="must end in one of .parquet"):
        read_manifest(["a.mp4"]).save(tmp_path / "m.txt")
    assert not list(tmp_path.iterdir())


def project(folder, content):
    files = ["uploads/a.mp4", "uploads/b.mp4", "masks/a.mp4", "refs/a.png"]
    return write_files(folder, dict.fromkeys(files, content))


def saved_project(folder, name, absolute):
    start = f"{project(folder, 'ours')}/" if absolute else ""
    project(folder, "ours")
    rows = [
        {
            "video": f"{start}uploads/{video}.mp4",
            "mask_file_path": f"{start}masks/a.mp4",
            "references": [{"type": "image", "path": f"{start}refs/a.png"}],
        }
        for video in "ab"
    ]
    read_manifest(rows, root=folder).save(folder / "out" / name)


def files_of(manifest):
    return [(r.video, r.tracks["mask"], r.references[0].path) for r in read_manifest(manifest)]


def files_in(folder):
    return [
        tuple(str(folder / name) for name in (f"uploads/{video}.mp4", "masks/a.mp4", "refs/a.png"))
        for video in "ab"
    ]


@FORMATS
@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("stranger", ["same", "of another size"])
def test_moved_with_its_videos_it_never_loads_the_old_path(tmp_path, name, absolute, stranger):
    old, new = tmp_path / "old", tmp_path / "deeper/new"
    saved_project(old, name, absolute)
    shutil.move(old, new)
    project(old, stranger)
    assert files_of(new / "out" / name) == files_in(new)
    read_manifest(new / "out" / name).save(tmp_path / name)
    assert files_of(tmp_path / name) == files_in(new)


@FORMATS
@pytest.mark.parametrize("absolute", [False, True])
def test_moved_alone_it_keeps_its_videos_even_beside_others(tmp_path, name, absolute):
    old, new = tmp_path / "old", project(tmp_path / "new", "another project's")
    saved_project(old, name, absolute)
    shutil.move(old / "out", new / "out")
    assert files_of(new / "out" / name) == files_in(old)
    shutil.rmtree(old)
    with pytest.raises(ManifestError, match="has been moved.*its size differs.*root="):
        read_manifest(new / "out" / name)
    assert len(read_manifest(new / "out" / name, root=new)) == 2


def test_a_manifest_above_its_videos_may_leave_them_or_take_them(tmp_path):
    old, new = project(tmp_path / "old", "ours"), tmp_path / "new"
    read_manifest(old / "uploads").save(old / "m.csv")
    shutil.copy(old / "m.csv", tmp_path)
    shutil.copytree(old, new)
    assert read_manifest(tmp_path / "m.csv")[0].video == str(old / "uploads/a.mp4")
    assert read_manifest(new / "m.csv")[0].video == str(new / "uploads/a.mp4")


def test_a_curation_of_the_first_format_prefers_the_videos_beside_it(tmp_path):
    old, new = project(tmp_path / "old", "theirs"), project(tmp_path / "new", "ours")
    roots = json.dumps([str(old / "uploads"), "../uploads", "."])
    row = {"video": "a.mp4", "source_id": "a.mp4", "shot": 0, "avsync_root": roots}
    (new / "out").mkdir()
    pq.write_table(pa.Table.from_pylist([row]), new / "out/manifest.parquet")
    assert read_manifest(new / "out/manifest.parquet")[0].video == str(new / "uploads/a.mp4")


def is_private(file):
    return sys.platform == "win32" or stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl"])
def test_a_root_s_secrets_are_left_out_and_a_row_s_make_the_file_private(tmp_path, name):
    row = {"video": "a.mp4", "references": [{"type": "image", "path": "r.png"}]}
    manifest = read_manifest([row], root="https://me:hunter2@host.invalid/v?sig=hunter2&v=3")
    manifest.save(tmp_path / name)
    (tmp_path / "plain").touch()
    assert "hunter2" not in (tmp_path / name).read_text()
    assert "hunter2" not in str(rewriting.located_references(manifest))
    assert (tmp_path / name).stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert read_manifest(tmp_path / name)[0].video == "https://host.invalid/v/a.mp4?v=3"
    for own in (
        {"video": "https://me:hunter2@host.invalid/a.mp4"},
        {"video": "a.mp4?X-Amz-Signature=hunter2"},
        {"references": [{"type": "image", "path": "https://host.invalid/r.png?token=hunter2"}]},
    ):
        read_manifest([row, row | own], root="https://host.invalid").save(tmp_path / name)
        assert "hunter2" in (tmp_path / name).read_text() and is_private(tmp_path / name)


@pytest.mark.parametrize("file", ["a%20b.mp4", "s.tar", "m.csv"])
def test_the_secrets_in_the_input_s_url_are_left_out(tmp_path, file):
    write_files(tmp_path, {"a b.mp4": "x", "m.csv": "video\na b.mp4\n"})
    write_tar(tmp_path / "s.tar", [("1.mp4", b"x"), ("1.wav", b"y")])
    with http_server(tmp_path) as server:
        url = f"{server.url.replace('//', '//me:hunter2@')}/{file}?sig=hunter2"
        manifest = read_manifest(url)
        assert "hunter2" in getattr(manifest[0].video, "container", manifest[0].video)
        manifest.save(tmp_path / "out.csv")
        assert "hunter2" not in (tmp_path / "out.csv").read_text()
        assert content_of(read_manifest(tmp_path / "out.csv")[0].video) == b"x"


def content_of(source):
    with open_input(source) as data:
        return data.read()


@pytest.mark.skipif(sys.platform == "win32", reason="needs odd names")
@pytest.mark.parametrize("query", ["", "?sig=a%2Fb"])
def test_names_under_an_http_root_are_escaped(tmp_path, query):
    names = [
        "take #2.mp4",
        "why?.mp4",
        "watch?v=a.mp4",
        "100%.mp4",
        "a%20b.mp4",
        "a b.mp4",
        "猫.mp4",
    ]
    write_files(tmp_path, {name: name for name in names})
    with http_server(tmp_path) as server:
        server.allows = lambda request: request.path.endswith(query)
        manifest = read_manifest([{"video": name} for name in names], root=server.url + query)
        assert [content_of(record.video).decode() for record in manifest] == names
        assert [record.id for record in manifest] == names


def test_a_manifest_of_the_first_format_holds_names_escaped(tmp_path):
    row = {"video": "a%20b.mp4?v=%31", "avsync_root": "https://host.invalid"}
    table = pa.Table.from_pylist([row], metadata={"avsync.format": "manifest"})
    pq.write_table(table, tmp_path / "clean.parquet")
    (record,) = read_manifest(tmp_path / "clean.parquet")
    assert record.video == "https://host.invalid/a%20b.mp4?v=%31"


def test_the_stored_sample_opens():
    (record,) = read_manifest(STORED / "manifest_v2/manifest.parquet")
    assert record.video == str(STORED / "curate_v1/talk.mp4")
    assert (record.start, record.end, dict(record.track_offsets)) == (0.5, 2, {"control": 0.08})


def test_a_folder_of_shards_leaves_out_what_was_written_about_them(tmp_path):
    pq.write_table(pa.table({"video": [b"x", b"y"]}), tmp_path / "0.parquet")
    read_manifest(tmp_path).save(tmp_path / "report/clean.parquet")
    results = pa.table({"video": ["x"]}, metadata={"avsync.format": "check"})
    pq.write_table(results, tmp_path / "report/results.parquet")
    assert len(read_manifest(tmp_path)) == len(read_manifest(tmp_path / "report")) == 2


def test_a_folder_or_a_glob_leaves_out_what_is_excluded(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.mp4", "out/clips/b.mp4", "out/clips2/c.mp4"], ""))
    for source in (tmp_path, tmp_path / "**/*.mp4", read_manifest(tmp_path)[:]):
        kept = as_manifest(source, exclude=[tmp_path / "out/clips"])
        assert [record.id for record in kept] == ["a.mp4", "out/clips2/c.mp4"]
    write_files(tmp_path, {"m.csv": "video\na.mp4\nb.mp4\n", "out/clean.csv": "video\nc.mp4\n"})
    for source in (tmp_path / "**/*.csv", read_manifest(tmp_path / "**/*.csv")):
        assert len(as_manifest(source, exclude=tmp_path / "out/clean.csv")) == 2


SEGMENTS = [
    Record(f"{upload}.mp4", start=n, end=n + 1, extra={"speaker": f"s{upload // 2}"})
    for upload in range(60)
    for n in range(1 + upload % 5)
]


@pytest.mark.parametrize("by", [None, "video", "speaker", lambda record: record.extra["speaker"]])
def test_a_split_keeps_groups_whole(by):
    def groups(records):
        return {r.video if by in (None, "video") else r.extra["speaker"] for r in records}

    manifest = read_manifest(SEGMENTS)
    train, held_out = manifest.split(0.2, by=by)
    assert len(train) + len(held_out) == len(manifest) and abs(len(held_out) - 36) <= 2
    assert not groups(train) & groups(held_out)
    assert groups(manifest[::-1].split(0.2, by=by)[1]) == groups(held_out)
    assert groups(manifest.split(0.2, by=by, seed=1)[1]) != groups(held_out)


def test_a_split_keeps_the_packed_segments_of_an_upload_together():
    packed = [
        replace(record, video=f"{n}.mp4", extra={"source_id": record.video})
        for n, record in enumerate(SEGMENTS)
    ]
    sides = read_manifest(packed).split(0.5)
    train, held_out = ({record.extra["source_id"] for record in side} for side in sides)
    assert train and held_out and not train & held_out


def test_a_split_that_cannot_be_made_says_why():
    manifest = read_manifest([{"video": "a.mp4", "who": "x"}, {"video": "b.mp4"}])
    assert [len(side) for side in manifest.split(0.01)] == [1, 1]
    for by, message in [("who", "1 records have no value"), ("nobody", "no column 'nobody'")]:
        with pytest.raises(ManifestError, match=message):
            manifest.split(0.5, by=by)
    with pytest.raises(ManifestError, match="all of one group"):
        manifest[:1].split(0.5)
