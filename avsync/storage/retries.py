"""Which failed requests are tried again, and for how long."""

from __future__ import annotations

import email.utils
import math
import random
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from avsync.errors import AVSyncError, ReadTimeoutError
from avsync.storage.deadline import DEFAULT_TIMEOUT, check_deadline, seconds_left

T = TypeVar("T")

_PAUSES = (0.1, 0.5)  # seconds before the second and the third attempt
_RECONNECTIONS = 4  # further attempts, without a pause, after connections that were dropped
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.2, 8.0  # seconds, while a server throttles
_CAUTIOUS_SECONDS = 2.0  # after throttling, for which reading ahead does not speed up
_THROTTLING = (429, 503)
_HTTP_ERRORS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
# aiohttp's and botocore's errors, by name since neither package need be installed.
_DROPPED = ("ServerDisconnectedError", "ClientPayloadError", "ConnectionClosedError")
_LASTING = (
    AVSyncError,
    CancelledError,
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    TypeError,  # an option that the back end does not know
    ValueError,
)
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone, and differs by worker


_throttled = 0, -math.inf  # how often this process was throttled, and when it last was


def times_throttled() -> int:
    return _throttled[0]


def was_just_throttled() -> bool:
    return time.monotonic() - _throttled[1] < _CAUTIOUS_SECONDS


def retrying(url: str, request: Callable[[], T]) -> T:
    """Return `request()`, trying again after an error that may pass.

    A fault gets three attempts, and a dropped connection seven. Throttling is waited out for as
    long as the load has time, or for `DEFAULT_TIMEOUT` outside of a load.
    """
    left = seconds_left()
    give_up = time.monotonic() + (DEFAULT_TIMEOUT if left is None else left)
    pauses, backoff, reconnections = list(_PAUSES), _FIRST_BACKOFF, _RECONNECTIONS
    while True:
        try:
            return _attempt(url, request)
        except _LASTING:
            raise
        except Exception as error:
            status, headers = response_of(error)
            if status in _THROTTLING:
                # Workers that were refused together must not all come back together.
                pause = max(_retry_after(headers), backoff * _jitter.uniform(0.5, 1))
                backoff = min(2 * backoff, _LONGEST_BACKOFF)
                _wait_for_server(url, status, pause, give_up)
            elif reconnections and _was_dropped(error):
                reconnections -= 1
            elif pauses:
                time.sleep(pauses.pop(0))
            else:
                raise
        check_deadline(url)


def _was_dropped(error: BaseException | None) -> bool:
    """Return whether a connection was made, and closed before its answer was complete."""
    while error is not None:
        if isinstance(error, ConnectionResetError) or type(error).__name__ in _DROPPED:
            return True
        error = error.__cause__ or error.__context__
    return False


def _wait_for_server(url: str, status: int, pause: float, give_up: float) -> None:
    global _throttled
    _throttled = _throttled[0] + 1, time.monotonic()
    left = give_up - time.monotonic()
    # Even if the wait is in vain: failing early would only send the next record's request.
    time.sleep(max(0, min(pause, left)))
    if pause >= left:
        raise ReadTimeoutError(
            f"the server was still busy or throttling (HTTP {status}) when the time ran out. "
            "Use fewer workers, or raise `timeout`.",
            url,
        ) from None


def _attempt(url: str, request: Callable[[], T]) -> T:
    """Return `request()`, or raise its error as the built-in type that names the cause."""
    try:
        return request()
    except AVSyncError:
        raise
    except Exception as error:
        status, cause = response_of(error)[0], error.__cause__
        if (kind := _HTTP_ERRORS.get(status)) and not isinstance(error, kind):
            raise kind(f"HTTP {status}") from error
        # fsspec reports every failed HTTP request as a missing file, even a refused connection.
        if isinstance(error, FileNotFoundError) and cause and not kind and "http" in url[:20]:
            lasting = isinstance(cause, _LASTING) and not isinstance(cause, OSError)
            wrapper = ValueError if lasting else ConnectionError
            raise wrapper(str(cause) or type(cause).__name__) from cause
        raise


def response_of(error: BaseException | None) -> tuple[int, Mapping[str, str]]:
    """Return the HTTP status and headers behind a back end's error, or 0 and no headers."""
    while error is not None:
        response: Any = getattr(error, "response", None)
        if isinstance(response, Mapping) and (facts := response.get("ResponseMetadata")):  # S3
            return facts.get("HTTPStatusCode", 0), facts.get("HTTPHeaders", {})
        for holder in (error, response):
            for name in ("status", "status_code", "code"):  # aiohttp; Hugging Face; gcsfs
                if isinstance(status := getattr(holder, name, None), int):
                    return status, getattr(holder, "headers", None) or {}
        if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs drops its 403
            return 403, {}
        error = error.__cause__
    return 0, {}


def _retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that the server asks for, which it gives as a number or as a date."""
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return email.utils.mktime_tz(date) - time.time() if date else 0
