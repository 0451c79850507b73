"""`check` on edited uploads: cuts, and which segment each result is for."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import avsync
from avsync import Record
from tests.support.auditing import findings_of
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import pictures, write
from tests.support.scenes import dissolved, shot


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    """It fades in, cuts at 2 s, and dissolves around 3.8 s."""
    frames = np.concatenate([shot(1, 50), dissolved(shot(2, 50), shot(3, 50), 10)])
    frames[:10] *= np.linspace(0, 1, 10)[:, None, None, None]
    frames = pictures(frames).astype(np.uint8).repeat(2, 1).repeat(2, 2)
    path = tmp_path_factory.mktemp("edited") / "upload.mp4"
    write(path, seconds=5.6, draw=frames.__getitem__)
    return path


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    run_jobs_in_this_process(monkeypatch)


def test_cuts_inside_a_record_are_a_warning_that_names_curate(upload, tmp_path):
    spans = [(None, None), (None, 2), (2, 3.6), (1, 2.04), (3, None)]
    audit = avsync.check([Record(upload, start=a, end=b) for a, b in spans], tmp_path, workers=1)
    assert findings_of(audit) == [["warning cuts"], [], [], ["warning cuts"], ["warning cuts"]]
    whole, _, _, last_frame, dissolve = (line["findings"] for line in audit)
    assert whole[0]["measured"] == {"count": 2, "first": 2} and "curate" in whole[0]["message"]
    assert last_frame[0]["measured"] == {"count": 1, "first": 2}
    assert dissolve[0]["measured"]["first"] == pytest.approx(3.8, abs=0.05)


def test_results_and_the_clean_manifest_say_which_row_they_are(upload, tmp_path, monkeypatch):
    monkeypatch.setattr("avsync.auditing.run._PIECE", 2)
    records = [Record(upload, end=1.5), tmp_path / "gone.mp4", Record(upload, start=2), upload]
    audit = avsync.check(records, tmp_path / "out", quick=True, workers=1)
    assert pq.read_table(tmp_path / "out/results.parquet").select(
        ["source_row", "start", "end"]
    ).to_pydict() == {
        "source_row": [0, 1, 2, 3],
        "start": [0, 0, 2, 0],
        "end": [1.5, None, 5.6, 5.6],
    }
    clean = avsync.read_manifest(audit.manifest)
    assert [(r.extra["source_row"], r.start, r.end) for r in clean] == [
        (0, None, 1.5),
        (2, 2, None),
        (3, None, None),
    ]
    assert "lip_offset_ms" not in clean[0].extra
