"""Which column fills which field of a record."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from avsync.errors import ManifestError

TRACK, TRACK_OFFSET = "tracks.", "track_offsets."  # each is followed by a track's name
# Columns with this prefix are written by avsync, and overrule any others for their field.
OWN = "avsync_"
ROOT_COLUMN = OWN + "root"
# Where a manifest was written, and how large each video was. They show whether the videos moved.
FOLDER_COLUMN, SIZE_COLUMN = OWN + "folder", OWN + "video_size"
BOOKKEEPING = (ROOT_COLUMN, FOLDER_COLUMN, SIZE_COLUMN)

STANDARD_TRACKS = ("control", "face", "background", "mask", "ref")
NAMES: dict[str, tuple[str, ...]] = {
    "video": ("video", "file_path", "path", "video_path", "mp4_path", "video_bytes"),
    "audio": ("audio", "audio_path", "wav_path", "input_audio", "audio_bytes"),
    "id": ("id",),
    "text": ("text", "caption", "prompt"),
    "start": ("start", "start_time", "start_sec"),
    "end": ("end", "end_time", "end_sec"),
    "audio_offset": ("audio_offset",),
    "audio_stream": ("audio_stream",),
    "crop": ("crop_box",),
    "references": ("references",),
    "history": (),  # only avsync writes it
    **{TRACK + name: (f"{name}_file_path",) for name in STANDARD_TRACKS},
}
# These count only where no name above does, and their columns stay in `Record.extra` too.
FALLBACK_NAMES = {
    "video": ("file_name", "media_path", "video_file_name"),
    "audio": ("audio_file_name",),
    **{TRACK + name: (f"{name}_file_name",) for name in STANDARD_TRACKS},
}
DURATION = "duration"  # in `columns=`: the segment's length, in place of its end
QUESTION = "caption_q"  # interleaved rows with a question need no picture
STILL_NAMES = ("image", "image_path", "image_bytes")  # the video of a manifest without one
# The media of interleaved rows. Each row's video is the first of these that it fills.
INTERLEAVED_NAMES = (
    *("video_bytes", "image_bytes", "video_latents", "image_latents"),
    *("output_video_bytes", "output_image_bytes", "output_video_latents", "output_image_latents"),
    *("output_bytes", "output_latents", "output_video", "output_image"),
    *("output_image_url", "output_video_url", "video_features", "image_features"),
)


def canonical(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def is_source(field: str) -> bool:
    return field in ("video", "audio") or field.startswith(TRACK)


def holds_stills(column: str) -> bool:
    return "image" in canonical(column).split("_")


def is_time(field: str) -> bool:
    return field in ("start", "end", "audio_offset", DURATION) or field.startswith(TRACK_OFFSET)


def written_fields(present: Sequence[str]) -> list[str]:
    """Return the tracks and track offsets that have a column of avsync's own."""
    prefixes = OWN + TRACK, OWN + TRACK_OFFSET
    return [column.removeprefix(OWN) for column in present if column.startswith(prefixes)]


def sources(present: Sequence[str]) -> dict[str, str]:
    """Return the column of the video, the sound and each track, in a manifest that avsync wrote."""
    fields = filter(is_source, (*NAMES, *written_fields(present)))
    return {field: column for field in fields for column in candidates(field, present)}


def placeholders(choice: str) -> list[str]:
    """Return the columns that a template names, or none for a plain column name."""
    try:
        return [name for _, name, _, _ in string.Formatter().parse(choice) if name is not None]
    except ValueError:
        return []


def operands(choice: str) -> list[str]:
    """Return the two sides of a time such as "start_frame / fps". Any other choice has none."""
    sides = [side.strip() for side in choice.rsplit("/", 1)]
    return sides if sides[1:] and all(sides) else []


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"\d+\.?\d*(e\d+)?", text))


def flatten_choices(columns: Mapping[str, Any] | None) -> dict[str, str | None]:
    """Return the `columns=` argument, with each track as "tracks.NAME"."""
    choices: dict[str, str | None] = {}
    for field, choice in (columns or {}).items():
        if f"{field}." in (TRACK, TRACK_OFFSET) and isinstance(choice, Mapping):
            choices |= {f"{field}.{name}": column for name, column in choice.items()}
        elif TRACK + field in NAMES:
            choices[TRACK + field] = choice
        elif field in (*NAMES, DURATION) or field.startswith((TRACK, TRACK_OFFSET)):
            choices[field] = choice
        else:
            fields = ", ".join(name for name in NAMES if NAMES[name] and TRACK not in name)
            raise ManifestError(
                f"columns= names {field!r}, which is not a field. Use {fields}, {DURATION}, "
                "tracks.NAME or track_offsets.NAME."
            )
    return choices


def header_names(choices: Mapping[str, str | None]) -> set[str]:
    """Return the names that show a line to be the header."""
    chosen = (n for c in choices.values() if c for n in placeholders(c) or [c])
    known = (name for names in (*NAMES.values(), *FALLBACK_NAMES.values()) for name in names)
    return {*map(canonical, chosen), *known, *STILL_NAMES, *INTERLEAVED_NAMES, OWN + "video"}


def find(wanted: Iterable[str], present: Sequence[str]) -> list[str]:
    names = set(map(canonical, wanted))
    return [column for column in present if canonical(column) in names]


def candidates(field: str, present: Sequence[str]) -> list[str]:
    if OWN + field in present:
        return [OWN + field]
    found = find(NAMES.get(field, ()), present)
    if not found and field == "video":
        found = find(STILL_NAMES, present) or _interleaved(present)[:1]
    # In a manifest that avsync wrote, these would be in columns of its own if they counted.
    if not found and ROOT_COLUMN not in present:
        found = find(_fallback_names(field), present)
    return found


def _fallback_names(field: str) -> Sequence[str]:
    if field.startswith(TRACK_OFFSET):
        return field, f"{field.removeprefix(TRACK_OFFSET)}_offset"
    return FALLBACK_NAMES.get(field, ())


def is_fallback(field: str, column: str) -> bool:
    return bool(find(_fallback_names(field), [column]))


def _interleaved(present: Sequence[str]) -> list[str]:
    return [column for name in INTERLEAVED_NAMES for column in find([name], present)]


def stand_ins(video: str, present: Sequence[str]) -> list[str]:
    """Return the columns to try for a row whose cell in the column `video` is empty."""
    others = _interleaved(present)
    return [column for column in others if column != video] if video in others else []


def resolve(present: Sequence[str], choices: Mapping[str, str | None], name: str) -> dict[str, str]:
    """Return the column or template of each field that has one."""
    resolved, taken = {}, []
    for field, choice in choices.items():
        if choice is not None:
            wanted = [] if choice in present else placeholders(choice)
            if is_time(field) and choice not in present and not wanted:
                wanted = [side for side in operands(choice) if not is_number(side)]
            columns = [one_column(column, present, name) for column in wanted or [choice]]
            resolved[field] = choice if wanted else columns[0]
            taken += [] if wanted or field == "id" else columns
    free = [column for column in present if column not in taken]

    def choose(field: str) -> None:
        found = [] if field in choices else candidates(field, free)
        if len(found) > 1:
            raise ambiguous(field, found, name)
        if found:
            resolved[field] = found[0]

    for field in (*NAMES, *written_fields(present)):
        choose(field)
    tracks = [field.removeprefix(TRACK) for field in resolved if field.startswith(TRACK)]
    for track in tracks:
        choose(TRACK_OFFSET + track)
    for offset in (*filter(choices.get, choices), *(free if ROOT_COLUMN not in free else ())):
        track = offset.removeprefix(TRACK_OFFSET)
        if track != offset and track not in tracks and choices.get(offset, True):
            raise ManifestError(
                f"it has an offset for the track {track!r}, but no such track. Name the track's "
                f"column with columns={{'{TRACK}{track}': ...}}.",
                name,
            )
    if "video" not in resolved and QUESTION not in present:
        raise ManifestError(
            f"no column names the video: it has {_listed(present)}. Name one of them "
            f"{', '.join(NAMES['video'][:4])}, or pass columns={{'video': ...}} or a `layout`.",
            name,
        )
    return resolved


def ambiguous(field: str, found: Sequence[str], name: str) -> ManifestError:
    return ManifestError(
        f"the columns {found[0]!r} and {found[1]!r} could both be the record's {field}. "
        f"Choose with columns={{{field!r}: {found[0]!r}}} (--column {field}={found[0]}).",
        name,
    )


def one_column(wanted: str, present: Sequence[str], name: str) -> str:
    found = [wanted] if wanted in present else find([wanted], present)
    if len(found) != 1:
        raise ManifestError(
            f"it has {'several columns like' if found else 'no column'} {wanted!r}: it has "
            f"{_listed(present)}. Check `columns` and `layout`.",
            name,
        )
    return found[0]


def _listed(present: Sequence[str]) -> str:
    return ", ".join(f"{column!r:.40}" for column in present[:20]) or "none"
