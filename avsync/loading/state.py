"""The saved position of a loader, and the checks that keep a resume exact."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from avsync.errors import StateError

# Version 1 is release 0.1.0's, whose replacements may repeat a record of their batch. A run that
# began under it keeps that rule and that version. Version 2 adds "earlier".
FIRST_VERSION = 1
FORMAT_VERSION = 2
_SHOWN = 60  # characters of a value


@dataclass(frozen=True)
class Layout:
    """How an epoch is cut into batches. An elastic run may change it when it resumes."""

    world_size: int
    batch_sizes: tuple[int, ...]  # for each bucket
    shuffle_buffer: int
    elastic: bool


@dataclass(frozen=True)
class Position:
    """How far a loader has come.

    Attributes:
        batches: Those that each rank has taken in this epoch.
        earlier: The layouts that this epoch had before, each with the batches taken under it.
    """

    epoch: int = 0
    batches: int = 0
    earlier: tuple[tuple[Layout, int], ...] = ()

    @property
    def earlier_batches(self) -> int:
        return sum(batches for _, batches in self.earlier)


def save(position: Position, run: Mapping[str, Any], version: int) -> dict[str, Any]:
    state = {"version": version, "epoch": position.epoch, "batches": position.batches, "run": run}
    if position.earlier:
        state["earlier"] = [asdict(layout) | {"batches": n} for layout, n in position.earlier]
    return dict(json.loads(json.dumps(state)))


def restore(
    state: Mapping[str, Any],
    run: Mapping[str, Any],
    upgraded: Callable[[Mapping[str, Any]], dict[str, Any]],
) -> tuple[Position, Layout]:
    """The position and the layout that it counts in, if `state` was saved from the same `run`.

    Args:
        upgraded: Gives a run of the first version as it would be described today.
    """
    try:
        if state["version"] > FORMAT_VERSION:
            raise StateError("The state was saved by a newer avsync. Upgrade to resume from it.")
        earlier = tuple((_layout(one), int(one["batches"])) for one in state.get("earlier", ()))
        position = Position(int(state["epoch"]), int(state["batches"]), earlier)
        saved, layout = dict(state["run"]), _layout(state["run"])
    except (KeyError, TypeError) as error:
        raise StateError(f"This is not the result of ClipLoader.state_dict ({error!r}).") from None
    now = json.loads(json.dumps(run))
    if state["version"] == FIRST_VERSION:
        today = upgraded(saved)
        if today.get("manifest") != saved.get("manifest"):
            # The digest holds each record's bucket, so it changes when records are read otherwise.
            saved = today | {"buckets": now["buckets"]}
    but_for_layout = saved | {
        part.name: now[part.name] for part in fields(Layout) if part.name in now
    }
    if changes := differences(but_for_layout if now.get("elastic") else saved, now):
        remedy = "start a new epoch with set_epoch instead"
        if not differences(but_for_layout | {"elastic": True}, now | {"elastic": True}):
            remedy = "pass elastic=True"
        raise StateError(
            f"The state is from another run: {'; '.join(changes)}. Resume with the same "
            f"settings, or {remedy}."
        )
    return position, layout


def _layout(saved: Mapping[str, Any]) -> Layout:
    sizes, elastic = tuple(saved["batch_sizes"]), saved.get("elastic", False)
    return Layout(saved["world_size"], sizes, saved["shuffle_buffer"], elastic)


def differences(saved: Mapping[str, Any], now: Mapping[str, Any], within: str = "") -> list[str]:
    changes = []
    for name in dict.fromkeys([*saved, *now]):
        old, new = saved.get(name, "unset"), now.get(name, "unset")
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            changes += differences(old, new, f"{within}{name}.")
        elif old != new and not (old != old and new != new):  # a fill may be NaN
            changes.append(f"{within}{name} was {old!s:.{_SHOWN}} and is {new!s:.{_SHOWN}}")
    return changes
