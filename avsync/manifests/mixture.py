"""Several manifests, drawn from by weight."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from avsync.arrays import Ints
from avsync.errors import SpecError
from avsync.fields import checked, number, optional, whole
from avsync.manifests.manifest import Manifest
from avsync.manifests.read import ManifestSource, as_manifest
from avsync.record import Record


@dataclass(frozen=True, eq=False)
class Mixture(Sequence[Record]):
    """The records of all `parts` in turn. An epoch draws `draws[n]` of them from part n."""

    parts: tuple[Manifest, ...]
    draws: tuple[int, ...]

    @property
    def edges(self) -> Ints:
        """Where each part begins, and where the last one ends."""
        return np.cumsum([0, *map(len, self.parts)])

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: Any) -> Record | list[Record]:
        position: int | range = range(len(self))[index]
        if isinstance(position, range):
            return [self[at] for at in position]
        part, indices = self.part_of(position)
        return part[position - indices.start]

    def part_of(self, index: int) -> tuple[Manifest, range]:
        """Return the part that holds a record, and the indices of all that part's records."""
        edges = self.edges
        number = int(edges.searchsorted(index, "right")) - 1
        return self.parts[number], range(edges[number], edges[number + 1])

    @property
    def fingerprint(self) -> str:
        pairs = zip((part.fingerprint for part in self.parts), self.draws, strict=True)
        return hashlib.sha256(repr(list(pairs)).encode()).hexdigest()[:16]


def as_mixture(manifest: Manifest | Mixture) -> Mixture:
    return manifest if isinstance(manifest, Mixture) else Mixture((manifest,), (len(manifest),))


def mix(
    manifests: Sequence[ManifestSource],
    weights: Sequence[float] | None = None,
    *,
    epoch_size: int | None = None,
) -> Mixture:
    """Mix manifests for a `ClipDataset`.

    Each one is gone through whole, across epochs, before any of its records repeats.

    Args:
        weights: Each manifest's share of the draws. By default, its share of the records.
        epoch_size: Draws per epoch. By default, the number of records in all.
    """
    parts = tuple(map(as_manifest, manifests))
    sizes = np.array([len(part) for part in parts])
    shares = sizes if weights is None else [checked("weight", w, number(0)) for w in weights]
    if len(shares) != len(parts) or not sum(shares) or ((sizes == 0) & np.greater(shares, 0)).any():
        raise SpecError("mix needs one weight per manifest, and records in each that has weight.")
    total = checked("epoch_size", epoch_size, optional(whole(1))) or sizes.sum()
    edges = np.rint(np.cumsum([0, *shares], dtype=float) / float(sum(shares)) * total)
    return Mixture(parts, tuple(np.diff(edges).astype(int).tolist()))
