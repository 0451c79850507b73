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
    "sidecar_shifted": ("sidecar_shift", "audio_offset"),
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
        assert bool(errors) == (case["group"] == "B") == (line["status"] == "error"), line
        if errors:
            code, words = CAUSES[case["name"]]
            assert {e["code"] for e in errors} == {code} and re.search(words, errors[0]["message"])
        if case["shift_ms"]:
            assert errors[0]["measured"]["shift_ms"] == pytest.approx(-case["shift_ms"], abs=1)


def findings_of(audit):
    """For each record, its findings as "severity code"."""
    return [[f"{f['severity']} {f['code']}" for f in line["findings"]] for line in audit]
