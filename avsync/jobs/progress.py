"""Show how far a long run has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Draw a bar with the time left on standard error, or in a log print a line for each tenth."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = label, progress.BarColumn(), progress.MofNCompleteColumn(), "ETA"
    bar = progress.Progress(
        *columns,
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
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

    with bar:
        yield update
