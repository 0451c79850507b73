"""`Batch` and `collate`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from avsync.arrays import Pixels
from avsync.clips.clip import ARRAY_FIELDS, Failure, LoadedReference, map_arrays
from avsync.clips.plan import ClipPlan
from avsync.errors import SpecError
from avsync.storage import buffers
from avsync.tensors.clip import Clip, Tensors, as_tensor
from avsync.tensors.precision import OpaqueList as OpaqueList  # saved batches name them here
from avsync.tensors.precision import OpaqueTuple as OpaqueTuple
from avsync.tensors.precision import PrecisionGuard, as_keyword

Empty: TypeAlias = Callable[[Sequence[int], torch.dtype], Tensor]

_BLOCKING_DEVICES = ("cpu", "mps")  # a copy to these could be read before it has arrived
_NOT_PARTS = ("coordinate_tracks", "precision_guard")


class Movable:
    """A dataclass whose tensors, however deeply nested, move together."""

    def to(self, device: torch.device | str | int, *, non_blocking: bool | None = None) -> Self:
        """Return a copy with every tensor on `device`. No dtype changes.

        Args:
            non_blocking: By default, copies do not block unless they go to the CPU or to MPS.
                Lightning, which calls this method without the argument, copies tensors that way.
        """
        target = torch.device(device)
        if non_blocking is None:
            non_blocking = target.type not in _BLOCKING_DEVICES
        moved: Self = map_arrays(self, lambda tensor: tensor.to(target, non_blocking=non_blocking))
        return moved

    def pin_memory(self) -> Self:
        """Return a copy in page-locked memory. A DataLoader with `pin_memory=True` calls this."""
        pinned: Self = map_arrays(self, lambda tensor: tensor.pin_memory())
        return pinned


@dataclass(kw_only=True, eq=False, repr=False)
class Batch(Tensors, Movable):
    """Clips stacked on a new first axis. Shorter ones are padded with zeros, marked not valid.

    Attributes:
        lengths, audio_lengths: Each clip's frames and samples before that padding.
        ids, texts, fps, plans, extras, references, indices: One entry per clip.
        failures: The records that were replaced to fill this batch.
        coordinate_tracks: The tracks that hold points, boxes, depth or cameras. When Lightning or
            FSDP converts the batch to half precision, these keep their dtype, and so do
            `follow_transforms`, `face_points` and `face_boxes`.
    """

    lengths: Tensor
    audio_lengths: Tensor | None
    sample_rate: int | None
    ids: list[str]
    texts: list[str | None]
    fps: list[Fraction]
    plans: list[ClipPlan]
    extras: list[Mapping[str, Any]]
    references: list[tuple[LoadedReference[Tensor], ...]]
    indices: list[int | None]
    failures: tuple[Failure, ...]
    coordinate_tracks: tuple[str, ...] = ()
    # Last, so that it is assigned after all other fields.
    precision_guard: Any = PrecisionGuard()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.plans, self.references = OpaqueList(self.plans), OpaqueList(self.references)
        self.failures = OpaqueTuple(self.failures)

    def __len__(self) -> int:
        return len(self.ids)

    def keys(self) -> list[str]:
        """Return the names of the parts that are not None, so that `model(**batch)` works."""
        names = (part.name for part in fields(self) if part.name not in _NOT_PARTS)
        return [name for name in names if getattr(self, name) is not None]

    def get(self, name: str, default: Any = None) -> Any:
        """Return the part of that name, or `default` if the batch has none."""
        return getattr(self, name) if name in self else default

    def __contains__(self, name: object) -> bool:
        names = self.keys()
        return name in names

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"A batch has no part {name!r}. It has {', '.join(self.keys())}.")
        return as_keyword(self, name)

    __iter__ = None  # its length counts clips and its keys name parts, so a loop could mean either

    def __repr__(self) -> str:
        return "\n".join([f"Batch({len(self)} clips", *self._describe(), ")"])


def empty_tensor(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Allocate a tensor. A DataLoader's worker gets shared memory, which saves a copy later."""
    size = torch.Size(shape).numel() * dtype.itemsize
    if not size:
        return torch.empty(shape, dtype=dtype)
    if get_worker_info() is None:
        return as_tensor(buffers.empty((size,))).view(dtype).view(shape)
    storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]  # noqa: SLF001
    return torch.empty(0, dtype=dtype).set_(storage).view(shape)


class BatchMemory:
    """A batch's picture tensors, made before its clips so that frames are decoded into place."""

    def __init__(self, size: int = 0, empty: Empty = empty_tensor) -> None:
        self._size, self.empty = size, empty
        self._parts: dict[str, Tensor] = {}
        self._lent: set[tuple[str, int]] = set()

    def place(self, slot: int, part: str, shape: tuple[int, ...]) -> Pixels:
        """Return the memory into which the batch's clip number `slot` decodes `part`."""
        if part not in self._parts:
            self._parts[part] = self.empty((self._size, *shape), torch.uint8)
        # A row is handed out only once, since a read that timed out may still be writing to it.
        if self._parts[part].shape[1:] != shape or (part, slot) in self._lent:
            return torch.empty(shape, dtype=torch.uint8).numpy()
        self._lent.add((part, slot))
        return self._parts[part][slot].numpy()

    def holding(self, part: str, tensors: Sequence[Tensor]) -> Tensor | None:
        """Return the stacked tensor of `part` if `tensors` are still its rows, or else None."""
        whole = self._parts.get(part)
        if whole is None or len(whole) != len(tensors):
            return None

        def layout(tensor: Tensor) -> tuple[object, ...]:
            return tensor.data_ptr(), tensor.shape, tensor.is_contiguous(), tensor.dtype

        return whole if list(map(layout, whole)) == list(map(layout, tensors)) else None


def collate(clips: Sequence[Clip]) -> Batch:
    """Stack clips into a `Batch`, padding those that are shorter in time."""
    return collate_in(clips, BatchMemory())


def collate_in(clips: Sequence[Clip], memory: BatchMemory) -> Batch:
    """Stack clips into a `Batch`, without copying the pictures that were decoded into `memory`."""

    def stack(part: str, tensors: list[Tensor | None]) -> Tensor | None:
        present = [tensor for tensor in tensors if tensor is not None]
        if not present:
            return None
        if len(present) < len(clips):
            raise SpecError(f"Only some clips have `{part}`. Load a batch with one spec.")
        whole = memory.holding(part, present)
        return _padded(part, present, clips, memory.empty) if whole is None else whole

    if len({clip.sample_rate for clip in clips}) != 1:
        raise SpecError("A batch needs one clip or more, all at one sample rate.")
    arrays: dict[str, Any] = {}
    for name in ARRAY_FIELDS:
        values = [getattr(clip, name) for clip in clips]
        if isinstance(values[0], dict):
            keys = dict.fromkeys(key for value in values for key in value)
            arrays[name] = {k: stack(f"{name}.{k}", [v.get(k) for v in values]) for k in keys}
        else:
            arrays[name] = stack(name, values)
    samples = [clip.audio.shape[-1] for clip in clips if clip.audio is not None]
    return Batch(
        **arrays,
        lengths=torch.tensor([len(clip.video) for clip in clips]),
        audio_lengths=torch.tensor(samples) if samples else None,
        sample_rate=clips[0].sample_rate,
        ids=[clip.id for clip in clips],
        texts=[clip.text for clip in clips],
        fps=[clip.fps for clip in clips],
        plans=[clip.plan for clip in clips],
        extras=[clip.extra for clip in clips],
        references=[clip.references for clip in clips],
        indices=[clip.index for clip in clips],
        failures=tuple(failure for clip in clips for failure in clip.failures),
        coordinate_tracks=tuple(
            name for name in clips[0].tracks if clips[0].track_contents.get(name) == "coordinates"
        ),
    )


def _has_time_last(part: str, clip: Clip) -> bool:
    """Return whether `part`, such as "mel" or "tracks.vocals", is laid out like a waveform."""
    field, _, track = part.partition(".")
    if track:
        return clip.track_contents.get(track) == "sound"
    return ("audio" in field or "mel" in field) and "_windows" not in field


def _padded(part: str, tensors: list[Tensor], clips: Sequence[Clip], empty: Empty) -> Tensor:
    """Stack `tensors`, padding those that are shorter in time with zeros."""
    first = tensors[0]
    time = first.ndim - 1 if _has_time_last(part, clips[0]) else 0

    def across(tensor: Tensor) -> list[int]:
        return [length for axis, length in enumerate(tensor.shape) if axis != time]

    for clip, tensor in zip(clips, tensors, strict=True):
        if across(tensor) != across(first):
            raise SpecError(
                f"`{part}` is {list(first.shape)} in {clips[0].id} but {list(tensor.shape)} in "
                f"{clip.id}. Give the spec a (height, width) `size`, or the loader `sizes`."
            )
    shape = max(tensor.shape for tensor in tensors)
    whole = empty((len(tensors), *shape), first.dtype)
    for row, tensor in zip(whole, tensors, strict=True):
        if tensor.shape != shape:
            row = row.zero_().narrow(time, 0, tensor.shape[time])
        row.copy_(tensor)
    return whole
