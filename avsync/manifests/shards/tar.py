"""WebDataset-style tar shards: files that share a name up to its first dot are one sample."""

from __future__ import annotations

import json
import posixpath
import tarfile
from typing import Any

from avsync.errors import ManifestError, TruncatedMediaError
from avsync.record import ByteRange
from avsync.storage.places import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from avsync.storage.sources import Input, open_input

_MEDIA = VIDEO_SUFFIXES | IMAGE_SUFFIXES | {".npy"}
_OWN = "avsync_"
_STILL = _OWN + "still"


def read_samples(place: str, cited: str) -> list[dict[str, Any]]:
    """One row per sample. Only headers, captions and JSON are read."""
    samples: dict[str, dict[str, Any]] = {}
    with open_input(place) as data:
        members = _members(data)
        files = {member.name: member for member in members if member.isfile()}
        for member in members:
            folder, file = posixpath.split(member.name.removeprefix("./"))
            stem, _, ending = file.partition(".")
            if member.isdir() or not (stem and ending):
                continue
            content = files.get(member.linkname) if member.islnk() else files.get(member.name)
            if content is None or content.issparse() or (member.isfile() and content is not member):
                raise ManifestError(
                    f"{member.name} is a symbolic link, is sparse or occurs twice. "
                    "Make the tar again from plain files with different names.",
                    place,
                )
            key = posixpath.join(folder, stem)
            row = samples.setdefault(key, {_OWN + "id": key})
            _add(
                row, ending, ByteRange(cited, member.name, content.offset_data, content.size), data
            )
    for key, row in samples.items():
        if still := row.pop(_STILL, None):
            row[_OWN + ("tracks.ref" if _OWN + "video" in row else "video")] = still
        if _OWN + "video" not in row:
            raise ManifestError(f"the sample {key!r} has no video or image. Remove it.", place)
        # The members are the sample: paths and times in its JSON describe where it was cut from.
        row |= {_OWN + name: row.get(_OWN + name) for name in ("audio", "start", "end")}
    return list(samples.values())


def _members(data: Input) -> list[tarfile.TarInfo]:
    if data.read_at(0, 2) == b"\x1f\x8b":
        raise ManifestError("a compressed tar has no random access. Gunzip it first.", data.label)
    try:
        file: Any = data
        with tarfile.open(fileobj=file, mode="r:") as archive:
            members, end = archive.getmembers(), archive.offset
    except tarfile.TarError as error:
        raise TruncatedMediaError(
            f"the tar is cut off or damaged ({error}). Fetch it again.", data.label
        ) from error
    # tarfile stops quietly at a damaged header, or at a cut between two members.
    if data.read_at(end, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise TruncatedMediaError(
            f"the tar is cut off or damaged after {len(members)} members. Fetch it again.",
            data.label,
        )
    return members


def _set_once(row: dict[str, Any], field: str, member: ByteRange, data: Input) -> None:
    if isinstance(other := row.get(field), ByteRange):
        raise ManifestError(
            f"{other.member} and {member.member} are both the sample's "
            f"{field.removeprefix(_OWN)}. Remove one, or name it like KEY.control.mp4.",
            data.label,
        )
    row[field] = member


def _add(row: dict[str, Any], ending: str, member: ByteRange, data: Input) -> None:
    role, _, kind = ending.rpartition(".")
    kind = "." + kind.lower()
    if kind in (".txt", ".json", ".cls"):
        try:
            text = data.read_at(member.offset, member.size).decode("utf-8-sig")
            value = json.loads(text) if kind == ".json" else text.strip()
        except ValueError as error:
            raise ManifestError(f"{member.member} is unreadable ({error}).", data.label) from None
        name = _OWN + "text" if ending == "txt" else role or ending
        row |= value if ending == "json" and isinstance(value, dict) else {name: value}
    elif kind in AUDIO_SUFFIXES and role in ("", "audio"):
        _set_once(row, _OWN + "audio", member, data)
    elif kind in VIDEO_SUFFIXES and role in ("", "video"):
        _set_once(row, _OWN + "video", member, data)
    elif kind in IMAGE_SUFFIXES and role in ("", "image"):
        _set_once(row, _STILL, member, data)
    else:
        row[f"{_OWN}tracks.{role or ending}" if kind in _MEDIA else ending] = member
