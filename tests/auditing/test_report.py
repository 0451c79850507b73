"""The report in headless Chromium, and hostile text wherever a check shows it."""

import csv
import json
import shutil
import string

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avsync
from avsync import Record
from avsync.auditing.report import page as report
from avsync.auditing.report.overview import look_at
from avsync.clips.opened import OpenedRecord
from avsync.manifests import rewriting
from tests.support.cli import run
from tests.support.media import video

NAME = '"><img src=x onerror=alert(1)> $files [red].mp4'
MARKUP = "</td></table><script>alert(2)</script><!--"
FORMULAS = ['=HYPERLINK("x","y")', "+1+1", "-abc", "@SUM(1)", "\t=1", " =1", "'=1", "＝1"]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    shutil.copyfile(video("audio_gap_mp4"), folder / NAME)
    (folder / "page.mp4").write_text(MARKUP)
    records = [
        Record(folder / NAME, id=NAME, text=MARKUP, tracks={"<b>x</b>": video("mp4_25")}),
        Record(folder / "page.mp4", id="page"),
        *(Record(video(name), id=name) for name in ("corrupt_bytes", "rotated", "mp4_25")),
    ]
    return avsync.check(records, folder / "out")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser, audit):
    """Fails on a script's error, a dialog, or a request for any other file."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: trouble.append(request.url))
    page.goto(audit.report.as_uri())
    yield page
    page.close()
    assert trouble == [audit.report.as_uri()]


def shown(page):
    names = page.locator("#files tbody tr:visible td:first-child > b").all_text_contents()
    assert page.inner_text("#shown") == f"{len(names)} shown"
    return set(names)


def test_the_filters_and_the_links_of_causes(page):
    assert shown(page) == {NAME, "page", "corrupt_bytes", "rotated"}
    page.select_option("#status", "error")
    assert shown(page) == {"page", "corrupt_bytes"}
    page.fill("#words", "CORRUPT_")
    assert shown(page) == {"corrupt_bytes"}
    page.click("#causes a[data-code=rotated]")
    assert shown(page) == {"rotated"}
    page.select_option("#code", "")
    page.fill("#words", "no such words")
    assert shown(page) == set()


def test_totals_pictures_and_timelines_are_drawn(page):
    assert page.locator(".totals b").all_text_contents()[1:] == ["1", "2", "2"]
    heights = page.eval_on_selector_all(".strip img", "all => all.map(img => img.naturalHeight)")
    assert set(heights) == {90} and len(heights) + page.locator(".broken").count() == 3 * 8
    gap = page.locator("#files tr[data-codes=audio_gap] rect.present").all()[1:3]
    before, after = (part.bounding_box() for part in gap)
    assert 0 < before["width"] < after["x"] - before["x"] - 10


def test_a_filmstrip_takes_one_pass_over_the_video(monkeypatch):
    passes, frames = [], OpenedRecord.frames
    monkeypatch.setattr(OpenedRecord, "frames", lambda *args: passes.append(args) or frames(*args))
    pictures = [jpeg for _, jpeg in look_at(Record(video("mp4_25"))).frames]
    assert len(passes) == 1 and len(set(pictures)) == 8 and all(pictures)


def test_a_filmstrip_shows_which_part_is_damaged():
    pictures = [jpeg for _, jpeg in look_at(Record(video("corrupt_bytes"))).frames]
    assert len(pictures) == 8 and any(pictures) and None in pictures


def test_markup_stays_text_in_the_page(page):
    row = page.locator("#files tr[data-codes=audio_gap]")
    assert MARKUP in row.inner_text() and "<b>x</b>" in row.locator(".lanes > span").all_text_contents()
    assert row.locator("td").first.get_attribute("title").endswith(NAME)
    assert MARKUP[:16] in page.inner_text("#files tr[data-codes=not_media]")
    assert (page.locator("script").count(), page.locator("[onerror]").count()) == (1, 0)


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_fits_its_window(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_endless_text_cannot_swell_a_row():
    finding = {"code": "corrupt", "severity": "error", "message": "m" * 10**6}
    row = {"id": "i" * 10**6, "video": "v" * 10**6, "status": "error", "duration": None}
    html = report._file_row(row | {"findings": [finding] * 50}, "c" * 10**6, None)
    assert len(html) * report._LISTED < 12e6 and "and 44 more" in html


@pytest.mark.parametrize("command", ["check", "info", "clip", "pack"])
def test_names_cannot_command_the_terminal(tmp_path, command):
    file = tmp_path / "a\x1b]0;title\x07\r\n\x9b2J\u202e[red]é.mp4"
    out = [] if command == "info" else ["--out", tmp_path / f"{command}.png"]
    for source in ("no_audio", "not_media"):
        shutil.copyfile(video(source), file)
        printed = run(command, file, *out).output
        assert r"a\x1b]0;title\x07\r\n\x9b2J\u202e[red]é.mp4" in printed
        assert printed.replace("\n", "").isprintable()


def test_a_csv_manifest_holds_no_formula_and_reads_back_the_same(tmp_path):
    shutil.copyfile(video("mp4_25"), tmp_path / "=a.mp4")
    rows = [
        {"video": "=a.mp4", "id": f"-{n}", "caption": text, "audio_offset": -0.01, "=note": text}
        for n, text in enumerate(FORMULAS)
    ]
    (tmp_path / "m.json").write_text(json.dumps(rows))
    avsync.check(tmp_path / "m.json", tmp_path / "out", quick=True, formats=["csv"])
    with (tmp_path / "out/clean.csv").open(encoding="utf-8", newline="") as file:
        written = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    texts = [cell for row in written for cell in row if isinstance(cell, str)]
    assert not any(text.lstrip().startswith(tuple("=+-@＝")) for text in texts)
    assert written[1][:4] == ["'=a.mp4", "'-0", "'" + FORMULAS[0], -0.01]
    from_csv, whole = (
        avsync.read_manifest(tmp_path / f"out/clean.{k}") for k in ("csv", "parquet")
    )
    assert list(from_csv) == list(whole) and [record.text for record in from_csv] == FORMULAS


@given(st.lists(st.text("'=+-@ \t\n" + string.digits[:2], max_size=4), min_size=1, max_size=4))
def test_any_caption_survives_the_guard(tmp_path_factory, beginnings):
    captions, path = [text + "x" for text in beginnings], tmp_path_factory.getbasetemp() / "g.csv"
    rows = [{"video": "a.mp4", "text": text, "avsync_root": "/"} for text in captions]
    with rewriting.manifest_writer(path) as write:
        write(pa.Table.from_pylist(rows))
    assert [record.text for record in avsync.read_manifest(path)] == captions


def test_other_peoples_apostrophes_are_left_alone(tmp_path):
    (tmp_path / "m.csv").write_text("video,text\na.mp4,'-quoted'\n")
    assert avsync.read_manifest(tmp_path / "m.csv")[0].text == "'-quoted'"
