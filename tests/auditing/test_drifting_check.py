"""`check` validates timestamps as a load does."""

import pytest

import avsync
from avsync import ClipSpec
from tests.support.faults import make_video_packets_drift, run_jobs_in_this_process
from tests.support.media import video


@pytest.mark.parametrize("spec", [ClipSpec(), ClipSpec(num_frames=4, fps=24)], ids=repr)
def test_a_drifting_demuxer_is_an_error(tmp_path, monkeypatch, spec):
    drifting, steady = video("mp4_25"), video("bt709")
    run_jobs_in_this_process(monkeypatch)
    make_video_packets_drift(monkeypatch, drifting)
    audit = avsync.check([drifting, steady], tmp_path, spec, workers=1)
    assert [line["status"] for line in audit] == ["error", "ok"]
    findings = next(iter(audit))["findings"]
    assert [f["code"] for f in findings if f["severity"] == "error"] == ["out_of_sync"]
    assert [record.video for record in avsync.read_manifest(audit.manifest)] == [steady]
