"""fsspec file systems: one for each process, with the settings that avsync needs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from avsync.storage.retries import retrying
from avsync.storage.urls import options_of, split_query

# The last two are Hugging Face's, whose files have no date unless it is asked for separately.
_VERSION_KEYS = (
    *("ETag", "etag", "mtime", "Last-Modified", "LastModified", "updated", "created"),
    *("blob_id", "xet_hash"),
)
_ENCODED_URL = re.compile(r"https?://(?:[\w.~:/?@!$&'()*+,;=-]|%[0-9a-fA-F]{2})*", re.ASCII)

_CONNECTIONS = 64  # botocore's ten would hold up reading ahead

# A forked worker drops fsspec's cached clients. Collecting one there would close its sockets in
# the event loop that the parent still uses, and the parent's next request would stall.
_never_collected: dict[int, Any] = {}


def locate(url: str) -> tuple[Any, str]:
    """Return the file system and the path in it.

    Never keep the result: fsspec caches it per process, and a copy that crosses a fork hangs.
    """
    import fsspec  # slow to import, and local files do not need it

    options = _options_for(url)
    is_s3 = url.startswith(("s3://", "s3a://"))
    if is_s3:
        # botocore and s3fs each make five attempts, which multiply with ours into minutes.
        ours = {
            "retries": {"mode": "standard", "total_max_attempts": 2},
            "max_pool_connections": _CONNECTIONS,
        }
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = ours | configured | options.get("config_kwargs", {})
        options.setdefault("use_listings_cache", False)
    elif split_query(url)[1] and _ENCODED_URL.fullmatch(url):
        options.setdefault("encoded", True)  # a signature covers the very bytes of its URL
    filesystem, path = fsspec.core.url_to_fs(str(url), **options)
    if filesystem.async_impl and filesystem.cachable:
        _never_collected[id(filesystem)] = filesystem
    if type(filesystem).async_impl:
        filesystem = _first_alike(filesystem)
    if is_s3:
        filesystem.retries = 1
    return filesystem, path


def _first_alike(filesystem: Any) -> Any:
    """Return the process's first file system with the same arguments.

    Older releases of fsspec make one for each thread, and each would open a client of its own.
    """
    arguments = attrgetter("storage_args", "storage_options")
    cached = list(type(filesystem)._cache.values())  # noqa: SLF001
    return next((one for one in cached if arguments(one) == arguments(filesystem)), filesystem)


def _options_for(url: str) -> dict[str, Any]:
    """Return the URL's options. Those under a protocol's name, such as "s3", are for it alone."""
    import fsspec

    options = dict(options_of(url) or {})
    protocols = re.findall(r"(?:^|(?<=::))\w+(?=://|::)", url)
    if not options or len(protocols) > 1:  # fsspec itself divides the options of a chained URL
        return options
    named = {name: options.pop(name) for name in fsspec.available_protocols() if name in options}
    return options | dict(named.get(url.partition("://")[0], {}))


def details_of(url: str) -> Mapping[str, Any]:
    """Return the file system's `info`. For a file, this needs no permission to list."""
    filesystem, path = locate(url)
    return retrying(url, lambda: filesystem.info(path))  # type: ignore[no-any-return]


def version_in(details: Mapping[str, Any]) -> str | None:
    """Return the text in an `info` or in headers that changes with the content, if there is any."""
    return next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), None)
