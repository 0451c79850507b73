"""The stored forms of a spec: its JSON, its fingerprint, and those of earlier releases.

JSON leaves out defaults. So a new field changes no stored fingerprint, and a stored spec that
chose nothing for a field gets the default of the release that opens it.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from itertools import combinations
from typing import Any

FORMAT_VERSION = 1

_DEFAULTS_BEFORE_0_3 = {
    "deinterlace": False,
    "untagged_matrix": "bt601",
    "convert_gamut": False,
    "align": "time",
    "origin": "video",
}


def as_json(spec: Any, defaults: Mapping[str, Any] = {}) -> str:
    """Return the fields that differ from their defaults. `defaults` replace the fields' own."""
    values = plain(changed_fields(spec, defaults), defaults)
    return json.dumps({"version": FORMAT_VERSION, **values}, sort_keys=True)


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprints_before_0_3(spec: Any) -> set[str]:
    """Return the fingerprints that a release before 0.3.0 may have stored for this spec.

    Where a default has changed, the program may have named the value or left it to the default.
    """
    changed = _DEFAULTS_BEFORE_0_3.items()
    subsets = (some for count in range(len(changed) + 1) for some in combinations(changed, count))
    return {fingerprint(as_json(spec, dict(some))) for some in subsets}


def matches_before_0_3(spec: Any, text: str) -> bool:
    """Return whether `text` is JSON that a release before 0.3.0 may have stored for this spec."""
    stored = fingerprint(json.dumps(json.loads(text), sort_keys=True))
    return stored in fingerprints_before_0_3(spec) or spec.from_json(text).to_json() == as_json(
        spec
    )


def with_current_defaults(value: Any) -> Any:
    """Return a spec or a track from before 0.3.0, with today's defaults in place of those."""
    changes = {
        f.name: f.default
        for f in fields(value)
        if f.name in _DEFAULTS_BEFORE_0_3 and getattr(value, f.name) == _DEFAULTS_BEFORE_0_3[f.name]
    }
    if tracks := getattr(value, "tracks", None):
        changes["tracks"] = {name: with_current_defaults(kind) for name, kind in tracks.items()}
    return replace(value, **changes)


def changed_fields(value: Any, defaults: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Return the fields of a spec, or of one of its parts, that are not at their defaults."""
    own: dict[str, Any] = {f.name: {} if f.name == "tracks" else f.default for f in fields(value)}
    return {
        name: getattr(value, name)
        for name, default in own.items()
        if getattr(value, name) != defaults.get(name, default)
    }


def plain(value: Any, defaults: Mapping[str, Any] = {}) -> Any:
    """Return `value` in JSON's types."""
    if isinstance(value, Fraction):
        return value.numerator if value.denominator == 1 else str(value)
    if isinstance(value, Mapping):
        return {name: plain(item, defaults) for name, item in value.items()}
    if is_dataclass(value):
        return {"kind": type(value).__name__, **plain(changed_fields(value, defaults), defaults)}
    return value
