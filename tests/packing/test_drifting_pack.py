"""`pack` validates the source's timestamps as a load does."""

import pytest

import avsync
from avsync import ClipSpec, Record
from tests.support.faults import make_video_packets_drift, run_jobs_in_this_process
from tests.support.media import video


@pytest.mark.parametrize("shard_size", [None, 10])
def test_a_drifting_demuxer_is_an_error_and_nothing_is_written(tmp_path, monkeypatch, shard_size):
    record, spec = Record(video("mp4_25"), end=1), ClipSpec(fps=25, size=(32, 32))
    run_jobs_in_this_process(monkeypatch)
    make_video_packets_drift(monkeypatch, record.video)
    packed = avsync.pack([record], tmp_path, spec, shard_size=shard_size, workers=1)
    assert [[f["code"] for f in line["findings"]] for line in packed] == [["out_of_sync"]]
    assert packed.counts == {"ok": 0, "error": 1}
    assert [*tmp_path.rglob("*.mp4"), *tmp_path.rglob("*.tar")] == []
