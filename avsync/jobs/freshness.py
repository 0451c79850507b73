"""The one rule for when a saved result is current.

It is current while three things are unchanged: the record's fields, the job's settings (any model's
weights among them), and the version of each of the record's files.
"""

from __future__ import annotations

import hashlib
import json
import pickle
from collections.abc import Mapping
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

from avsync.errors import RecordError, SpecError
from avsync.history import History
from avsync.record import Record, Source, source_name
from avsync.storage.urls import sources_of
from avsync.storage.versions import file_version

KEY_BYTES = 12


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


def files_version(record: Record) -> str:
    """Return text that changes when any of the record's files does."""

    def version(source: Source) -> str:
        try:
            return file_version(source)
        except RecordError as error:  # reading the file will report it
            return error.code

    return " ".join(map(version, sources_of(record)))


class _StablePickler(pickle.Pickler):
    """Gives the same bytes in every process. Sets and torch's tensors would not."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, set | frozenset):
            return repr(sorted(map(model_digest, value)))
        if hasattr(type(value), "untyped_storage"):  # a tensor, known without importing torch
            return model_digest(value.detach().cpu().double().numpy())
        return None


def model_digest(model: object) -> str:
    """Return a digest of a picklable object that changes with its class and its weights."""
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
