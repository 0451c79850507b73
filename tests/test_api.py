"""The public signatures and flags are a promise. `stored/api.txt` may only gain from them.

After adding something, append it to the file with `python -m tests.test_api`.
"""

import builtins
import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import typer.main

import avsync
import avsync.compat
from avsync.cli import app

PINNED = Path(__file__).parent / "stored" / "api.txt"
ONLY_RETURNED = {"Audit", "Batch", "Clip", "ClipPlan", "ClipReader", "Curation", "Manifest", "Pack"}


def parameters(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        default = "required" if parameter.default is parameter.empty else f"= {parameter.default!r}"
        if not parameter.name.startswith("_") and parameter.name != "self":
            yield f"{name}({parameter.name}) {place} {default}"


def members(name, value):
    if inspect.isclass(value) and issubclass(value, avsync.AVSyncError):
        yield f"{name} code {value.code}, a {value.__bases__[0].__name__}"
        return
    if not getattr(value, "_is_protocol", False) and value.__name__ not in ONLY_RETURNED:
        yield from parameters(name, value)
    if not inspect.isclass(value):
        return
    if dataclasses.is_dataclass(value):
        yield from (f"{name}.{f.name}" for f in dataclasses.fields(value) if f.name[0] != "_")
    own = {
        key for base in value.__mro__ if base.__module__.startswith("avsync") for key in vars(base)
    }
    for key in sorted(own):
        if not key.startswith("_"):
            member = getattr(value, key, None)
            routine = inspect.isfunction(member) or inspect.ismethod(member)
            yield from parameters(f"{name}.{key}", member) if routine else [f"{name}.{key}"]


def flags(name, command):
    yield name
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def public_api():
    adapters = ("videox_fun", "meissonic", "pyratok")
    for module in (avsync, *(importlib.import_module(f"avsync.compat.{a}") for a in adapters)):
        for name in [*module.__all__, *(["open"] if module is avsync else [])]:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from flags("$ avsync", typer.main.get_command(app))


def test_the_public_api_is_the_pinned_one():
    now, pinned = set(public_api()), set(PINNED.read_text().splitlines())
    assert pinned - now == set(), "this would break programs written against a release"
    assert now - pinned == set(), "pin these with `python -m tests.test_api`"


def test_no_export_shares_its_name_with_a_submodule():
    submodules = {module.name for module in pkgutil.iter_modules(avsync.__path__)}
    assert "media" in submodules and not submodules & set(avsync.__all__)


def test_a_star_import_hides_no_built_in():
    assert not set(avsync.__all__) & set(dir(builtins)) and "open" in dir(avsync)


if __name__ == "__main__":
    # Only appends, so that running this cannot hide a removal from the test.
    lines = dict.fromkeys([*PINNED.read_text().splitlines(), *public_api()])
    PINNED.write_text("\n".join(lines) + "\n")
