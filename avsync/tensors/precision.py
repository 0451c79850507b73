"""Keep a batch whole and its coordinates exact while a framework converts its precision.

Lightning and FSDP rebuild a batch field by field, and convert each float tensor that they find.
Neither has a way to exempt a field, and bfloat16 rounds a landmark at 1101.3 to 1104.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

_COORDINATE_FIELDS = ("follow_transforms", "face_points", "face_boxes")


# Lightning raises on frozen dataclasses such as plans, but does not look into a dataclass without
# fields. FSDP copies one with `dataclasses.replace`, which passes `items` back to the constructor.
@dataclass(init=False, eq=False, repr=False)
class OpaqueList(list[Any]):
    """A list whose items Lightning and FSDP leave as they are."""

    items: InitVar[Any] = property(list)  # noqa: RUF009

    def __init__(self, items: Iterable[Any] = ()) -> None:
        super().__init__(items)


@dataclass(init=False, eq=False, repr=False)
class OpaqueTuple(tuple[Any, ...]):
    """A tuple whose items Lightning and FSDP leave as they are."""

    items: InitVar[Any] = property(tuple)  # noqa: RUF009

    def __new__(cls, items: Iterable[Any] = ()) -> OpaqueTuple:
        return super().__new__(cls, items)


def _kept_from_fsdp(tensor: Tensor) -> Tensor:
    """Return a view that FSDP's input cast passes over. A subclass would break `torch.compile`."""
    view = tensor.view_as(tensor)
    vars(view)["to"] = partial(_to_unless_fsdp_casts, tensor.view_as(tensor))
    return view


def _to_unless_fsdp_casts(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    # Only the caller tells FSDP's cast from the model's own, which has to work.
    caller = {} if torch.compiler.is_compiling() else sys._getframe(1).f_globals  # noqa: SLF001
    if not caller.get("__name__", "").startswith("torch.distributed."):
        return tensor.to(*args, **kwargs)
    is_cast = len(args) == 1 and isinstance(args[0], torch.dtype)
    return _kept_from_fsdp(tensor if is_cast else tensor.to(*args, **kwargs))


def as_keyword(batch: Any, name: str) -> Any:
    """Return a part of a batch for `model(**batch)`, where FSDP gets it without the batch."""
    part = getattr(batch, name)
    if "torch.distributed.fsdp" not in sys.modules or not torch.distributed.is_initialized():
        return part
    if name == "tracks":  # in place, since the caller may assign to the batch's own dict
        exact = part.keys() & set(batch.coordinate_tracks)
        part.update({key: _kept_from_fsdp(part[key]) for key in exact})
    return _kept_from_fsdp(part) if name in _COORDINATE_FIELDS else part


class _Coordinates:
    """A batch's coordinates, in an object that frameworks do not look into."""

    def __init__(self, batch: Any) -> None:
        self._fields = {name: getattr(batch, name, None) for name in _COORDINATE_FIELDS}
        self._tracks = {k: v for k, v in batch.tracks.items() if k in batch.coordinate_tracks}

    def restore(self, batch: Any) -> None:
        vars(batch).update(self._fields, tracks=batch.tracks | self._tracks)


@dataclass(eq=False)
class _Snapshot:
    probe: Tensor  # empty and float32, until a framework converts it
    coordinates: _Coordinates


class PrecisionGuard:
    """A batch's last field, which undoes a framework's rounding of the coordinates.

    Reading it gives the coordinates and a probe. If the probe is assigned back in half precision,
    the whole batch has been converted, and the coordinates are restored. Nothing is stored, so
    what a user converts or replaces stays as the user made it.
    """

    def __get__(self, batch: Any, owner: type | None = None) -> Any:
        if batch is None:
            return None  # the field's default
        # Lightning takes the batch size from the first axis of every tensor that it finds.
        probe = torch.empty((len(batch), 0), dtype=torch.float32, device="cpu")
        return _Snapshot(probe, _Coordinates(batch))

    def __set__(self, batch: Any, snapshot: _Snapshot | None) -> None:
        if snapshot is not None and snapshot.probe.itemsize < 4:
            snapshot.coordinates.restore(batch)
