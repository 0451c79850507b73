"""The manual's examples run, its links resolve, and its tables are complete."""

import re
import shutil
from dataclasses import fields

import pytest
import soundfile

import avsync
from avsync.spec.presets import PRESETS
from tests.support.media import ROOT, TALK, load

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"(?<!<!-- not run -->\n)```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    videos = [f"videos/{name}.mp4" for name in "abcd"]
    for copy in ("talk.mp4", "pose.mp4", "fixtures/talk.mp4", *videos):
        (tmp_path / copy).parent.mkdir(exist_ok=True)
        shutil.copyfile(TALK, copy)
    soundfile.write("talk.wav", load(TALK, size=(8, 8)).audio[0].numpy(), 16_000)
    (tmp_path / "train.csv").write_text(
        "video,caption\n" + "".join(f"{v},a face\n" for v in videos)
    )
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_pages_are_complete():
    api, errors, check = ((ROOT / f"docs/{n}.md").read_text() for n in ("api", "errors", "check"))
    named = [*avsync.__all__, *PRESETS, *(f.name for f in fields(avsync.ClipSpec))]
    assert [name for name in named if not re.search(rf"[`.]{name}`", api + errors)] == []
    for field in fields(avsync.Thresholds):
        assert f"`{field.name}={field.default:g}`" in check
    sources = "".join(path.read_text() for path in (ROOT / "avsync/auditing").glob("*.py"))
    codes = set(re.findall(r'(?:error|warning)\(\s*"(\w+)"', sources))
    assert len(codes) > 15 and [code for code in codes if f"`{code}`" not in check] == []
