"""Recognise the torch weights that an encoder uses, so that a store is never a mixture."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Iterator

import torch

_DEPTH = 3  # enough for a lambda that calls a function that uses a pipeline's model
_SAMPLED = 16  # values of each parameter; training changes all of them


def weights_digest(encoder: object) -> str | None:
    """Return a digest of the parameters of the modules that `encoder` reaches, if there are any."""
    modules = dict.fromkeys(_modules(encoder, _DEPTH))
    digests = sorted(filter(None, map(_digest, modules)))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16] if digests else None


def _modules(value: object, depth: int) -> Iterator[torch.nn.Module]:
    if isinstance(value, torch.nn.Module):
        yield value
    elif depth:
        for inner in _used_by(value):
            yield from _modules(inner, depth - 1)


def _used_by(value: object) -> list[object]:
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        try:
            names = inspect.getclosurevars(value)
        except ValueError:  # a variable that it closes over has no value yet
            return []
        return [*names.nonlocals.values(), *names.globals.values(), *(value.__defaults__ or ())]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismodule(value) or inspect.isclass(value):
        return []
    return list(getattr(value, "__dict__", {}).values())


def _digest(module: torch.nn.Module) -> str | None:
    whole = [one.detach().flatten() for one in module.parameters() if _is_whole(one)]
    samples = (values[:: max(1, len(values) // _SAMPLED)].cpu().float() for values in whole)
    content = b"".join(sample.numpy().tobytes() for sample in samples)
    return hashlib.sha256(content).hexdigest() if content else None


def _is_whole(parameter: torch.nn.Parameter) -> bool:
    """Return False for a parameter that is offloaded, or of which each rank has its own shard."""
    sharded = hasattr(parameter, "_is_flat_param") or hasattr(parameter, "_fsdp_flattened")
    return type(parameter) is torch.nn.Parameter and not (sharded or parameter.is_meta)
