"""What keeps millions of rows cheap: chunks, fingerprints, and one copy for all workers."""

import multiprocessing
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsync import ManifestError, read_manifest
from avsync.manifests.formats import delimited
from avsync.storage import tables
from tests.support.manifests import read, saved


def tiny_blocks(size):
    return mock.patch.object(delimited, "_BLOCK_BYTES", size)


def test_rows_and_their_lines_hold_across_blocks(tmp_path):
    rows = [[f"{n}.mp4", f'line {n},\n"two"', n / 8, n] for n in range(2000)]
    text = saved([["video", "text", "start", "n"], *rows[:1000]]) + 'odd.mp4,5" tall,,0.5\n'
    with tiny_blocks(2000):
        manifest = read(tmp_path, "m.csv", text + saved(rows[1000:]))
        with pytest.raises(ManifestError, match="row 2003: in 'start', 'soon'"):
            read(tmp_path, "m.csv", text + "late.mp4,x,soon,1\n")
    rows.insert(1000, ["odd.mp4", '5" tall', None, 0.5])
    assert [[r.id, r.text, r.start, r.extra["n"]] for r in manifest] == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    text = "video\n" + "plain.mp4\n" * 40_000 + "é.mp4\n"
    assert read(tmp_path, "m.csv", text.encode(encoding))[-1].id == "é.mp4"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_of_mostly_digits_needs_no_mark(tmp_path, encoding):
    assert (
        read(tmp_path, "m.csv", "video,end\n987654.mp4,456.789".encode(encoding))[0].end == 456.789
    )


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
    with tiny_blocks(90):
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
