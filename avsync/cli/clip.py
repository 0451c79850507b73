"""`avsync clip`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from avsync.cli.common import Json, Timeout, print_json, print_lines
from avsync.cli.spec_flags import with_spec

if TYPE_CHECKING:
    from avsync.spec import ClipSpec

_DEFAULT_FRAMES = 81


@with_spec
def clip(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A path or URL.")],
    *,
    spec: ClipSpec,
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
    """Load one clip (by default up to 81 frames) and write exactly what a model would get."""
    from avsync.clips.opened import ReadOptions, read_clip
    from avsync.clips.preview import save_preview
    from avsync.record import Record
    from avsync.storage.output import refuse_overwriting

    refuse_overwriting(out, file, audio)
    if spec.num_frames is None and spec.frame_rule is None:
        policy = "shorten" if spec.short_clip == "error" else spec.short_clip
        spec = replace(spec, num_frames=max(_DEFAULT_FRAMES, spec.min_frames), short_clip=policy)
    stream = int(audio_stream) if audio_stream and audio_stream.isdecimal() else audio_stream
    record = Record(file, audio, audio_offset=audio_offset, audio_stream=stream)
    loaded = read_clip(record, replace(spec, tracks={}), start, seed, ReadOptions(timeout))
    save_preview(loaded, out)
    if not as_json:
        print_lines([*str(loaded).splitlines(), f"Wrote {out}"])
        return
    print_json(
        {
            "file": file,
            "out": str(out),
            "start": float(loaded.plan.start),
            "end": float(loaded.plan.end),
            "fps": float(loaded.fps),
            "frame_indices": loaded.plan.frame_indices,
            "video_shape": loaded.video.shape,
            "audio_shape": None if loaded.audio is None else loaded.audio.shape,
        }
    )
