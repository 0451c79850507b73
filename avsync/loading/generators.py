"""Seed the global generators of torch, `random` and numpy around a user's transform."""

from __future__ import annotations

import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_lock = threading.RLock()


def _renew_lock() -> None:
    """Replace the lock, which another thread may have held during the fork."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class GlobalGenerators:
    """Seeds them for each call of one transform, and then restores them.

    Threads share the generators with each other and with the training loop. So in threads the
    transform takes turns, unless its first call showed that it leaves the generators alone.
    """

    def __init__(self) -> None:
        self._used: bool | None = None  # by the transform, once it has run in a thread

    @contextmanager
    def seeded(self, rng: np.random.Generator, *, in_a_thread: bool) -> Iterator[None]:
        if in_a_thread and self._used is False:
            yield
            return
        with _lock:
            before = _states()
            _seed(rng)
            seeded = _comparable(_states()) if in_a_thread and not self._used else None
            try:
                yield
                if seeded:
                    self._used = _comparable(_states()) != seeded
            finally:
                _restore(before)


def _seed(rng: np.random.Generator) -> None:
    seeds = rng.integers(1 << 32, size=5).tolist()
    torch.default_generator.manual_seed(seeds[0])  # `torch.manual_seed` would seed the GPUs too
    random.seed(seeds[1] << 32 | seeds[2])
    np.random.seed(seeds[3:])


def _states() -> tuple[Any, ...]:
    return torch.get_rng_state(), random.getstate(), np.random.get_state()


def _comparable(states: tuple[Any, ...]) -> tuple[Any, ...]:
    of_torch, of_python, (_, key, *of_numpy) = states
    return of_torch.numpy().tobytes(), of_python, key.tobytes(), of_numpy


def _restore(states: tuple[Any, ...]) -> None:
    torch.set_rng_state(states[0])
    random.setstate(states[1])
    np.random.set_state(states[2])
