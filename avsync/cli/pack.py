"""`avsync pack`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from avsync.cli import corpus_flags
from avsync.cli.common import BAD_DATA, Json, first_errors, print_json, print_lines, progress_bar
from avsync.cli.spec_flags import with_spec

if TYPE_CHECKING:
    from avsync.packing import Pack
    from avsync.spec import ClipSpec


@corpus_flags.with_runner_flags
@corpus_flags.with_manifest_flags
@with_spec
def pack(
    source: corpus_flags.Input,
    *,
    spec: ClipSpec,
    reading: dict[str, Any],
    running: dict[str, Any],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="For the files and their manifest.")
    ],
    shard_size: Annotated[
        int | None, typer.Option(metavar="N", help="Write tar shards of N records each.")
    ] = None,
    crf: Annotated[float, typer.Option(help="Picture quality: lower is better and larger.")] = 12,
    keyframe_interval: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Frames between keyframes. By default it suits the frame count."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Rewrite a corpus once, in sync, at the training rate and size, so that it loads faster.

    The exit status is 0 if every record was packed, 1 if some were not, and 2 for wrong usage.
    """
    from avsync import packing
    from avsync.manifests import read_manifest
    from avsync.packing.folder import written_by_pack

    with progress_bar("Packing") as progress:
        manifest = read_manifest(source, exclude=written_by_pack(out.absolute()), **reading)
        packed = packing.pack(
            manifest,
            out,
            spec,
            shard_size=shard_size,
            crf=crf,
            keyframe_interval=keyframe_interval,
            progress=progress,
            **running,
        )
    if as_json:
        for line in packed:
            print_json(line)
    else:
        print_lines(_summary(packed))
    raise typer.Exit(BAD_DATA if packed.counts["error"] else 0)


def _summary(packed: Pack) -> Iterator[str]:
    earlier = f" ({packed.reused:,} by an earlier run)" * bool(packed.reused)
    counts, size = packed.counts, f"{packed.bytes / 1e6:,.1f} MB"
    yield f"{counts['ok']:,} of {len(packed):,} records packed{earlier}, in {size}"
    yield from first_errors(packed, packed.counts["error"])
    yield f"Manifest: {packed.manifest}"
