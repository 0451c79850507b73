"""Paths and URLs, handled alike."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from avsync.errors import AVSyncError, ManifestError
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
MEDIA_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES | AUDIO_SUFFIXES
MAX_NAMED_FILES = 1_000_000
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}")
_ENDS_IN_SHARD = re.compile(r"\.(tar|parquet)\}?$", re.IGNORECASE)
_ARCHIVES = ("zip://", "tar://")
_QUERY = re.compile(r"\?[\w.%-]+=[^?]*$")
_SAFE_IN_URL = "/!$&'()*+,;=:@{}"  # with the braces of a pattern
_UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")


def _like(origin: str, place: str) -> str:
    """Return `place` with the storage options of `origin`."""
    return with_options(place, options_of(origin))


def _listed(place: str) -> list[str]:
    """Return the parts of WebDataset's `a.tar::b.tar`. Any other `::` is fsspec's chain."""
    parts = [""]
    for piece in place.split("::"):
        if _ENDS_IN_SHARD.search(without_query(parts[-1])):
            parts.append(piece)
        else:
            parts[-1] += f"::{piece}" if parts[-1] else piece
    if len(parts) == 1 or place.startswith(_ARCHIVES):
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
    """Return the path or URL of the file that is named `relative` under `root`.

    Under an HTTP root the name is escaped, and the root's query, such as a signature for the
    whole folder, is added to the file's own.
    """
    relative = relative.removeprefix("./")
    if not is_url(root):
        return os.path.join(root, relative)
    if not is_http(root):
        return _like(root, f"{root}/{relative}")
    (folder, query), (name, own) = split_query(root), _name_and_query(relative)
    if query and own:
        names = {pair.partition("=")[0] for pair in own[1:].split("&")}
        query = "".join(f"&{p}" for p in query[1:].split("&") if p.partition("=")[0] not in names)
    escaped = quote(name, _SAFE_IN_URL, errors="surrogateescape")
    return _like(root, f"{folder}/{escaped}{own}{query}")


def _name_and_query(relative: str) -> tuple[str, str]:
    """Split `a.mp4?sig=1`, but not `why?.mp4` or `watch?v=abc.mp4`, which are names of files."""
    if not (query := _QUERY.search(relative)):
        return relative, ""
    name = relative[: query.start()]
    if suffix(relative) in MEDIA_SUFFIXES and suffix(name) not in MEDIA_SUFFIXES:
        return relative, ""
    return name, query[0]


def name_under(root: str, place: str) -> str:
    """Return the name that `join` turns back into `place`, or else `place` itself."""
    name = relative_to(root, place)
    if not is_http(place):
        return name
    path, mark, query = name.partition("?")
    name = unquote(path) + mark + query
    # A signature covers the exact bytes of its URL, so another way to escape it will not do.
    is_exact = ("%" not in path and not query) or join(without_query(root), name) == place
    return name if is_exact else place


def is_within(folder: str, place: str) -> bool:
    """Return whether `place` is `folder` or lies below it, going by their text."""
    separator = "/" if is_url(folder) else os.sep
    return (place + separator).startswith(folder.rstrip(separator) + separator)


def parent(place: str) -> str:
    """Return the folder, without the file's query, which does not apply to its neighbours."""
    if not is_url(place):
        return os.path.dirname(place)
    return _like(place, without_query(place).rpartition("/")[0])


def relative_to(root: str, place: str) -> str:
    return place.removeprefix(without_query(root)).lstrip("/" + os.sep).replace(os.sep, "/")


def suffix(place: str) -> str:
    """Return the suffix in lower case. In `zip://a.mp4::b.zip`, it is that of the member."""
    place = place.partition("::")[0] if place.startswith(_ARCHIVES) else place
    return os.path.splitext(place.partition("?")[0] if is_url(place) else place)[1].lower()


def suffix_pattern(suffixes: Iterable[str]) -> str:
    """Return a regular expression that matches any of `suffixes`."""
    return f"(?:{'|'.join(map(re.escape, sorted(suffixes)))})"


def is_utf8(name: str) -> bool:
    """Return whether a file name is UTF-8. Python gives any other with lone surrogates."""
    return not _UNDECODED_BYTE.search(name)


def _kind(place: str) -> str:
    """Return "file", "directory", "missing" or "forbidden"."""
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
    """Return whether it exists and is not forbidden."""
    return _kind(place) not in ("missing", "forbidden")


def exists(place: str) -> bool:
    """Return whether it exists. Raise if a server refuses to say."""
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
    """Return the first that exists, or else the first that is forbidden, or else None.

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


def size_of(place: str) -> int | None:
    """Return a file's size in bytes, or None if it cannot be found out."""
    try:
        with reporting_io(place):
            if is_url(place):
                return int(remote.details_of(place)["size"])
            return 0 if os.path.isdir(place) else os.path.getsize(place)
    except AVSyncError:
        return None


def read_bytes(place: str) -> bytes:
    with open_input(place) as data:
        return data.read()


def fixed_folder(pattern: str) -> str:
    """Return the folder before a pattern's first wildcard."""
    return parent(_like(pattern, re.split(r"[*?\[{]", _listed(pattern)[0])[0]))


def is_pattern(place: str) -> bool:
    path = without_query(place)
    return bool(re.search(r"[*?\[]", path) or _BRACES.search(path) or _listed(place)[1:])


def matching(pattern: str) -> list[str]:
    """Return the files that a glob matches, or that `{000..127}`, `{a,b}` or `::` name."""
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
    """Return the names that braces stand for, in a shell's order. Nothing is listed."""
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
        names = (relative_to(inner, file) for file in found)
        # The links of an HTTP listing are escaped already.
        return sorted(join(folder, unquote(name) if is_http(folder) else name) for name in names)


def files_under(folder: str) -> list[str]:
    """Return every file below `folder`, apart from hidden ones."""
    return matching(join(folder if is_url(folder) else glob.escape(folder), "**/*"))
