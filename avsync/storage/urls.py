"""URLs, and the storage options that travel with them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from avsync.errors import SpecError
from avsync.record import InShard, Record, Reference, Source

StorageOptions: TypeAlias = Mapping[str, Any]
T = TypeVar("T")

_URL = re.compile(r"([a-z][a-z0-9+._-]*::)*[a-z][a-z0-9+._-]+://", re.IGNORECASE)
_HTTP = re.compile(r"([a-z][a-z0-9+._-]*::)*https?://", re.IGNORECASE)


class Url(str):
    """A URL with the options that fsspec needs to open it.

    Pickle keeps the options, so they reach every worker with the record. Anything that takes
    the URL as text, such as a table, a hash or a message, cannot see them.
    """

    options: StorageOptions


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def is_remote(value: object) -> bool:
    """Return whether a source, or any of a record's sources, is behind a URL."""
    if isinstance(value, Record):
        return any(map(is_remote, sources_of(value)))
    place = value.container if isinstance(value, InShard) else value
    return isinstance(place, str) and "://" in place and not place.startswith("file://")


def sources_of(record: Record) -> list[Source]:
    """Return every file that the record names."""
    references = (reference.path for reference in record.references)
    listed = record.video, record.audio, *record.tracks.values(), *references
    return [source for source in listed if source is not None]


def is_http(text: str) -> bool:
    return bool(_HTTP.match(text))


def split_query(place: str) -> tuple[str, str]:
    """Return the place without its query, and the query with its "?". Only HTTP has queries."""
    path, mark, query = place.partition("?") if is_http(place) else (place, "", "")
    return path, mark + query


def checked_options(options: StorageOptions | None) -> StorageOptions | None:
    if options is not None and not isinstance(options, Mapping):
        # Not with the usual check, which would print the value.
        raise SpecError(
            f"Invalid storage_options: it is a {type(options).__name__}. Give a dict of the "
            'fsspec back end\'s arguments, such as {"anon": True}.'
        )
    return dict(options) if options else None


def with_options(value: T, options: StorageOptions | None) -> T:
    """Return a source, a record, or a list of them, with `options` on its URLs.

    Anything else, such as a local path, is given back as it is.
    """
    options = checked_options(options)
    return _attached(value, options) if options else value


def _attached(value: Any, options: StorageOptions) -> Any:
    if isinstance(value, str) and is_url(value):
        url = Url(value)
        url.options = options
        return url
    if isinstance(value, list | tuple):
        return [_attached(item, options) for item in value]
    if isinstance(value, Record):
        changes = {n: _attached(getattr(value, n), options) for n in ("video", "audio")}
        tracks = {name: _attached(track, options) for name, track in value.tracks.items()}
        references = [Reference(r.type, _attached(r.path, options)) for r in value.references]
        return dataclasses.replace(value, **changes, tracks=tracks, references=references)
    if isinstance(value, InShard):
        return dataclasses.replace(value, container=_attached(value.container, options))
    return value


def options_of(value: object) -> StorageOptions | None:
    """Return the options that a source carries, or those of a record's first source with any."""
    if isinstance(value, Record):
        found = map(options_of, sources_of(value))
        return next(filter(None, found), None)
    place = value.container if isinstance(value, InShard) else value
    return place.options if isinstance(place, Url) else None


def shared_options(items: Iterable[object]) -> StorageOptions | None:
    """Return the one set of options that these records or sources carry, or raise."""
    carried = filter(None, map(options_of, items))
    first = next(carried, None)
    if any(options != first for options in carried):
        raise SpecError(
            "The records have different storage_options, but a manifest has one set. Read a "
            "manifest for each set, and join them with `mix`."
        )
    return first
