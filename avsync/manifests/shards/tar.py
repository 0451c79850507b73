"""WebDataset-style tar shards: files that share a name up to its first dot are one sample."""

from __future__ import annotations

import json
import posixpath
import re
from dataclasses import replace
from typing import Any

from avsync.errors import ManifestError
from avsync.manifests.columns import OWN
from avsync.record import ByteRange
from avsync.storage import tar
from avsync.storage.places import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_utf8
from avsync.storage.sources import Input, open_input

MAX_JSON_DEPTH = 100
_MEDIA = VIDEO_SUFFIXES | IMAGE_SUFFIXES | {".npy"}
_STILL = OWN + "still"
_METADATA = re.compile(r"__[^/]*__($|/)")  # WebDataset skips these, and all that is in them


def read_samples(place: str, cited: str) -> list[dict[str, Any]]:
    """One row per sample. Of the media, only the first bytes are read, for their stamps."""
    samples: dict[str, dict[str, Any]] = {}
    with open_input(place) as data:
        members = tar.members(data)
        files = {member.name: member for member in members if member.isfile()}
        for member in members:
            name = member.name.removeprefix("./")
            folder, file = posixpath.split(name)
            stem, _, ending = file.partition(".")
            if member.isdir() or not (stem and ending) or _METADATA.match(name):
                continue
            content = files.get(member.linkname) if member.islnk() else files.get(member.name)
            if content is None or content.issparse() or (member.isfile() and content is not member):
                raise ManifestError(
                    f"{member.name} is a symbolic link, is sparse or occurs twice. "
                    "Make the tar again from plain files with different names.",
                    place,
                )
            if not is_utf8(name):
                raise ManifestError(f"the name {name!r} is not UTF-8. Rename the member.", place)
            key = posixpath.join(folder, stem)
            row = samples.setdefault(key, {OWN + "id": key})
            _add(
                row, ending, ByteRange(cited, member.name, content.offset_data, content.size), data
            )
    for key, row in samples.items():
        if still := row.pop(_STILL, None):
            row[OWN + ("tracks.ref" if OWN + "video" in row else "video")] = still
        row.setdefault(OWN + "video", ByteRange(cited, key, 0, 0))  # which fails when it is loaded
        # The members are the sample: paths and times in its JSON describe where it was cut from.
        row |= {OWN + name: row.get(OWN + name) for name in ("audio", "start", "end")}
    return list(samples.values())


def _set_once(row: dict[str, Any], field: str, member: ByteRange, data: Input) -> None:
    if isinstance(other := row.get(field), ByteRange):
        raise ManifestError(
            f"{other.member} and {member.member} are both the sample's "
            f"{field.removeprefix(OWN)}. Remove one, or name it like KEY.control.mp4.",
            data.label,
        )
    row[field] = member


def _add(row: dict[str, Any], ending: str, member: ByteRange, data: Input) -> None:
    role, _, kind = ending.rpartition(".")
    kind = "." + kind.lower()
    if kind in (".txt", ".json", ".cls"):
        value = _text_or_json(member, kind == ".json", data)
        name = OWN + "text" if ending.lower() == "txt" else role or ending.lower()
        row |= value if ending.lower() == "json" and isinstance(value, dict) else {name: value}
        return
    if kind in _MEDIA or kind in AUDIO_SUFFIXES:
        member = replace(member, stamp=tar.stamp(data, member.offset, member.size))
    if kind in AUDIO_SUFFIXES and role.lower() in ("", "audio"):
        _set_once(row, OWN + "audio", member, data)
    elif kind in VIDEO_SUFFIXES and role.lower() in ("", "video"):
        _set_once(row, OWN + "video", member, data)
    elif kind in IMAGE_SUFFIXES and role.lower() in ("", "image"):
        _set_once(row, _STILL, member, data)
    else:
        row[f"{OWN}tracks.{role or ending.lower()}" if kind in _MEDIA else ending] = member


def _text_or_json(member: ByteRange, is_json: bool, data: Input) -> Any:
    try:
        text = data.read_at(member.offset, member.size).decode("utf-8-sig")
        value = json.loads(text) if is_json else text.strip()
        if not _is_too_deep(value):
            return value
    except ValueError as error:
        problem = f"{member.member} is unreadable ({error}). Correct it, or remove it."
        raise ManifestError(problem, data.label) from None
    except RecursionError:
        pass
    problem = f"{member.member} is nested more than {MAX_JSON_DEPTH} levels deep. Flatten it."
    raise ManifestError(problem, data.label)


def _is_too_deep(value: Any) -> bool:
    """What parses here could still overflow the stack when its record is pickled for a worker."""
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        nests = [item for item in level if isinstance(item, dict | list)]
        if not nests:
            return False
        level = [x for nest in nests for x in (nest.values() if isinstance(nest, dict) else nest)]
    return True
