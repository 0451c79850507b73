"""Flags, printing and exit statuses that every command shares."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from avsync.errors import AVSyncError, RecordError

BAD_DATA, WRONG_USAGE = 1, 2

Json = Annotated[bool, typer.Option("--json", help="Print JSON lines, and nothing else.")]
Timeout = Annotated[float, typer.Option(help="Seconds allowed for one file.")]


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_error(error: AVSyncError) -> None:
    print(f"error: {error}", file=sys.stderr)


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Print an avsync error as one line, without a traceback."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except AVSyncError as error:
            print_error(error)
            raise typer.Exit(BAD_DATA if isinstance(error, RecordError) else WRONG_USAGE) from None

    return run
