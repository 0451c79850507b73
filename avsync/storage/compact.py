"""Indexes as compact bytes: a line of JSON, and then their arrays.

Unlike pickle, reading runs no code: it only fills in the fields of avsync's own index classes.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The packages whose code builds an index, and whose classes it may hold.
INDEX_PACKAGES = ("framing", "media", "timeline")
_INDEX_MODULES = tuple(f"avsync.{package}." for package in INDEX_PACKAGES)
_NARROW_TYPES = ("<i1", "<i2", "<i4", "<i8")


def encode(value: object) -> bytes:
    """Raises `TypeError` if `value` holds something that has no encoding."""
    arrays: list[NDArray[Any]] = []
    outline = _outline(value, arrays)
    stored = list(map(_stored, arrays))
    header = json.dumps([outline, [description for description, _ in stored]])
    return b"".join([header.encode(), b"\n", *(content for _, content in stored)])


def decode(content: bytes) -> tuple[Any, int]:
    """The value, whose arrays are read-only, and about how many bytes of memory it takes."""
    at = size = content.index(b"\n") + 1
    outline, descriptions = json.loads(content[:at])
    arrays = []
    for kind, length, first, step_type in descriptions:
        if step_type is None:  # every item is the first, which takes no memory
            arrays.append(np.broadcast_to(np.array(first, kind), length))
            continue
        steps = np.frombuffer(content, step_type, length - 1, at)
        array = np.empty(length, np.int64)
        array[0], array[1:] = first, steps
        array = np.cumsum(array, out=array).astype(kind, copy=False)
        array.flags.writeable = False
        arrays.append(array)
        at, size = at + steps.nbytes, size + array.nbytes
    return _value(outline, arrays), size


def _stored(array: NDArray[Any]) -> tuple[list[Any], bytes]:
    """Stamps and offsets are large, but the steps between them mostly fit into a byte or two."""
    steps, first = np.diff(array.astype(np.int64)), int(array[0]) if len(array) else 0
    if not steps.any():
        return [array.dtype.str, len(array), first, None], b""
    low, high = steps.min(), steps.max()
    narrow = next(t for t in _NARROW_TYPES if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
    return [array.dtype.str, len(array), first, narrow], steps.astype(narrow).tobytes()


def _outline(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """A JSON scalar, or [kind, parts]. Equal arrays go into `arrays` once."""
    kind: Any = type(value)
    if isinstance(value, np.generic):
        return _outline(value.item(), arrays)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is np.ndarray and value.ndim == 1 and value.dtype.kind in "bi":
        for number, other in enumerate(arrays):
            if other.dtype == value.dtype and np.array_equal(other, value):
                return ["array", number]
        arrays.append(value)
        return ["array", len(arrays) - 1]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is Fraction:
        return ["fraction", str(value)]
    if kind in (list, tuple):
        return [kind.__name__, [_outline(item, arrays) for item in value]]
    name = "dict" if kind is dict else f"{kind.__module__}:{kind.__name__}"
    if issubclass(_class_named(name), dict):
        items = list(value.items())
    elif isinstance(value, tuple):
        items = list(zip(kind._fields, value, strict=True))  # a named tuple
    else:
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return [name, [[_outline(part, arrays) for part in item] for item in items]]


def _value(outline: Any, arrays: list[NDArray[Any]]) -> Any:
    if not isinstance(outline, list):
        return outline
    name, parts = outline
    if name == "array":
        return arrays[parts]
    if name == "bytes":
        return bytes.fromhex(parts)
    if name == "fraction":
        return Fraction(parts)
    if name in ("list", "tuple"):
        values = [_value(part, arrays) for part in parts]
        return values if name == "list" else tuple(values)
    kind = _class_named(name)
    items = {_value(key, arrays): _value(item, arrays) for key, item in parts}
    return kind(items) if issubclass(kind, dict) else kind(**items)


def _class_named(name: str) -> Any:
    if name == "dict":
        return dict
    module, _, class_name = name.partition(":")
    kind: Any = getattr(sys.modules.get(module), class_name, None)
    is_ours = isinstance(kind, type) and kind.__module__.startswith(_INDEX_MODULES)
    if is_ours and (dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple)):
        return kind
    raise TypeError(f"{name} is not part of an index")
