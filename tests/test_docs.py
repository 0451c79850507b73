"""The manual's examples run, its links resolve, and its reference is complete."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import avsync
from avsync.cli import app
from docs.tools.reference import expand
from examples.make_samples import make_samples
from tests.support.faces import require_face_models
from tests.support.media import ROOT
from tests.support.servers import s3_server
from tests.support.training import torchrun

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
NEED_FACES = ("guides/dub", "guides/lip-sync-model", "guides/sign-off", "topics/faces")
NEED_FACES += ("topics/lip-sync",)
PROGRAMS = {"avsync": [sys.executable, "-m", "avsync"], "python": [sys.executable]}


def name_of(page):
    return page.relative_to(DOCS if DOCS in page.parents else ROOT).with_suffix("").as_posix()


def examples(page, marked=""):
    """The (language, code) of the blocks that follow the comment `marked`, or no comment."""
    pattern = r"(?:<!-- ([\w ]+) -->\n)?```(python|sh)\n(.*?)```"
    blocks = re.findall(pattern, page.read_text(), re.DOTALL)
    return [(language, code) for mark, language, code in blocks if mark == marked]


def run_command(line):
    """Run a line of the manual, which states its exit status in a comment unless that is 0."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "torchrun":
        assert arguments[:2] == ["--nproc-per-node", "2"]
        return torchrun(os.getcwd(), *arguments[2:])
    done = subprocess.run(
        [*PROGRAMS[program], *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    )
    stated = re.search(r"# exit status (\d)", line)
    assert done.returncode == (int(stated[1]) if stated else 0), done.stderr
    return done.stdout.splitlines()


def run_examples(page, marked=""):
    """Run a page's examples in order, and return what its commands print."""
    namespace, printed = {"__name__": "__main__"}, []
    for language, code in examples(page, marked):
        if language == "python":
            exec(compile(code, name_of(page), "exec"), namespace)
        else:
            printed += [output for line in code.splitlines() for output in run_command(line)]
    return printed


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    make_samples(folder)
    return folder


@pytest.fixture
def _in_samples(samples, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "samples"))


def with_examples():
    for page in filter(examples, PAGES):
        runs_commands = any(language == "sh" for language, _ in examples(page))
        slow = runs_commands or name_of(page) in NEED_FACES
        yield pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] * slow)


@pytest.mark.usefixtures("_in_samples")
@pytest.mark.parametrize("page", list(with_examples()))
def test_examples_run(page):
    if name_of(page) in NEED_FACES:
        require_face_models()
    printed = run_examples(page)
    if name_of(page) == "guides/sign-off":
        shown = re.search(r"```text\n(.*?)```", page.read_text(), re.DOTALL)[1].splitlines()
        assert printed[: len(shown)] == shown


@pytest.mark.s3
@pytest.mark.slow
@pytest.mark.usefixtures("_in_samples")
def test_the_s3_guide_resumes_from_the_bucket(tmp_path):
    page = DOCS / "guides/s3.md"
    with s3_server(tmp_path) as (_, client):
        run_examples(page)
        client.put("packed", "corpus/packed", recursive=True)
        shutil.rmtree("packed")
        printed = run_examples(page, "needs S3")
    assert {line.split()[3] for line in printed if line.startswith("rank")} == {"3", "4"}


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    documented = re.findall(r"^::: (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings] + documented


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_source_files_that_a_page_names_exist(page):
    text = page.read_text()
    paths = re.findall(r"`((?:\w+/)+\w+\.(?:py|html))`", text)
    paths += [f"benchmarks/{name}.py" for name in re.findall(r"benchmarks\.(\w+)", text)]
    sources = [path for path in paths if not path.endswith("/report.html")]
    assert [
        p for p in sources if not (ROOT / p).exists() and not (ROOT / "avsync" / p).exists()
    ] == []


def test_the_architecture_page_shows_every_folder():
    tree = re.search(r"```text\n(.*?)```", (DOCS / "internals/architecture.md").read_text(), re.S)
    shown, parents = set(), []
    for indent, name in re.findall(r"^( *)(\w+)/", tree[1], re.MULTILINE):
        parents[len(indent) // 2 :] = [name]
        shown.add(ROOT.joinpath(*parents))
    assert shown == {path.parent for path in (ROOT / "avsync").rglob("__init__.py")}


def test_the_reference_has_every_public_name():
    reference = "\n".join(expand(page.read_text()) for page in (DOCS / "reference").glob("*.md"))
    documented = re.findall(r"^::: avsync\.(\w+)$", reference, re.MULTILINE)
    documented += re.findall(r"`(?:avsync\.)?(\w+Error)`", reference)
    assert set(avsync.__all__) - {"__version__"} - set(documented) == set()


def test_the_reference_has_every_finding():
    sources = "".join(path.read_text() for path in (ROOT / "avsync/auditing").rglob("*.py"))
    codes = set(re.findall(r'(?:error|warning|correction)\(\s*"(\w+)"', sources))
    page = (DOCS / "reference/check.md").read_text()
    assert len(codes) > 15 and [code for code in codes if f"`{code}`" not in page] == []


def test_the_reference_has_every_command_and_flag():
    page = expand((DOCS / "reference/commands.md").read_text())
    sections = dict(re.findall(r"^## avsync (.*?)\n(.*?)(?=^## |\Z)", page, re.M | re.S))
    assert set(sections) == {"info", "clip", "check", "curate", "pack", "features check"}
    assert "None" not in page
    for command, section in sections.items():
        flags = set(re.findall(r"--[a-z-]+[a-z]", avsync_help(command))) - {"--help"}
        assert flags and [flag for flag in flags if flag not in section] == []


def avsync_help(command):
    return CliRunner().invoke(app, [*command.split(), "--help"], env={"COLUMNS": "200"}).output
