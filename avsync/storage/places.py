"""Paths and URLs, handled alike."""

from __future__ import annotations

import glob
import os
import re

from avsync.storage import remote
from avsync.storage.sources import is_url, open_input, reporting_io

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".3gp", ".ogv", ".mxf", ".gif"),
}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif"}
AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".opus"}
_BRACE_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


def absolute(place: str | os.PathLike[str]) -> str:
    place = os.fspath(place)
    return place.rstrip("/") if is_url(place) else os.path.abspath(os.path.expanduser(place))


def is_relative(place: str) -> bool:
    return not (is_url(place) or os.path.isabs(place) or place.startswith("~/"))


def join(root: str, relative: str) -> str:
    relative = relative.removeprefix("./")
    return f"{root}/{relative}" if is_url(root) else os.path.join(root, relative)


def parent(place: str) -> str:
    return place.rpartition("/")[0] if is_url(place) else os.path.dirname(place)


def relative_to(root: str, place: str) -> str:
    return place.removeprefix(root).lstrip("/" + os.sep).replace(os.sep, "/")


def suffix(place: str) -> str:
    return os.path.splitext(place.partition("?")[0] if is_url(place) else place)[1].lower()


def exists(place: str) -> bool:
    if not is_url(place):
        return os.path.exists(place)
    with reporting_io(place):
        filesystem, path = remote.locate(place)
        return bool(filesystem.exists(path))


def is_folder(place: str) -> bool:
    if not is_url(place):
        return os.path.isdir(place)
    with reporting_io(place):
        filesystem, path = remote.locate(place)
        return not place.startswith("http") and bool(filesystem.isdir(path))


def version(place: str) -> str:
    """Text that changes when the file does."""
    if not is_url(place):
        facts = os.stat(os.path.expanduser(place))
        return f"{facts.st_size}:{facts.st_mtime_ns}"
    filesystem, path = remote.locate(place)
    details = filesystem.info(path)
    return f"{details['size']}:{remote.version_in(details)}"


def read_bytes(place: str) -> bytes:
    with open_input(place) as data:
        return data.read()


def fixed_folder(pattern: str) -> str:
    """The folder before a pattern's first wildcard."""
    return parent(re.split(r"[*?\[{]", pattern)[0])


def is_pattern(place: str) -> bool:
    wildcards = r"[*\[]" if place.startswith("http") else r"[*?\[]"  # a URL's ? begins its query
    return bool(re.search(wildcards, place) or _BRACE_RANGE.search(place))


def matching(pattern: str) -> list[str]:
    """The files that a glob matches, or that a range such as {000..127} names, in order."""
    if span := _BRACE_RANGE.search(pattern):
        numbers = (str(n).zfill(len(span[1])) for n in range(int(span[1]), int(span[2]) + 1))
        names = [pattern[: span.start()] + number + pattern[span.end() :] for number in numbers]
        return [file for name in names for file in (matching(name) if is_pattern(name) else [name])]
    if not is_url(pattern):
        return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    with reporting_io(pattern):
        filesystem, path = remote.locate(pattern)
        folder, inner = fixed_folder(pattern), fixed_folder(path)
        return sorted(join(folder, relative_to(inner, file)) for file in filesystem.glob(path))


def files_under(folder: str) -> list[str]:
    """Every file below `folder`, apart from hidden ones."""
    return matching(join(folder if is_url(folder) else glob.escape(folder), "**/*"))
