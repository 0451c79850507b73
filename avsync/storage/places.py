"""Paths and URLs, handled alike."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable

from avsync.errors import ManifestError
from avsync.record import InShard, Source, source_cell
from avsync.storage import remote
from avsync.storage.retries import retrying
from avsync.storage.sources import open_input, reporting_io
from avsync.storage.urls import is_http, is_url, options_of, split_query, with_options

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".3gp", ".ogv", ".mxf", ".gif"),
}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif"}
AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".opus"}
MAX_NAMED_FILES = 1_000_000
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}")
_ENDS_IN_SHARD = re.compile(r"\.(tar|parquet)\}?$", re.IGNORECASE)
_UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")


def _like(origin: str, place: str) -> str:
    """`place`, which was made from `origin`, with its storage options."""
    return with_options(place, options_of(origin))


def _listed(place: str) -> list[str]:
    """The parts of WebDataset's `a.tar::b.tar`. Any other `::` chains fsspec file systems."""
    parts = [""]
    for piece in place.split("::"):
        if _ENDS_IN_SHARD.search(without_query(parts[-1])):
            parts.append(piece)
        else:
            parts[-1] += f"::{piece}" if parts[-1] else piece
    if len(parts) == 1 or place.startswith(("zip://", "tar://")):
        return [place]
    return [_like(place, part) for part in parts]


def without_query(place: str) -> str:
    return _like(place, split_query(place)[0])


def absolute(place: str | os.PathLike[str]) -> str:
    place = os.fspath(place)
    if len(parts := _listed(place)) > 1:
        return _like(place, "::".join(map(absolute, parts)))
    if not is_url(place):
        return os.path.abspath(os.path.expanduser(place))
    path, query = split_query(place)
    return _like(place, path.rstrip("/") + query)


def is_relative(place: str) -> bool:
    return not (is_url(place) or os.path.isabs(place) or place.startswith("~/"))


def join(root: str, relative: str) -> str:
    """A root's query, such as a signature for a whole folder, goes to each file in it."""
    relative = relative.removeprefix("./")
    if not is_url(root):
        return os.path.join(root, relative)
    folder, query = split_query(root)
    place = f"{folder}/{relative}"
    if query and (own := split_query(place)[1]):
        names = {pair.partition("=")[0] for pair in own[1:].split("&")}
        query = "".join(f"&{p}" for p in query[1:].split("&") if p.partition("=")[0] not in names)
    return _like(root, place + query)


def parent(place: str) -> str:
    """The folder. As in a browser, a file's query is its own, and not that of its neighbours."""
    if not is_url(place):
        return os.path.dirname(place)
    return _like(place, without_query(place).rpartition("/")[0])


def relative_to(root: str, place: str) -> str:
    return place.removeprefix(without_query(root)).lstrip("/" + os.sep).replace(os.sep, "/")


def suffix(place: str) -> str:
    return os.path.splitext(place.partition("?")[0] if is_url(place) else place)[1].lower()


def is_utf8(name: str) -> bool:
    """Python keeps the bytes of any other name as lone surrogates, which no table can hold."""
    return not _UNDECODED_BYTE.search(name)


def _kind(place: str) -> str:
    """One of "file", "directory", "missing" and "forbidden"."""
    if not is_url(place):
        if not os.path.exists(place):
            return "missing"
        return "directory" if os.path.isdir(place) else "file"
    with reporting_io(place):
        try:
            return str(remote.details_of(place)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return "missing"
        except PermissionError:
            return "forbidden"


def is_visible(place: str) -> bool:
    """For guessing at names: whether it exists, and is not forbidden."""
    return _kind(place) not in ("missing", "forbidden")


def exists(place: str) -> bool:
    """Raises if a server refuses to say, since a forbidden file is not a missing one."""
    if not is_url(place):
        return os.path.exists(place)
    if is_pattern(place):
        return len(_listed(place)) == 1 and is_visible(place)
    with reporting_io(place):
        try:
            return bool(remote.details_of(place))
        except (FileNotFoundError, NotADirectoryError):
            return False


def first_existing(tries: Iterable[str]) -> str | None:
    """The first that exists, or else the first that is forbidden, or else None.

    A server that does not let its files be listed calls the missing ones forbidden too.
    """
    forbidden = None
    for place in tries:
        kind = _kind(place)
        if kind == "forbidden":
            forbidden = forbidden or place
        elif kind != "missing":
            return place
    return forbidden


def is_folder(place: str) -> bool:
    return not is_http(place) and len(_listed(place)) == 1 and _kind(place) == "directory"


def version(source: Source) -> str:
    """Text that changes when the source's file does."""
    place = source.container if isinstance(source, InShard) else source
    place = place if isinstance(place, str) else source_cell(place)
    if not is_url(place):
        facts = os.stat(os.path.expanduser(place))
        return f"{facts.st_size}:{facts.st_mtime_ns}"
    details = remote.details_of(place)
    return f"{details['size']}:{remote.version_in(details)}"


def read_bytes(place: str) -> bytes:
    with open_input(place) as data:
        return data.read()


def fixed_folder(pattern: str) -> str:
    """The folder before a pattern's first wildcard."""
    return parent(_like(pattern, re.split(r"[*?\[{]", _listed(pattern)[0])[0]))


def is_pattern(place: str) -> bool:
    path = without_query(place)
    return bool(re.search(r"[*?\[]", path) or _BRACES.search(path) or _listed(place)[1:])


def matching(pattern: str) -> list[str]:
    """The files that a glob matches, and those that `{000..127}`, `{a,b}` and `::` name."""
    files = []
    for part in _listed(pattern):
        # Braces may be part of a real name.
        if not is_url(part) and (found := _globbed(part)):
            files += found
            continue
        for name in _expanded(part):
            files += _globbed(name) if is_pattern(name) else [name]
    return files


def _expanded(pattern: str) -> list[str]:
    """The names that braces stand for, in a shell's order. Nothing is listed."""
    (path, query), names = split_query(pattern), []
    pending = [path]
    while pending:
        name = pending.pop()
        if not (braces := _BRACES.search(name)):
            names.append(_like(pattern, name + query))
            continue
        first, last, listed = braces.groups()
        choices = listed.split(",") if listed else range(int(first), int(last) + 1)
        if len(names) + len(pending) + len(choices) > MAX_NAMED_FILES:
            raise ManifestError(
                f"it names over {MAX_NAMED_FILES:,} files. Check its braces.", pattern
            )
        texts = (str(choice).zfill(len(first or "")) for choice in reversed(choices))
        pending += [name[: braces.start()] + text + name[braces.end() :] for text in texts]
    return list(dict.fromkeys(names))  # braces inside braces repeat their neighbours


def _globbed(pattern: str) -> list[str]:
    if not is_url(pattern):
        return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    with reporting_io(pattern):
        filesystem, path = remote.locate(pattern)
        folder, inner = fixed_folder(pattern), fixed_folder(path)
        found = retrying(pattern, lambda: filesystem.glob(path))
        return sorted(join(folder, relative_to(inner, file)) for file in found)


def files_under(folder: str) -> list[str]:
    """Every file below `folder`, apart from hidden ones."""
    return matching(join(folder if is_url(folder) else glob.escape(folder), "**/*"))
