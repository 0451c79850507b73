"""The saved position of a loader, and the checks that keep a resume exact."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from avsync.errors import StateError

FORMAT_VERSION = 1
_SHOWN = 60  # characters of a value


def save(epoch: int, batches: int, run: Mapping[str, Any]) -> dict[str, Any]:
    state = {"version": FORMAT_VERSION, "epoch": epoch, "batches": batches, "run": run}
    return dict(json.loads(json.dumps(state)))


def restore(state: Mapping[str, Any], run: Mapping[str, Any]) -> tuple[int, int]:
    """(epoch, batches consumed), if `state` was saved from the same `run`."""
    try:
        if state["version"] > FORMAT_VERSION:
            raise StateError("The state was saved by a newer avsync. Upgrade to resume from it.")
        position, saved = (int(state["epoch"]), int(state["batches"])), dict(state["run"])
    except (KeyError, TypeError) as error:
        raise StateError(f"This is not the result of ClipLoader.state_dict ({error!r}).") from None
    if changes := differences(saved, save(0, 0, run)["run"]):
        raise StateError(
            f"The state is from another run: {'; '.join(changes)}. Resume with the same "
            "settings, or start a new epoch with set_epoch instead."
        )
    return position


def differences(saved: Mapping[str, Any], now: Mapping[str, Any], within: str = "") -> list[str]:
    changes = []
    for name in dict.fromkeys([*saved, *now]):
        old, new = saved.get(name, "unset"), now.get(name, "unset")
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            changes += differences(old, new, f"{within}{name}.")
        elif old != new and not (old != old and new != new):  # a fill may be NaN
            changes.append(f"{within}{name} was {old!s:.{_SHOWN}} and is {new!s:.{_SHOWN}}")
    return changes
