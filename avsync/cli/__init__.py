"""The `avsync` command: argument parsing and printing only.

Commands import what they need when they run, so that `--help` starts at once.
"""

from __future__ import annotations

import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from avsync import __version__
from avsync.cli import check, clip, curate, features, info, pack
from avsync.cli.common import reporting_errors
from avsync.cli.corpus_flags import RayCommand


class _Commands(TyperGroup):
    def make_context(self, *arguments: Any, **options: Any) -> Any:
        _hide_flag_types(self, typer.Context(self, **self.context_settings))
        return super().make_context(*arguments, **options)


def _hide_flag_types(command: Any, context: typer.Context) -> None:
    """typer shows `<bool>` beside a plain flag, as if it took a value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _hide_flag_types(inner, context)


app = typer.Typer(
    cls=_Commands,
    help="Load video clips with exactly the audio that belongs to them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (info.info, clip.clip):
    app.command()(reporting_errors(command))
for command in (check.check, curate.curate, pack.pack):
    app.command(cls=RayCommand)(reporting_errors(command))
app.add_typer(features.app, name="features")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name must not crash a plain terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="avsync")
