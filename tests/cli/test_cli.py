import json
from pathlib import Path

import pytest
from PIL import Image

from tests.support.cli import imported_by, run
from tests.support.media import CASES, TALK, load, numbers, problems, video


def test_info_reports_the_true_rate_and_offsets():
    names = ("audio_late_mp4", "vfr_drops", "not_media", "rotated")
    result = run("info", *map(video, names), "--json")
    late, variable, broken, rotated = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 1 and broken["code"] == "not_media"
    begins = CASES["audio_late_mp4"]["audio_intervals"][0][0]
    assert begins - 0.022 < late["audio"][0]["start"] <= begins  # the priming is decodable too
    assert (variable["video"]["fps"], variable["video"]["constant_rate"]) == (30, False)
    assert variable["video"]["header_fps"] < 28
    assert (rotated["video"]["rotation"], rotated["video"]["width"]) == (90, 96)


def test_info_in_words():
    result = run("info", video("audio_gap_mp4"), video("mp4_2997"), CASES["sidecar_wav"]["audio"])
    assert result.exit_code == 0
    for words in ("missing: 3.", "29.97 fps (30000/1001), constant", "16000 Hz, mono"):
        assert words in result.stdout


@pytest.mark.parametrize("size", ["96x160", "95x161"])
def test_a_written_clip_is_in_sync(tmp_path, size):
    flags = ["--start", 2, "--num-frames", 40, "--size", size]
    assert run("clip", video("ts_offset"), "-o", tmp_path / "a.mp4", *flags).exit_code == 0
    again = load(tmp_path / "a.mp4")
    assert numbers(again.video) == list(range(59, 99))
    assert problems(CASES["ts_offset"], again) == {}


def test_a_filmstrip(tmp_path):
    result = run("clip", TALK, "-o", tmp_path / "a.png", "--preset", "wan-s2v", "--json")
    assert json.loads(result.stdout)["video_shape"] == [80, 3, 360, 640]
    assert Image.open(tmp_path / "a.png").width == 1600


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([video("no_audio")], 1, "no audio stream"),
        ([TALK, "--size", "big"], 2, "--size"),
        ([TALK, "--fps", "25", "--stride", "2"], 2, "fps_tolerance"),
        ([TALK, "--spec", "nowhere.json"], 2, "nowhere.json"),
        ([TALK, "-o", "a.gif"], 2, ".mp4 or .png"),
        (["copy.mp4", "-o", "./copy.mp4"], 2, "also an input"),
    ],
)
def test_errors_are_one_line_and_write_nothing(tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    Path("copy.mp4").write_bytes(TALK.read_bytes())
    result = run("clip", *arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr and result.stderr.count("\n") == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [TALK.read_bytes()]


def test_commands_import_only_what_they_need():
    assert imported_by("--help") & {"typer", "torch", "pyarrow", "av"} == {"typer"}
    assert imported_by("info", TALK) & {"torch", "pyarrow", "av"} == {"av"}


def test_plain_flags_show_no_type():
    for command in ([], ["clip"], ["check"], ["features", "check"]):
        text = run(*command, "--help").stdout
        assert "--help" in text and "<bool>" not in text


def test_a_manifests_row_is_previewed_with_its_tracks_and_motion_frames(tmp_path):
    rows = [{"id": "a", "video": str(TALK)}, {"id": "b", "video": video("mp4_25"), "start": 1}]
    rows[1]["control_file_path"] = video("mp4_50")
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    flags = [tmp_path / "rows.json", "--start", 2, "--preset", "wan-s2v", "--fps", 25]
    flags += ["--num-frames", 12]
    assert run("clip", *flags, "--id", "b", "-o", tmp_path / "a.mp4").exit_code == 0
    shown = load(tmp_path / "a.mp4").video
    assert numbers(shown[73 - 9 :, ..., :160]) == list(range(41, 62))  # after 73 motion frames
    assert numbers(shown[73:, ..., 160:]) == list(range(100, 124, 2))
    for name, row in (("plain", 0), ("tracked", 1)):
        assert run("clip", *flags, "--row", row, "-o", tmp_path / f"{name}.png").exit_code == 0
    assert Image.open(tmp_path / "tracked.png").height > Image.open(tmp_path / "plain.png").height
    missing = run("clip", *flags, "--id", "c")
    assert missing.exit_code == 2 and "no id 'c'" in missing.stderr
