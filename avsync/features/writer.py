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

from avsync.clips.plan import ClipPlan
from avsync.errors import OutputError, SpecError, StateError
from avsync.features import layout, store
from avsync.framing.geometry import Box
from avsync.storage.output import atomically, taking_turns, write_bytes
from avsync.storage.urls import is_url

_FEATURE_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
# The store's own folder, and the keys that a sample has beside its features.
_RESERVED = (layout.PLANS, "sample_index", "id", "text")


class StoreWriter:
    """Any number of processes may write different samples into one store."""

    def __init__(
        self, folder: str | os.PathLike[str], features: list[str], run: Mapping[str, Any]
    ) -> None:
        """Open or create the store. `run` holds the settings that decide its samples."""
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
        """Write a file unless it exists, so that of several processes the first one wins."""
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

    @property
    def has_windows(self) -> bool:
        return (self._folder / layout.WINDOWS).exists()

    def windows(self, find: Callable[[], NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return the list of samples, which is stored so that their numbers never change."""
        if not self.has_windows:
            self._write_once(layout.WINDOWS, layout.encode(find()))
        return store.read_windows(str(self._folder))

    def change_windows(
        self, change: Callable[[NDArray[np.float64]], NDArray[np.float64]]
    ) -> NDArray[np.float64]:
        """Store and return the changed list. Samples whose rows change are removed."""
        with taking_turns(self._folder):
            before = store.read_windows(str(self._folder))
            after = change(before)
            for index in np.flatnonzero((after[: len(before)] != before).any(1)).tolist():
                self.remove(index)
            write_bytes(self._folder / layout.WINDOWS, layout.encode(after))
        return after

    def notes(self, index: int) -> dict[str, Any] | None:
        """Return what was noted about a sample, or None unless it has its plan and each feature."""
        try:
            notes = dict(json.loads((self._folder / layout.plan_file(index)).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return notes if all(self._path(name, index).exists() for name in self._features) else None

    def written_at(self, index: int) -> int:
        """Return when a sample was written, in nanoseconds since 1970."""
        return (self._folder / layout.plan_file(index)).stat().st_mtime_ns

    def remove(self, index: int) -> None:
        (self._folder / layout.plan_file(index)).unlink(missing_ok=True)
        for feature in self._features:
            self._path(feature, index).unlink(missing_ok=True)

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
    """Return a plan in JSON's types. Times and rates are exact, as text that `Fraction` reads."""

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
