"""`avsync info`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from avsync.cli.common import BAD_DATA, Json, Timeout, print_error, print_json, print_lines
from avsync.cli.storage_flags import StorageOption, storage_options
from avsync.errors import RecordError
from avsync.redaction import redact

if TYPE_CHECKING:
    from avsync.clips.describe import MediaInfo


def info(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Paths or URLs.")],
    as_json: Json = False,
    timeout: Timeout = 60,
    storage_option: StorageOption = None,
) -> None:
    """Show a file's streams, its true frame rate, and where its sound lies."""
    from avsync.clips.describe import describe
    from avsync.clips.opened import OpenedRecord, ReadOptions
    from avsync.storage.urls import with_options

    failed = False
    for file in with_options(files, storage_options(storage_option)):
        try:
            with OpenedRecord(file, options=ReadOptions(timeout)) as opened:
                facts = _as_json(opened.run(describe))
        except RecordError as error:
            print_error(error)
            failed = True
            if as_json:
                print_json({"file": redact(file), "code": error.code, "message": error.message})
            continue
        if as_json:
            print_json(facts)
        else:
            print_lines(_lines(facts))
    raise typer.Exit(BAD_DATA if failed else 0)


def _as_json(info: MediaInfo) -> dict[str, Any]:
    facts: dict[str, Any] = json.loads(json.dumps(asdict(info), default=float))
    if info.video:
        facts["video"]["exact_fps"] = str(info.video.fps)
    for audio in facts["audio"]:
        if audio["error"] is None:
            del audio["error"]
    return facts


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield f"{facts['file']} ({facts['format']})"
    if video := facts["video"]:
        yield from _video_lines(video, still=facts["format"] == "image")
    for audio in facts["audio"]:
        label = f"  audio {audio['stream']}  "
        if "error" in audio:
            yield label + audio["error"]
            continue
        language = f", {audio['language']}" if audio["language"] not in (None, "und") else ""
        channels = {1: "mono", 2: "stereo"}.get(audio["channels"], f"{audio['channels']} channels")
        yield f"{label}{audio['codec']}, {audio['sample_rate']} Hz, {channels}{language}"
        span = f"           {audio['start']:.3f} to {audio['end']:.3f} s"
        if video:
            starts, ends = 1000 * audio["start"], 1000 * (audio["end"] - video["duration"])
            span += f": starts {starts:+.1f} ms and ends {ends:+.1f} ms from the picture"
        yield span
        if gaps := audio["gaps"]:
            listed = ", ".join(f"{begins:.3f} to {ends:.3f} s" for begins, ends in gaps[:3])
            yield f"           missing: {listed}" + f" and {len(gaps) - 3} more" * (len(gaps) > 3)
    if not facts["audio"]:
        yield "  audio    none"
    if facts["other_streams"]:
        yield f"  unused   {', '.join(facts['other_streams'])}"


def _video_lines(video: dict[str, Any], *, still: bool) -> Iterator[str]:
    notes = {
        f"rotated {video['rotation']} degrees": video["rotation"],
        "mirrored": video["mirrored"],
        f"pixel aspect {video['pixel_aspect']:.4g}": video["pixel_aspect"] != 1,
        "interlaced": video["interlaced"],
        f"HDR ({video['hdr']})": video["hdr"],
    }
    size = f"{video['width']} wide, {video['height']} high"
    parts = [video["codec"], video["pixel_format"], size, *(k for k, v in notes.items() if v)]
    yield f"  video    {', '.join(parts)}"
    if still:
        return
    rate = f"{video['fps']:.5g} fps" + f" ({video['exact_fps']})" * ("/" in video["exact_fps"])
    if video["constant_rate"]:
        rate += ", constant"
    else:
        rate += f", variable, with steps up to {1000 * video['longest_step']:.0f} ms"
    if video["header_fps"] and abs(video["header_fps"] - video["fps"]) > 0.005:
        rate += f"; the header's average is {video['header_fps']:.5g}"
    yield f"           {rate}"
    yield (
        f"           0.000 to {video['duration']:.3f} s: {video['frames']} frames, "
        f"{video['keyframes']} of them keyframes"
    )
