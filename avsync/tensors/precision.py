"""Keep a batch whole and its coordinates exact while a framework converts its precision.

Lightning and FSDP rebuild a batch field by field, and convert each float tensor that they find.
Neither has a way to exempt a field, and bfloat16 rounds a landmark at 1101.3 to 1104.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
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


class _KeptFromFsdp(Tensor):
    """Coordinates that FSDP's input cast passes over. Any operation gives a plain tensor."""

    __torch_function__ = torch.nn.Parameter.__torch_function__

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        # Only its caller tells FSDP's cast from the model's own, which has to work.
        caller = sys._getframe(1).f_globals.get("__name__", "")  # noqa: SLF001
        if not caller.startswith("torch.distributed."):
            return self.as_subclass(Tensor).to(*args, **kwargs)
        is_cast = len(args) == 1 and isinstance(args[0], torch.dtype)
        return self if is_cast else super().to(*args, **kwargs).as_subclass(_KeptFromFsdp)


def as_keyword(batch: Any, name: str) -> Any:
    """Return a part of a batch for `model(**batch)`, where FSDP gets it without the batch."""
    part = getattr(batch, name)
    if "torch.distributed.fsdp" not in sys.modules or not torch.distributed.is_initialized():
        return part
    if name == "tracks" and (exact := part.keys() & set(batch.coordinate_tracks)):
        return part | {key: part[key].as_subclass(_KeptFromFsdp) for key in exact}
    return part.as_subclass(_KeptFromFsdp) if name in _COORDINATE_FIELDS else part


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
