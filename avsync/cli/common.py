"""Flags, printing and exit statuses that every command shares."""

from __future__ import annotations

import functools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from typing import Annotated, Any

import typer

from avsync.errors import AVSyncError, RecordError

BAD_DATA, WRONG_USAGE = 1, 2
_QUOTED = 5
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

Json = Annotated[bool, typer.Option("--json", help="Print JSON lines, and nothing else.")]
Timeout = Annotated[float, typer.Option(help="Seconds allowed for one file.")]


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(_inert(line))


def first_errors(lines: Iterable[dict[str, Any]], count: int) -> Iterator[str]:
    """For a summary: a few of the `count` errors in a job's result."""
    for finding in islice((finding for line in lines for finding in line["findings"]), _QUOTED):
        yield f"  error {finding['code']}: {finding['message']}"
    if count > _QUOTED:
        yield f"  and {count - _QUOTED:,} more errors; --json lists them all"


def print_error(error: AVSyncError) -> None:
    print(_inert(f"error: {error}"), file=sys.stderr)


def _inert(line: str) -> str:
    """Names come from strangers, and must not recolour, rewrite or reorder the terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], line)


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
    """A bar with the time left on standard error; in a log, a line for each tenth."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = label, progress.BarColumn(), progress.MofNCompleteColumn(), "ETA"
    bar = progress.Progress(
        *columns,
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task, logged = bar.add_task(label, total=None), 0

    def update(done: int, total: int) -> None:
        nonlocal logged
        bar.update(task, completed=done, total=total)
        elapsed = bar.tasks[0].elapsed or 0
        worth_a_line = done == total or (elapsed > 2 and 10 * done // total > logged)
        if worth_a_line and not console.is_terminal:
            logged, left = 10 * done // total, elapsed * (total - done) / done
            print(f"{label} {done:,}/{total:,}, ETA {left:,.0f} s", file=sys.stderr)

    with redirect_stdout(sys.stderr), bar:  # Ray prints to standard output
        yield update
