"""The flags of commands that go through a whole corpus."""

from __future__ import annotations

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from avsync.cli import storage_flags
from avsync.cli.flag_groups import Flag, flag_group
from avsync.errors import SpecError

Input = Annotated[
    str, typer.Argument(metavar="INPUT", help="A video, a folder, a quoted glob or a manifest.")
]

_MANIFEST_FLAGS: list[Flag] = [
    ("root", list[str], "DIR", "Where relative paths start. Repeat it to try several."),
    ("column", list[str], "FIELD=NAME", "A field's column or {template}. Repeatable."),
    ("layout", str, "NAME", "A dataset's or trainer's layout, such as panda70m or ltx2."),
    ("storage_option", list[str], "NAME=VALUE", storage_flags.HELP),
    ("cut", bool, None, "The files are already cut and cropped to the rows' times and boxes."),
    ("uncut", bool, None, "The files are whole uploads."),
    ("encoding", str, "NAME", "A text manifest's encoding, such as cp1252, unless it is UTF."),
]
_RUNNER_FLAGS: list[Flag] = [
    ("workers", int, "N", "Worker processes. Default: one per core."),
    ("ray", str, "[ADDRESS]", "Run on Ray: on the cluster at ADDRESS, or else on this machine."),
    ("timeout", float, "SECONDS", "How long a file may go without progress. Default: 60."),
]
_RAY_ADDRESS = re.compile(r"auto|local|ray://.+|[\w.\-\[\]:]+:\d+")


class RayCommand(TyperCommand):
    """Lets `--ray` stand without a value, which typer does not."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], ""]
        filled = [
            "--ray=" if word == "--ray" and not _RAY_ADDRESS.fullmatch(after) else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, filled)


def pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        if "=" not in value:
            raise SpecError(f"{flag} {value} is not NAME=VALUE.")
    return dict(value.split("=", 1) for value in values or ())


def _reading(given: dict[str, Any]) -> dict[str, Any]:
    if given.get("cut") and given.get("uncut"):
        raise SpecError("Give --cut or --uncut, not both.")
    return {
        "root": given.get("root"),
        "columns": {k: name or None for k, name in pairs("--column", given.get("column")).items()},
        "storage_options": storage_flags.storage_options(given.get("storage_option")),
        "layout": given.get("layout"),
        "encoding": given.get("encoding"),
        "cut": False if given.get("uncut") else given.get("cut") or None,
    }


def _running(given: dict[str, Any]) -> dict[str, Any]:
    return given | {"ray": given["ray"] or True} if "ray" in given else given


with_manifest_flags = flag_group("reading", "Manifest", _MANIFEST_FLAGS, _reading)
with_runner_flags = flag_group("running", "Running", _RUNNER_FLAGS, _running)
