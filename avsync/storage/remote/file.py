"""A file on a server, of which little more is fetched than is read."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from avsync.errors import UnreadableFileError
from avsync.storage.deadline import check_deadline
from avsync.storage.remote.requests import Answer, LargeAnswerError, requests_for
from avsync.storage.retries import retrying

# A request is small after a jump, and grows fourfold for as long as the reader goes straight on.
FIRST_REQUEST, _LARGEST_READ_AHEAD = 64 << 10, 2 << 20
_KEPT_BYTES = 32 << 20  # a clip's sound and its pictures are two passes over the same bytes
_MOST_EXPECTED_BYTES = 16 << 20  # the rest of a longer read is fetched as the reader gets there
_MERGED_GAP = 128 << 10  # fetching this much in between costs less than another request
_MOST_RANGES = 8  # that one file has in flight
_SAMPLE_BYTES = 8 << 10
_POLL_SECONDS = 0.05
SMALL_FILE = 4 << 20  # bytes, which take about as long to send as a round trip does

_is_waited_for = ContextVar("is_waited_for", default=False)


@contextmanager
def saving_round_trips() -> Iterator[None]:
    """Fetch all of a small file once a read leaves its first bytes. This is for a single load.

    An ordinary MP4 would otherwise take a request for its index, and only then one for the clip.
    """
    token = _is_waited_for.set(True)
    try:
        yield
    finally:
        _is_waited_for.reset(token)


class _Sent(NamedTuple):
    start: int
    stop: int
    answer: Future[Answer]


def content_changed(name: str) -> UnreadableFileError:
    return UnreadableFileError(
        "the file changed while it was being read. Load it again once it has been written.", name
    )


class RemoteFile:
    """Reads any range, and raises if two answers are from different versions of the file.

    Args:
        near: Where the first request starts. Its answer gives the size and the version.
        before_request: Called with the size of each answer before it is fetched, and may delay it.

    Attributes:
        version: Changes when the content does. None if the server gives no such thing.
    """

    def __init__(
        self, url: str, near: int = 0, before_request: Callable[[int], None] | None = None
    ) -> None:
        self._url, self._before_request = url, before_request or (lambda size: None)
        self._requests = requests_for(url, refusing_large=before_request is not None)
        self._sent: list[_Sent] = []
        self._expected: list[tuple[int, int]] = []
        first = self._fetch(near, near + FIRST_REQUEST)
        if near and not first.content:  # the file ends before that place
            first = self._fetch(0, FIRST_REQUEST)
        self.size, self.version = first.size, first.version
        self._answers = deque([first])
        self._sample = first.start, first.content[:_SAMPLE_BYTES]

    def expect(self, start: int, stop: int) -> None:
        """Note a range that will be read. `request_expected` asks for it."""
        self._expected.append((start, min(stop, self.size)))

    def request_expected(self) -> None:
        """Start the requests for the noted ranges, merged, without waiting for their answers."""
        ranges, self._expected = self._expected, []
        missing = (part for wanted in ranges for part in self._missing(*wanted))
        room = _MOST_EXPECTED_BYTES - sum(sent.stop - sent.start for sent in self._sent)
        for start, stop in _merged(missing)[: max(0, _MOST_RANGES - len(self._sent))]:
            if (stop := min(stop, start + room)) > start:
                self._sent.append(self._send(start, stop))
                room -= stop - start

    def at_hand(self, position: int, count: int) -> int:
        """Return how many of these bytes, from the first on, are here or on their way."""
        gap = next(iter(self._missing(position, position + count)), None)
        return gap[0] - position if gap else count

    def read_at(self, position: int, count: int) -> bytes:
        stop = min(self.size, position + count)
        pieces = []
        while position < stop:
            answer = self._held(position) or self._awaited(position) or self._asked(position, stop)
            pieces.append(answer.content[position - answer.start : stop - answer.start])
            position += len(pieces[-1])
        return b"".join(pieces)

    def close(self) -> None:
        for sent in self._sent:
            sent.answer.cancel()
        self._sent.clear()
        self._answers.clear()
        self._requests.close()

    def _covered(self) -> list[tuple[int, int]]:
        """Return the ranges that are here or on their way, in order."""
        held = ((answer.start, answer.start + len(answer.content)) for answer in self._answers)
        return sorted([*held, *((sent.start, sent.stop) for sent in self._sent)])

    def _missing(self, start: int, stop: int) -> Iterable[tuple[int, int]]:
        for low, high in [*self._covered(), (stop, stop)]:
            if start < min(low, stop):
                yield start, min(low, stop)
            start = max(start, high)

    def _held(self, position: int) -> Answer | None:
        for answer in reversed(self._answers):
            if 0 <= position - answer.start < len(answer.content):
                return answer
        return None

    def _awaited(self, position: int) -> Answer | None:
        """Wait for a request that is on its way. If it fails, the caller makes its own."""
        sent = next((sent for sent in self._sent if sent.start <= position < sent.stop), None)
        if sent is None:
            return None
        self._sent.remove(sent)
        self._keep(self._fetch(sent.start, sent.stop, sent))
        return self._held(position)

    def _asked(self, position: int, stop: int) -> Answer:
        count = FIRST_REQUEST
        if _is_waited_for.get() and self.size <= SMALL_FILE and not self._sent:
            self.expect(0, self.size)
            self.request_expected()
            if answer := self._awaited(position):
                return answer
        for low, high in self._covered():
            if 0 <= position - high <= FIRST_REQUEST:
                count = max(count, min(4 * (high - low), _LARGEST_READ_AHEAD))
        start, stop = next(
            iter(self._missing(position, min(self.size, max(stop, position + count))))
        )
        self._keep(self._fetch(start, stop))
        if answer := self._held(position):
            return answer
        raise ConnectionError(f"the server did not send byte {position:,}, which was asked for")

    def _keep(self, answer: Answer) -> None:
        if not self._is_same_file(answer):
            raise content_changed(self._url)
        goes_straight_on = self._held(answer.start - 1)
        self._answers.append(answer)
        kept = sum(len(one.content) for one in self._answers)
        while kept > _KEPT_BYTES and len(self._answers) > 1:
            kept -= len(self._answers.popleft().content)
        if goes_straight_on and len(answer.content) >= _LARGEST_READ_AHEAD:
            end = answer.start + len(answer.content)  # the next block comes while this is decoded
            self.expect(end, end + _LARGEST_READ_AHEAD)
            self.request_expected()

    def _is_same_file(self, answer: Answer) -> bool:
        """Compare the size and the version, or without a version the bytes that came first."""
        if answer.size != self.size or answer.version:
            return (answer.size, answer.version) == (self.size, self.version)
        start, sample = self._sample
        again = self._fetch(start, start + len(sample))
        return again.content[(at := start - again.start) : at + len(sample)] == sample

    def _send(self, start: int, stop: int) -> _Sent:
        self._before_request(stop - start)
        return _Sent(start, stop, self._requests.send(start, stop))

    def _fetch(self, start: int, stop: int, sent: _Sent | None = None) -> Answer:
        """Return the answer for a range. `sent` is its first attempt, if that was made already."""
        attempts = [sent] if sent else []

        def attempt() -> Answer:
            return _result(
                (attempts.pop() if attempts else self._send(start, stop)).answer, self._url
            )

        try:
            return retrying(self._url, attempt)
        except LargeAnswerError as answer:
            self._before_request(answer.size or sys.maxsize)
            self._requests = requests_for(self._url)
        return retrying(self._url, attempt)


def _result(answer: Future[Answer], url: str) -> Answer:
    """Wait for an answer, for as long as the load has time and is wanted."""
    try:
        while not answer.done():
            check_deadline(url)
            with suppress(TimeoutError):
                answer.exception(_POLL_SECONDS)
        return answer.result()
    finally:
        answer.cancel()
        del answer  # or its error's traceback would keep it, and the callers' bytes, in a cycle


def _merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if merged and start - merged[-1][1] <= _MERGED_GAP:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged
