"""The one rule for when a saved result is current.

It is current while three things are unchanged: the record's fields, the job's settings (any model's
weights among them), and the version of each of the record's files.
"""

from __future__ import annotations

import hashlib
import json
import os
import pickle
from collections.abc import Mapping
from dataclasses import fields
from itertools import zip_longest
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from avsync.errors import EmptyFileError, RecordError, SpecError
from avsync.history import History
from avsync.record import InShard, Record, Source, source_name
from avsync.redaction import redact
from avsync.storage.urls import is_remote, sources_of
from avsync.storage.versions import file_version

Versions: TypeAlias = list[str | None]  # None for a file that cannot be reached

KEY_BYTES = 12
_WEIGHT_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".model", ".onnx", ".tflite", ".task"),
    *(".h5", ".keras", ".npy", ".npz", ".pkl", ".joblib", ".pth.tar"),
)


def record_key(record: Record, settings: str) -> str:
    """Return a name for the record under a job's settings that is the same in every run."""

    def plain(value: object) -> object:
        if isinstance(value, History):
            return value.to_json()
        return dict(value) if isinstance(value, Mapping) else str(value)

    names = [f.name for f in fields(record) if f.name not in ("extra", "references", "tracks")]
    values = {name: getattr(record, name) for name in names if name not in ("video", "audio")}
    files = list(map(source_name, sources_of(record)))
    text = json.dumps([settings, list(record.tracks), values, files], default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[: 2 * KEY_BYTES]


class RecordKeys:
    """Gives `record_key`, but never one key to two URLs in a run.

    A key leaves out what looks like a signature, yet `get?key=a.mp4` is not `get?key=b.mp4`.
    """

    def __init__(self) -> None:
        self._first_urls: dict[str, bytes] = {}  # a digest for each key that leaves something out

    def of(self, record: Record, settings: str) -> str:
        key, urls = record_key(record, settings), _places(record)
        if any(redact(url) != url for url in urls):
            digest = hashlib.sha256(repr(urls).encode()).digest()[:KEY_BYTES]
            if self._first_urls.setdefault(key, digest) != digest:
                return record_key(record, settings + digest.hex())
        return key


def _places(record: Record) -> list[str]:
    places = (s.container if isinstance(s, InShard) else s for s in sources_of(record))
    return [place for place in places if isinstance(place, str)]


def file_versions(record: Record) -> Versions:
    """Return text for each of the record's files that changes when the file does."""

    def version(source: Source) -> str | None:
        try:
            return file_version(source)
        except EmptyFileError:
            return "empty"
        except RecordError:  # reading the file will report it
            return None

    return list(map(version, sources_of(record)))


def files_version(record: Record) -> str:
    """Return `file_versions` as one text."""
    return json.dumps(file_versions(record))


def has_changed(saved: Versions, now: Versions) -> bool:
    """Return whether a file is known to have changed. One that cannot be reached is not."""
    return any(new is not None and new != old for old, new in zip_longest(saved, now))


def is_older_than(record: Record, time_ns: int) -> bool:
    """Return whether all of the record's files are on a disk, and were last written before then."""
    paths = [Path(place).expanduser() for place in _places(record)]
    newer = (path for path in paths if path.exists() and path.stat().st_mtime_ns > time_ns)
    return not is_remote(record) and not any(newer)


class _StablePickler(pickle.Pickler):
    """Gives the same bytes in every process. Sets and torch's tensors would not."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, set | frozenset):
            return repr(sorted(map(model_digest, value)))
        if hasattr(type(value), "untyped_storage"):  # a tensor, known without importing torch
            return model_digest(value.detach().cpu().double().numpy())
        if isinstance(value, str | os.PathLike) and (files := _weight_files(os.fsdecode(value))):
            return repr([os.fspath(value), *map(file_version, files)])
        return None


def _weight_files(name: str) -> list[str]:
    """Return the file of weights that a model names, or those in a folder that it names."""
    path = os.path.expanduser(name) if name.isprintable() else ""
    inside = sorted(os.listdir(path)) if os.path.isdir(path) and os.access(path, os.R_OK) else []
    files = [path, *(os.path.join(path, one) for one in inside)]
    return [one for one in files if one.lower().endswith(_WEIGHT_SUFFIXES) and os.path.isfile(one)]


def model_digest(model: object) -> str:
    """Return a digest of a picklable object that changes with its class and its weights.

    Those may be in the object, or in files whose paths it holds.
    """
    digest = hashlib.sha256()
    try:
        _StablePickler(SimpleNamespace(write=digest.update)).dump(model)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise unpicklable(error) from None
    return digest.hexdigest()[: 2 * KEY_BYTES]


def unpicklable(error: Exception) -> SpecError:
    return SpecError(
        f"The job cannot be sent to a worker ({error}). Define your scorer in a module that can "
        "be imported, not in the script that you run."
    )
