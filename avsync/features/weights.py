"""Recognise the torch weights that an encoder uses, so that a store is never a mixture."""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType

import torch
from torch import Tensor, nn

_DEPTH = 4  # enough for a lambda that calls a function that uses a pipeline's dict of models
_MOST_ITEMS = 64  # a longer list or dict holds data, and not models
_SAMPLED = 16  # values of each tensor, which notice a change that keeps their sum
_SUMMED_AT_ONCE = 1 << 22  # values


def weights_digest(encoder: object) -> str | None:
    """Return a digest of the weights that `encoder` reaches, if there are any."""
    tensors = {id(one): one for one in _weights(encoder, _DEPTH) if _is_whole(one)}
    digests = sorted(map(_digest, tensors.values()))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16] if digests else None


def _weights(value: object, depth: int) -> Iterator[Tensor]:
    if isinstance(value, nn.Module):
        for module in value.modules():
            yield from module.parameters(recurse=False)
            yield from _saved_buffers(module)
    elif isinstance(value, nn.Parameter):
        yield value
    elif depth:
        for inner in _used_by(value):
            yield from _weights(inner, depth - 1)


def _saved_buffers(module: nn.Module) -> list[Tensor]:
    """Return those that a checkpoint holds, such as a codebook, unless each call changes them."""
    if hasattr(module, "track_running_stats"):
        return []
    unsaved = module._non_persistent_buffers_set  # noqa: SLF001
    return [one for name, one in module.named_buffers(recurse=False) if name not in unsaved]


def _used_by(value: object) -> list[object]:
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        return list(_named_by(value))
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return list(items) if len(items) <= _MOST_ITEMS else []
    if inspect.ismodule(value) or inspect.isclass(value):
        return []
    return list(getattr(value, "__dict__", {}).values())


def _named_by(function: FunctionType) -> Iterator[object]:
    """Yield the values of a function's defaults, and of the outer variables that it reads."""
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents
    yield from map(function.__globals__.get, set(_global_names(function.__code__)))


def _global_names(code: CodeType) -> Iterator[str]:
    """Yield the global variables that code reads, also in its comprehensions and lambdas."""
    yield from (one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)


def _digest(tensor: Tensor) -> str:
    """Return text that changes with any one value. Whole numbers add up alike on every device."""
    values = tensor.detach().flatten()
    values = torch.view_as_real(values).flatten() if values.is_complex() else values
    pieces = (piece.float().view(torch.int32) for piece in torch.split(values, _SUMMED_AT_ONCE))
    total = sum(int(piece.sum(dtype=torch.int64)) for piece in pieces)
    return repr((total, values[:: max(1, len(values) // _SAMPLED)].float().tolist()))


def _is_whole(tensor: Tensor) -> bool:
    """Return False for a tensor that is offloaded, or of which each rank has its own shard."""
    sharded = hasattr(tensor, "_is_flat_param") or hasattr(tensor, "_fsdp_flattened")
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (sharded or tensor.is_meta or tensor.is_quantized)
