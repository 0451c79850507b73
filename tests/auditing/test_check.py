import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

import avsync
from avsync import ClipSpec, Record, Thresholds
from avsync.auditing.job import CheckJob
from avsync.jobs import Ledger
from fixtures.synckit.signals import render_audio
from tests.support.auditing import assert_finds_every_defect_and_no_other, findings_of, rows_of
from tests.support.cli import imported_by, run
from tests.support.media import CASES, CORPUS, SEED, STORED, TALK, load, video, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    return avsync.check(rows_of(CASES.values()), tmp_path_factory.mktemp("audit"))


def codes(tmp_path, records, **options):
    audit = avsync.check(records, tmp_path / "out", workers=1, **options)
    return [[finding["code"] for finding in line["findings"]] for line in audit]


def test_every_defect_is_found_and_no_sound_file_is_refused(audit):
    assert_finds_every_defect_and_no_other(CASES.values(), audit)


def test_warnings(audit):
    found = {line["id"]: {f["code"] for f in line["findings"]} for line in audit}
    assert found["mp4_25"] == found["mkv_aac"] == found["all_agree"] == set()
    assert found["vfr_screen"] == {"variable_rate", "stall"}
    assert found["audio_late_mp4"] == found["video_late_mkv"] == {"stream_offset"}
    assert (found["audio_gap_mkv"], found["rotated"]) == ({"audio_gap"}, {"rotated"})


def test_usable_time_leaves_out_what_clips_step_around(audit):
    usable = dict(
        zip(audit.table["id"].to_pylist(), audit.table["usable"].to_pylist(), strict=True)
    )
    (_, begins), (ends, _) = CASES["audio_gap_mp4"]["audio_intervals"]
    assert (usable["mp4_25"], usable["frozen_video"]) == (pytest.approx(8), 0)
    assert usable["audio_gap_mp4"] == pytest.approx(8 - (ends - begins), abs=0.1)
    assert audit.usable_hours == pytest.approx(sum(usable.values()) / 3600)


def test_the_clean_manifest_loads_and_feeds_buckets_without_opening_files(audit, monkeypatch):
    monkeypatch.setattr("avsync.loading.measures._measure", None)
    dataset = avsync.ClipDataset(audit.manifest, audit.spec, max_replacements=0)
    loader = avsync.ClipLoader(dataset, 8, sizes=[(16, 24), (24, 16)], frame_counts=[8, 16])
    heights = {name: batch.video.shape[3] for batch in loader for name in batch.ids}
    assert len(heights) == 49 and [name for name, h in heights.items() if h == 24] == ["rotated"]


def test_the_clean_manifest_keeps_the_users_columns_in_every_format(tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copyfile(TALK, tmp_path / "in/007.mp4")
    rows = 'name;caption;Start;fps;note\n007;"a; ""b""\nc";1,5;99;x\n008;gone;0;99;y\n'
    (tmp_path / "in/m.csv").write_text(rows)
    manifest = avsync.read_manifest(tmp_path / "in/m.csv", columns={"video": "{name}.mp4"})
    avsync.check(manifest, tmp_path / "out", formats=["csv", "jsonl"])
    (row,) = pq.read_table(tmp_path / "out/clean.parquet").to_pylist()
    assert (row["name"], row["note"], row["fps"]) == ("007", "x", 99)
    assert (row["width"], row["height"], round(row["avsync_fps"], 2)) == (640, 360, 29.97)
    for kind in ("parquet", "csv", "jsonl"):
        (record,) = avsync.read_manifest(tmp_path / f"out/clean.{kind}")
        assert (record.video, record.text, record.start) == (manifest[0].video, 'a; "b"\nc', 1.5)
        assert record.extra["duration"] == pytest.approx(row["duration"])


def test_the_specs_own_rules_apply(tmp_path):
    records = [video("mp4_25"), video("mp4_23976"), Record(video("mp4_23976"), end=2)]
    spec = ClipSpec(num_frames=81, fps=24, fps_tolerance=0.5)
    assert codes(tmp_path, records, spec=spec) == [["frame_rate"], [], ["no_window"]]


def test_quick_reads_packets_only(tmp_path):
    names = ["frozen_video", "corrupt_bytes", "truncated_mkv", "short_audio"]
    found = codes(tmp_path, list(map(video, names)), quick=True)
    assert found == [[], [], ["truncated"], ["duration_mismatch"]]


def test_thresholds_and_segments_can_accept_short_audio(tmp_path):
    assert codes(tmp_path, [Record(video("short_audio"), end=2)]) == [[]]
    lenient = Thresholds(duration_difference=6)
    assert codes(tmp_path, [video("short_audio")], thresholds=lenient) == [[]]


def test_sidecars_against_speech(check, tmp_path):
    speech = load(TALK, size=(8, 8)).audio[0].numpy()
    sidecars = {
        "same": speech * 0.3,
        "late": np.r_[np.zeros(1003), speech],
        "much_too_early": speech[16000:],
        "drifting": soxr.resample(speech, 16000, 16100),
        "jumping": np.r_[speech[:60000], np.zeros(2000), speech[60000:]],
        "other": render_audio(SEED, 16000, 0, len(speech))[0],
    }
    for name, wave in sidecars.items():
        soundfile.write(tmp_path / f"{name}.wav", wave, 16000)
    records = [Record(TALK, tmp_path / f"{name}.wav") for name in sidecars]
    records.append(Record(TALK, tmp_path / "late.wav", audio_offset=-1003 / 16000))
    audit = check(records)
    shifted, drifts = ["warning sidecar_shift"], ["error sidecar_drift"]
    assert findings_of(audit) == [
        [],
        shifted,
        shifted,
        drifts,
        drifts,
        ["error sidecar_unrelated"],
        [],
    ]
    clean = avsync.read_manifest(audit.manifest)
    expected = [0, -1003 / 16000, 1, -1003 / 16000]
    assert [record.audio_offset for record in clean] == pytest.approx(expected, abs=1e-4)
    assert [r.extra["sync_sidecar"] for r in clean] == [
        "confirmed",
        *["corrected"] * 2,
        "confirmed",
    ]
    assert findings_of(check(audit.manifest)) == [[]] * 4
    assert replace(clean[1], audio=str(tmp_path / "other.wav")).audio_offset == 0


def test_a_recheck_leaves_no_stale_clean_manifest_and_spares_the_users_own(tmp_path):
    def names(kind):
        return [record.id for record in avsync.read_manifest(tmp_path / f"clean.{kind}")]

    records = [Record(video(name), id=name) for name in ("mp4_25", "av1")]
    avsync.check(records, tmp_path, quick=True, formats=["csv"], workers=1)
    (tmp_path / "clean.jsonl").write_text('{"video": "mine.mp4", "id": "mine"}\n')
    shutil.rmtree(tmp_path / "parts")
    avsync.check(records[:1], tmp_path, quick=True, workers=1)
    assert (names("csv"), names("jsonl")) == (["mp4_25"], ["mine"])


def test_a_check_inside_its_corpus_does_not_read_its_own_output(tmp_path):
    content = (CORPUS / "mp4_25.mp4").read_bytes()
    pq.write_table(pa.table({"video": [content]}), tmp_path / "shard.parquet")
    for _ in range(2):
        result = run("check", tmp_path, "--out", tmp_path / "report", "--quick")
        assert result.stdout.startswith("1 record")


def test_clipping_and_track_shapes_are_found_but_not_what_loads_right(tmp_path):
    noise = render_audio(SEED, 48000, 0, 48000)
    pcm = {"seconds": 1, "audio": "pcm_s16le"}
    write(tmp_path / "loud.mov", wave=(9 * noise).clip(-1, 1), **pcm)
    write(tmp_path / "fields.mov", options={"flags": "+ildct"}, **pcm)
    write(tmp_path / "cancels.mov", wave=np.vstack([noise, -noise]), channels=2, **pcm)
    records = [tmp_path / f"{name}.mov" for name in ("loud", "fields", "cancels")]
    records += [
        Record(video("mp4_25"), tracks={name: video("rotated")}) for name in ("pose", "face")
    ]
    records += [Record(video("mp4_25"), tracks={"pose": video("corrupt_bytes")})]
    expected = [["clipping"], [], [], ["track_aspect"], [], ["corrupt"]]
    assert codes(tmp_path, records) == expected


def test_comparing_with_decord(tmp_path):
    pytest.importorskip("decord")
    names = ["mp4_25", "audio_late_mp4", "vfr_30_to_15"]
    lines = avsync.check(list(map(video, names)), tmp_path, compare="decord")
    fine, late, variable = (
        [f["measured"]["error_ms"] for f in line["findings"] if "decord" in f["code"]]
        for line in lines
    )
    begins = 1000 * CASES["audio_late_mp4"]["audio_intervals"][0][0]
    assert fine == [] and late == [pytest.approx(-begins, abs=25)] and abs(variable[0]) > 500


def test_writing_in_pieces_changes_no_output(tmp_path, monkeypatch):
    def outputs():
        audit = avsync.check(manifest, tmp_path, quick=True, formats=["csv", "jsonl"])
        texts = [(tmp_path / n).read_text() for n in ("report.html", "clean.csv", "clean.jsonl")]
        return audit.table, pq.read_table(audit.manifest), list(audit), audit.counts, texts

    monkeypatch.setattr("avsync.auditing.report.page._LISTED", 9)
    manifest = avsync.read_manifest(rows_of(CASES.values()))
    avsync.check(manifest[::-2], tmp_path, quick=True)  # so that parts are in another order
    whole = outputs()
    monkeypatch.setattr("avsync.auditing.run._PIECE", 5)
    assert outputs() == whole and pq.read_metadata(tmp_path / "results.parquet").num_row_groups > 9
    assert whole[0]["id"].to_pylist() == list(CASES)


def test_an_audit_outlives_a_later_run_in_its_folder(tmp_path):
    manifest = avsync.read_manifest([video("no_audio")])
    first, empty = avsync.check(manifest, tmp_path), avsync.check(manifest[:0], tmp_path)
    assert [line["status"] for line in first] == ["error"] and list(empty) == []


def test_stored_parts_are_found_again(tmp_path):
    folder = shutil.copytree(STORED / "check_v1", tmp_path / "old")
    job = CheckJob(ClipSpec(), Thresholds(), False, False, 60, False, None)
    ledger, parts = Ledger(folder, job, []), pq.read_table(folder / "parts")
    places, versions = zip(*map(ledger.find, parts["key"].to_pylist()), strict=True)
    assert list(versions) == parts["files_version"].to_pylist()
    assert ledger.rows(np.array(places))["id"] == parts["id"] and len(parts) == 3


def test_results_of_earlier_rules_are_not_reused(tmp_path, monkeypatch):
    def reused():
        return avsync.check([video("mp4_25")], tmp_path, quick=True, workers=1).reused

    with monkeypatch.context() as earlier:
        earlier.setattr("avsync.auditing.job._RULES_VERSION", 1)
        assert [reused(), reused()] == [0, 1]
    assert [reused(), reused()] == [0, 1]


def test_a_check_goes_on_in_the_folder_of_an_earlier_release(tmp_path):
    folder = shutil.copytree(STORED / "check_v1", tmp_path / "old")
    audit = avsync.check([video("mp4_25")], folder, quick=True, workers=1)
    assert (audit.reused, audit.counts["ok"], len(audit)) == (0, 1, 1)


def test_older_formats_gain_the_new_columns_and_lose_none():
    old, new, newest = (avsync.Audit.load(STORED / f"check_v{n}").table for n in (1, 2, 3))
    for version, table in (1, old), (2, new):
        as_stored = pq.read_table(STORED / f"check_v{version}/results.parquet")
        assert table.select(as_stored.column_names).to_pylist() == as_stored.to_pylist()
    assert old.schema == new.schema == newest.schema
    assert old["source_row"].to_pylist() == new["source_row"].to_pylist() == [0, 1, 2]
    assert (old["end"].null_count, new["end"].to_pylist()) == (3, [8, 8, 8])


def test_a_notebook_shows_the_totals_and_the_causes(tmp_path):
    folder = shutil.copytree(STORED / "check_v1", tmp_path / "<i>")
    html = avsync.Audit.load(folder)._repr_html_()
    assert "1 ok, 1 with warnings" in html and "<td>no_audio</td>" in html and "<i>" not in html


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_results_open(version):
    stored = avsync.Audit.load(STORED / f"check_v{version}")
    assert [(line["id"], line["status"]) for line in stored] == [
        ("mp4_25.mp4", "ok"),
        ("audio_gap_mp4.mp4", "warning"),
        ("no_audio.mp4", "error"),
    ]
    assert list(stored)[1]["findings"][0]["measured"]["count"] == 1
    clean = avsync.read_manifest(stored.manifest, root=CORPUS)
    assert [record.video for record in clean] == [video("mp4_25"), video("audio_gap_mp4")]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([video("rotated")], 0),
        ([video("no_audio")], 1),
        ([video("no_audio"), "--no-audio"], 0),
        ([video("mp4_25"), "--preset", "minimax-h3"], 1),
        ([video("short_audio"), "--threshold", "duration_difference=6"], 0),
        ([TALK, "--threshold", "loudness=6"], 2),
        ([TALK, "--quick", "--lipsync"], 2),
        ([TALK, "--quick", "--require-lipsync"], 2),
        ([TALK, "--no-correct-lipsync"], 2),
        ([TALK, "--compare", "opencv"], 2),
        ([TALK, "--no-such-flag"], 2),
        (["nowhere.csv"], 2),
    ],
)
def test_exit_statuses_and_json(arguments, status):
    result = run("check", *arguments, "--json")
    lines = list(map(json.loads, result.stdout.splitlines()))
    assert (result.exit_code, len(lines)) == (status, int(status < 2))
    assert all(list(line) == ["id", "video", "status", "findings"] for line in lines)


def test_the_summary(tmp_path):
    result = run("check", CORPUS / "s*.mp4", "--out", tmp_path, "--quick")
    assert re.search(r"error +no_audio +5 +40.0 s lost", result.stdout)
    assert str(tmp_path / "report.html") in result.stdout


def test_the_summary_says_what_is_confirmed_corrected_and_not_measured(tmp_path):
    rows = rows_of(CASES[name] for name in ("sidecar_shifted", "mp4_25"))
    (tmp_path / "m.json").write_text(json.dumps(rows))
    printed = run("check", tmp_path / "m.json", "--workers", 1).stdout
    assert re.search(r"Lips: +0.0 s confirmed, 0.0 s corrected, 15.\d s not measured", printed)
    assert re.search(r"Sidecar: +0.0 s confirmed, 7.\d s corrected, 0.0 s not measured", printed)
    assert "not measured without --lipsync" in printed and "corrected sidecar_shift" in printed


def test_check_does_not_import_torch():
    assert imported_by("check", TALK) & {"torch", "pyarrow"} == {"pyarrow"}
