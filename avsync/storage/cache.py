"""A bounded, per-process cache of what was learnt about files."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from avsync.storage.remote.read_ahead import one_at_a_time

T = TypeVar("T")

# Bytes charged on top, so that a large corpus of short files fills the cache with few of them.
PER_ENTRY = 64 << 10


class SizedCache:
    """Keeps the most recently used values that fit in `capacity` bytes, and always the last."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.clear()
        if hasattr(os, "register_at_fork"):  # another thread may hold the lock during a fork
            os.register_at_fork(after_in_child=self.clear)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._used = 0

    def find(self, key: Hashable) -> Any:
        """Return the value, or None."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def get(self, key: Hashable, build: Callable[[], T], size: Callable[[T], int]) -> T:
        """Return the value, which is built only once however many threads ask for it."""
        found: T | None = self.find(key)
        if found is None:
            with one_at_a_time((self, key)):
                found = self.find(key)
                return self._add(key, build(), size) if found is None else found
        return found

    def _add(self, key: Hashable, value: T, size: Callable[[T], int]) -> T:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value, size(value)
                self._used += self._entries[key][1]
            while self._used > self._capacity and len(self._entries) > 1:
                self._used -= self._entries.popitem(last=False)[1][1]
        return value


indexes = SizedCache(64 << 20)
