"""The tests lie as the package does, and share code only through `tests.support`."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from tests.support.media import ROOT

PACKAGE, TESTS = ROOT / "avsync", ROOT / "tests"


def imported_names(path):
    """The absolute dotted name of everything that a module imports."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_tests_import_only_the_support_package_from_each_other():
    imports = [
        (str(path.relative_to(ROOT)), name)
        for path in TESTS.rglob("*.py")
        for name in imported_names(path)
        if name.startswith("tests.")
    ]
    assert imports
    assert [(file, name) for file, name in imports if name.split(".")[1] != "support"] == []


def test_each_folder_of_tests_is_named_after_a_package():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}
    assert len(folders) > 1
    assert [folder for folder in folders if not (ROOT / "avsync" / folder).is_dir()] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}
    modules = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {
        module: {
            name if name in modules else name.rpartition(".")[0] for name in imported_names(path)
        }
        for module, path in modules.items()
    }
    assert "avsync.errors" in graph["avsync.record"]
    TopologicalSorter(graph).prepare()


def test_no_folder_has_more_than_twenty_modules():
    sizes = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert len(sizes) > 20 and [folder for folder, size in sizes.items() if size > 20] == []
