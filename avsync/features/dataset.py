"""`FeatureDataset`: the samples of a feature store, as a torch dataset."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from avsync.errors import StateError
from avsync.features.store import FeatureStore
from avsync.redaction import printable, redact
from avsync.spec import ClipSpec
from avsync.spec.stored import fingerprints_before_0_3
from avsync.storage.urls import StorageOptions


class FeatureDataset(Dataset[dict[str, Any]]):
    """The samples of a feature store, for any DataLoader.

    A sample maps each feature to its tensor, and "sample_index" to its number. Those that
    `write_features` wrote also have the clip's "id" and "text".

    Args:
        folder: The store's folder or URL.
        features: The features to read. By default, all.
        spec: Refuse a store that was not written with this spec.
        storage_options: As for `read_manifest`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        features: Sequence[str] | None = None,
        *,
        spec: ClipSpec | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        wanted = [features] if isinstance(features, str) else features
        store = FeatureStore(folder, wanted, storage_options)
        self._store, self.features, self.metadata = store, store.features, store.metadata
        if spec is not None and not _was_written_with(spec, self.metadata):
            raise StateError(
                f"it was written with the spec {self.metadata.get('spec', 'of another tool')}, "
                f"not {spec}. Write a store for this spec, or leave `spec` out.",
                store.folder,
            )
        if store.unwritten:
            warnings.warn(
                f"{printable(redact(store.folder))} lacks {store.unwritten:,} of its planned "
                "samples. Run write_features again, which adds them or says why not.",
                stacklevel=2,
            )

    def __len__(self) -> int:
        return len(self._store.indices)

    def __repr__(self) -> str:
        return f"FeatureDataset({len(self):,} samples of {', '.join(self.features)})"

    def __getitem__(self, position: int) -> dict[str, Any]:
        index = int(self._store.indices[position])
        arrays, notes = self._store.read(index)
        sample: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if notes:
            sample |= {"id": notes["id"], "text": notes["text"] or ""}
        return sample | {"sample_index": index}

    def plan(self, position: int) -> dict[str, Any] | None:
        """Return the clip's `ClipPlan` as plain values, or None in a store from another tool."""
        _, notes = self._store.read(int(self._store.indices[position]))
        return notes.get("plan")


def _was_written_with(spec: ClipSpec, metadata: dict[str, Any]) -> bool:
    own = fingerprints_before_0_3(spec) if metadata.get("version") == 1 else {spec.fingerprint}
    return metadata.get("spec_fingerprint") in own
