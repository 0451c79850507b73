"""Write a feature store so that a run can stop at any moment, and go on later."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avsync.arrays import Ints
from avsync.clips.plan import ClipPlan
from avsync.errors import OutputError, SpecError, StateError
from avsync.features import layout, store
from avsync.framing.geometry import Box
from avsync.storage.output import atomically, write_bytes
from avsync.storage.urls import is_url

_FEATURE_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
# The store's own folder, and the keys that a sample has beside its features.
_RESERVED = (layout.PLANS, "sample_index", "id", "text")


class StoreWriter:
    """Any number of processes may write different samples into one store."""

    def __init__(
        self, folder: str | os.PathLike[str], features: list[str], run: Mapping[str, Any]
    ) -> None:
        """`run` is whatever decides the samples. The store's is in `metadata` afterwards."""
        if is_url(os.fspath(folder)):
            raise OutputError(
                "stores are written to a disk. Write to a folder, and upload that.", str(folder)
            )
        for name in features or [""]:
            if not _FEATURE_NAME.fullmatch(str(name)) or name in _RESERVED:
                raise SpecError(
                    f"{name!r} cannot name a feature. Use letters, digits and underscores, and "
                    f"none of {', '.join(_RESERVED)}."
                )
        self._folder, self._features = Path(folder).expanduser().absolute(), sorted(features)
        header = {"format": layout.FORMAT, "version": layout.FORMAT_VERSION}
        self.wanted = json.loads(json.dumps({**header, "features": self._features, **run}))
        # Listed first: another writer makes the metadata before anything else.
        occupied = self._folder.is_dir() and any(self._folder.glob("[!.]*"))
        if not occupied:
            self._write_once(layout.METADATA, json.dumps(self.wanted, indent=1).encode() + b"\n")
        self.metadata = store.read_metadata(str(self._folder))
        if self.metadata.get("format") != layout.FORMAT:
            raise StateError(
                "it holds files that avsync did not write. Choose an empty folder.", str(folder)
            )

    def _write_once(self, name: str, content: bytes) -> None:
        """Of several processes that write at once, all end up with the first one's file."""
        target = self._folder / name
        draft = self._folder / f".{os.urandom(8).hex()}"
        write_bytes(draft, content)
        try:
            os.link(draft, target)
        except FileExistsError:
            pass
        except OSError:  # a file system without hard links
            if not target.exists():
                write_bytes(target, content)
        finally:
            with suppress(OSError):
                draft.unlink()

    def windows(self, find: Callable[[], NDArray[np.float64]]) -> NDArray[np.float64]:
        """The stored list, since a file that fails only once would renumber every later sample."""
        if not (self._folder / layout.WINDOWS).exists():
            self._write_once(layout.WINDOWS, layout.encode(find()))
        return store.read_windows(str(self._folder))

    def extend_windows(self, windows: NDArray[np.float64]) -> None:
        """Replace the list with one that begins with it."""
        write_bytes(self._folder / layout.WINDOWS, layout.encode(windows))

    def count_written(self) -> int:
        return len(store.written_samples(str(self._folder)))

    def missing(self, indices: Ints) -> Ints:
        """Those of `indices` that lack their plan or any feature."""
        planned = np.isin(indices, store.written_samples(str(self._folder)))
        whole = [
            has_plan and all(self._path(feature, index).exists() for feature in self._features)
            for index, has_plan in zip(indices.tolist(), planned, strict=True)
        ]
        return np.compress(~np.array(whole, bool), indices)

    def _path(self, feature: str, index: int) -> Path:
        return self._folder / layout.feature_file(feature, index)

    def write(
        self, index: int, arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any]
    ) -> None:
        checksums = {}
        with atomically(self._folder / layout.plan_file(index)) as plan:
            # An earlier plan would vouch for a mixture of old and new arrays.
            (self._folder / layout.plan_file(index)).unlink(missing_ok=True)
            for feature in self._features:
                content = layout.encode(arrays[feature])
                write_bytes(self._path(feature, index), content)
                checksums[feature] = zlib.crc32(content)
            plan.write_text(json.dumps({**notes, "crc32": checksums}) + "\n")


def plan_as_json(plan: ClipPlan) -> dict[str, Any]:
    """Times and rates are exact, as text that `Fraction` reads."""

    def plain(value: Any) -> Any:
        if isinstance(value, Box):
            return value._asdict()
        if is_dataclass(value):  # fields that only the reader needs are not shown
            value = {
                field.name: getattr(value, field.name) for field in fields(value) if field.repr
            }
        if isinstance(value, Mapping):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, tuple):
            return list(map(plain, value))
        return value if value is None or isinstance(value, int) else str(value)

    return dict(plain(plan))
