"""Lip-sync results on their way through `check`: findings, the report and corrections."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

import avsync
from avsync import ClipSpec, Record
from avsync.auditing import inspection, run
from avsync.auditing import lipsync as lip_results
from avsync.content.lipsync import LipSync
from avsync.content.lipsync.verdict import constant_offset
from fixtures.synckit.signals import render_audio
from tests.support.auditing import findings_of
from tests.support.faces import REAL, require_face_models, smallest_real_videos
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import CASES, heard_at, load, video, write

pytestmark = pytest.mark.slow

RESULTS = {
    "fine": LipSync(30.0, 9.0, "in_sync", "in sync", correctable=True),
    "late": LipSync(200.0, 9.0, "offset", "the sound is 200 ms late", correctable=True),
    "drifting": LipSync(100.0, 9.0, "offset", "it drifts", drift_ms_per_s=20.0),
    "jumping": LipSync(100.0, 9.0, "offset", "the offset changes"),
    "unclear": LipSync.undetermined("no face"),
    "tight": LipSync(600.0, 9.0, "offset", "the sound is 600 ms late", correctable=True),
}


@pytest.fixture
def known_results(monkeypatch):
    """Runs the job in this process, with the measurement replaced by a table."""
    run_jobs_in_this_process(monkeypatch)
    monkeypatch.setattr("avsync.auditing.report.looks._PICTURED", 0)
    monkeypatch.setattr(run, "find_models", lambda folder: None)
    monkeypatch.setattr(inspection, "measure_record", lambda files, record, **_: RESULTS[record.id])


def test_nothing_that_was_measured_wrong_stays_as_it_was(tmp_path, known_results):
    names = ["bt709", "mp4_25", "av1", "mono_8000", "all_agree", "surround"]
    records = [
        Record(video(name), id=key, audio_offset=0.04, start=7 if key == "tight" else None)
        for name, key in zip(names, RESULTS, strict=True)
    ]
    records.append(Record(video("no_audio"), id="broken"))
    spec = ClipSpec(num_frames=20, fps=25)
    audit = avsync.check(records, tmp_path, spec, lipsync=True)
    assert findings_of(audit) == [
        [],
        ["warning lip_offset"],
        ["error lip_drift"],
        ["error lip_offset"],
        ["warning lipsync_undetermined"],
        ["warning lip_offset", "error no_window"],
        ["error no_audio"],
    ]
    said = ["Corrected" in str(line["findings"]) for line in audit]
    assert said == [False, True, *[False] * 5]
    lines = [line["lipsync"] for line in audit]
    assert all(list(line) == ["offset_ms", "confidence", "verdict", "reason"] for line in lines)
    assert (lines[1]["offset_ms"], lines[6]["verdict"]) == (200, "undetermined")
    seconds = {name: 3600 * hours for name, hours in audit.sync_hours["lips"].items()}
    assert seconds == pytest.approx({"confirmed": 8, "corrected": 7.9, "not_measured": 8}, abs=0.1)

    clean = avsync.read_manifest(audit.manifest)
    assert [record.audio_offset for record in clean] == [0.04, -0.16, 0.04]
    clip = avsync.load_clip(clean[1], spec, 2)
    assert heard_at(clip.audio, seed=CASES["mp4_25"]["seed"]) == pytest.approx(2.16, abs=1e-4)
    assert replace(clean[1], audio=video("av1")).audio_offset == 0.04

    strict = avsync.check(records, tmp_path, spec, lipsync=True, correct_lipsync=False)
    assert strict.reused == 7 and findings_of(strict)[1] == ["error lip_offset"]
    assert [record.id for record in avsync.read_manifest(strict.manifest)] == ["fine", "unclear"]


@pytest.fixture
def lips_late_by(known_results, monkeypatch):
    """Measure the lips by the sound's own time code. The id says how late the voice is in it."""

    def measure(files, record, tolerance_ms, **_):
        if record.id == "unclear":
            return RESULTS["unclear"]
        audio = load(record, 4, num_frames=20, size=8).audio
        seed = CASES["av1" if "dub" in str(record.audio) else "mp4_25"]["seed"]
        late = 1000 * (4 - heard_at(audio, seed=seed)) + float(record.id)
        applied = 1000 * float(record.audio_offset)
        return replace(constant_offset(late, 9, tolerance_ms), applied_ms=applied)

    monkeypatch.setattr(inspection, "measure_record", measure)


def sidecar(path, late=0.0, case="mp4_25"):
    voice = render_audio(CASES[case]["seed"], 16_000, 0, 128_000)[0]
    soundfile.write(path, np.r_[np.zeros(round(16_000 * late)), voice], 16_000)
    return path


@pytest.mark.parametrize(
    ("lips", "found", "offset"),
    [
        (0, ["warning sidecar_shift"], -0.3),
        (200, ["warning sidecar_shift", "warning lip_offset"], -0.5),
        (-300, [], 0),  # the sidecar was moved on purpose
    ],
)
def test_the_lips_have_the_last_word_on_a_sidecar(
    check, lips_late_by, tmp_path, lips, found, offset
):
    record = Record(video("mp4_25"), sidecar(tmp_path / "a.wav", 0.3), id=str(lips))
    audit = check([record], lipsync=True)
    assert findings_of(audit) == [found]
    assert avsync.read_manifest(audit.manifest)[0].audio_offset == pytest.approx(offset, abs=1e-3)
    assert findings_of(check(audit.manifest, lipsync=True)) == [[]]
    assert findings_of(check(audit.manifest)) == [[]]


@pytest.mark.parametrize("lips", [0, 200, -300])
@pytest.mark.parametrize("late", [0, 0.1])
def test_a_sidecar_that_was_overwritten_is_measured_again(
    check, lips_late_by, tmp_path, lips, late
):
    record = Record(video("mp4_25"), sidecar(tmp_path / "a.wav", 0.3), id=str(lips))
    first = check([record], lipsync=True)
    sidecar(tmp_path / "a.wav", late)
    second = check(first.manifest)
    assert findings_of(second) == [["warning sidecar_shift"]]
    clip = load(avsync.read_manifest(second.manifest)[0], 2, num_frames=20, size=8)
    heard = heard_at(clip.audio, seed=CASES["mp4_25"]["seed"])
    assert heard == pytest.approx(2 + lips / 1000, abs=1e-3)
    assert findings_of(check(second.manifest)) == [[]]


def test_an_unrelated_sidecar_stays_only_if_the_lips_confirm_it(check, lips_late_by, tmp_path):
    dub = sidecar(tmp_path / "dub.wav", case="av1")
    records = [Record(video("mp4_25"), dub, id=lips) for lips in ("0", "200", "unclear")]
    audit = check(records, lipsync=True)
    assert [line["status"] for line in audit] == ["warning", "warning", "error"]
    assert audit.table["sync_sidecar"].to_pylist() == ["confirmed", "corrected", None]


def test_sound_that_ends_late_because_it_is_late_is_corrected(check, lips_late_by, tmp_path):
    mute = write(tmp_path / "mute.mp4", seconds=8, audio=None, size=(32, 160))["video"]
    audit = check([Record(mute, sidecar(tmp_path / "a.wav", 1.5), id="0")], lipsync=True)
    assert findings_of(audit) == [["warning lip_offset"]]
    assert 3600 * audit.usable_hours == pytest.approx(8, abs=0.05)
    assert findings_of(check(audit.manifest, lipsync=True)) == [[]]


def test_results_of_a_scorer_with_other_weights_are_not_reused(tmp_path, known_results):
    def reused(scorer):
        records = [Record(video("mp4_25"), id="fine", end=1)]
        return avsync.check(records, tmp_path, lipsync=scorer).reused

    usual = avsync.auditing.lipsync.CorrelationScorer.default()
    other = replace(usual, voice_mix=usual.voice_mix * 2)
    assert [reused(usual), reused(other), reused(replace(other)), reused(True)] == [0, 0, 1, 1]


@pytest.mark.parametrize(("correct", "kept"), [(False, ["fine"]), (True, ["fine", "late"])])
def test_require_lipsync_keeps_only_confirmed_records(tmp_path, known_results, correct, kept):
    names = {"fine": "bt709", "late": "mp4_25", "drifting": "av1", "unclear": "mono_8000"}
    records = [Record(video(name), id=key, end=1) for key, name in names.items()]
    audit = avsync.check(records, tmp_path, require_lipsync=True, correct_lipsync=correct)
    clean = avsync.read_manifest(audit.manifest)
    assert [record.id for record in clean] == kept and audit.counts["error"] == 4 - len(kept)
    assert 3600 * audit.usable_hours == pytest.approx(len(kept), abs=0.05)
    assert [r.extra["lip_offset_ms"] for r in clean] == [30, 200][: len(kept)]
    assert audit.table.select(["lip_verdict", "lip_drift_ms_per_s"]).to_pydict() == {
        "lip_verdict": ["in_sync", "offset", "offset", "undetermined"],
        "lip_drift_ms_per_s": [None, None, 20, None],
    }
    assert avsync.check(records, tmp_path, lipsync=True).counts["error"] == 1


def test_segments_of_one_file_are_pooled_across_pieces(tmp_path, known_results, monkeypatch):
    def pool(results, tolerance_ms):
        return [LipSync.undetermined(f"one of {len(results)}") for _ in results]

    monkeypatch.setattr(lip_results, "pool", pool)
    monkeypatch.setattr(run, "_PIECE", 2)
    names = ["mp4_25", "bt709", "av1", "bt709", "mp4_25", "mp4_25"]
    records = [Record(video(name), id="unclear", start=n) for n, name in enumerate(names)]
    reasons = [line["lipsync"]["reason"] for line in avsync.check(records, tmp_path, lipsync=True)]
    assert reasons == ["one of 3", "one of 2", "no face", "one of 2", "one of 3", "one of 3"]


@pytest.mark.network
@pytest.mark.skipif(not REAL, reason="AVSYNC_TEST_REAL is not set")
def test_a_real_offset_is_found_and_a_second_check_sees_it_corrected(tmp_path):
    require_face_models()
    records = [Record(path, audio_offset=0.4) for path in smallest_real_videos(12)]
    first = avsync.check(records, tmp_path / "first", lipsync=True)
    moved = avsync.read_manifest(first.manifest).filter(lambda record: record.audio_offset != 0.4)
    assert len(moved) >= 3
    for line in avsync.check(moved, tmp_path / "second", lipsync=True):
        assert abs(line["lipsync"]["offset_ms"]) <= 20
