"""Read a feature store, whether avsync or another tool wrote it."""

from __future__ import annotations

import glob
import json
import os
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.errors import CorruptMediaError, ManifestError, RecordError, StateError
from avsync.features import layout
from avsync.fields import whole
from avsync.storage import places, remote
from avsync.storage.retries import retrying
from avsync.storage.sources import reporting_io
from avsync.storage.urls import StorageOptions, is_url, with_options

_THREE_DIGITS = "[0-9][0-9][0-9]"


class FeatureStore:
    """A folder or URL with a subfolder for each feature.

    Attributes:
        features: The names of the features that are read.
        indices: The numbers of the samples, in order.
        unwritten: Samples that were planned and are not there. Only avsync's own stores know.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        features: Sequence[str] | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        self.folder = places.absolute(with_options(folder, storage_options))
        self.metadata = read_metadata(self.folder)
        self._by_avsync = self.metadata.get("format") == layout.FORMAT
        present = self.metadata["features"] if self._by_avsync else self._feature_folders()
        if not present:
            raise ManifestError(
                "no features are there. Give the folder that holds files such as "
                f"{layout.feature_file('video_codes', 0)}.",
                self.folder,
            )
        self.features: tuple[str, ...] = tuple(present if features is None else features)
        for name in self.features:
            if name not in present:
                raise ManifestError(
                    f"it has no feature {name!r}. Choose from {', '.join(present)}.", self.folder
                )
        self.indices = self._find_samples()
        self.unwritten = 0
        if self._by_avsync:
            planned = read_windows(self.folder)[:, 0] != layout.RETIRED
            self.unwritten = int(planned.sum()) - len(self.indices)

    def _feature_folders(self) -> list[str]:
        return sorted({found.split("/")[0] for found in _glob(self.folder, f"*/{_THREE_DIGITS}")})

    def _find_samples(self) -> Ints:
        if self._by_avsync:
            return written_samples(self.folder)
        if listed := self.metadata.get("samples"):
            try:
                return np.unique([whole(0)(sample["index"]) for sample in listed])
            except (KeyError, TypeError, ValueError) as error:
                raise ManifestError(
                    f"a sample has no valid `index` ({error}). Correct it, or remove `samples` "
                    "so that the folders are scanned.",
                    places.join(self.folder, layout.METADATA),
                ) from None
        # The union, so that a sample which lacks one feature is an error rather than absent.
        patterns = (f"{glob.escape(name)}/*/*/*/*.npy" for name in self.features)
        return _numbers([file for pattern in patterns for file in _glob(self.folder, pattern)])

    def path(self, feature: str, index: int) -> str:
        return places.join(self.folder, layout.feature_file(feature, index))

    def read(self, index: int) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """Return a sample's arrays, and what avsync noted about its clip."""
        notes, checksums = self._notes(index) if self._by_avsync else ({}, {})
        arrays = {}
        for feature in self.features:
            path = self.path(feature, index)
            content = places.read_bytes(path)
            arrays[feature] = layout.decode(content, path)
            if checksums and zlib.crc32(content) != checksums[feature]:
                raise CorruptMediaError(f"it changed after it was written. {layout.REMEDY}", path)
        return arrays, notes

    def _notes(self, index: int) -> tuple[dict[str, Any], dict[str, int]]:
        path = places.join(self.folder, layout.plan_file(index))
        try:
            notes = dict(json.loads(places.read_bytes(path)))
            checksums = notes.pop("crc32")
            return notes, {feature: checksums[feature] for feature in self.features}
        except (ValueError, TypeError, KeyError) as error:
            raise CorruptMediaError(f"it is damaged ({error!r}). {layout.REMEDY}", path) from None


def read_metadata(folder: str) -> dict[str, Any]:
    path = places.join(folder, layout.METADATA)
    if not places.exists(path):
        return {}
    try:
        metadata = dict(json.loads(places.read_bytes(path)))
        own = metadata.get("format") == layout.FORMAT
        newer = own and metadata["version"] > layout.FORMAT_VERSION
        if own and not newer:
            metadata["features"] = list(map(str, metadata["features"]))
    except (ValueError, TypeError, KeyError, RecordError) as error:
        raise ManifestError(f"it is damaged ({error!r}). Fetch it again.", path) from None
    if newer:
        raise StateError("it was written by a newer avsync. Upgrade to read it.", folder)
    return metadata


def read_windows(folder: str) -> NDArray[np.float64]:
    """Return the (record, start) of each sample. A start of NaN is left to the dataset."""
    path = places.join(folder, layout.WINDOWS)
    if not places.exists(path):
        return np.zeros((0, 2))
    try:
        return layout.decode(places.read_bytes(path), path)
    except RecordError as error:
        raise ManifestError(
            "the list of the store's samples is damaged. Fetch it again, or write a new store.",
            path,
        ) from error


def written_samples(folder: str) -> Ints:
    """Return the samples that have a plan. It is written last, so they are whole."""
    return _numbers(_glob(folder, f"{layout.PLANS}/*/*/*.json"))


def _numbers(files: Sequence[str]) -> Ints:
    stems = (file.rpartition("/")[2].rpartition(".")[0] for file in files)
    return np.unique(np.array([int(stem) for stem in stems if stem.isdecimal()], np.int64))


def _glob(folder: str, pattern: str) -> list[str]:
    """Return the files and folders that match, relative to `folder`."""
    if not is_url(folder):
        return [found.replace(os.sep, "/") for found in glob.iglob(pattern, root_dir=folder)]
    with reporting_io(folder):
        filesystem, path = remote.locate(folder)
        found = retrying(folder, lambda: filesystem.glob(f"{path}/{pattern}"))
    return [places.relative_to(path, one) for one in found]
