"""The fast paths for millions of rows give what the careful ones do."""

import io
import math
import multiprocessing
import pickle
import re
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from avsync import ManifestError, read_manifest
from avsync.manifests import bulk, cells, delimited
from avsync.storage import tables
from tests.support.manifests import FORMS, expected, read, saved


def tiny_blocks(first, size):
    return mock.patch.multiple(delimited, _FIRST_BLOCK_BYTES=first, _BLOCK_BYTES=size)


def outcome(content):
    try:
        rows = delimited.read_delimited(io.BytesIO(content), "m.csv", {"video", "text"})
    except ManifestError as error:
        return error.message
    return rows.table.to_pylist(), list(rows.numbers)


PLAIN = ["a", "é", "b c", "", '""', '"x,;\ty"', '"say ""hi"""', '"1\n2"', '"\r\n\n"', "NA", "\\"]
ODD = [" a", '" a"', ' "a,b"', 'a"b', '"a"b', '"open', " ", "\u00a0", "video", "\ufeffa", "a,b"]


@settings(max_examples=1000)
@given(
    st.lists(st.lists(st.sampled_from(PLAIN * 12 + ODD), min_size=2, max_size=2), max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", "\n\n"]),
    st.sampled_from(["", "\n", "\x1a"]),
    st.booleans(),
    st.integers(1, 60),
)
def test_blocks_give_the_same_rows_lines_and_messages(rows, mark, newline, end, trailing, size):
    lines = [mark.join(row + [""] * trailing) for row in (["video", "text"], *rows)]
    content = (newline.join(lines) + end).encode()
    whole = outcome(content)
    with tiny_blocks(14, size):
        in_blocks = outcome(content)
    # Of several faults, each way may come upon another first.
    assert in_blocks == whole or ("quotes do not pair" in whole and isinstance(in_blocks, str))


@pytest.mark.parametrize("name", [name for name in FORMS if "json" not in name])
def test_each_saved_form_in_blocks(tmp_path, name):
    with tiny_blocks(100, 20):
        assert list(read(tmp_path, name, FORMS[name])) == expected(tmp_path)


def test_one_odd_row_leaves_the_other_blocks_to_arrow(tmp_path):
    rows = [[f"{n}.mp4", f'line {n},\n"two"', n / 8, n] for n in range(2000)]
    text = saved([["video", "text", "start", "n"], *rows[:1000]]) + 'odd.mp4,5" tall,,0.5\n'
    careful = mock.patch.object(
        delimited._Reader, "_records", autospec=True, side_effect=delimited._Reader._records
    )
    with tiny_blocks(500, 2000), careful as spy:
        manifest = read(tmp_path, "m.csv", text + saved(rows[1000:]))
        assert sum(len(call.args[1]) for call in spy.call_args_list) < 7000
        with pytest.raises(ManifestError, match="row 2003: in 'start', 'soon'"):
            read(tmp_path, "m.csv", text + "late.mp4,x,soon,1\n")
        late_accent = read(tmp_path, "m.csv", (text + "é.mp4,,,\n").encode("cp1252"))
    rows.insert(1000, ["odd.mp4", '5" tall', None, 0.5])
    assert [[r.id, r.text, r.start, r.extra["n"]] for r in manifest] == rows
    assert late_accent[-1].id == "é.mp4"


def agree(at_once, singly, values, kind):
    parsed = at_once(pa.array([None, *values], kind).slice(1))
    if parsed is not None:
        assert parsed.to_pylist() == [None if cells.is_blank(v) else singly(v) for v in values]


TIMES = st.from_regex(r"\A ?[-+]?([0-9]{1,2}:){0,2}[0-9]{0,3}([.,][0-9]{0,18})?(e-?[0-9]{1,3})?\Z")


@settings(max_examples=500)
@given(
    st.lists(TIMES | st.sampled_from([None, "nan", "inf", "0x1", "1_0"]), max_size=2), st.booleans()
)
@example(["0:01:07.1", None, "59:59"], False)
def test_times_in_bulk(values, comma):
    readers = (partial(module.seconds, decimal_comma=comma) for module in (bulk, cells))
    agree(*readers, values, pa.string())


@given(st.lists(st.none() | st.floats(width=32), max_size=3))
@example([math.nan, 1.5])
def test_numeric_times_in_bulk(values):
    agree(bulk.seconds, cells.seconds, values, pa.float32())


EDGES = st.lists(st.sampled_from([0, 0.1, 0.25, 0.9, 1, 1.5, None]), min_size=3, max_size=5)


@given(st.lists(st.none() | EDGES | st.just([0.1, 0, 0.9, 1]), max_size=3))
def test_crops_in_bulk(boxes):
    agree(bulk.crop, cells.crop, boxes, pa.list_(pa.float64()))
    agree(bulk.crop, cells.crop, [box and str(box) for box in boxes], pa.string())


def test_usual_cells_are_read_in_bulk():
    assert bulk.seconds(pa.array(["1:00:07.25", " ", "02:03"])).to_pylist() == [3607.25, None, 123]
    assert bulk.crop(pa.array(["[0, 0.5, 1.0,1]", None])).to_pylist() == [[0, 0.5, 1, 1], None]
    sliced = pa.array(["before", " ", "a", None, ""], tables.TEXT).slice(1)
    assert bulk.text(sliced).to_pylist() == [None, "a", None, None]
    assert bulk.text(pa.array([7, None]).dictionary_encode()).to_pylist() == ["7", None]


@settings(max_examples=500)
@given(st.lists(st.none() | st.text("0019./-e ", min_size=1, max_size=4), max_size=3))
@example(["1234567890123456"])
def test_only_plain_numbers_become_numbers(values):
    present = [value for value in values if value is not None]
    parsed = bulk.numbers(pa.array(values, tables.TEXT), decimal_comma=False)
    if all(re.match(bulk._NUMBER, value.strip()) for value in present):
        assert parsed.drop_null().to_pylist() == list(map(float, present))
    else:
        assert parsed is None


@given(st.lists(st.integers(0, 29), max_size=12), st.integers(1, 30))
def test_taking_rows_from_chunks(rows, size):
    table = pa.Table.from_batches(pa.table({"n": range(30)}).to_batches(size))
    assert tables.take(table, np.array(rows, np.int64))["n"].to_pylist() == rows


def test_a_fingerprint_follows_the_records_and_not_their_storage(tmp_path):
    rows = [
        {
            "video": f"{n}.mp4",
            "text": "ab"[: n % 3] or " ",
            "end": n + 1,
            "crop_box": [0, 0, 0.5, 1],
        }
        for n in range(50)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "m.parquet", row_group_size=7)
    with tiny_blocks(50, 90):
        from_csv = read(tmp_path, "m.csv", saved([rows[0], *(row.values() for row in rows)]))
    same = [from_csv, read_manifest(tmp_path / "m.parquet"), read_manifest(rows[::-1])[::-1]]
    assert len({manifest.fingerprint for manifest in same}) == 1
    changes = [{}, {"text": "b"}, {"text": None}, {"end": 99}, {"crop_box": [0, 0, 1, 1]}]
    others = [read_manifest([rows[0], rows[1] | change, *rows[2:]]) for change in changes]
    assert len({manifest.fingerprint for manifest in others}) == len(changes)


def report_from_a_worker(manifest, answers):
    address = manifest._contents.cells["text"].chunk(0).buffers()[2].address
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access = line.split()[:2]
        if int(span.split("-")[0], 16) <= address < int(span.split("-")[1], 16):
            answers.put((access, list(manifest)))


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's memory maps")
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked_map_one_copy(method):
    rows = [{"video": f"{n}.mp4", "text": f"{n:1000}", "end": n + 1} for n in range(6000)]
    manifest, context = read_manifest(rows)[::-1500], multiprocessing.get_context(method)
    answers = context.Queue()
    for _ in range(2):
        (worker := context.Process(target=report_from_a_worker, args=(manifest, answers))).start()
        assert answers.get(timeout=120) == ("r--s", list(manifest))
        worker.join()
    assert list(pickle.loads(pickle.dumps(manifest))) == list(manifest)
