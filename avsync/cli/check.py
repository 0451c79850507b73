"""`avsync check`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from avsync.cli import corpus_flags
from avsync.cli.common import BAD_DATA, Json, print_json, print_lines, progress_bar
from avsync.cli.spec_flags import with_spec
from avsync.errors import SpecError

if TYPE_CHECKING:
    from avsync.auditing.audit import Audit
    from avsync.spec import ClipSpec

_FEW_RECORDS = 5  # up to here, the summary quotes every finding


@corpus_flags.with_runner_flags
@corpus_flags.with_manifest_flags
@with_spec
def check(
    source: corpus_flags.Input,
    *,
    spec: ClipSpec,
    reading: dict[str, Any],
    running: dict[str, Any],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="For results, report and clean manifest."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Read packets; decode nothing.")] = False,
    threshold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Set a limit, as in sidecar_shift=0.04. Repeatable."
        ),
    ] = None,
    compare: Annotated[
        str | None, typer.Option(metavar="decord", help="Show what that loader gets out of sync.")
    ] = None,
    lipsync: Annotated[bool, typer.Option("--lipsync", help="Measure lips against voice.")] = False,
    lipsync_models: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The face models. Default: download once.")
    ] = None,
    correct_lipsync: Annotated[
        bool | None,
        typer.Option(
            "--correct-lipsync/--no-correct-lipsync",
            help="Correct a constant lip offset (the default), or make it an error.",
        ),
    ] = None,
    require_lipsync: Annotated[
        bool, typer.Option("--require-lipsync", help="Leave out undetermined lips too.")
    ] = False,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", metavar="csv|jsonl", help="Also write the clean manifest so."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find what is unusable or out of sync in a corpus, and write a corrected clean manifest.

    The exit status is 0 with no errors, 1 with some, and 2 for wrong usage.
    """
    from avsync.auditing import run
    from avsync.auditing.thresholds import Thresholds
    from avsync.manifests import read_manifest

    limits: dict[str, Any] = corpus_flags.pairs("--threshold", threshold)
    known = [field.name for field in fields(Thresholds)]
    if unknown := limits.keys() - set(known):
        raise SpecError(f"There is no threshold {unknown.pop()!r}. Choose from {', '.join(known)}.")
    if spec.num_frames is None and spec.frame_rule is None:
        frames = max(spec.min_frames, run.DEFAULT_SPEC.num_frames or 1)
        spec = replace(spec, num_frames=frames, short_clip=run.DEFAULT_SPEC.short_clip)
    if correct_lipsync is not None and not (lipsync or require_lipsync):
        raise SpecError("Lips are corrected only if they are measured: add --lipsync.")
    extras: dict[str, Any] = {"compare": compare, "formats": formats or ()}

    with (
        tempfile.TemporaryDirectory() as scratch,
        progress_bar("Checking") as progress,
    ):
        audit = run.check(
            read_manifest(source, **reading, exclude=run.written_in(out) if out else ()),
            out or scratch,
            spec,
            quick=quick,
            thresholds=Thresholds(**limits),
            lipsync=lipsync,
            lipsync_models=lipsync_models,
            correct_lipsync=correct_lipsync is not False,
            require_lipsync=require_lipsync,
            progress=progress,
            **extras,
            **running,
        )
    if as_json:
        for line in audit:
            print_json(line)
    else:
        print_lines(_summary(audit, saved=out is not None))
    raise typer.Exit(BAD_DATA if audit.counts["error"] else 0)


def _summary(audit: Audit, *, saved: bool) -> Iterator[str]:
    from avsync.report import duration_text

    counts = audit.counts
    earlier = f" ({audit.reused:,} from an earlier run)" * bool(audit.reused)
    yield (
        f"{len(audit):,} record{'s' * (len(audit) != 1)}{earlier}: {counts['ok']:,} ok, "
        f"{counts['warning']:,} with warnings, {counts['error']:,} with errors"
    )
    yield f"Usable: {duration_text(audit.usable_hours)} of {duration_text(audit.hours)}"
    for subject, hours in audit.sync_hours.items():
        parts = (f"{duration_text(h)} {outcome.replace('_', ' ')}" for outcome, h in hours.items())
        yield f"  {subject.capitalize() + ':':9}{', '.join(parts)}"
    if not audit.lipsync and "lips" in audit.sync_hours:
        yield "  Lips are not measured without --lipsync."
    if audit.causes:
        yield "Findings:"
    if len(audit) <= _FEW_RECORDS:
        for line in audit:
            for finding in line["findings"]:
                label = "corrected" if "correction" in finding["measured"] else finding["severity"]
                yield f"  {label} {finding['code']}: {finding['message']}"
            if line.get("lipsync", {}).get("verdict") == "in_sync":
                yield f"  {line['id']}: {line['lipsync']['reason']}"
    else:
        for cause in audit.causes:
            lost = f"  {duration_text(cause.hours_lost)} lost" * bool(cause.hours_lost)
            yield f"  {cause.label:10}{cause.code:22}{cause.records:>8,}{lost}"
    if saved:
        yield f"Report: {audit.report}"
        yield f"Clean manifest: {audit.manifest}"
    else:
        yield "Add --out DIR for a report and a clean manifest."
