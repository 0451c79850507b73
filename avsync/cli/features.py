"""`avsync features`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from avsync.cli import storage_flags
from avsync.cli.common import (
    BAD_DATA,
    Json,
    print_json,
    print_lines,
    progress_bar,
    reporting_errors,
)

if TYPE_CHECKING:
    from avsync.features.codes import CodeReport

_LISTED = 10  # samples of each kind of fault; --json has them all

app = typer.Typer(help="Work with feature stores.", no_args_is_help=True)


@app.callback()
def _group() -> None:
    """Without a callback, typer would make the only command the whole application."""


@app.command()
@reporting_errors
def check(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The store's folder or URL.")],
    codebook_size: Annotated[int, typer.Option(min=1, help="Codes run from 0 to one below this.")],
    feature: Annotated[str, typer.Option(help="The feature that holds the codes.")] = "video_codes",
    max_samples: Annotated[int | None, typer.Option(min=1, help="Check only the first.")] = None,
    storage_option: storage_flags.StorageOption = None,
    as_json: Json = False,
) -> None:
    """Report the range and usage of a store's codes, and samples that cannot be read."""
    from avsync.features.codes import check_store
    from avsync.features.store import FeatureStore

    with progress_bar("Checking") as progress:
        store = FeatureStore(folder, None, storage_flags.storage_options(storage_option))
        report = check_store(store, codebook_size, feature, max_samples, progress)
    if as_json:
        print_json(report.as_json())
    else:
        print_lines(_lines(report))
    raise typer.Exit(0 if report.passed else BAD_DATA)


def _lines(report: CodeReport) -> Iterator[str]:
    def more(count: int) -> str:
        return f" and {count - _LISTED:,} more" * (count > _LISTED)

    yield f"samples     {report.samples:,}, with {report.codes:,} codes"
    if report.samples:
        yield f"range       {report.least} to {report.greatest}"
        yield (
            f"used        {report.used:,} of {report.codebook_size:,} "
            f"({report.used / report.codebook_size:.1%}), perplexity {report.perplexity:,.1f}"
        )
    where = ", ".join(map(str, list(report.outside)[:_LISTED])) + more(len(report.outside))
    yield f"outside     {sum(report.outside.values()):,}" + f", in samples {where}" * bool(where)
    if report.unwritten:
        yield f"unwritten   {report.unwritten:,}. Write the store again to add them."
    yield f"unreadable  {len(report.failures):,}"
    for failure in report.failures[:_LISTED]:
        yield f"  {failure.message}"
    if rest := more(len(report.failures)):
        yield f" {rest}"
