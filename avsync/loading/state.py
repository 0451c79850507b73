"""The saved position of a loader, and the checks that keep a resume exact."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from avsync.errors import StateError
from avsync.spec import ClipSpec
from avsync.spec.stored import matches_before_0_3

# Version 2 added the batchings of an elastic run. Version 3 has the same entries, but their digests
# of the records cannot be compared with those of older versions.
FORMAT_VERSION = 3
RECORD_DIGESTS = ("manifest", "buckets", "lengths")  # the entries that depend on the records
_SHOWN = 60  # characters of a value
_WORKER_ARGUMENTS = {
    "num_workers": "_count",
    "prefetch_factor": "_prefetch",
    "pin_memory": "_pin",
    "persistent_workers": "_persistent",
    "multiprocessing_context": "_context",
}


@dataclass(frozen=True)
class Batching:
    """How an epoch is cut into batches. An elastic run may change it when it resumes."""

    world_size: int
    batch_sizes: tuple[int, ...]  # for each bucket
    shuffle_buffer: int
    elastic: bool


@dataclass(frozen=True)
class Position:
    """How far a loader has come.

    Attributes:
        batches: The batches that each rank has taken in this epoch.
        history: The batchings that this epoch had before, each with the batches taken under it.
    """

    epoch: int = 0
    batches: int = 0
    history: tuple[tuple[Batching, int], ...] = ()

    @property
    def batches_in_history(self) -> int:
        return sum(batches for _, batches in self.history)


def save(position: Position, run: Mapping[str, Any]) -> dict[str, Any]:
    """Return the position and the description of its run as plain JSON values."""
    state = {"version": FORMAT_VERSION, "epoch": position.epoch, "batches": position.batches}
    history = [asdict(batching) | {"batches": n} for batching, n in position.history]
    return _as_json(state | {"run": run} | ({"earlier": history} if history else {}))


def restore(
    state: Mapping[str, Any], run: Mapping[str, Any], *, strict: bool, own_seed: int | None = None
) -> tuple[Position, Batching]:
    """Return the saved position and its batching. Raise if `state` is from another `run`.

    Args:
        strict: False accepts a run that differs only in its records.
        own_seed: That of this rank's dataset, which older versions used in place of rank 0's.
    """
    try:
        if state["version"] > FORMAT_VERSION:
            raise StateError("The state was saved by a newer avsync. Upgrade to resume from it.")
        history = tuple((_batching(one), int(one["batches"])) for one in state.get("earlier", ()))
        position = Position(int(state["epoch"]), int(state["batches"]), history)
        saved, buckets = dict(state["run"]), len(_batching(state["run"]).batch_sizes)
    except (KeyError, TypeError) as error:
        raise StateError(f"This is not the result of ClipLoader.state_dict ({error!r}).") from None
    now = _as_json(run)
    if not strict:
        saved = _with_records_of(now, saved)
        if buckets != len(now["batch_sizes"]):  # the records also decide which buckets there are
            saved["batch_sizes"], position = now["batch_sizes"], replace(position, history=())
    if state["version"] < FORMAT_VERSION:
        saved = migrated(saved, now)
        saved |= {"seed": now["seed"]} if saved.get("seed") == own_seed else {}
    _check_same_run(saved, now)
    return position, _batching(saved)


def check_same_data(state: Mapping[str, Any], run: Mapping[str, Any]) -> None:
    """Raise if `state` has other records or another seed. For a resume between two epochs."""
    saved = state["run"] if state["version"] == FORMAT_VERSION else migrated(state["run"], run)
    names = ("manifest", "seed")
    if changes := differences({n: saved[n] for n in names}, {n: run[n] for n in names}):
        raise StateError(
            f"The checkpoint is from another run: {'; '.join(changes)}. Resume with the same "
            "records and seed, or make the loader with strict_resume=False."
        )


def migrated(saved: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run that an older avsync saved, as `now` describes it where the two agree.

    Releases read some manifests differently, so the record count is all that can be compared.
    """
    saved, count = dict(saved), str(now["manifest"]).partition(",")[0]
    spec = ClipSpec.from_json(json.dumps(now["spec"]))
    if "spec" in saved and matches_before_0_3(spec, json.dumps(saved["spec"])):
        saved["spec"] = now["spec"]
    if str(saved.get("manifest")).partition(",")[0] != count:
        return saved
    updated = _with_records_of(now, saved)
    if differences(saved, updated):
        warnings.warn(
            "This was saved by an older avsync, which identified or sorted these records "
            f"differently. It is accepted because the manifest still has {count}.",
            stacklevel=4,
        )
    return updated


def differences(saved: Mapping[str, Any], now: Mapping[str, Any], within: str = "") -> list[str]:
    """Return a phrase for each entry that differs, such as "seed was 0 and is 3"."""
    changes = []
    for name in dict.fromkeys([*saved, *now]):
        old, new = saved.get(name, "unset"), now.get(name, "unset")
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            changes += differences(old, new, f"{within}{name}.")
        elif old != new and not (old != old and new != new):  # a fill may be NaN
            changes.append(f"{within}{name} was {old!s:.{_SHOWN}} and is {new!s:.{_SHOWN}}")
    return changes


def _check_same_run(saved: dict[str, Any], now: dict[str, Any]) -> None:
    rebatched = saved | {part.name: now[part.name] for part in fields(Batching) if part.name in now}
    compared = rebatched if now.get("elastic") else saved
    if not (changes := differences(compared, now)):
        return
    if not differences(_with_records_of(now, compared), now):
        remedy = (
            "pass strict=False to go on from the same position over these records "
            "(strict_resume=False to the loader, if a framework loads its state)"
        )
    elif not differences(rebatched | {"elastic": True}, now | {"elastic": True}):
        remedy = "pass elastic=True"
    else:
        remedy = "start a new epoch with set_epoch instead"
    raise StateError(
        f"The state is from another run: {'; '.join(changes)}. Resume with the same records and "
        f"settings, or {remedy}."
    )


def _with_records_of(now: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    return {**saved, **{name: now[name] for name in RECORD_DIGESTS if name in saved.keys() & now}}


def _batching(saved: Mapping[str, Any]) -> Batching:
    sizes, elastic = tuple(saved["batch_sizes"]), saved.get("elastic", False)
    return Batching(saved["world_size"], sizes, saved["shuffle_buffer"], elastic)


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(values)))


class Superseded:
    """Stands in for a class that only loaders pickled by release 0.2.0 name."""


Layout = Superseded


def of_pickled_loader(old: Mapping[str, Any]) -> tuple[dict[str, Any], Position]:
    """Return the arguments and the position of a loader, from what release 0.2.0 pickled of it."""
    workers, sampling, position = old["_workers"], old["_sampling"], old["_cursor"].position
    rate = old["_budget"]._max_rate  # noqa: SLF001
    arguments = {name: old[name] for name in ("dataset", "rank", "world_size")} | {
        **vars(sampling),
        "endless": old["_endless"],
        "max_failure_rate": None if rate == 0.5 and not sampling.evaluate else rate,  # the default
        "workers": "threads" if vars(workers)["_threads"] else "processes",
        **{argument: vars(workers)[name] for argument, name in _WORKER_ARGUMENTS.items()},
    }
    history = tuple((_batching(vars(batching)), taken) for batching, taken in position.earlier)
    return arguments, Position(position.epoch, position.batches, history)
