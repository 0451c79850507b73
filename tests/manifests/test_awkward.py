"""Manifests of other tools, and files as people save them."""

import csv
import gzip
import json

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avsync import InvalidRecordError, ManifestError, Record, read_manifest
from avsync.manifests.formats import json_rows
from avsync.manifests.formats import reading as formats
from avsync.manifests.read import read_preferring
from tests.support.manifests import AWKWARD, read, saved, write_files

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("awkward"), AWKWARD)


def row(video, **fields):
    return {"video": video, "id": video} | fields


POSE = {"control": "pose/a.mp4"}
RIGHT = [
    (
        "videofolder/metadata.jsonl",
        {},
        [
            row(f"videofolder/{name}", id=name, text=text, extra={"file_name": name})
            for name, text in [("b.mp4", "second"), ("a.mp4", "first")]
        ],
    ),
    (
        "ltx2.json",
        {},
        [row("videos/a.mp4", text="someone sings", extra={"media_path": "videos/a.mp4"})],
    ),
    (
        "musubi.jsonl",
        {"layout": "musubi"},
        [row("a.mp4", text="a dance", tracks=POSE, extra={"control_path": "pose/a.mp4"})],
    ),
    (
        "diffsynth.csv",
        {"layout": "diffsynth"},
        [
            row(
                "a.mp4",
                audio="a.MP3",
                text="sings",
                tracks=POSE,
                extra={"s2v_pose_video": "pose/a.mp4"},
            )
        ],
    ),
    (
        "avhubert.tsv",
        {"layout": "avhubert"},
        [
            row(
                "/data/v/001.mp4",
                id="s1/001",
                audio="/data/a/001.wav",
                extra={"frames": 108, "samples": 69120},
            )
        ],
    ),
    (
        "hdtf.txt",
        {"layout": "hdtf"},
        [
            row(f"{n}.mp4", id=f"{n}_{clip}", start=start, end=end, extra={"name": n, "clip": clip})
            for n, clip, start, end in [
                ("Talk1", 0, 0, 93),
                ("Talk2", 0, 0, 30),
                ("Talk2", 1, 40, 60),
            ]
        ],
    ),
    (
        "wav2lip.txt",
        {"layout": "wav2lip"},
        [
            row("1001/00001.mp4", extra={"name": "1001/00001"}),
            row("1002/00011.mp4", extra={"name": "1002/00011", "subset": "NF"}),
        ],
    ),
    ("commented.txt", {}, [row("a.mp4")]),
    ("filelist", {}, [row("a.mp4"), row("b.mp4")]),
    ("UPPER.CSV.GZ", {}, [row("a.mp4")]),
    ("tabbed.txt", {}, [row("a.mp4", text="someone talks"), row("b.mp4", text="someone sings")]),
    (
        "seconds.csv",
        {},
        [row("a.mp4", start=10, end=20, extra={"start_seconds": 10, "end_seconds": 20})],
    ),
    (
        "duration.csv",
        {"columns": {"duration": "duration"}},
        [row("a.mp4", start=10, end=13, extra={"duration": 3})],
    ),
    (
        "duration.csv",
        {"columns": {"duration": None}},
        [row("a.mp4", start=10, extra={"duration": 3})],
    ),
    ("cyrillic_1251.csv", {"encoding": "cp1251"}, [row("a.mp4", text="Кто-то говорит")]),
]


@pytest.mark.parametrize(("name", "options", "rows"), RIGHT, ids=[case[0] for case in RIGHT])
def test_each_gives_its_records_and_keeps_them_when_rewritten(
    folder, tmp_path, name, options, rows
):
    def record(fields):
        paths = {field: folder / fields[field] for field in ("video", "audio") if field in fields}
        tracks = {track: folder / path for track, path in fields.get("tracks", {}).items()}
        return Record(**fields | paths | {"tracks": tracks})

    manifest = read_manifest(folder / name, **options)
    assert list(manifest) == list(map(record, rows))
    pq.write_table(manifest.to_arrow(), tmp_path / "copy.parquet")
    copy = read_manifest(tmp_path / "copy.parquet")
    assert [r.video for r in copy] == [r.video for r in manifest]
    assert copy.fingerprint == manifest.fingerprint


@pytest.mark.parametrize("name", ["avhubert.tsv", "hdtf.txt", "wav2lip.txt"])
def test_lines_without_their_layout_name_it(folder, name):
    with pytest.raises(ManifestError, match=f"layout='{name[:-4]}'"):
        read_manifest(folder / name)


def test_a_line_of_another_form_is_named(tmp_path):
    with pytest.raises(ManifestError, match="row 3: 'b.mp4 soon' is not like"):
        read(tmp_path, "t.txt", "a.mp4 00:00-00:05\n\nb.mp4 soon\n", layout="hdtf")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("café", "cp1252"), ("Кто-то", "cp1251"), ("有人说话", "gbk"), ("żółć", "cp1250")],
)
def test_text_that_is_not_utf_needs_its_encoding(tmp_path, text, encoding):
    content = f"video,text\na.mp4,plain\nb.mp4,{text}\n".encode(encoding)
    with pytest.raises(ManifestError, match="m.csv: row 3: .*encoding=.*cp1252"):
        read(tmp_path, "m.csv", content)
    assert read(tmp_path, "m.csv", content, encoding=encoding)[1].text == text


@pytest.mark.parametrize("suffix", [".mp4", ".m4v", ".flv", ".dat", ""])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)])
@pytest.mark.parametrize("last", [1, 2])
def test_two_lone_quotes_never_join_rows(tmp_path, suffix, order, last):
    texts = ['"Hello, he says', "fine", "fine", "last"]
    texts[last] = 'a screen of 27"'
    rows = [["video", "text", "n"], *([f"v{n}{suffix}", t, str(n)] for n, t in enumerate(texts))]

    def content(mark):
        return "".join(mark.join(row[at] for at in order) + "\n" for row in rows)

    assert [record.text for record in read(tmp_path, "m.tsv", content("\t"))] == texts
    for mark in ",;":
        with pytest.raises(ManifestError, match="row 2: a quote opens a cell"):
            read(tmp_path, "m.csv", content(mark))


@pytest.mark.parametrize("video", ["a.mp4", "abc123"])
@pytest.mark.parametrize("text", ["Hi.\nWell, fine", "He paid\nover 1,000 dollars", "a\nb"])
def test_a_caption_of_several_lines_is_no_lone_quote(tmp_path, video, text):
    assert read(tmp_path, "m.csv", saved([["video", "text"], [video, text]]))[0].text == text


def test_numbers_and_times_can_be_filtered(folder):
    manifest = read_manifest(folder / "numbers.csv")
    for keep in (pc.field("valid") == 1, pc.field("end") - pc.field("start") > 5):
        assert [record.id for record in manifest.filter(keep)] == ["b.mp4"]
    assert len(manifest.filter(pc.field("start") == "1.5")) == 1


def test_new_names_give_way_to_known_ones(tmp_path):
    (record,) = read(tmp_path, "m.csv", "file_name,path,start_seconds,start\nx,a.mp4,9,1\n")
    assert (record.id, record.start) == ("a.mp4", 1)
    assert record.extra == {"file_name": "x", "start_seconds": 9}


def test_lists_of_paths_keep_names_with_a_hash_and_refuse_unnamed_columns(tmp_path):
    manifest = read(tmp_path, "l.txt", "#EXTM3U\n# old.mp4\n#1.mp4\nb #2.mp4\n")
    assert [record.id for record in manifest] == ["#1.mp4", "b #2.mp4"]
    with pytest.raises(ManifestError, match="row 1: .*Add a header"):
        read(tmp_path, "l.txt", "a.mp4\ta.wav\n")


def test_captions_after_a_tab_may_be_quoted(tmp_path):
    rows = [["a.mp4", 'two\nlines, "quoted"'], ["b.mp4", "plain"]]
    assert [[r.id, r.text] for r in read(tmp_path, "l.txt", saved(rows, delimiter="\t"))] == rows


@pytest.mark.parametrize("text", ["March uploads\na.mp4\n", "a.mp4,a dog\n", "a.mp4 3\n"])
def test_a_line_that_is_not_just_a_path_is_refused(tmp_path, text):
    with pytest.raises(ManifestError, match="row 1: .*is not a path alone"):
        read(tmp_path, "l.txt", text)


def test_a_list_may_name_folders_of_frames_and_rare_formats(tmp_path):
    names = ["a.mp4", "frames", "set 2/b", "old film.vob"]
    assert [record.id for record in read(tmp_path, "l.txt", "\n".join(names))] == names


def test_a_video_without_a_suffix_is_still_a_video(tmp_path):
    assert read(tmp_path, "upload", b"\0\0\0\x18ftypisom a.mp4\n")[0].id == "upload"


ODD_ROWS = {
    "m.csv": 'video,text\na.mp4,x\nb.mp4,"two\nlines",more\n,empty\nd.mp4,y\n',
    "m.jsonl": '{"video": "a.mp4"}\n{"video": \n{"video": "c", "text": [1]}\n{"video": "d.mp4"}',
    "m.json": '[{"video": "a.mp4"}, 5, {"video": "c.mp4", "references": "x"}, {"video": "d.mp4"}]',
}


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("m.csv", ["row 3: it has 3 cells", "its video is empty"]),
        ("m.jsonl", ["row 2: it is not valid JSON", "row 3: in 'text'"]),
        ("m.json", ["row 2: 5 is not an object", "row 3: in 'references'"]),
    ],
)
def test_for_an_adapter_an_odd_row_keeps_its_place_and_fails_alone(tmp_path, name, causes):
    with pytest.raises(ManifestError):
        read(tmp_path, name, ODD_ROWS[name])
    first, *odd, last = read_preferring(tmp_path / name, [tmp_path], {})
    assert (first.id, last.id) == ("a.mp4", "d.mp4")
    for record, cause in zip(odd, causes, strict=True):
        with pytest.raises(InvalidRecordError, match=f"{name}, .*{cause}"):
            record.video.fetch()


def test_question_rows_and_rows_in_memory_may_lack_a_video():
    for rows in ([{"caption_q": "Why?"}], [{"video": None}, {"video": b"bytes"}]):
        with pytest.raises(InvalidRecordError, match="video is empty"):
            read_manifest(rows)[0].video.fetch()


@pytest.mark.parametrize("depth", [101, 900, 200_000])
@pytest.mark.parametrize("name", ["m.json", "m.jsonl"])
def test_deep_json_is_refused(tmp_path, name, depth):
    with pytest.raises(ManifestError, match="row 1: .*more than 100 levels"):
        read(tmp_path, name, '{"video": "a.mp4", "x": ' + "[" * depth + "]" * depth + "}")


def test_a_gzip_that_expands_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_UNZIPPED_BYTES", 1 << 20)
    with pytest.raises(ManifestError, match="expands to over 1 MiB"):
        read(tmp_path, "m.csv.gz", gzip.compress(b"\n" * (1 << 22)) * 30)


def test_a_notebook_shows_the_first_rows_as_text():
    rows = [{"path": f"https://me:secret@host/{n}.mp4", "caption": "<b>x</b>"} for n in range(1200)]
    page = read_manifest(rows)._repr_html_()
    assert "1,200 records" in page and "4.mp4" in page and "5.mp4" not in page
    assert "&lt;b&gt;x" in page and "<b>x" not in page and "secret" not in page


def test_an_unknown_encoding_is_named(folder):
    with pytest.raises(ManifestError, match="'klingon' is not a text encoding"):
        read_manifest(folder / "seconds.csv", encoding="klingon")


SCALARS = [None, 1, 2**53 + 1, 2.5, True, "", "2024-01-02", "é"]
NESTED = [
    [],
    [1],
    [None],
    [[1.5]],
    ["a"],
    {},
    {"a": 1},
    {"b": 1},
    {"a": None},
    [{"a": 1}, {"b": 2}],
]
VALUES = st.sampled_from(SCALARS + NESTED)


@settings(max_examples=150, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from([1, 1000]))
def test_json_lines_keep_their_values_whoever_parses_them(folder, values, sampled):
    lines = [json.dumps({"video": "a.mp4", "x": value}) for value in values]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_SAMPLED_LINES", sampled)
        manifest = read(folder, "any.jsonl", "\n".join(lines))
    assert [record.extra.get("x") for record in manifest] == values


CAPTIONS = st.text(st.sampled_from("ab é猫,;|\t\"'\\\n#=1."), max_size=8).map(
    lambda t: f"{t.strip()}"
)
ROWS = st.lists(
    st.tuples(CAPTIONS, st.integers(0, 4000), st.integers(-5, 5)), min_size=1, max_size=5
)


@settings(max_examples=150, deadline=None)
@given(
    ROWS,
    st.sampled_from(["csv", "pandas"]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_csv_and_pandas_write_comes_back(folder, rows, writer, mark, end, quoting, encoding):
    header = ["id", "video", "caption", "start", "score"]
    rows = [[f"00{n}", f"v {n}.mp4", text, at / 8, x] for n, (text, at, x) in enumerate(rows)]
    if writer == "csv":
        text = saved([header, *rows], delimiter=mark, lineterminator=end, quoting=quoting)
    else:
        frame = pytest.importorskip("pandas").DataFrame(rows, columns=header)
        decimal = "," if mark == ";" else "."
        text = frame.to_csv(sep=mark, lineterminator=end, quoting=quoting, decimal=decimal)
    manifest = read(folder, "written.csv", text.encode(encoding))
    videos = [record.video.removeprefix(f"{folder}/") for record in manifest]
    pairs = zip(manifest, videos, strict=True)
    assert [[r.id, video, r.text or "", r.start, r.extra["score"]] for r, video in pairs] == rows
