"""What `check` must say about each case of a barcode corpus."""

import re

import pytest

CAUSES = {
    "truncated_mp4": ("truncated", "header promises"),
    "truncated_mkv": ("truncated", "header promises"),
    "missing_moov": ("truncated", "no index"),
    "zero_bytes": ("empty_file", "empty"),
    "not_media": ("not_media", "DOCTYPE"),
    "corrupt_bytes": ("corrupt", "near"),
    "no_audio": ("no_audio", "no audio stream"),
    "silent_audio": ("silent_audio", "silent throughout"),
    "short_audio": ("duration_mismatch", "audio is shorter"),
    "frozen_video": ("frozen_video", "frozen"),
    "wrong_fps": ("duration_mismatch", "frame rate were (29.97 or )?30 fps"),
    "wrong_sample_rate": ("duration_mismatch", "sample rate were (24|48)000 Hz"),
    "control_mismatch": ("track_length", "200 frames"),
}


def rows_of(cases):
    return [
        {
            "id": c["name"],
            "video": c["video"],
            "audio": c["audio"],
            "control_file_path": c["control"],
        }
        for c in cases
    ]


def assert_finds_every_defect_and_no_other(cases, audit):
    for case, line in zip(cases, audit, strict=True):
        errors = [finding for finding in line["findings"] if finding["severity"] == "error"]
        is_left_out = case["group"] == "B" and case["name"] != "sidecar_shifted"
        assert bool(errors) == is_left_out == (line["status"] == "error"), line
        if errors:
            code, words = CAUSES[case["name"]]
            assert {e["code"] for e in errors} == {code} and re.search(words, errors[0]["message"])
        corrections = [f["measured"].get("correction") for f in line["findings"]]
        expected = [pytest.approx(case["shift_ms"] / 1000, abs=0.001)] if case["shift_ms"] else []
        assert list(filter(None, corrections)) == expected, line


def findings_of(audit):
    """For each record, its findings as "severity code"."""
    return [[f"{f['severity']} {f['code']}" for f in line["findings"]] for line in audit]
