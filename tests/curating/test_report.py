"""The command, and its report in headless Chromium, with hostile text in both."""

import base64
import json
import re

import numpy as np
import pytest

import avsync
from avsync.curating import job
from tests.support import media
from tests.support.browser import assert_readable, browser, open_page  # noqa: F401
from tests.support.cli import run
from tests.support.curating import scenery, write_shots
from tests.support.faces import RATE, DrawnFaces, picture, syllables, voice
from tests.support.faults import run_jobs_in_this_process

NAME = '"><img src=x onerror=alert(1)>\x1b[31m.mp4'


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploads")
    write_shots(folder / NAME, [50, 10, 40])
    (folder / f"broken{NAME}").write_text("</td></table><script>alert(2)</script>")
    barred = scenery(5).copy()
    barred[:, :32] = barred[:, -32:] = 0
    media.write(folder / "mute.mp4", seconds=2, draw=lambda n: barred, audio=None)

    def dissolving(n):
        share = np.clip((n - 39) / 13, 0, 1)
        return np.rint(scenery(1) * (1 - share) + scenery(2) * share).astype(np.uint8)

    media.write(folder / "dissolve.mp4", seconds=4, draw=dissolving)
    return folder


@pytest.fixture(scope="module")
def command(uploads):
    """The output folder is inside the input, as it is for `avsync curate . --out curated`."""
    return "curate", uploads, "--out", uploads / "curated", "--keep", "shots", "--workers", 1


@pytest.fixture(scope="module")
def first_run(command):
    return run(*command)


@pytest.mark.slow
def test_the_command_sums_up_and_then_resumes(command, first_run):
    assert first_run.exit_code == 1 and "\x1b" not in first_run.stdout
    assert "4 records: kept 9.1 s of 10.0 s, in 5 segments" in first_run.stdout
    assert "too_short" in first_run.stdout and "error not_media" in first_run.stdout
    lines = [json.loads(line) for line in run(*command, "--json").stdout.splitlines()]
    assert [(line["status"], line["segments"]) for line in lines] == [
        ("ok", 2),
        ("error", 0),
        ("ok", 2),
        ("ok", 1),
    ]
    assert (lines[0]["kept"], lines[0]["dropped"]) == (3.6, {"too_short": 0.4})


def test_a_wrong_flag_is_wrong_usage(command):
    result = run(*command, "--max-length", 0.5)
    assert result.exit_code == 2 and "max_length is 0.5 s" in result.output


@pytest.fixture
def page(browser, uploads, first_run):  # noqa: F811
    with open_page(browser, avsync.Curation.load(uploads / "curated").report) as page:
        yield page


def played(page, selector):
    """The length of each video, and whether it has sound."""
    return page.locator(f"{selector} video").evaluate_all(
        """videos => Promise.all(videos.map(video => new Promise(done => {
            video.onloadeddata = () =>
                done([video.duration, video.captureStream().getAudioTracks().length]);
            video.preload = "auto";
            video.load();
        })))"""
    )


def test_the_report_shows_hours_samples_and_timelines(page):
    causes = page.locator("#hours td:first-child").all_inner_texts()
    assert causes == ["kept", "transition", "too_short", "not_media"]
    assert page.locator(".upload > bdi").all_text_contents() == [NAME, "dissolve.mp4", "mute.mp4"]
    assert page.locator("#timelines rect.kept").count() == 5
    assert sorted(sound for _, sound in played(page, "#kept")) == [0, 1, 1, 1, 1]


def test_each_cause_plays_with_sound_and_gives_the_figure_that_failed(page):
    assert played(page, "section.dropped") == [[pytest.approx(2, abs=0.1), 1]] * 2
    assert "0.40 s long, and 1 s is needed" in page.inner_text("#too_short figcaption")
    assert page.get_by_text("no picture").count() == 0


def test_a_transition_shows_a_frame_before_in_and_after_it(page):
    captions = [
        text.split(", ") for text in page.locator("#transition .strip > div").all_inner_texts()
    ]
    assert [label for label, _ in captions] == ["before", "in", "after"]
    assert [float(at[:-2]) for _, at in captions] == pytest.approx([1.56, 1.8, 2.08], abs=0.09)


def test_a_timeline_has_an_axis_a_key_and_links_that_the_keyboard_reaches(page):
    upload = page.locator(".upload").first
    assert {"0 s", "2 s", "4 s"} <= set(upload.locator(".axis span").all_inner_texts())
    assert page.inner_text("#timelines #key").split() == ["kept", "transition", "too_short"]
    upload.locator("summary").focus()
    for key in "Enter", "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    assert "2.00 to 2.40 s: too_short" in upload.inner_text()
    assert page.locator("#too_short figure:target").count() == 1
    upload.locator("rect.kept").first.click()
    assert page.locator("#kept figure:target").count() == 1


@pytest.mark.parametrize("width", [400, 720, 1200])
def test_the_report_is_readable_at_any_width(page, width):
    assert_readable(page, width)
    assert page.locator("#hours .meaning").last.is_visible()


def test_the_report_gives_no_folder_away(tmp_path):
    (tmp_path / "page.mp4").write_text("<html>")
    sources = [write_shots(tmp_path / "a.mp4", [30]), tmp_path / "page.mp4"]
    text = avsync.curate(sources, tmp_path / "out", "shots", workers=1).report.read_text()
    assert "a.mp4" in text and "page.mp4" in text and str(tmp_path) not in text


def test_the_box_moves_with_the_speaker_and_the_offset_says_what_is_late(
    tmp_path, curate, monkeypatch
):
    def draw(n):
        return np.roll(picture([syllables(1)(n / 25)]), n // 4, 1)

    class Walking(DrawnFaces):
        def landmarks(self, crop):
            mesh, skin = super().landmarks(crop), np.flatnonzero(crop[70, :, 0] > 170)
            return None if mesh is None else np.add(mesh, (skin.mean() - 95.5, 0))

    run_jobs_in_this_process(monkeypatch)
    monkeypatch.setattr(job, "load_networks", lambda folder: Walking())
    wave = voice(1, 6, late=0.15)[None].astype(np.float32)
    media.write(tmp_path / "a.mp4", seconds=6, draw=draw, audio="flac", rate=RATE, wave=wave)
    text = curate(tmp_path / "a.mp4").report.read_text()
    assert re.search(r"The sound was 1[3-7]\d ms late, and is corrected", text)

    sample = base64.b64decode(re.search('video/mp4;base64,([^"]+)', text)[1])
    frames = avsync.load_clip(sample, avsync.ClipSpec(), "first").video.numpy().astype(int)
    for frame in frames[0], frames[-1]:
        boxed, skin = (frame[1] - frame[0] > 60).any(0), (frame[0] > 170).any(0)
        assert np.flatnonzero(boxed).mean() == pytest.approx(np.flatnonzero(skin).mean(), abs=5)
    assert np.flatnonzero(skin).mean() > np.flatnonzero((frames[0, 0] > 170).any(0)).mean() + 30
