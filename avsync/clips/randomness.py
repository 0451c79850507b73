"""Random draws keyed by position, so that they do not depend on who makes them or when."""

from __future__ import annotations

import secrets
import zlib
from dataclasses import dataclass

import numpy as np

from avsync.fields import checked, whole


@dataclass(frozen=True)
class Randomness:
    key: tuple[int, ...]

    @classmethod
    def from_seed(cls, seed: int | None) -> Randomness:
        """Return the draws of `seed`, or of a fresh seed for None."""
        return cls((secrets.randbits(63) if seed is None else checked("seed", seed, whole(0)),))

    def at(self, *position: int) -> Randomness:
        return Randomness(self.key + position)

    def for_(self, purpose: str) -> np.random.Generator:
        """Return the generator for one purpose. Switching a feature on changes no other's draws."""
        position = (*self.key[1:], zlib.crc32(purpose.encode()))
        return np.random.default_rng(np.random.SeedSequence(self.key[0], spawn_key=position))


UNSEEDED = Randomness((0,))  # for work whose result no random choice affects
