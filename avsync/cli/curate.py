"""`avsync curate`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from avsync.cli import corpus_flags
from avsync.cli.common import BAD_DATA, Json, first_errors, print_json, print_lines, progress_bar
from avsync.cli.flag_groups import Flag, flag_group

if TYPE_CHECKING:
    from avsync.curating import Curation

_CRITERIA_FLAGS: list[Flag] = [
    (
        "keep",
        str,
        "speaking|faces|shots",
        "Where one face speaks (default), any face, or all shots.",
    ),
    ("min_length", float, "SECONDS", "Drop shorter segments. Default: 1."),
    ("max_length", float, "SECONDS", "Split longer segments at pauses. Default: 60."),
    ("min_face_size", float, "PIXELS", "Drop smaller faces. Default: 48."),
    ("min_confidence", float, "SCORE", "How surely the face must speak the sound. Default: 3.5."),
]


@corpus_flags.with_runner_flags
@corpus_flags.with_manifest_flags
@flag_group("criteria", "What to keep", _CRITERIA_FLAGS, dict)
def curate(
    source: corpus_flags.Input,
    *,
    criteria: dict[str, Any],
    reading: dict[str, Any],
    running: dict[str, Any],
    out: Annotated[
        Path,
        typer.Option(
            "--out", "-o", metavar="DIR", help="For the manifest, face tracks and report."
        ),
    ],
    lipsync_models: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The face models. Default: download once.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Cut raw uploads into shots, faces or speaking faces. No video is rewritten.

    The exit status is 0 if every record was read, 1 if some were not, and 2 for wrong usage.
    """
    from avsync import curating
    from avsync.curating.run import written_into
    from avsync.manifests import read_manifest

    with progress_bar("Curating") as progress:
        manifest = read_manifest(source, exclude=written_into(out), **reading)
        curated = curating.curate(
            manifest, out, lipsync_models=lipsync_models, progress=progress, **criteria, **running
        )
    if as_json:
        for line in curated:
            print_json(line)
    else:
        print_lines(_summary(curated))
    raise typer.Exit(BAD_DATA if curated.counts["error"] else 0)


def _summary(curated: Curation) -> Iterator[str]:
    from avsync.report import duration_text

    def counted(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    earlier = f" ({curated.reused:,} from an earlier run)" * bool(curated.reused)
    yield (
        f"{counted(len(curated), 'record')}{earlier}: kept {duration_text(curated.kept_hours)} of "
        f"{duration_text(curated.hours)}, in {counted(curated.segments, 'segment')}"
    )
    for cause, records, hours in curated.losses:
        lost = duration_text(hours) if hours else ""
        yield f"  dropped {cause:19}{lost:>10} in {counted(records, 'record')}"
    yield from first_errors(curated, curated.counts["error"])
    yield f"Report: {curated.report}"
    yield f"Manifest: {curated.manifest}" + " (empty)" * (not curated.segments)
