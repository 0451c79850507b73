"""The report in headless Chromium, and hostile text wherever a check shows it."""

import base64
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
from avsync.auditing import inspection
from avsync.auditing.report import looks
from avsync.auditing.report import page as report
from avsync.clips.opened import OpenedRecord
from avsync.content.lipsync import LipSync
from avsync.manifests import rewriting
from tests.support.browser import assert_readable, open_page
from tests.support.cli import run
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import CASES, CORPUS, heard_at, load, video, write

NAME = '"><img src=x onerror=alert(1)> $files [red].mp4'
MARKUP = "</td></table><script>alert(2)</script><!--"
FORMULAS = ['=HYPERLINK("x","y")', "+1+1", "-abc", "@SUM(1)", "\t=1", " =1", "'=1", "＝1"]


LATE = LipSync(
    *(200.0, 9.0, "offset", "the sound is 200 ms late"),
    correctable=True,
    lags_ms=(-400.0, -200.0, 0.0, 200.0, 400.0),
    lag_scores=(0.0, 1.0, 0.0, 3.0, 1.0),
    trace_start_s=2.0,
    trace_rate=1.0,
    mouth_trace=(0.0, 1.0),
    audio_trace=(1.0, 0.0),
)
LIPS = {"late": LATE, "unclear": LipSync.undetermined("no face")}
IN_SYNC = LipSync(0.0, 9.0, "in_sync", "in sync", correctable=True)
LISTED = {NAME, "page", "corrupt_bytes", "rotated.mp4", "late", "unclear", "shifted", "uneven"}


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    shutil.copyfile(video("audio_gap_mp4"), folder / NAME)
    (folder / "page.mp4").write_text(MARKUP)
    main = write(folder / "main.mp4", seconds=2, first=10)["video"]
    control = write(folder / "control.mp4", seconds=2, first=7, audio=None)["video"]
    records = [
        Record(folder / NAME, id=NAME, text=MARKUP, tracks={"<b>x</b>": video("mp4_25")}),
        Record(folder / "page.mp4", id="page"),
        Record(video("corrupt_bytes"), id="corrupt_bytes"),
        Record(video("mp4_25"), id="fine"),
        Record(video("mp4_25"), id="late", audio_stream=0),
        Record(video("av1"), id="unclear", end=1),
        Record(video("vfr_30_to_15"), id="uneven"),
        Record(main, id="shifted", tracks={"control": control}),
        *(Record(video("rotated"), start=start, end=start + 1) for start in (1, 4)),
    ]
    with pytest.MonkeyPatch.context() as patch:
        run_jobs_in_this_process(patch)
        patch.setattr("avsync.auditing.run.find_models", lambda folder: None)
        patch.setattr(inspection, "measure_record", lambda _, r, **__: LIPS.get(r.id, IN_SYNC))
        patch.setattr("avsync.auditing.lipsync.pool", lambda results, **_: results)
        return avsync.check(records, folder / "out", lipsync=True)


@pytest.fixture
def page(browser, audit):
    with open_page(browser, audit.report) as page:
        yield page


def shown(page):
    names = page.locator("#files tbody tr:visible td:first-child > b").all_text_contents()
    assert page.inner_text("#shown") == f"{len(names)} shown"
    return set(names)


def row_with(page, code):
    return page.locator(f"#files tr[data-findings$=':{code}']")


def test_the_filters(page):
    assert shown(page) == LISTED
    page.select_option("#label", "corrected")
    assert shown(page) == {"late", "shifted"}
    page.select_option("#label", "error")
    assert shown(page) == {"page", "corrupt_bytes"}
    page.fill("#words", "CORRUPT_")
    assert shown(page) == {"corrupt_bytes"}


def test_the_search_sees_only_what_the_reader_does(page):
    assert page.locator("#files title", has_text="missing: ").count()
    for hidden in ("missing: ", "present", "fixtures"):
        page.fill("#words", hidden)
        assert shown(page) == set()


@pytest.mark.parametrize("width", [400, 1280])
def test_a_causes_link_brings_the_filter_into_view(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    page.fill("#words", "something else")
    page.click("#causes a[data-code=rotated]")
    assert shown(page) == {"rotated.mp4"} and page.input_value("#code") == "rotated"
    assert 0 <= page.locator("#code").bounding_box()["y"] < 300


def test_the_filter_and_the_list_agree_after_back_and_reload(page):
    page.select_option("#label", "error")
    page.click("#causes a[data-code=rotated]")
    for step in (page.go_back, page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        step()
        page.wait_for_function("document.getElementById('label').value === 'error'")
        assert shown(page) == {"page", "corrupt_bytes"} and page.input_value("#code") == ""


def test_segments_of_one_file_are_told_apart(page):
    places = row_with(page, "rotated").locator(".place").all_text_contents()
    assert sorted(places) == ["Row 8, from 1.00 to 2.00 s", "Row 9, from 4.00 to 5.00 s"]


def test_the_table_and_the_chart_count_the_same_undetermined_records(page):
    in_table = page.locator("#causes tr", has_text="lipsync_undetermined").locator(".n").first
    chart = page.locator("figure", has_text="Lips, before").locator("span").all_text_contents()
    counts = dict(zip(chart[::2], chart[1::2], strict=True))
    assert in_table.text_content() == counts["undetermined"] == "1"
    assert counts["not measured"] == "2"


def samples(page, code):
    """Return the clips that play as recorded and as corrected, each loaded as a file."""
    row = row_with(page, code)
    captions = row.locator(".samples figcaption").all_text_contents()
    assert [text.partition(",")[0] for text in captions] == ["As recorded", "As corrected"]
    players = row.locator("video").all()
    for player in players:
        player.evaluate("video => { video.muted = true; return video.play(); }")
        page.wait_for_function("video => video.currentTime > 0", arg=player.element_handle())
    return [load(base64.b64decode(p.get_attribute("src").partition(",")[2])) for p in players]


def test_a_lip_offset_plays_as_recorded_and_as_corrected_with_its_peak_marked(page):
    heard = [heard_at(c.audio, seed=CASES["mp4_25"]["seed"]) for c in samples(page, "lip_offset")]
    assert heard == pytest.approx([2, 2.2], abs=0.002)
    row = row_with(page, "lip_offset")
    assert row.locator("div.peak").text_content() == "sound 200 ms late"
    assert row.locator("line.peak").get_attribute("x1") == "750.0"


def test_a_track_offset_plays_laid_over_its_video(page):
    def half_tones(clip):
        return ((clip.video[10:30] > 100) & (clip.video[10:30] < 156)).float().mean()

    recorded, corrected = map(half_tones, samples(page, "track_offset"))
    assert recorded > corrected + 0.02  # two different barcodes blend to grey
    assert row_with(page, "track_offset").locator("div.peak").text_content() == "3 frames late"


def test_pictures_go_to_the_rows_that_need_a_look(page, audit, monkeypatch):
    assert row_with(page, "variable_rate").locator("img, video").count() == 0
    monkeypatch.setattr(looks, "_PICTURED", 2)
    monkeypatch.setattr(looks, "look_at", lambda tasks, _: [looks.Look() for _ in tasks])
    rows = dict(enumerate(audit.table.to_pylist()))
    chosen = looks.look_at_worst(rows, list(rows), audit.spec, None)
    assert [rows[at]["id"] for at in chosen] == ["late", "shifted"]


def test_totals_pictures_and_timelines_are_drawn(page):
    assert page.locator(".totals b").all_text_contents()[1:] == ["1", "7", "2"]
    heights = page.eval_on_selector_all(".strip img", "all => all.map(img => img.naturalHeight)")
    assert set(heights) == {90} and len(heights) + page.locator(".broken").count() == 4 * 8
    gap = row_with(page, "audio_gap").locator("rect.present").all()[1:3]
    before, after = (part.bounding_box() for part in gap)
    assert 0 < before["width"] < after["x"] - before["x"] - 10


def test_a_filmstrip_takes_one_pass_over_the_video(monkeypatch):
    passes, frames = [], OpenedRecord.frames
    monkeypatch.setattr(OpenedRecord, "frames", lambda *args: passes.append(args) or frames(*args))
    with OpenedRecord(video("mp4_25")) as opened:
        pictures = [jpeg for _, jpeg in looks.film(opened).stills]
    assert len(passes) == 1 and len(set(pictures)) == 8 and all(pictures)


def test_a_filmstrip_shows_which_part_is_damaged(page):
    row = row_with(page, "corrupt")
    assert row.locator("img").count() and row.locator(".broken").count()


def test_markup_stays_text_in_the_page(page):
    row = row_with(page, "audio_gap")
    assert MARKUP in row.inner_text()
    assert "<b>x</b>" in row.locator(".lanes > span").all_text_contents()
    assert MARKUP[:16] in row_with(page, "not_media").inner_text()
    assert (page.locator("script").count(), page.locator("[onerror]").count()) == (1, 0)


def test_the_page_holds_no_absolute_path(audit):
    html = audit.report.read_text()
    assert "control.mp4" in html and str(CORPUS) not in html
    assert str(audit.folder.parent) not in html


@pytest.mark.parametrize("width", [400, 560, 720, 1280])
def test_the_page_is_readable_at_any_width(page, width):
    assert_readable(page, width)
    assert page.locator("#causes td:visible").count() == page.locator("#causes td").count()


def test_endless_text_cannot_swell_a_row():
    finding = {"code": "corrupt", "severity": "error", "message": "m" * 10**6}
    row = {"id": "i" * 10**6, "video": "v" * 10**6, "status": "error", "duration": None}
    row |= {"findings": [finding | {"measured": "{}"}] * 50, "source_row": 0}
    html = report._file_row(row, Record("a.mp4", text="c" * 10**6), None)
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
