"""Flags, printing and exit statuses that every command shares."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from typing import Annotated, Any

import typer

from avsync.errors import AVSyncError, RecordError
from avsync.redaction import printable

BAD_DATA, WRONG_USAGE = 1, 2
_QUOTED = 5

Json = Annotated[bool, typer.Option("--json", help="Print JSON lines, and nothing else.")]
Timeout = Annotated[float, typer.Option(help="Seconds allowed for one file.")]


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def first_errors(lines: Iterable[dict[str, Any]], count: int) -> Iterator[str]:
    """For a summary: a few of the `count` errors in a job's result."""
    for finding in islice((finding for line in lines for finding in line["findings"]), _QUOTED):
        yield f"  error {finding['code']}: {finding['message']}"
    if count > _QUOTED:
        yield f"  and {count - _QUOTED:,} more errors; --json lists them all"


def print_error(error: AVSyncError) -> None:
    print(printable(f"error: {error}"), file=sys.stderr)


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


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show progress, and keep what Ray prints out of the command's standard output."""
    from avsync.jobs import progress  # slow to import, and --help does not need it

    with redirect_stdout(sys.stderr), progress.progress_bar(label) as update:
        yield update
