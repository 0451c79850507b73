"""The samples of a tar shard, grouped by their members' names as in WebDataset."""

from __future__ import annotations

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from avsync.errors import ManifestError
from avsync.manifests.columns import OWN, STANDARD_TRACKS, TRACK
from avsync.manifests.formats.encoding import as_utf8
from avsync.manifests.rows import TOO_DEEP, Rows, is_too_deep
from avsync.record import ByteRange
from avsync.storage import tar
from avsync.storage.places import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_utf8
from avsync.storage.sources import Input, open_input

_TRACK_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES | {".npy", ".npz"}
_KNOWN_ROLES = {"video", "image", "audio", *STANDARD_TRACKS}
_STILL = OWN + "still"
_METADATA = re.compile(r"__[^/]*__($|/)")  # WebDataset skips these, and all that is in them


def read_samples(place: str, cited: str, encoding: str | None) -> Rows:
    """Return a row for each sample. Of the media, only the first bytes are read, for a stamp."""
    samples: dict[str, dict[str, Any]] = {}
    with open_input(place) as data:
        members = dict(_members(data, cited))
        for (name, member), key in zip(members.items(), _keys(list(members)), strict=True):
            row = samples.setdefault(key, {OWN + "id": key})
            _add(row, name.removeprefix(f"{key}."), member, data, encoding)
    for key, row in samples.items():
        if still := row.pop(_STILL, None):
            row[OWN + (TRACK + "ref" if OWN + "video" in row else "video")] = still
        row.setdefault(OWN + "video", ByteRange(cited, key, 0, 0))  # which fails when it is loaded
        row.setdefault(OWN + "audio", None)  # a path in its JSON says where the sound came from
    return replace(Rows.from_mappings(place, samples.values()), may_be_cut=True)


def _members(data: Input, cited: str) -> Iterator[tuple[str, ByteRange]]:
    """Yield the name and the place of each file that belongs to a sample."""
    members = tar.members(data)
    files = {member.name: member for member in members if member.isfile()}
    for member in members:
        name = member.name.removeprefix("./")
        stem, _, ending = posixpath.basename(name).partition(".")
        if member.isdir() or not (stem and ending) or _METADATA.match(name):
            continue
        content = files.get(member.linkname) if member.islnk() else files.get(member.name)
        if content is None or content.issparse() or (member.isfile() and content is not member):
            raise ManifestError(
                f"{member.name} is a symbolic link, is sparse or occurs twice. "
                "Make the tar again from plain files with different names.",
                data.label,
            )
        if not is_utf8(name):
            raise ManifestError(f"the name {name!r} is not UTF-8. Rename the member.", data.label)
        yield name, ByteRange(cited, member.name, content.offset_data, content.size)


def _splits(stem: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read `stem` as KEY.ROLE, the shortest key first."""
    for at in range(stem.rfind("/") + 1, len(stem)):
        if stem[at] == ".":
            yield stem[:at], stem[at + 1 :]


def _keys(names: Sequence[str]) -> list[str]:
    """Return the sample of each member.

    A dot may begin a role, as in `1.control.mp4`, or be part of the sample's name, as in
    `talk_0.5_1.5.mp4`. The other members show which.
    """
    stems = [name.rpartition(".")[0] for name in names]
    suffixes: dict[str, set[str]] = defaultdict(set)
    for name, stem in zip(names, stems, strict=True):
        suffixes[stem].add(name[len(stem) :].lower())
    videos = {stem for stem, own in suffixes.items() if own & VIDEO_SUFFIXES}
    captioned = {stem for stem in videos if ".txt" in suffixes[stem]}
    pictures = {stem for stem, own in suffixes.items() if own & IMAGE_SUFFIXES} | videos
    splits = [split for stem in suffixes for split in _splits(stem)]
    keys = suffixes.keys() | {key for key, role in splits if role.lower() in _KNOWN_ROLES}
    roles = _KNOWN_ROLES | {
        role.lower()
        for key, role in splits
        if key in keys and role[:1].isalpha() and f"{key}.{role}" not in captioned
    }

    def key_of(stem: str) -> str:
        for key, role in _splits(stem):
            if role.lower() in (_KNOWN_ROLES if stem in captioned else roles):
                return key
            # `1.0.jpg` belongs to `1.mp4` or `1.json`, but not to `1.jpg`.
            takes_pictures = key in videos or (key in suffixes and key not in pictures)
            if stem not in videos and (takes_pictures if stem in pictures else key in keys):
                return key
        return stem

    key_by_stem = {stem: key_of(stem) for stem in suffixes}
    return [key_by_stem[stem] for stem in stems]


def _set_once(row: dict[str, Any], field: str, member: ByteRange, data: Input) -> None:
    if isinstance(other := row.get(field), ByteRange):
        raise ManifestError(
            f"{other.member} and {member.member} are both the sample's "
            f"{field.removeprefix(OWN)}. Remove one, or name it like KEY.control.mp4.",
            data.label,
        )
    row[field] = member


def _add(
    row: dict[str, Any], ending: str, member: ByteRange, data: Input, encoding: str | None
) -> None:
    """Put a member into its sample's row. `ending` is its name after the sample's."""
    role, _, kind = ending.rpartition(".")
    kind = "." + kind.lower()
    if kind in (".txt", ".json", ".cls"):
        content = data.read_at(member.offset, member.size)
        text = as_utf8(content, f"{data.label}, {member.member}", encoding).decode()
        value = _parsed(text, member, data) if kind == ".json" else text.strip()
        name = OWN + "text" if ending.lower() == "txt" else role or ending.lower()
        row |= value if ending.lower() == "json" and isinstance(value, dict) else {name: value}
        return
    if kind in _TRACK_SUFFIXES or kind in AUDIO_SUFFIXES:
        member = replace(member, stamp=tar.stamp(data, member.offset, member.size))
    if kind in AUDIO_SUFFIXES and role.lower() in ("", "audio"):
        _set_once(row, OWN + "audio", member, data)
    elif kind in VIDEO_SUFFIXES and role.lower() in ("", "video"):
        _set_once(row, OWN + "video", member, data)
    elif kind in IMAGE_SUFFIXES and role.lower() in ("", "image"):
        _set_once(row, _STILL, member, data)
    elif kind in _TRACK_SUFFIXES or kind in AUDIO_SUFFIXES:
        _set_once(row, OWN + TRACK + (role or ending.lower()), member, data)
    else:
        row[ending] = member


def _parsed(text: str, member: ByteRange, data: Input) -> Any:
    try:
        value = json.loads(text)
        if not is_too_deep(value):
            return value
    except ValueError as error:
        problem = f"{member.member} is unreadable ({error}). Correct it, or remove it."
        raise ManifestError(problem, data.label) from None
    except RecursionError:
        pass
    raise ManifestError(f"{member.member}: {TOO_DEEP}", data.label)
