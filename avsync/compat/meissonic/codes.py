"""Stored video codes, and the check that they fit a codebook."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from avsync.arrays import Ints
from avsync.clips.clip import Failure
from avsync.compat.adapter import SampleDict
from avsync.compat.meissonic.videos import OpenVid1MDataset, as_video
from avsync.errors import LimitError, RecordError, SpecError
from avsync.features import layout
from avsync.features.codes import CodeReport, as_codes, check_store
from avsync.features.store import FeatureStore
from avsync.fields import checked, optional, whole
from avsync.loading.fetcher import Fetcher
from avsync.manifests.read import Place
from avsync.storage.urls import StorageOptions

_CODES, _EMBEDDINGS = "video_codes", "text_embeddings"


def get_hierarchical_path(base_dir: Place, index: int) -> str:
    """Return the path of sample `index` in the folder of one feature."""
    return os.path.join(base_dir, layout.sample_file(checked("index", index, whole(0))))


class PrecomputedFeatureDataset(Dataset[SampleDict]):
    """The first `num_samples` samples of a feature store, from number `start_index` on.

    Attributes:
        indices: The samples' numbers. A script may replace the list.
    """

    def __init__(
        self,
        features_dir: Place,
        num_samples: int | None = None,
        start_index: int = 0,
        *,
        storage_options: StorageOptions | None = None,
    ) -> None:
        checked("num_samples", num_samples, optional(whole(0)))
        checked("start_index", start_index, whole(0))
        self._store = FeatureStore(features_dir, (_CODES, _EMBEDDINGS), storage_options)
        self.metadata = self._store.metadata
        stored = self._store.indices
        self.indices: list[int] = stored[stored >= start_index][:num_samples].tolist()

    @property
    def sample_indices(self) -> Ints:
        """The same numbers as `indices`, in an array."""
        return np.array(self.indices, np.int64)

    @sample_indices.setter
    def sample_indices(self, indices: Ints) -> None:
        self.indices = list(map(int, indices))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> SampleDict:
        index = int(self.indices[position])
        arrays, _ = self._store.read(index)
        path = self._store.path(_CODES, index)
        codes, embedding = as_codes(arrays[_CODES], path), torch.from_numpy(arrays[_EMBEDDINGS])
        if (codes.astype(np.int32) != codes).any():
            raise LimitError("its codes do not fit int32. Read it with FeatureDataset.", path)
        return {
            "video_codes": torch.from_numpy(codes).int(),
            "text_embedding": embedding if embedding.dtype == torch.float16 else embedding.float(),
            "sample_index": index,
        }


def check_codebook(
    source: Place | OpenVid1MDataset,
    codebook_size: int,
    encoder: Callable[[torch.Tensor], Any] | None = None,
    max_samples: int | None = None,
    *,
    storage_options: StorageOptions | None = None,
) -> CodeReport:
    """Return a report on whether video codes fit a codebook of `codebook_size`.

    The codes are a feature store's, or those that `encoder` gives for a dataset's videos. It takes
    float32 [1, 3, T, H, W] in [0, 1]. A row that fails is listed, not replaced.
    """
    checked("max_samples", max_samples, optional(whole(1)))
    if isinstance(source, str | os.PathLike) and encoder is None:
        store = FeatureStore(source, None, storage_options)
        return check_store(store, codebook_size, _CODES, max_samples)
    if not isinstance(source, OpenVid1MDataset) or encoder is None:
        raise SpecError("Give a feature store's folder alone, or a video dataset with an encoder.")
    report = CodeReport(codebook_size)
    fetcher = Fetcher(source.source, replacing=False)
    for index in range(len(source))[:max_samples]:
        try:
            clip = fetcher.sample(index, index)
            with torch.no_grad():
                codes = encoder(as_video(clip)[None])
            report.add(index, torch.as_tensor(codes).numpy(force=True), clip.id)
        except RecordError as error:
            report.failures.append(Failure.of(index, source.source.name(index), error))
    return report
