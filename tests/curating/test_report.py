"""The command, and its report in headless Chromium, with hostile text in both."""

import json
import shutil

import pytest

import avsync
from tests.support import media
from tests.support.cli import run
from tests.support.curating import scenery, write_shots

NAME = '"><img src=x onerror=alert(1)>\x1b[31m.mp4'


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploads")
    write_shots(folder / NAME, [50, 10, 40])
    (folder / f"broken{NAME}").write_text("</td></table><script>alert(2)</script>")
    barred = scenery(5).copy()
    barred[:, :32] = barred[:, -32:] = 0
    media.write(folder / "mute.mp4", seconds=2, draw=lambda n: barred, audio=None)
    return folder


@pytest.fixture(scope="module")
def command(uploads):
    """The output folder is inside the input, as it is for `avsync curate . --out curated`."""
    return "curate", uploads, "--out", uploads / "curated", "--keep", "shots", "--workers", 1


@pytest.fixture(scope="module")
def first_run(command):
    return run(*command)


def test_the_command_sums_up_and_then_resumes(command, first_run):
    assert first_run.exit_code == 1 and "\x1b" not in first_run.stdout
    assert "3 records: kept 5.6 s of 6.0 s, in 3 segments" in first_run.stdout
    assert "too_short" in first_run.stdout and "error not_media" in first_run.stdout
    lines = [json.loads(line) for line in run(*command, "--json").stdout.splitlines()]
    assert [(line["status"], line["segments"]) for line in lines] == [
        ("ok", 2),
        ("error", 0),
        ("ok", 1),
    ]
    assert (lines[0]["kept"], lines[0]["dropped"]) == (3.6, {"too_short": 0.4})


def test_a_wrong_flag_is_wrong_usage(command):
    result = run(*command, "--max-length", 0.5)
    assert result.exit_code == 2 and "max_length is 0.5 s" in result.output


def test_the_report_shows_hours_samples_and_timelines(uploads, first_run):
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    address, trouble = avsync.Curation.load(uploads / "curated").report.as_uri(), []
    with api.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-quic"])
        page = browser.new_page(offline=True)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: trouble.append(request.url))
        page.goto(address)

        causes = page.locator("#hours td:first-child").all_inner_texts()
        assert causes == ["kept", "too_short", "not_media"]
        assert page.locator("#timelines td:first-child").all_text_contents() == [NAME, "mute.mp4"]
        assert page.locator("#timelines rect.kept").count() == 3
        assert (page.locator("#dropped img").count(), page.locator(".crop").count()) == (1, 1)
        page.wait_for_function("[...document.querySelectorAll('video')].every(v => v.readyState)")
        with_sound = page.locator("video").evaluate_all(
            "videos => videos.map(video => video.captureStream().getAudioTracks().length)"
        )
        assert sorted(with_sound) == [0, 1, 1]
    assert [url for url in trouble if not url.startswith("data:")] == [address]
