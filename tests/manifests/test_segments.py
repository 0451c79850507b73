"""A column that gives a segment's time is applied or refused, and never ignored."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from avsync import ManifestError, read_manifest
from tests.support.manifests import read


def segments(folder, header, *rows, **options):
    """Return each row's (start, end), which saving the manifest must not change."""
    lines = [f"video,{header}", *(f"a.mp4,{row}" for row in rows)]
    manifest = read(folder, "m.csv", "\n".join(lines), **options)
    found = [(record.start, record.end) for record in manifest]
    manifest.save(folder / "copy.csv")
    for copy in (folder / "copy.csv", list(manifest)):
        assert [(record.start, record.end) for record in read_manifest(copy)] == found
    return found


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("start,duration", "10,3"),
        ("start,dur_s", "10,3"),
        ("start,length (s)", "10,3"),
        ("start,stop", "10,13"),
        ("begin,end", "10,13"),
        ("start_ms,end_ms", "10000,13000"),
        ("startMs,durationMs", "10000,3000"),
        ("Start (s),End (s)", "10,13"),
        ("Start Time [sec],Stop Time [sec]", "0:10,0:13"),
        ("Start (mm:ss),End (mm:ss)", "0:10,0:13"),
        ("Begin Time - ss.msec,End Time - hh:mm:ss.ms", "10.0,00:00:13.0"),
        ("t_start,t_end", "10,13"),
        ("starttime,endtime", "10,13"),
        ("start_timestamp,end_timestamp", "0:00:10,0:00:13"),
        ("start,end,duration,start_frame,end_frame", "10,13,60,250,325"),
        ("start_s,end_s,start_ms,end_ms", "10,13,10000,13000"),
    ],
)
def test_what_is_unambiguous_is_applied(tmp_path, header, row):
    assert segments(tmp_path, header, row) == [(10, 13)]


@pytest.mark.parametrize(
    ("header", "row", "column", "columns"),
    [
        ("start,length", "10,3", "length", {"duration": "length"}),
        ("start,num_frames", "10,75", "num_frames", {"duration": "num_frames / 25"}),
        ("start_ms,duration", "10000,3000", "duration", {"duration": "duration / 1000"}),
        ("offset,duration", "10,3", "offset", {"start": "offset"}),
        ("start,seconds", "10,3", "seconds", {"duration": "seconds"}),
        (
            "speech_start,speech_end",
            "10,13",
            "speech_start",
            {"start": "speech_start", "end": "speech_end"},
        ),
        ("t1,t2", "10,13", "t1", {"start": "t1", "end": "t2"}),
        ("from,to", "10,13", "from", {"start": "from", "end": "to"}),
        ("clip_start,end", "10,13", "clip_start", {"start": "clip_start"}),
        ("start,end_frame", "10,325", "end_frame", {"end": "end_frame / 25"}),
        ("start,end_frame,fps", "10,325,25", "end_frame", {"end": "end_frame"}),
        ("start_frame_idx,end_s", "250,13", "start_frame_idx", {"start": "start_frame_idx / 25"}),
        ("start_offset,end", "10,13", "start_offset", {"start": "start_offset"}),
        ("first,last", "10,13", "first", {"start": "first", "end": "last"}),
        ("start_us,end_s", "10000000,13", "start_us", {"start": "start_us / 1e6"}),
    ],
)
def test_what_only_looks_like_a_time_needs_columns(tmp_path, header, row, column, columns):
    with pytest.raises(ManifestError, match=f"its column '{column}' looks like.*columns="):
        segments(tmp_path, header, row)
    assert segments(tmp_path, header, row, columns=columns) == [(10, 13)]
    assert segments(tmp_path, header, row, cut=True) == [(None, None)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("duration,frames,length,fps", "60,1500,60,25"),
        ("stop,begin", "False,morning"),
        ("start_date,source_start,start_timestamp", "2024,5,1700000000"),
        ("in_frame,offset,duration", "0.9,-2,60"),
        ("start_frame,end_frame", "001.png,002.png"),
        ("timestamp,to", "2024-01,7"),
    ],
)
def test_other_columns_are_left_alone(tmp_path, header, row):
    assert segments(tmp_path, header, row) == [(None, None)]


@pytest.mark.parametrize("cell", ["1500 ms", "1.500", "1,500", "0:01"])
def test_milliseconds_that_could_be_misread_are_refused(tmp_path, cell):
    with pytest.raises(ManifestError, match="row 2: in 'start_ms'"):
        read(tmp_path, "m.csv", f"video;start_ms\na.mp4;{cell}\n")


def test_a_time_that_only_a_late_row_has(tmp_path):
    assert segments(tmp_path, "begin", *["NaN"] * 30, "2")[-1] == (2, None)


def test_a_duration_is_not_guessed_at(tmp_path):
    with pytest.raises(ManifestError, match="an end and a duration, but no start"):
        segments(tmp_path, "end,duration", "13,3")
    with pytest.raises(ManifestError, match="its column 'duration' looks like"):
        segments(tmp_path, "start_ms,duration", "10000,3000", columns={"start": "start_ms"})


def test_rows_may_mix_an_end_with_a_duration(tmp_path):
    rows = "1,2,", "1,,3", "1,n/a,3", "1,2.5,1.5", "1,,"
    expected = [(1, 2), (1, 4), (1, 4), (1, 2.5), (1, None)]
    assert segments(tmp_path, "start,end,duration", *rows) == expected
    with pytest.raises(ManifestError, match="row 2: its 'duration' is not its end less its start"):
        segments(tmp_path, "start,end,duration", "1,2,60", "1,,60")


def test_frames_count_at_the_rate_that_a_rounded_figure_stands_for(tmp_path):
    columns = {"start": "start_frame / fps"}
    found = segments(tmp_path, "start_frame,fps", "30000,29.97", ",", columns=columns)
    assert found == [(pytest.approx(1001, abs=1e-9), None), (None, None)]
    with pytest.raises(ManifestError, match="row 2: .*Fill in the rate"):
        segments(tmp_path, "start_frame,fps", "5,0", columns=columns)
    with pytest.raises(ManifestError, match="'start_frame' is not in seconds"):
        segments(tmp_path, "start_frame", "5", columns={"start": "start_frame"})


@pytest.mark.parametrize("span", [[1.5, 4], "00:01-00:04", "['0:00:01.5', '0:00:04']"])
def test_both_times_in_one_cell_are_refused(span):
    with pytest.raises(ManifestError, match="'timestamp' looks like the segments' times"):
        read_manifest([{"video": "a.mp4", "timestamp": span}])


def test_an_audio_offset_in_milliseconds():
    assert read_manifest([{"video": "a.mp4", "audio_offset_ms": -80}])[0].audio_offset == -0.08


@pytest.mark.parametrize("absent", ["NaN", "n/a", float("nan")])
def test_absent_times_in_every_format(tmp_path, absent):
    rows = [{"video": "a.mp4", "start": absent, "end": absent}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "m.parquet")
    for manifest in (
        read_manifest(rows),
        read_manifest(tmp_path / "m.parquet"),
        read(tmp_path, "m.json", json.dumps(rows)),
        read(tmp_path, "m.jsonl", json.dumps(rows[0])),
        read(tmp_path, "m.csv", f"video,start,end\na.mp4,{absent},{absent}"),
    ):
        assert (manifest[0].start, manifest[0].end) == (None, None)


@pytest.mark.parametrize("other", [{"begin": 5}, {"start": 5, "end_ms": 6000}, {"end_frame": 150}])
def test_rows_that_spell_their_times_in_another_way_are_not_loaded_whole(other):
    first = {"video": "a.mp4", "start": 1, "end": 2}
    with pytest.raises(ManifestError, match=f"others in '{list(other)[-1]}'"):
        read_manifest([first, {"video": "b.mp4"} | other])
    with_a_whole_file = read_manifest([other | first, {"video": "b.mp4"}])
    assert [record.end for record in with_a_whole_file] == [2, None]


def test_a_segment_as_an_object_is_not_ignored():
    rows = [{"video": "a.mp4", "segment": {"start": 1, "end": 2}}]
    with pytest.raises(ManifestError, match="'segment'"):
        read_manifest(rows)
    assert read_manifest(rows, cut=True)[0].end is None
