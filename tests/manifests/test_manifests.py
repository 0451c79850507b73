import json
import pickle
import sys
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avsync import ManifestError, Record, Reference, read_manifest
from tests.support.manifests import FORMS, HEADER, OBJECTS, expected, read, saved


@pytest.mark.parametrize("name", FORMS)
def test_each_saved_form_gives_the_same_records(tmp_path, name):
    assert list(read(tmp_path, name, FORMS[name])) == expected(tmp_path)


def test_parquet_mappings_and_records(tmp_path):
    pq.write_table(pa.Table.from_pylist(OBJECTS), tmp_path / "a.parquet")
    assert list(read_manifest(tmp_path / "a.parquet")) == expected(tmp_path)
    assert list(read_manifest(OBJECTS, root=tmp_path)) == expected(tmp_path)
    rich = Record(
        b"bytes",
        id="x",
        crop=(0, 0.25, 1, 1),
        audio_stream=1,
        tracks={"pose": "p.mp4"},
        references=[Reference("image", "r.png")],
        extra={"path": object, "tags": ["a"]},
    )
    records = [*expected(tmp_path), rich]
    assert list(pickle.loads(pickle.dumps(read_manifest(records)))) == records


def test_folders_globs_and_lists_of_paths(tmp_path):
    names = ["id1/v[1]/00001.mp4", "id2/猫/00001.MP4"]
    for name in [*names, "id1/._00001.mp4", "id1/notes.txt", "id1/00001.wav"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    records = [Record(tmp_path / name, id=name) for name in names]
    assert list(read_manifest(tmp_path)) == records == list(read_manifest(tmp_path / "*/*/0*"))
    assert list(read(tmp_path, "list.txt", f'{names[0]}\r\n\r\n"{names[1]}"\r\n')) == records
    assert read_manifest(tmp_path / names[0])[0].video == records[0].video


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8(tmp_path):
    (tmp_path / "caf\udce9.mp4").touch()
    with pytest.raises(ManifestError, match=r"caf\\xe9.mp4' is not UTF-8. Rename"):
        read_manifest(tmp_path)


def test_roots_are_tried_in_order(tmp_path):
    for name in ("one/a.mp4", "two/a.mp4", "two/b.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    rows = "video\na.mp4\nb.mp4\nc.mp4\n/abs/d.mp4\ns3://bucket/e.mp4\n"
    manifest = read(tmp_path, "m.csv", rows, root=[tmp_path / "one", tmp_path / "two"])
    found = [record.video.removeprefix(f"{tmp_path}/") for record in manifest]
    assert found == ["one/a.mp4", "two/b.mp4", "one/c.mp4", "/abs/d.mp4", "s3://bucket/e.mp4"]


def test_tracks_references_and_chosen_columns(tmp_path):
    row = {
        "dir": "007",
        "name": "x",
        "control_file_path": "c.mp4",
        "mask_file_path": "",
        "skeleton": "s.npy",
        "start": "soon",
        "audio_offset": "-0.25",
        "references": "[{'type': 'image', 'path': 'r\\\\1.png'}]",
    }
    columns = {"video": "{Dir}/{name}.mp4", "tracks.pose": "skeleton", "start": None}
    (record,) = read(tmp_path, "m.csv", saved([row, row.values()]), columns=columns)
    assert record == Record(
        tmp_path / "007/x.mp4",
        id="007/x.mp4",
        audio_offset=-0.25,
        tracks={"control": tmp_path / "c.mp4", "pose": tmp_path / "s.npy"},
        references=[Reference("image", tmp_path / "r/1.png")],
        extra={"dir": "007", "name": "x", "start": "soon"},
    )


def test_slices_filters_and_subsets():
    manifest = read_manifest([{"video": f"{n}.mp4", "n": n} for n in range(100)])

    def ns(records):
        return [record.extra["n"] for record in records]

    assert ns(manifest[10:40:10]) == [10, 20, 30] and manifest[-1].id == "99.mp4"
    assert ns(manifest[50:].filter(pc.field("n") > 97)) == [98, 99]
    assert ns(manifest.filter(lambda record: record.id.startswith("5."))) == [5]
    assert (
        ns(manifest.sample(5, seed=1)) == ns(manifest.sample(5, seed=1)) != ns(manifest.sample(5))
    )
    assert len({m.fingerprint for m in (manifest, manifest[:], manifest[::-1], manifest[1:])}) == 3
    with pytest.raises(ManifestError, match="filter"):
        manifest.filter(pc.field("missing") > 1)
    with pytest.raises(IndexError):
        manifest[100]


PANDA = (
    "videoID,url,timestamp,caption,matching_score\n"
    "abc,URL,\"[['0:00:01.500', '0:00:04.000'], ['0:00:05.000', '0:00:07.250']]\","
    "\"['a dog runs', 'a man talks']\",\"[0.4, 0.5]\"\n"
)
BOX = {"top": 0.1, "bottom": 0.8, "left": 0.3, "right": 0.7}
CELEB = {"ytb_id": "abc", "duration": {"start_sec": 1.5, "end_sec": 6.0}, "bbox": BOX}
TALK = {"id": "t1", "start-time": 2, "end-time": 5, "description": "d", "video-path": "v/t1.mp4"}
# File name, content, the last record when uncut, and its video when cut.
LAYOUTS = {
    "panda70m": (
        "p.csv",
        PANDA,
        Record("abc.mp4", None, "abc_1", "a man talks", 5, 7.25),
        "abc_1.mp4",
    ),
    "avspeech": (
        "a.csv",
        "-bc123,60.06,66.5,0.41,0.33\n",
        Record("-bc123.mp4", None, "-bc123_60.06_66.5", None, 60.06, 66.5),
        "-bc123_60.06_66.5.mp4",
    ),
    "celebvhq": (
        "c.json",
        json.dumps({"meta_info": {"attrs": []}, "clips": {"abc_0": CELEB}}),
        Record("abc.mp4", None, "abc_0", None, 1.5, 6, crop=(0.3, 0.1, 0.7, 0.8)),
        "abc_0.mp4",
    ),
    "talkvid": (
        "t.json",
        json.dumps([TALK]),
        Record("v/t1.mp4", None, "t1", "d", 2, 5),
        "v/t1.mp4",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_with_times_must_be_told_whether_files_are_cut(tmp_path, layout):
    name, content, uncut, cut_file = LAYOUTS[layout]
    whole = replace(uncut, video=tmp_path / uncut.video)
    cut = replace(uncut, video=tmp_path / cut_file, start=None, end=None, crop=None)
    for is_cut, record in [(False, whole), (True, cut)]:
        manifest = read(tmp_path, name, content, layout=layout, cut=is_cut)
        assert replace(manifest[-1], extra={}) == record
        (tmp_path / "other").mkdir(exist_ok=True)
        pq.write_table(manifest.to_arrow(), tmp_path / "other/copy.parquet")
        assert replace(read_manifest(tmp_path / "other/copy.parquet")[-1], extra={}) == record
    with pytest.raises(ManifestError, match="cut=True"):
        read(tmp_path, name, content, layout=layout)
    with pytest.raises(ManifestError, match="layout"):
        read(tmp_path, name, content)


def test_webvid_and_openvid(tmp_path):
    webvid = "videoid,contentUrl,duration,page_dir,name\n0042,URL,PT00H00M11S,001_050,A cat\n"
    (flat,) = read(tmp_path, "w.csv", webvid, layout="webvid")
    assert (flat.video, flat.id, flat.text) == (str(tmp_path / "0042.mp4"), "0042", "A cat")
    (tmp_path / "001_050").mkdir()
    assert read(tmp_path, "w.csv", webvid, layout="webvid")[0].video.endswith("001_050/0042.mp4")
    (record,) = read(
        tmp_path, "o.csv", "video,caption,aesthetic score,frame,fps\na.mp4,x,5.5,90,30\n"
    )
    assert record.extra == {"aesthetic score": 5.5, "frame": 90, "fps": 30}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "video,path\na.mp4,b.mp4\n", "'video' and 'path' could both"),
        ("m.csv", "clip,type\na.mp4,video\n", "no column names the video: it has 'clip', 'type'"),
        ("m.csv", 'video,text\na.mp4,"two\nlines"\nb.mp4,x,y\n', "row 4: it has 3 cells"),
        ("m.csv", 'video,text\na.mp4,ok\nb.mp4,"open\nc.mp4,x\n', "row 3: its quotes"),
        ("m.csv", "video,text\n\na.mp4,x\n,y\n", "row 4: its video"),
        ("m.csv", "video,start\na.mp4,1:75\n", "row 2: in 'start', '1:75' is not a time"),
        ("m.csv", 'video,start\na.mp4,"1,234"\n', "row 2: .*decimal or a thousands"),
        ("m.csv", "video,start,end\na.mp4,5,3\n", "row 2: it ends at 3"),
        ("m.csv", "video,video\na.mp4,b.mp4\n", "two columns are named"),
        ("m.csv", "video\n", "lists no records"),
        ("m.csv", "", "empty"),
        ("m.csv", "video\né.mp4\n".encode() + b"\xe9.mp4", "row 3: it is not readable text"),
        ("m.jsonl", '{"video": "a.mp4"}\n{"video": \n', "row 2: it is not valid JSON"),
        ("m.jsonl", '{"video": "a.mp4"}\n\n5\n', "row 3: 5 is not an object"),
        ("m.json", '[{"video": "a.mp4", "text": ["a", "b"]}]', "row 1: .*not one value"),
        ("m.parquet", "video\na.mp4\n", "not a sound Parquet file"),
        ("m.xlsx", "PK", "Save the sheet as CSV"),
    ],
)
def test_messages_name_the_file_the_row_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(ManifestError, match=f"{name}: .*{message}"):
        read(tmp_path, name, content)


def test_list_cells_are_never_run(tmp_path):
    code = f"[open({str(tmp_path / 'ran')!r}, 'w')]"
    with pytest.raises(ManifestError, match="row 2: .*not a list"):
        read(tmp_path, "a.csv", saved([["video", "references"], ["a.mp4", code]]))
    with pytest.raises(ManifestError, match="row 2: .*not a list"):
        rows = [["videoID", "timestamp", "caption"], ["a", code, "[]"]]
        read(tmp_path, "b.csv", saved(rows), layout="panda70m", cut=True)
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def records_or_message(folder, name, content, **options):
    try:
        manifest = read(folder, name, content, **options)
    except ManifestError as error:
        assert str(error).startswith(str(folder / name)) and len(error.message) > 20
    else:
        assert all(isinstance(record, Record) for record in manifest)
        assert manifest.to_arrow().num_rows == len(manifest) > 0


@settings(max_examples=300)
@given(st.sampled_from(sorted(FORMS)), st.data())
def test_damaged_files_give_records_or_a_message(scratch, name, data):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    for _ in range(data.draw(st.integers(1, 3))):
        at, cut = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 12))
        noise = st.sampled_from([b'"', b",", b";", b"\n", b"{", b"]", b"\t", b"-"]) | st.binary(
            max_size=3
        )
        content = content[:at] + data.draw(noise) + content[at + cut :]
    records_or_message(scratch, name, content)


CELLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["type", "path"]), inner)
    ),
    max_leaves=5,
)
NAMES = st.sampled_from(
    [*HEADER, "references", "crop_box", "audio_stream", "timestamp", "videoID", "avsync_root", ""]
)


@settings(max_examples=300)
@given(
    st.lists(st.dictionaries(NAMES, CELLS, max_size=3), max_size=3),
    st.sampled_from([None, None, None, "panda70m", "celebvhq", "talkvid", "webvid"]),
)
def test_any_cells_give_records_or_a_message(scratch, rows, layout):
    content = json.dumps([{"video": "a.mp4"} | row for row in rows])
    records_or_message(scratch, "any.json", content, layout=layout, cut=False)


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1), min_size=1
    )
)
def test_any_caption_survives_csv(scratch, captions):
    captions = [f"<{caption}>" for caption in captions]
    rows = [["video", "text"], *(["a.mp4", caption] for caption in captions)]
    assert [record.text for record in read(scratch, "c.csv", saved(rows))] == captions
