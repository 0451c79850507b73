"""`avsync clip`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from avsync.cli import corpus_flags
from avsync.cli.common import Json, Timeout, print_json, print_lines
from avsync.cli.spec_flags import with_spec
from avsync.errors import SpecError
from avsync.redaction import redact

if TYPE_CHECKING:
    from avsync.record import Record
    from avsync.spec import ClipSpec

_DEFAULT_FRAMES = 81


@corpus_flags.with_manifest_flags
@with_spec
def clip(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A video, or with --row or --id a manifest.")
    ],
    *,
    spec: ClipSpec,
    reading: dict[str, Any],
    row: Annotated[int | None, typer.Option(min=0, help="The manifest's row, from 0.")] = None,
    name: Annotated[str | None, typer.Option("--id", help="The id of a manifest's record.")] = None,
    out: Annotated[
        Path, typer.Option("--out", "-o", help="An .mp4 with sound, or a .png filmstrip.")
    ] = Path("clip.mp4"),
    start: Annotated[str, typer.Option(help="Seconds, first, center or random.")] = "first",
    audio: Annotated[str | None, typer.Option(help="A sidecar to take the sound from.")] = None,
    audio_offset: Annotated[float, typer.Option(help="Seconds to delay the sound by.")] = 0.0,
    audio_stream: Annotated[str | None, typer.Option(help="A number or a language.")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes a random start or crop.")] = None,
    as_json: Json = False,
    timeout: Timeout = 60,
) -> None:
    """Load one clip (by default up to 81 frames) with its tracks, and write what a model gets."""
    from avsync.clips.opened import OWN_TRACKS, OpenedRecord, ReadOptions, read_clip
    from avsync.clips.preview import save_preview
    from avsync.manifests.formats.reading import SHARDS, TEXT_FILES
    from avsync.record import Record
    from avsync.spec import AudioTrack
    from avsync.storage import places
    from avsync.storage.output import refuse_overwriting
    from avsync.storage.urls import with_options

    refuse_overwriting(out, file, audio)
    if spec.num_frames is None and spec.frame_rule is None:
        policy = "shorten" if spec.short_clip == "error" else spec.short_clip
        spec = replace(spec, num_frames=max(_DEFAULT_FRAMES, spec.min_frames), short_clip=policy)
    stream = int(audio_stream) if audio_stream and audio_stream.isdecimal() else audio_stream
    is_listed = row is not None or name is not None
    if not is_listed and places.suffix(file) in SHARDS | TEXT_FILES:
        raise SpecError("it is a manifest. Choose its record with --row or --id.", redact(file))
    record = _listed(file, reading, row, name) if is_listed else Record(file)
    given = {"audio": audio, "audio_offset": audio_offset or None, "audio_stream": stream}
    record = replace(record, **{field: v for field, v in given.items() if v is not None})  # type: ignore[arg-type]
    record = with_options(record, reading["storage_options"])
    refuse_overwriting(out, record.video, record.audio, *record.tracks.values())
    options, shown = ReadOptions(timeout), [t for t in record.tracks if t not in OWN_TRACKS]
    with OpenedRecord(record, spec, options) as opened:  # every track that the record has is shown
        kinds = opened.run(lambda _: {track: opened.track_kind(track) for track in shown})
    tracks = {
        track: kind
        for track, kind in kinds.items()
        if kind and (spec.sample_rate or not isinstance(kind, AudioTrack))
    }
    loaded = read_clip(record, replace(spec, tracks=tracks), start, seed, options)
    save_preview(loaded, out)
    if not as_json:
        print_lines([*str(loaded).splitlines(), f"Wrote {out}"])
        return
    print_json(
        {
            "file": redact(file),
            "out": str(out),
            "start": float(loaded.plan.start),
            "end": float(loaded.plan.end),
            "fps": float(loaded.fps),
            "frame_indices": loaded.plan.frame_indices,
            "video_shape": loaded.video.shape,
            "audio_shape": None if loaded.audio is None else loaded.audio.shape,
        }
    )


def _listed(file: str, reading: dict[str, Any], row: int | None, name: str | None) -> Record:
    from avsync.manifests import read_manifest

    if row is not None and name is not None:
        raise SpecError("Give --row or --id, not both.")
    manifest = read_manifest(file, **reading)
    records = (
        manifest[row : row + 1] if row is not None else (r for r in manifest if r.name == name)
    )
    if (record := next(iter(records), None)) is None:
        wanted = f"row {row}" if name is None else f"id {name!r}"
        raise SpecError(
            f"it has no {wanted}. Its {len(manifest):,} rows count from 0, and the first has the "
            f"id {manifest[0].name!r}.",
            file,
        )
    return record
