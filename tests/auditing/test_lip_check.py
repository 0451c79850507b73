"""Lip-sync results on their way through `check`: findings, the report and corrections."""

import pytest

import avsync
from avsync import ClipSpec, Record
from avsync.auditing import inspection, run
from avsync.auditing import lipsync as lip_results
from avsync.content.lipsync import LipSync
from tests.support.faces import REAL, require_face_models, smallest_real_videos
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import CASES, heard_at, video

PLOTS = {"lags_ms": (-10.0, 0.0, 10.0), "lag_scores": (0.0, 1.0, 3.0), "trace_rate": 1.0}
PLOTS |= {"mouth_trace": (0.0, 1.0), "audio_trace": (1.0, 0.0)}
RESULTS = {
    "fine": LipSync(30.0, 9.0, "in_sync", "in sync", correctable=True),
    "late": LipSync(200.0, 9.0, "offset", "the sound is 200 ms late", correctable=True, **PLOTS),
    "drifting": LipSync(100.0, 9.0, "offset", "it drifts", drift_ms_per_s=20.0),
    "unclear": LipSync.undetermined("no face"),
    "tight": LipSync(600.0, 9.0, "offset", "the sound is 600 ms late", correctable=True),
}


@pytest.fixture
def known_results(monkeypatch):
    """Runs the job in this process, with the measurement replaced by a table."""
    run_jobs_in_this_process(monkeypatch)
    monkeypatch.setattr(run, "find_models", lambda folder: None)
    monkeypatch.setattr(inspection, "measure_record", lambda files, record, **_: RESULTS[record.id])


def test_only_confident_offsets_are_corrected_and_only_on_request(tmp_path, known_results):
    names = ["bt709", "mp4_25", "av1", "all_agree", "surround"]
    records = [
        Record(video(name), id=key, audio_offset=0.04, start=7 if key == "tight" else None)
        for name, key in zip(names, RESULTS, strict=True)
    ]
    records.append(Record(video("no_audio"), id="broken"))
    spec = ClipSpec(num_frames=20, fps=25)
    audit = avsync.check(records, tmp_path, spec, lipsync=True)
    assert [[f["code"] for f in line["findings"]] for line in audit] == [
        [],
        ["lip_offset"],
        ["lip_drift"],
        ["lipsync_undetermined"],
        ["lip_offset"],
        ["no_audio"],
    ]
    lines = [line["lipsync"] for line in audit]
    assert all(list(line) == ["offset_ms", "confidence", "verdict", "reason"] for line in lines)
    assert (lines[1]["offset_ms"], lines[5]["verdict"]) == (200, "undetermined")
    assert "Mouth opening" in audit.report.read_text()
    assert {record.audio_offset for record in avsync.read_manifest(audit.manifest)} == {0.04}

    corrected = avsync.check(records, tmp_path, spec, lipsync=True, correct_lipsync=True)
    clean = avsync.read_manifest(corrected.manifest)
    assert corrected.reused == 6 and list(corrected)[4]["findings"][-1]["code"] == "no_window"
    assert [record.audio_offset for record in clean] == [0.04, -0.16, 0.04, 0.04]
    clip = avsync.load_clip(clean[1], spec, 2)
    assert heard_at(clip.audio, seed=CASES["mp4_25"]["seed"]) == pytest.approx(2.16, abs=1e-4)


@pytest.mark.parametrize(("correct", "kept"), [(False, ["fine"]), (True, ["fine", "late"])])
def test_require_lipsync_keeps_only_confirmed_records(tmp_path, known_results, correct, kept):
    names = {"fine": "bt709", "late": "mp4_25", "drifting": "av1", "unclear": "mono_8000"}
    records = [Record(video(name), id=key, end=1) for key, name in names.items()]
    audit = avsync.check(records, tmp_path, require_lipsync=True, correct_lipsync=correct)
    clean = avsync.read_manifest(audit.manifest)
    assert [record.id for record in clean] == kept and audit.counts["error"] == 4 - len(kept)
    assert 3600 * audit.usable_hours == pytest.approx(len(kept))
    assert [r.extra["lip_offset_ms"] for r in clean] == [30, 200][: len(kept)]
    assert audit.table.select(["lip_verdict", "lip_drift_ms_per_s"]).to_pydict() == {
        "lip_verdict": ["in_sync", "offset", "offset", "undetermined"],
        "lip_drift_ms_per_s": [None, None, 20, None],
    }
    assert avsync.check(records, tmp_path, lipsync=True).counts["error"] == 0


def test_segments_of_one_file_are_pooled_across_pieces(tmp_path, known_results, monkeypatch):
    def pool(results, tolerance_ms):
        return [LipSync.undetermined(f"one of {len(results)}") for _ in results]

    monkeypatch.setattr(lip_results, "pool", pool)
    monkeypatch.setattr(run, "_PIECE", 2)
    names = ["mp4_25", "bt709", "av1", "bt709", "mp4_25", "mp4_25"]
    records = [Record(video(name), id="unclear", start=n) for n, name in enumerate(names)]
    reasons = [line["lipsync"]["reason"] for line in avsync.check(records, tmp_path, lipsync=True)]
    assert reasons == ["one of 3", "one of 2", "no face", "one of 2", "one of 3", "one of 3"]


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.skipif(not REAL, reason="AVSYNC_TEST_REAL is not set")
def test_a_real_offset_is_found_and_a_second_check_sees_it_corrected(tmp_path):
    require_face_models()
    records = [Record(path, audio_offset=0.4) for path in smallest_real_videos(12)]
    first = avsync.check(records, tmp_path / "first", lipsync=True, correct_lipsync=True)
    moved = avsync.read_manifest(first.manifest).filter(lambda record: record.audio_offset != 0.4)
    assert len(moved) >= 3
    for line in avsync.check(moved, tmp_path / "second", lipsync=True):
        assert abs(line["lipsync"]["offset_ms"]) <= 20
