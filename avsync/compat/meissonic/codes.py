"""Stored video codes, and the check that they fit a codebook."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from avsync.clips.clip import Failure
from avsync.compat.adapter import Sample
from avsync.compat.meissonic.videos import OpenVid1MDataset
from avsync.errors import LimitError, RecordError, SpecError
from avsync.features.codes import CodeReport, as_codes, check_store
from avsync.features.store import FeatureStore
from avsync.fields import checked, optional, whole
from avsync.loading.fetcher import Fetcher
from avsync.manifests.read import Place

_CODES, _EMBEDDINGS = "video_codes", "text_embeddings"


class PrecomputedFeatureDataset(Dataset[Sample]):
    """`num_samples` samples of a feature store, from the one at position `start_index`."""

    def __init__(
        self, features_dir: Place, num_samples: int | None = None, start_index: int = 0
    ) -> None:
        checked("num_samples", num_samples, optional(whole(0)))
        checked("start_index", start_index, whole(0))
        self._store = FeatureStore(features_dir, (_CODES, _EMBEDDINGS))
        self.metadata = self._store.metadata
        self.sample_indices = self._store.indices[start_index:][:num_samples]

    def __len__(self) -> int:
        return len(self.sample_indices)

    def __getitem__(self, position: int) -> Sample:
        index = int(self.sample_indices[position])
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
) -> CodeReport:
    """The codes of a feature store's folder, or those that `encoder` gives a dataset's videos.

    The encoder takes float32 [1, 3, T, H, W] in [0, 1]. A row that fails is listed, not replaced.
    """
    checked("max_samples", max_samples, optional(whole(1)))
    if isinstance(source, str | os.PathLike) and encoder is None:
        return check_store(FeatureStore(source), codebook_size, _CODES, max_samples)
    if not isinstance(source, OpenVid1MDataset) or encoder is None:
        raise SpecError("Give a feature store's folder alone, or a video dataset with an encoder.")
    report = CodeReport(codebook_size)
    fetcher = Fetcher(source.source, replacing=False)
    for index in range(len(source))[:max_samples]:
        try:
            clip = fetcher.sample(index, index)
            with torch.no_grad():
                codes = encoder(clip.as_float(range=(0, 1), layout="CTHW")[None])
            report.add(index, torch.as_tensor(codes).numpy(force=True), clip.id)
        except RecordError as error:
            report.failures.append(Failure.of(index, source.source.name(index), error))
    return report
