"""Overlap slow reads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int
) -> Iterator[R]:
    """`map` in threads, with at most `ahead` results waiting. `Executor.map` would take all."""
    pool = ThreadPoolExecutor(threads, "avsync")
    submitted = (pool.submit(function, item) for item in items)
    try:
        pending = deque(islice(submitted, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(submitted, 1))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
